"""The function that an optimizer minimises: the rows' loss plus the penalty."""

import math
from functools import cached_property

import numpy as np

from thalweg.shared.learn.form import Form
from thalweg.shared.learn.rounds import Fold, Gradient, Question, Score, Shards, Sums
from thalweg.shared.records import Array, Record


class Constant(Record):
    """The best model that has only an intercept."""

    margins: Array
    loss: float  # the mean over rows


class Problem(Record):
    """A fit in the coordinates of its shards.

    The first `head` inputs (the constant, the numbers, and the narrower categories) get a full
    curvature matrix. The rest are the tail.
    """

    form: Form
    rows: int
    scale: float  # the objective is `scale` times the mean loss, plus the penalty
    # By parameter. The penalty is l2 / 2 (w - anchor)^2 + l1 |w|, plus `least_penalty`.
    l2: Array
    anchor: Array
    l1: Array
    least_penalty: float = 0.0
    free: Array
    start: Array
    cold: bool  # nothing is known yet: no parent and no `init`
    head: int
    dense: int  # the constant and the numbers
    small: bool  # the shards are float64, and a pass costs next to nothing
    scattered: bool  # each shard is a fair sample, so a few will do where their answers are large
    entries: float  # inputs that a row has, on average
    means: Array  # by input, though for numbers not in these coordinates
    mean_squares: Array
    constant: Constant
    target_mean: float
    target_spread: float

    @cached_property
    def has_l1(self) -> bool:
        return bool(self.l1.any())

    @cached_property
    def has_tail(self) -> bool:
        return bool(self.free[self.head * self.form.outputs :].any())

    def constant_model(self) -> Array:
        """The parameters of a linear model that predict the best constant, as far as the frozen ones allow."""
        parameters, outputs = np.where(self.free, 0.0, self.start), self.form.outputs
        parameters[:outputs] = np.where(self.free[:outputs], self.constant.margins, parameters[:outputs])
        return parameters

    def penalty(self, parameters: Array) -> tuple[float, Array]:
        """Its value, and the gradient of its smooth part."""
        away = parameters - self.anchor
        gradient = self.l2 * away
        shrinkage = float(self.l1 @ np.abs(parameters)) if self.has_l1 else 0.0
        return float(gradient @ away) / 2 + shrinkage + self.least_penalty, gradient

    def magnitude(self, value: float) -> float:
        """What a gap is measured against: the objective, with a floor for an exact fit."""
        size = abs(self.target_mean) if self.form.loss.link == "identity" else 1.0
        if self.form.loss.kinked:  # these grow with the error, and not with its square
            return max(value, self.scale * max(1e-6 * self.constant.loss, 1e-8 * size, 1e-140))
        floor = (1e-7 if self.form.loss.link == "log" else 1e-12) * self.constant.loss  # a deviance cancels
        return max(value, self.scale * max(floor, (1e-12 * size) ** 2, 1e-280))


class Evaluation(Record):
    parameters: Array
    value: float
    gradient_norm: float
    estimated: bool = False  # from a batch
    smoothed: float = 0.0  # the value with its kinks rounded off; the derivatives are this one's
    gradient: Array = np.empty(0)  # without l1; 0 for frozen parameters
    diagonal: Array = np.empty(0)  # of the loss's curvature, if asked for
    curvature: float = 0.0  # the mean over rows
    effective_share: float = 1.0  # of the rows: 1 where all are equally curved, little where a few hold it all
    separates: bool = False  # every row is given its own class


class Objective:
    def __init__(self, problem: Problem, shards: Shards, fold: Fold | None = None) -> None:
        self.problem, self.shards, self.fold = problem, shards, fold
        self.form = problem.form  # `auto` changes its smoothing
        self.passes = 0.0

    def ask(self, question: Question, first: int | None = None) -> Sums:
        return self.shards.ask(question.replace(fold=self.fold) if self.fold else question, first)

    @np.errstate(over="ignore", invalid="ignore")
    def evaluate(
        self, parameters: Array, start: float = 0.0, stop: float = 1.0, *, with_diagonal: bool = False
    ) -> Evaluation:
        """Over all rows, or over the batch between two shares of them."""
        problem, is_whole = self.problem, stop - start == 1
        sums = self.ask(
            Gradient(form=self.form, parameters=parameters, start=start, stop=stop, with_diagonal=with_diagonal)
        )
        self.passes += stop - start
        loss, smoothed, curvature, curvature_squared, mistakes, rows = sums["totals"].tolist()
        per_row = problem.scale / max(rows, 1)
        penalty, gradient = problem.penalty(parameters)
        gradient += per_row * sums["gradient"]
        gradient *= problem.free
        norm = math.sqrt(gradient @ gradient)
        blown_up = 0 if math.isfinite(loss + smoothed + penalty + norm) else math.inf
        return Evaluation(
            parameters=parameters,
            value=blown_up or per_row * loss + penalty,
            smoothed=blown_up or per_row * smoothed + penalty,
            gradient=gradient,
            gradient_norm=norm,
            diagonal=per_row * sums["diagonal"],
            curvature=per_row * curvature,
            effective_share=curvature / rows * curvature / curvature_squared
            if 0 < curvature_squared < math.inf
            else 1.0,
            separates=self.form.loss.classifies and not self.form.hidden and mistakes == 0 and is_whole,
            estimated=not is_whole,
        )


def mean_loss(
    shards: Shards, form: Form, parameters: Array, fold: Fold | None = None, first: int | None = None
) -> float:
    """With `first`, on a sample of those shards."""
    sums = shards.ask(
        Score(form=form, parameters=parameters, fold=fold, loss_only=True, most_rows=first and 2**15), first
    )
    loss = float(sums["loss"]) / max(float(sums["weight"]), 1e-300)
    return loss if math.isfinite(loss) else math.inf
