"""The default optimizer of linear models: growing batches, then L-BFGS on top of the preconditioner.

Where the preconditioner is exact, that is Newton's method. A kinked loss is smoothed, less and less.
"""

import math

import numpy as np

from thalweg.shared.learn.objective import Evaluation, Objective
from thalweg.shared.learn.solvers.auto.batches import Batch, first_batch, next_batch
from thalweg.shared.learn.solvers.auto.direction import Direction, Secant, direction_from
from thalweg.shared.learn.solvers.curvature import centred_inputs, is_costly, precondition, sample_rows
from thalweg.shared.learn.solvers.preconditioner import Preconditioner
from thalweg.shared.learn.solvers.solver import State, WarmState, falls_short, limited, not_converged
from thalweg.shared.records import Array
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.optimizer import DEFAULT_TOLERANCE, Optimizer, Stop

_LEAST_MEMORY, _MOST_MEMORY = 20, 80  # secants
_STALE_MARGIN = 0.2  # a typical change in margin after which curvature is measured again
_KINKED_TOLERANCE = 3e-5  # the default where each further digit takes many passes
_TIGHTENING = 4
_MOST_REMEMBERED, _MOST_BEQUEATHED = 2**24, 2**23  # values in all secants


class AutoState(State):
    batch: Batch | None = None
    smoothing: float = 0.0
    preconditioner: Preconditioner | None = None
    measured_at: Evaluation | None = None
    sample_factor: float = 1.0
    secants: list[Secant] = []
    direction: Direction | None = None
    best_gap: float = math.inf
    steps_since_best: int = 0
    steps_since_measured: int = 0
    creeping_steps: int = 0
    measurements: int = 0


def _secant(before: Evaluation, after: Evaluation) -> Secant:
    move, change = after.parameters - before.parameters, after.gradient - before.gradient
    return Secant(move=move, change=change, bend=float(move @ change))


