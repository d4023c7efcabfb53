import statistics
import time


def timed(function):
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def median_seconds(function, repeats=3):
    return statistics.median(timed(function)[0] for _ in range(repeats))


def side_by_side(title, goal, ours, theirs, quality, turns=5):
    """Medians over turns taken in alternation. `quality` checks and describes the two last results."""
    runs = [(timed(ours), timed(theirs)) for _ in range(turns)]
    mine, peer = (statistics.median(run[side][0] for run in runs) for side in (0, 1))
    verdict = f"Thalweg {mine:.3f} s, peer {peer:.2f} s: {peer / mine:.1f}x (goal {goal}x)"
    print(f"{title}: {verdict}; {quality(runs[-1][0][1], runs[-1][1][1])}\n", flush=True)
