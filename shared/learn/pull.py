"""How near its parent a fit should stay, chosen by cross-validation."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from thalweg.shared.learn.objective import Objective, Problem, mean_loss
from thalweg.shared.learn.rounds import Fold, Shards
from thalweg.shared.learn.solvers.auto.solver import Auto
from thalweg.shared.spec.optimizer import Stop

_WORTH_IN_ROWS = [4.0**power for power in range(7, -2, -1)]  # what the parent counts for, strongest first
_USUAL_WORTH, _DOUBT = 128, math.log(4)
_MOST_STEPS = 50


def best_pull(problem_with: Callable[[float], Problem], shards: Shards) -> float:
    """The mean of the pulls tried, weighted by their held-out likelihood.

    Few rows tell the pulls apart badly, so the parent is first believed to be worth about 128 rows.
    """
    problem = problem_with(1.0)
    rows = problem.rows
    # A pull acts like so many rows that agree with the parent, each as curved as a typical row.
    typical = Objective(problem, shards).evaluate(problem.constant_model()).curvature
    if problem.form.loss.kinked:
        typical = problem.scale * problem.constant.loss / (problem.target_spread or 1) ** 2
    pulls = [worth * typical / rows for worth in _WORTH_IN_ROWS]
    if rows < 4:
        return _USUAL_WORTH * typical / rows
    cuts = np.linspace(0, 1, min(10 if rows <= 2000 else 5, rows // 2) + 1).tolist()
    folds = list(pairwise(cuts))[: None if problem.small else 2]
    losses = np.empty((len(folds), len(pulls)))
    starts = [problem.start] * len(folds)
    for column, pull in enumerate(pulls):
        problem = problem_with(pull)
        for row, (start, stop) in enumerate(folds):
            others = Fold(start=start, stop=stop, inside=False)
            auto = Auto(Objective(problem.replace(start=starts[row]), shards, others), Stop(tolerance=1e-4))
            state = auto.start()
            for _ in range(_MOST_STEPS):
                if state.verdict or not math.isfinite(state.at.value):
                    break
                state = auto.advance(state)
            starts[row] = state.at.parameters
            losses[row, column] = min(mean_loss(shards, problem.form, starts[row], others.replace(inside=True)), 1e100)
    held_out = losses.mean(axis=0)
    dispersion = 1.0 if problem.form.loss.likelihood == "known dispersion" else 2 * held_out.min() + 1e-300
    scored_rows = rows * sum(stop - start for start, stop in folds)
    with np.errstate(over="ignore"):
        evidence = -scored_rows * (held_out - held_out.min()) / dispersion
    belief = np.exp(evidence - np.log(np.divide(_WORTH_IN_ROWS, _USUAL_WORTH)) ** 2 / (2 * _DOUBT**2))
    return float(np.exp(np.average(np.log(pulls), weights=belief)))
