"""The first phase of `auto`: preconditioned steps on batches that double, which get near the optimum in one pass.

They move the head only, since a batch says too little about a rare level.
"""

import math

import numpy as np

from thalweg.shared.learn.objective import Evaluation, Objective
from thalweg.shared.learn.solvers.curvature import precondition_head, sample_rows
from thalweg.shared.learn.solvers.preconditioner import Preconditioner
from thalweg.shared.records import Array, Record

_MOST_WARM_UP_STEPS = 8


class Batch(Record):
    """The rows between two shares of them all, and the evaluation on those."""

    at: Evaluation
    start: float
    stop: float
    warm_up_steps: int = 0
    preconditioner: Preconditioner | None = None


def first_batch(objective: Objective) -> Batch | None:
    """None where full passes are the better start."""
    problem, loss = objective.problem, objective.form.loss
    # Sized by the rarer class, since that is what the batch knows.
    informative = 2 * min(problem.target_mean, 1 - problem.target_mean) if loss.classifies else 1.0
    informative = min(informative, problem.target_mean) if objective.form.loss_name == "poisson" else informative
    suits = objective.form.is_plain and not (problem.small or problem.has_l1 or loss.kinked) and problem.head > 1
    if not suits or (share := max(4096, 30 * problem.head) / informative / problem.rows) > 1 / 8:
        return None
    share = 2 ** math.floor(math.log2(share) + 0.5)
    return Batch(at=objective.evaluate(problem.constant_model(), 0, share), start=0, stop=share)


def next_batch(objective: Objective, batch: Batch) -> Batch | Array:
    """The batch after a step on this one, or else the parameters from which full passes are to go on."""
    problem, at, preconditioner = objective.problem, batch.at, batch.preconditioner
    enough = sample_rows(problem, at.effective_share)
    if preconditioner is None or batch.start * problem.rows < enough:
        rows = min(batch.stop * problem.rows, enough)
        preconditioner = precondition_head(objective, at.parameters, rows, at.curvature / rows)
    step = -(1 - batch.start / batch.stop) * preconditioner.solve(at.gradient)  # by its share of the rows seen
    gain = max(-float(at.gradient @ step), 0.0)
    # On the first batch, Newton steps until their gain is lost in that batch's noise.
    noise = at.value * problem.head / (batch.stop * problem.rows)
    if not batch.start and gain > noise and batch.warm_up_steps < _MOST_WARM_UP_STEPS:
        for length in (1, 0.25):
            if (trial := objective.evaluate(at.parameters + length * step, 0, batch.stop)).value < at.value:
                return batch.replace(at=trial, warm_up_steps=batch.warm_up_steps + 1)
        return at.parameters
    if objective.form.loss.link != "identity":
        step /= max(math.sqrt(gain / max(at.curvature, 1e-300)), 1.0)  # the typical change in margin
    if batch.stop == 1:
        return np.asarray(at.parameters + step)
    fresh = objective.evaluate(at.parameters + step, batch.stop, 2 * batch.stop)
    if fresh.value > 1.5 * problem.scale * problem.constant.loss:  # the batches misled
        return at.parameters
    return Batch(at=fresh, start=batch.stop, stop=2 * batch.stop, preconditioner=preconditioner)
