"""The first phase of `auto`: preconditioned steps on batches that double, which get near the optimum in one pass.

They move only the head, because a batch says too little about a rare level.
"""

import math

import numpy as np

from thalweg.shared.learn.family import Family
from thalweg.shared.learn.links import IDENTITY
from thalweg.shared.learn.objective import Evaluation, Objective
from thalweg.shared.learn.solvers.curvature import precondition_head, sample_rows
from thalweg.shared.learn.solvers.preconditioner import Preconditioner
from thalweg.shared.records import Array, Record

_MIN_ROWS, _ROWS_PER_INPUT = 4096, 30  # of the first batch
_MAX_FIRST_SHARE = 1 / 8  # with a larger first batch, there are too few doublings to save anything
_MAX_WARM_UP_STEPS = 8
_MISLED = 1.5  # times the baseline's loss, on a fresh batch


class Batch(Record):
    """The rows between two shares of them all, and the evaluation on those."""

    at: Evaluation
    start: float
    stop: float
    warm_up_steps: int = 0
    preconditioner: Preconditioner | None = None


def first_batch(objective: Objective) -> Batch | None:
    """Return None where full passes are the better start."""
    problem, design, family = objective.problem, objective.design, objective.loss.family
    is_smooth = problem.penalty.is_smooth and not family.kinked
    if not (is_smooth and design.topology.is_single_margin and design.head > 1) or design.small:
        return None
    share = max(_MIN_ROWS, _ROWS_PER_INPUT * design.head) / _informative_share(family, design.target_mean) / design.rows
    if share > _MAX_FIRST_SHARE:
        return None
    share = 2 ** math.floor(math.log2(share) + 0.5)
    return Batch(at=objective.evaluate(problem.baseline_parameters(), 0, share), start=0, stop=share)


def _informative_share(family: Family, mean: float) -> float:
    """Where events are rare, a batch knows only as much as the events that it holds."""
    if family.classifies:
        return 2 * min(mean, 1 - mean)
    return min(1.0, mean) if family.counts_events else 1.0


def next_batch(objective: Objective, batch: Batch) -> Batch | Array:
    """Take a step on this batch. Return the next batch, or else the parameters that full passes should start from."""
    design, at, preconditioner = objective.design, batch.at, batch.preconditioner
    enough = sample_rows(design, at.effective_share)
    if preconditioner is None or batch.start * design.rows < enough:
        rows = min(batch.stop * design.rows, enough)
        preconditioner = precondition_head(objective, at.parameters, rows, at.curvature / rows)
    step = -(1 - batch.start / batch.stop) * preconditioner.solve(at.gradient)  # by its share of the rows seen
    gain = max(-float(at.gradient @ step), 0.0)
    # On the first batch, take Newton steps until their gain is lost in that batch's noise.
    noise = at.value * design.head / (batch.stop * design.rows)
    if not batch.start and gain > noise and batch.warm_up_steps < _MAX_WARM_UP_STEPS:
        for length in (1, 0.25):
            if (trial := objective.evaluate(at.parameters + length * step, 0, batch.stop)).value < at.value:
                return batch.replace(at=trial, warm_up_steps=batch.warm_up_steps + 1)
        return at.parameters
    if objective.loss.family.link is not IDENTITY:  # there is no line search, so let a typical margin move by 1 at most
        step /= max(math.sqrt(gain / max(at.curvature, 1e-300)), 1.0)
    if batch.stop == 1:
        return np.asarray(at.parameters + step)
    fresh = objective.evaluate(at.parameters + step, batch.stop, 2 * batch.stop)
    if fresh.value > _MISLED * objective.problem.baseline_value:
        return at.parameters
    return Batch(at=fresh, start=batch.stop, stop=2 * batch.stop, preconditioner=preconditioner)
