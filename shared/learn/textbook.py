"""Gradient descent and SGD as textbooks give them. They obey their settings exactly."""

import math

import numpy as np

from thalweg.shared.errors import Failed
from thalweg.shared.learn.curvature import Preconditioner, precondition, sample_rows, steepest
from thalweg.shared.learn.objective import Evaluation, Objective
from thalweg.shared.learn.rounds import LocalSteps
from thalweg.shared.learn.state import State
from thalweg.shared.records import Array
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.job import JobSpec

DEFAULT_BATCH_SIZE = 32
_MOST_ROWS_UPDATE_BY_UPDATE = 10_000


class TextbookState(State):
    updates: int = 0
    safe_rate: float
    worst_expected: float  # a fit that ends above this has blown up
    preconditioner: Preconditioner | None = None  # only to estimate the gap


class GradientDescent:
    """w -= rate * gradient"""

    state_type = TextbookState

    def __init__(self, objective: Objective, spec: JobSpec) -> None:
        self.objective, self.problem, self.spec = objective, objective.problem, spec

    def start(self) -> TextbookState:
        at = self.objective.evaluate(self.problem.start)
        safe_rate = self._safe_rate(*steepest(self.objective))
        self.objective.passes = 0
        state = TextbookState(
            at=at,
            learning_rate=self.spec.optimizer.learning_rate or safe_rate,
            safe_rate=safe_rate,
            worst_expected=self._worst_expected(at.value),
        )
        return self._judge(state)

    def advance(self, state: TextbookState) -> TextbookState:
        assert state.learning_rate is not None
        with np.errstate(over="ignore", invalid="ignore"):
            parameters, passes = self._update(state, state.learning_rate)
        at = self.objective.evaluate(parameters)
        if at.value > 1e4 * state.worst_expected:
            raise self._divergence(state)
        state = self._judge(state.but(at=at, updates=state.updates + 1))
        self.objective.passes = passes  # an epoch counts the rows learned from, not those only measured
        return state

    def review(self, state: TextbookState) -> Notice | None:
        assert state.learning_rate is not None
        if state.at.value > state.worst_expected:
            raise self._divergence(state)
        mend = f"Try {state.safe_rate:.2g}, or the `auto` optimizer."
        if state.learning_rate < state.safe_rate / 20:
            return Notice(code="rate_too_low", message=f"The learning rate is too low to finish. {mend}")
        if state.learning_rate > 2 * state.safe_rate:
            return Notice(code="rate_too_high", message=f"The learning rate is too high to settle. {mend}")
        return None

    def _update(self, state: TextbookState, rate: float) -> tuple[Array, float]:
        """The next parameters, and the passes over the rows that they took."""
        return state.at.parameters - rate * state.at.gradient, 1.0

    def _safe_rate(self, greatest_curvature: float, total_curvature: float) -> float:
        return 1 / greatest_curvature if greatest_curvature else 1.0

    def _worst_expected(self, start: float) -> float:
        return self.problem.magnitude(start) * (1 + 1e-6)  # at a stable rate the loss never rises

    def _divergence(self, state: TextbookState) -> Failed:
        return Failed(
            "diverged",
            f"The loss grew instead of falling: the learning rate {state.learning_rate:.3g} is too high. "
            f"Try {state.safe_rate:.2g}, or the `auto` optimizer.",
        )

    def _judge(self, state: TextbookState) -> TextbookState:
        tolerance = self.spec.stop.tolerance
        if not tolerance or not math.isfinite(state.at.value):
            return state
        preconditioner = state.preconditioner or self._measure(state.at)
        gap = self._gap(state.at, preconditioner)
        if gap <= tolerance and not self.problem.loss.quadratic:  # curvature has changed on the way
            preconditioner = self._measure(state.at)
            gap = self._gap(state.at, preconditioner)
        return state.but(preconditioner=preconditioner, gap=gap, verdict="converged" if gap <= tolerance else None)

    def _measure(self, at: Evaluation) -> Preconditioner:
        at = self.objective.evaluate(at.parameters, with_diagonal=True)
        return precondition(self.objective, at, sample_rows(self.problem, at.effective_share))

    def _gap(self, at: Evaluation, preconditioner: Preconditioner) -> float:
        return float(at.gradient @ preconditioner.solve(at.gradient)) / 2 / self.problem.magnitude(at.value)


class StochasticGradientDescent(GradientDescent):
    """w -= rate * the gradient of a batch

    On small data a round is one update. Otherwise each shard makes an epoch's updates on its own
    rows, and the round ends on their average.
    """

    @property
    def batch_size(self) -> int:
        return min(self.spec.optimizer.batch_size or DEFAULT_BATCH_SIZE, self.problem.rows)

    @property
    def batch_scale(self) -> float:
        """A batch's objective against the whole: the same for a mean, and its share of a sum."""
        return self.batch_size / self.problem.rows if self.spec.model.reduction == "sum" else 1.0

    def _update(self, state: TextbookState, rate: float) -> tuple[Array, float]:
        problem = self.problem
        epoch, batch, passes = state.updates, None, 1.0
        if problem.rows <= _MOST_ROWS_UPDATE_BY_UPDATE and self.objective.shards.count == 1:
            batches = math.ceil(problem.rows / self.batch_size)
            epoch, batch = divmod(state.updates, batches)
            passes = 1 / batches
        question = LocalSteps(
            loss=problem.loss_name,
            parameters=state.at.parameters,
            rate=problem.free * (rate * problem.scale * self.batch_scale),
            penalty=problem.penalty / problem.scale,
            batch_size=self.batch_size,
            seed=self.spec.seed,
            epoch=epoch,
            only_batch=batch,
        )
        return state.at.parameters + self.objective.shards.ask(question)["movement"] / problem.rows, passes

    def _safe_rate(self, greatest_curvature: float, total_curvature: float) -> float:
        # One batch can be steeper than the whole, and a fixed rate leaves noise in proportion.
        batch_curvature = greatest_curvature + total_curvature / self.batch_size
        return super()._safe_rate(10 * batch_curvature * self.batch_scale, total_curvature)

    def _worst_expected(self, start: float) -> float:
        return 2 * self.problem.magnitude(max(start, self.problem.scale * self.problem.constant_loss))
