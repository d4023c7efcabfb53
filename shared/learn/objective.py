"""The function that an optimizer minimises: the rows' loss plus the penalty."""

import math
from functools import cached_property

import numpy as np

from thalweg.shared.learn.losses import LOSSES, Loss
from thalweg.shared.learn.rounds import Gradient, Shards
from thalweg.shared.records import Array, Record


class Problem(Record):
    """A fit in the coordinates of its shards.

    The first `head` parameters (the intercept, the numbers, and the levels of the first
    `head_columns` categories) get a full curvature matrix. The rest are the tail.
    """

    loss_name: str
    rows: int
    scale: float  # the objective is `scale` times the mean loss, plus the penalty
    penalty: Array  # by parameter: adds penalty / 2 * w^2
    free: Array  # by parameter: whether it may move
    start: Array
    cold: bool  # nothing is known yet: no parent and no `init`
    head: int
    head_columns: int
    dense: int  # the intercept and the numbers
    small: bool  # the shards are float64, and a pass costs next to nothing
    target_mean: float
    target_variance: float

    @property
    def loss(self) -> Loss:
        return LOSSES[self.loss_name]

    @cached_property
    def constant_loss(self) -> float:
        return self.loss.constant_loss(self.target_mean, self.target_variance)

    def constant_model(self) -> Array:
        """The parameters that predict the target's mean, as far as the frozen ones allow."""
        parameters = np.where(self.free, 0.0, self.start)
        if self.free[0]:
            parameters[0] = self.loss.link(self.target_mean)
        return parameters

    def magnitude(self, value: float) -> float:
        """What a gap is measured against: the objective, with a floor for an exact fit."""
        rounding = (1e-12 * self.target_mean) ** 2
        return max(value, self.scale * max(1e-12 * self.constant_loss, rounding, 1e-280))


class Evaluation(Record):
    parameters: Array
    value: float
    gradient: Array  # 0 for frozen parameters
    diagonal: Array  # of the loss's curvature; empty unless asked for
    curvature: float  # the mean over rows
    effective_share: float  # of the rows: 1 where all are equally curved, little where a few hold it all
    separates: bool  # every row is on its own side of margin 0
    estimated: bool  # from a batch


class Objective:
    def __init__(self, problem: Problem, shards: Shards) -> None:
        self.problem = problem
        self.shards = shards
        self.passes = 0.0

    def evaluate(
        self, parameters: Array, start: float = 0.0, stop: float = 1.0, *, with_diagonal: bool = False
    ) -> Evaluation:
        """Over all rows, or over the batch between two shares of them."""
        problem = self.problem
        sums = self.shards.ask(
            Gradient(loss=problem.loss_name, parameters=parameters, start=start, stop=stop, with_diagonal=with_diagonal)
        )
        self.passes += stop - start
        loss, curvature, curvature_squared, mistakes, rows = sums["totals"].tolist()
        per_row = problem.scale / max(rows, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            pull = problem.penalty * parameters
            value = per_row * loss + float(pull @ parameters) / 2
            gradient = np.where(problem.free, per_row * sums["gradient"] + pull, 0.0)
        return Evaluation(
            parameters=parameters,
            value=value if math.isfinite(value) else math.inf,
            gradient=gradient,
            diagonal=per_row * sums["diagonal"],
            curvature=per_row * curvature,
            effective_share=curvature**2 / (rows * curvature_squared) if curvature_squared else 1.0,
            separates=problem.loss.binary and mistakes == 0 and stop - start == 1,
            estimated=stop - start < 1,
        )
