import statistics
import time


def timed(function):
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def median_seconds(function, repeats=3):
    return statistics.median(timed(function)[0] for _ in range(repeats))
