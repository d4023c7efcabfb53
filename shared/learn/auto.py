"""The default optimizer: preconditioned SGD with growing batches, finished by quasi-Newton steps."""

import math

import numpy as np

from thalweg.shared.learn.curvature import Preconditioner, precondition, precondition_head, sample_rows
from thalweg.shared.learn.objective import Evaluation, Objective
from thalweg.shared.learn.state import State
from thalweg.shared.records import Array
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.job import DEFAULT_TOLERANCE, JobSpec

_MEMORY = 20
_MOST_WARM_UP_STEPS = 8
_STALE_MARGIN = 0.2  # a typical change in margin after which curvature is measured again


class AutoState(State):
    # Growing batches: `at` is the batch between these shares of the rows.
    seen: float = 1.0
    batch_end: float = 1.0
    warm_up_steps: int = 0
    # Full passes
    preconditioner: Preconditioner | None = None
    measured_at: Evaluation | None = None
    sample_factor: float = 1.0
    moves: list[Array] = []
    gradient_changes: list[Array] = []
    direction: Array | None = None
    best_gap: float = math.inf
    steps_since_best: int = 0
    creeping_steps: int = 0


class Auto:
    state_type = AutoState

    def __init__(self, objective: Objective, spec: JobSpec) -> None:
        self.objective, self.problem = objective, objective.problem
        self.tolerance = spec.stop.tolerance
        self.polish = self.tolerance == 0 or (self.problem.small and self.tolerance == DEFAULT_TOLERANCE)

    def start(self) -> AutoState:
        problem = self.problem
        if not problem.cold:
            return self._first_pass(problem.start)
        # Sized by the rarer class, since that is what the batch knows.
        informative = 2 * min(problem.target_mean, 1 - problem.target_mean) if problem.loss.binary else 1
        share = max(4096, 30 * problem.head) / informative / problem.rows
        if problem.small or share > 1 / 8:
            return self._first_pass(problem.constant_model())
        share = 2 ** math.floor(math.log2(share) + 0.5)
        return AutoState(at=self.objective.evaluate(problem.constant_model(), 0, share), seen=0, batch_end=share)

    def advance(self, state: AutoState) -> AutoState:
        if not state.at.estimated:
            return self._quasi_newton_step(state)
        return self._batch_step(state) if state.seen else self._warm_up_step(state)

    def review(self, state: AutoState) -> Notice | None:
        return None

    # Growing batches move the head only: a batch says too little about a rare level.

    def _batch_curvature(self, state: AutoState) -> Preconditioner:
        rows = state.batch_end * self.problem.rows
        sample = min(rows, sample_rows(self.problem, state.at.effective_share))
        return precondition_head(self.objective, state.at.parameters, sample, state.at.curvature / sample)

    def _warm_up_step(self, state: AutoState) -> AutoState:
        """Newton steps on the first batch, until their gain is lost in that batch's noise."""
        at, end = state.at, state.batch_end
        preconditioner = self._batch_curvature(state)
        step = -preconditioner.solve(at.gradient)
        noise = at.value * self.problem.head / (end * self.problem.rows)
        if -(at.gradient @ step) < noise or state.warm_up_steps == _MOST_WARM_UP_STEPS:
            return self._next_batch(state, preconditioner, step)
        trial = self.objective.evaluate(at.parameters + step, 0, end)
        if trial.value >= at.value:
            return self._first_pass(at.parameters)
        return state.but(at=trial, warm_up_steps=state.warm_up_steps + 1)

    def _batch_step(self, state: AutoState) -> AutoState:
        """A step on fresh rows, weighted by their share of all rows seen."""
        assert state.preconditioner is not None
        preconditioner = state.preconditioner
        if state.seen * self.problem.rows < sample_rows(self.problem, state.at.effective_share):
            preconditioner = self._batch_curvature(state)
        step = -(1 - state.seen / state.batch_end) * preconditioner.solve(state.at.gradient)
        return self._next_batch(state, preconditioner, step)

    def _next_batch(self, state: AutoState, preconditioner: Preconditioner, step: Array) -> AutoState:
        at = state.at
        if not self.problem.loss.quadratic:
            typical_change = math.sqrt(max(-(at.gradient @ step), 0) / max(at.curvature, 1e-300))
            step = step / max(typical_change, 1.0)
        if state.batch_end == 1:
            return self._first_pass(at.parameters + step)
        end = 2 * state.batch_end
        fresh = self.objective.evaluate(at.parameters + step, state.batch_end, end)
        if fresh.value > 1.5 * self.problem.scale * self.problem.constant_loss:  # the batches misled
            return self._first_pass(at.parameters)
        return AutoState(at=fresh, seen=state.batch_end, batch_end=end, preconditioner=preconditioner)

    # Full passes: L-BFGS on top of the preconditioner, which is Newton's method where that is exact.

    def _first_pass(self, parameters: Array) -> AutoState:
        return self._aim(self._measure(AutoState(at=self.objective.evaluate(parameters, with_diagonal=True))))

    def _measure(self, state: AutoState) -> AutoState:
        at = state.at
        if not len(at.diagonal):
            at = self.objective.evaluate(at.parameters, with_diagonal=True)
        rows = state.sample_factor * sample_rows(self.problem, at.effective_share)
        preconditioner = precondition(self.objective, at, rows)
        return state.but(at=at, measured_at=at, preconditioner=preconditioner, moves=[], gradient_changes=[])

    def _quasi_newton_step(self, state: AutoState) -> AutoState:
        assert state.preconditioner is not None and state.measured_at is not None
        at, problem = state.at, self.problem
        if at.value > 2 * problem.scale * problem.constant_loss and state.best_gap == state.gap:
            # From a bad start, margins can be so large that there is no curvature to go by.
            constant = self.objective.evaluate(problem.constant_model(), with_diagonal=True)
            if constant.value < at.value / 2:
                return self._aim(self._measure(AutoState(at=constant)))
        reached, length = self._line_search(state)
        sampled = state.sample_factor * sample_rows(problem) < problem.rows
        if reached is None:
            if self._near_enough(state) or not (sampled or state.moves):
                return state.but(verdict="converged" if self._near_enough(state) else "stalled")
            return self._aim(self._measure(state.but(sample_factor=math.inf)))
        moved = state.but(at=reached, learning_rate=length)
        if sampled and (length < 0.3 or len(state.moves) == _MEMORY):  # the sample misleads
            moved = self._measure(moved.but(sample_factor=4 * state.sample_factor))
        elif self._is_stale(state, reached):
            moved = self._measure(moved)
        elif (reached.gradient - at.gradient) @ (reached.parameters - at.parameters) > 0:
            moved = moved.but(
                moves=[*state.moves, reached.parameters - at.parameters][-_MEMORY:],
                gradient_changes=[*state.gradient_changes, reached.gradient - at.gradient][-_MEMORY:],
            )
        return self._aim(moved)

    def _is_stale(self, state: AutoState, now: Evaluation) -> bool:
        assert state.preconditioner is not None and state.measured_at is not None
        if self.problem.loss.quadratic:
            return False
        if self.problem.small and state.preconditioner.exact:
            return True
        then = state.measured_at
        bend = (now.gradient - then.gradient) @ (now.parameters - then.parameters)
        return bool(bend > _STALE_MARGIN**2 * now.curvature)

    def _line_search(self, state: AutoState) -> tuple[Evaluation | None, float]:
        assert state.direction is not None
        at, length = state.at, 1.0
        slope = float(at.gradient @ state.direction)
        # The diagonal costs a little, and saves a pass where curvature is about to be measured.
        with_diagonal = self.problem.small or -slope > _STALE_MARGIN**2 / 4 * at.curvature
        for _ in range(2 if self._near_enough(state) else 30):
            trial = self.objective.evaluate(at.parameters + length * state.direction, with_diagonal=with_diagonal)
            rise = trial.value - at.value
            if rise < 1e-4 * length * slope:
                return trial, length
            # Close to the optimum, rounding hides the gain in value but not that in slope.
            if rise < 1e-6 * at.value and abs(trial.gradient @ state.direction) < -slope / 2:
                return trial, length
            parabola = -slope * length / (2 * (rise - length * slope) + 1e-300)
            length *= min(max(parabola, 0.05), 0.5)
        return None, 0.0

    def _near_enough(self, state: AutoState) -> bool:
        return state.gap is not None and state.gap <= (self.tolerance or 1e-12)

    def _aim(self, state: AutoState) -> AutoState:
        """Find the next direction, and from it the gap and the verdict."""
        assert state.preconditioner is not None
        at, exact = state.at, state.preconditioner.exact
        direction = -_two_loop(at.gradient, state.moves, state.gradient_changes, state.preconditioner)
        gain = max(-float(at.gradient @ direction), 0.0) / 2
        # The estimate cannot see flat directions that the preconditioner takes for steep ones.
        caution = 1 if exact else 10 if self.problem.free[self.problem.head :].any() else 2
        gap = caution * gain / self.problem.magnitude(at.value)
        # Newton's method squares the gap. It only divides it by e where the optimum lies at infinity.
        creeps = exact and state.gap and 0.2 < gap / state.gap < 0.6
        creeps = creeps and gain / self.problem.scale * self.problem.rows < 1e-2
        state = state.but(
            direction=direction,
            gap=gap,
            best_gap=min(gap, state.best_gap),
            steps_since_best=0 if gap < state.best_gap else state.steps_since_best + 1,
            creeping_steps=state.creeping_steps + 1 if creeps and self.problem.loss.binary else 0,
        )
        at_rounding = gap <= (1e-20 if exact else 1e-13) or state.steps_since_best >= (1 if exact else 5)
        done = self._near_enough(state) and (at_rounding or not self.polish)
        return state.but(verdict="converged" if done else None, runs_away=state.creeping_steps >= 3)


def _two_loop(gradient: Array, moves: list[Array], changes: list[Array], initial: Preconditioner) -> Array:
    """The L-BFGS estimate of the inverse Hessian, times the gradient."""
    weights = []
    for move, change in zip(reversed(moves), reversed(changes), strict=True):
        weights.append(move @ gradient / (move @ change))
        gradient = gradient - weights[-1] * change
    step = initial.solve(gradient)
    for move, change, weight in zip(moves, changes, reversed(weights), strict=True):
        step = step + (weight - change @ step / (move @ change)) * move
    return np.ascontiguousarray(step)
