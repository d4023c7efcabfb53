"""How near its parent a warm start should stay, chosen by cross-validation."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from thalweg.shared.learn.objective import Objective, mean_loss
from thalweg.shared.learn.problem import Problem
from thalweg.shared.learn.rounds import Fold, FoldShards, Shards
from thalweg.shared.learn.solvers.auto.solver import Auto
from thalweg.shared.records import Array
from thalweg.shared.spec.optimizer import Stop

# A pull acts like a number of extra rows that agree with the parent. These are tried, strongest first.
_WORTH_IN_ROWS = [4.0**power for power in range(7, -2, -1)]
# Few rows tell the pulls apart badly, so their worth has a log-normal prior.
_PRIOR_WORTH, _PRIOR_SPREAD = 128, math.log(4)
_MAX_STEPS = 50


def best_pull(pulled_by: Callable[[float], Problem], shards: Shards) -> float:
    """Return the geometric mean of the pulls tried, weighted by their held-out likelihood and the prior."""
    problem = pulled_by(1.0)
    rows, typical = problem.design.rows, _curvature_of_a_row(problem, shards)
    if rows < 4:
        return _PRIOR_WORTH * typical / rows
    pulls = [worth * typical / rows for worth in _WORTH_IN_ROWS]
    cuts = np.linspace(0, 1, min(10 if rows <= 2000 else 5, rows // 2) + 1).tolist()
    folds = [Fold(start=start, stop=stop, inside=True) for start, stop in pairwise(cuts)]
    folds = folds if problem.design.small else folds[:2]
    losses, solutions = np.empty((len(folds), len(pulls))), [problem.start] * len(folds)
    for column, trial in enumerate(map(pulled_by, pulls)):
        for row, fold in enumerate(folds):  # each fold's fit starts from its fit with the next stronger pull
            solutions[row] = _solve(
                replace(trial, start=solutions[row]), FoldShards(shards, fold.replace(inside=False))
            )
            loss = mean_loss(FoldShards(shards, fold), trial.design.topology, trial.loss, solutions[row])
            losses[row, column] = min(loss, 1e100)
    held_out = losses.mean(axis=0)
    dispersion = 1.0 if problem.loss.family.likelihood == "known dispersion" else 2 * held_out.min() + 1e-300
    scored_rows = rows * sum(fold.stop - fold.start for fold in folds)
    with np.errstate(over="ignore"):
        evidence = -scored_rows * (held_out - held_out.min()) / dispersion
    posterior = np.exp(evidence - np.log(np.divide(_WORTH_IN_ROWS, _PRIOR_WORTH)) ** 2 / (2 * _PRIOR_SPREAD**2))
    return float(np.exp(np.average(np.log(pulls), weights=posterior)))


def _curvature_of_a_row(problem: Problem, shards: Shards) -> float:
    if problem.loss.family.kinked:  # it has none, so take that of a parabola with the same mean loss
        return problem.baseline_value / (problem.design.target_spread or 1) ** 2
    return Objective(problem, shards).evaluate(problem.baseline_parameters()).curvature


def _solve(problem: Problem, shards: Shards) -> Array:
    solver = Auto(problem, shards, Stop(tolerance=1e-4))
    state = solver.start()
    for _ in range(_MAX_STEPS):
        if state.verdict or not math.isfinite(state.at.value):
            break
        state = solver.advance(state)
    return state.at.parameters