class Auto:
    state_type = AutoState

    def __init__(self, objective: Objective, stop: Stop, inherited: Array | None = None) -> None:
        """`inherited`: secants from the fit of a parent to much the same rows."""
        self.inherited = np.empty(0) if inherited is None else inherited.astype(np.float64)
        self.objective, self.problem, self.loss = objective, objective.problem, objective.form.loss
        is_slow = self.loss.kinked or self.problem.has_l1 or self.problem.rows * self.problem.entries > 1e6
        is_cheap = self.problem.small and not (self.problem.has_tail and is_slow)
        self.polish = stop.tolerance == 0 or (is_cheap and stop.tolerance == DEFAULT_TOLERANCE)
        if self.loss.kinked and self.problem.has_tail and "tolerance" not in stop.model_fields_set:
            stop = stop.model_copy(update={"tolerance": _KINKED_TOLERANCE})
        self.limits = limited(stop, max_epochs=2000)
        # As many as take less time than a pass.
        affordable = int(self.problem.rows * self.problem.entries * 1.5 / objective.form.inputs)
        affordable = min(affordable, _MOST_MEMORY, _MOST_REMEMBERED // (2 * objective.form.size))
        self.memory = _LEAST_MEMORY if self.problem.has_l1 or self.loss.kinked else max(affordable, _LEAST_MEMORY)

    def settings(self, state: AutoState) -> Optimizer:
        return Optimizer()

    def review(self, state: AutoState, stop_reason: str) -> list[Notice]:
        return [not_converged(state, stop_reason)] if falls_short(stop_reason, self.limits) else []

    def warm_state(self, state: AutoState, overfits: bool) -> WarmState:
        """Secants, for a child. A narrow model's curvature is measured whole, and a short fit has little to pass on."""
        form, scale = self.objective.form, self.problem.scale
        if not (form.is_plain and self.problem.has_tail and len(state.secants) >= _LEAST_MEMORY) or state.smoothing:
            return WarmState()
        kept = state.secants[::-1][: _MOST_BEQUEATHED // (2 * form.size)][::-1]
        with np.errstate(over="ignore"):
            pairs = np.array([(secant.move, secant.change) for secant in kept], np.float32).reshape(-1, 2, form.size)
            pairs[:, 1] /= scale
        return WarmState(secants=pairs if len(pairs) and np.isfinite(pairs).all() else None)

    def start(self) -> AutoState:
        problem = self.problem
        if problem.cold and (batch := first_batch(self.objective)):
            return AutoState(at=batch.at, batch=batch)
        smoothing = 0.0
        if self.loss.kinked:
            smoothing = 1.0 if self.loss.classifies else problem.target_spread or 1.0
        if not problem.cold and math.isfinite((state := self._first_pass(problem.start, smoothing)).at.value):
            return state
        return self._first_pass(problem.constant_model(), smoothing)

    def advance(self, state: AutoState) -> AutoState:
        self.objective.passes = 0
        self._smooth(state.smoothing)
        if state.batch is None:
            state = self._quasi_newton_step(state)
        elif isinstance(batch := next_batch(self.objective, state.batch), Batch):
            state = AutoState(at=batch.at, batch=batch, worth_validating=False)
        else:
            state = self._first_pass(batch, 0.0)
        return state.replace(passes=self.objective.passes)

    def _smooth(self, smoothing: float) -> None:
        self.objective.form = self.problem.form.replace(smoothing=smoothing)

    def _first_pass(self, parameters: Array, smoothing: float) -> AutoState:
        problem = self.problem
        if len(centred := centred_inputs(problem)):  # steps keep this mean, so it starts where the penalty is least
            by_input, anchor = (vector.reshape(len(centred), -1) for vector in (parameters, problem.anchor))
            parameters = (by_input - (centred * (by_input - anchor).mean(axis=1))[:, None]).ravel()
        self._smooth(smoothing)
        is_even = problem.cold and problem.head == 1 and problem.form.is_plain  # all rows are curved alike
        at = self.objective.evaluate(parameters, with_diagonal=not is_even)
        at = at.replace(diagonal=at.curvature * problem.mean_squares) if is_even else at
        secants = [
            Secant(move=move, change=change, bend=bend)
            for move, change in self.inherited
            if (bend := move @ change) > 0
        ]
        state = AutoState(at=at, smoothing=smoothing, secants=secants)
        return self._aim(self._measure(state)) if math.isfinite(at.value) else state

    def _measure(self, state: AutoState) -> AutoState:
        at = state.at
        if not len(at.diagonal):
            at = self.objective.evaluate(at.parameters, with_diagonal=True)
        rows = state.sample_factor * sample_rows(self.problem, at.effective_share)
        preconditioner = precondition(
            self.objective, at, rows, thinned=not self.problem.small and state.sample_factor == 1
        )
        kept = [] if preconditioner.is_one_matrix or state.sample_factor > 1 else state.secants
        counts = {"steps_since_measured": 0, "measurements": state.measurements + 1}
        return state.replace(at=at, measured_at=at, preconditioner=preconditioner, secants=kept, **counts)

    def _quasi_newton_step(self, state: AutoState) -> AutoState:
        at, problem = state.at, self.problem
        if not at.value <= 2 * problem.scale * problem.constant.loss and state.gap in (state.best_gap, None):
            # From a bad start, margins can be so large that there is no curvature to go by.
            constant = self._first_pass(problem.constant_model(), state.smoothing)
            if constant.at.value < at.value / 2:
                return constant
        reached, length = self._line_search(state)
        sampled = (
            not problem.small and problem.head > 1 and state.sample_factor * sample_rows(problem) < 4 * problem.rows
        )
        if reached is None:
            if not self._near_enough(state) and (tightened := self._tighten(state, at_rest=True)) is not state:
                return tightened
            if self._near_enough(state) or not (sampled or state.secants):
                return state.replace(verdict="converged" if self._near_enough(state) else "stalled")
            return self._aim(self._measure(state.replace(sample_factor=math.inf)))
        moved = state.replace(at=reached, learning_rate=length, steps_since_measured=state.steps_since_measured + 1)
        # With a tail or many outputs, slow steps have other causes than the sample.
        misleads = sampled and not problem.has_tail and self.objective.form.is_plain
        if (secant := _secant(at, reached)).bend > 0:
            moved = moved.replace(secants=[*state.secants, secant][-self.memory :])
        if self._is_stale(state, reached):
            moved = self._measure(moved)
        elif misleads and (length < 0.3 or moved.steps_since_measured > _LEAST_MEMORY):
            moved = self._measure(moved.replace(sample_factor=4 * state.sample_factor))
        return self._tighten(self._aim(moved))

    def _stale_bend(self, state: AutoState) -> float:
        """The move since curvature was measured, as move' H move, beyond which it is measured again."""
        if self.objective.form.loss_name == "squared":
            return math.inf
        return (_STALE_MARGIN * (state.smoothing or 1)) ** 2 * state.at.curvature * self.objective.form.outputs

    def _may_measure(self, state: AutoState) -> bool:
        return not is_costly(self.problem) or state.steps_since_measured + 1 >= 3**state.measurements

    def _is_stale(self, state: AutoState, now: Evaluation) -> bool:
        assert state.preconditioner is not None and state.measured_at is not None
        then, most = state.measured_at, self._stale_bend(state.replace(at=now))
        if self.problem.small and state.preconditioner.exact and most < math.inf:
            return True
        return self._may_measure(state) and _secant(then, now).bend > most

    def _line_search(self, state: AutoState) -> tuple[Evaluation | None, float]:
        assert state.direction is not None and state.measured_at is not None
        at, (step, slope, orthant), length = state.at, state.direction, 1.0
        # The diagonal costs a little, and saves a pass where curvature is about to be measured.
        most = self._stale_bend(state)
        is_due = self._may_measure(state) and (-4 * slope > most or _secant(state.measured_at, at).bend > most)
        with_diagonal = is_due or (self.problem.small and not self.problem.has_tail)
        for _ in range(2 if self._near_enough(state) else 30):
            parameters = at.parameters + length * step
            if len(orthant):
                parameters[parameters * orthant < 0] = 0
            trial = self.objective.evaluate(parameters, with_diagonal=with_diagonal)
            rise = trial.smoothed - at.smoothed
            if rise < min(1e-4 * length * slope, 0):
                return trial, length
            # Close to the optimum, rounding hides the gain in value but not that in slope.
            if abs(rise) < 1e-6 * at.value and abs((trial.gradient - at.gradient) @ step + slope) < -slope / 2:
                return trial, length
            parabola = -slope * length / (2 * (rise - length * slope) + 1e-300)
            length *= min(max(parabola, 0.05), 0.5)
        return None, 0.0

    def _tighten(self, state: AutoState, at_rest: bool = False) -> AutoState:
        """Smooth less, once more is lost to the smoothing than is left to gain under it."""
        assert state.direction is not None
        hidden, left = state.at.smoothed - state.at.value, 0.0 if at_rest else -state.direction.slope
        if state.verdict or not state.smoothing or left >= hidden / 8:
            return state
        self._smooth(smoothing := state.smoothing / _TIGHTENING)
        at = self.objective.evaluate(state.at.parameters, with_diagonal=True)
        return self._aim(self._measure(state.replace(at=at, smoothing=smoothing, best_gap=math.inf)))

    def _near_enough(self, state: AutoState) -> bool:
        return state.gap is not None and state.gap <= (self.limits.tolerance or 1e-10)

    def _aim(self, state: AutoState) -> AutoState:
        """Find the next direction, and from it the gap and the verdict."""
        assert state.preconditioner is not None
        at, problem, exact = state.at, self.problem, state.preconditioner.exact
        is_one_matrix = state.preconditioner.is_one_matrix
        direction = direction_from(at, problem, state.preconditioner, state.secants)
        gain = abs(direction.slope) / 2
        # The estimate cannot see flat directions that the preconditioner takes for steep ones.
        caution = 1 if exact else 2 if is_one_matrix else 10
        above = min(caution * gain + abs(at.smoothed - at.value), abs(at.value))  # no objective is below 0
        gap = above / problem.magnitude(at.value)
        # Newton's method squares the gap. It only divides it by e where the optimum lies at infinity.
        creeps = exact and self.loss.link in ("logit", "softmax", "log") and state.gap and 0.2 < gap / state.gap < 0.6
        creeps = creeps and gain / problem.scale * problem.rows < 1e-2
        state = state.replace(
            direction=direction,
            gap=gap,
            best_gap=min(gap, state.best_gap),
            steps_since_best=0 if gap < state.best_gap else state.steps_since_best + 1,
            creeping_steps=state.creeping_steps + 1 if creeps else 0,
        )
        smallest = 1e-9 if self.loss.kinked else 1e-20 if exact else 1e-13
        at_rounding = gap <= smallest or state.steps_since_best >= (1 if exact and not self.loss.kinked else 5)
        zeroing = problem.has_l1 and is_one_matrix and at.parameters[at.parameters == -direction.step].any()
        done = self._near_enough(state) and (at_rounding or not (self.polish or zeroing))
        return state.replace(verdict="converged" if done else None, runs_away=state.creeping_steps >= 3)
