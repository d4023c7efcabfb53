"""When to measure the curvature again. Too often wastes passes, and too seldom makes the steps poor."""

import math

from thalweg.shared.learn.objective import Evaluation, Objective
from thalweg.shared.learn.problem import Design
from thalweg.shared.learn.solvers.auto.lbfgs import MIN_MEMORY, secant_between
from thalweg.shared.learn.solvers.auto.state import AutoState
from thalweg.shared.learn.solvers.curvature import is_costly, precondition, sample_rows

_STALE_MARGIN = 0.2  # a typical change in margin after which the rows' curvature has changed
_BACKOFF = 3  # a costly measurement waits for 3, 9, 27, ... steps
_SHORT_STEP = 0.3  # a line search that keeps less of the step than this shows that the sample misled
_SAMPLE_GROWTH = 4


def measured(objective: Objective, state: AutoState) -> AutoState:
    """Return the state with a preconditioner that is measured at its parameters."""
    at, design = state.at, objective.design
    if not len(at.diagonal):
        at = objective.evaluate(at.parameters, with_diagonal=True)
    rows = state.sample_factor * sample_rows(design, at.effective_share)
    preconditioner = precondition(objective, at, rows, thinned=not design.small and state.sample_factor == 1)
    # Secants would only blur a fresh matrix of all parameters, or repeat the errors of a sample that misled.
    secants = [] if preconditioner.is_one_matrix or state.sample_factor > 1 else state.secants
    counts = {"steps_since_measured": 0, "measurements": state.measurements + 1}
    return state.replace(at=at, measured_at=at, preconditioner=preconditioner, secants=secants, **counts)


def measured_if_needed(objective: Objective, before: AutoState, after: AutoState, length: float) -> AutoState:
    """After a step of this `length`, measure again if the margins have moved far or the sample has proved too small."""
    if _is_stale(objective, before, after.at):
        return measured(objective, after)
    design = objective.design
    # With a tail or many outputs, slow progress has other causes than the sample.
    may_mislead = is_sampled(design, before) and not design.has_tail and design.topology.is_single_margin
    if may_mislead and (length < _SHORT_STEP or after.steps_since_measured > MIN_MEMORY):
        return measured(objective, after.replace(sample_factor=_SAMPLE_GROWTH * before.sample_factor))
    return after


def is_sampled(design: Design, state: AutoState) -> bool:
    """Whether measuring on more rows could still give a better preconditioner."""
    rows = state.sample_factor * sample_rows(design)
    return not design.small and design.head > 1 and rows < _SAMPLE_GROWTH * design.rows


def expects_to_measure(objective: Objective, state: AutoState) -> bool:
    """Whether the next step will probably end in a measurement. Its pass can then add up the diagonal on the way."""
    assert state.direction is not None and state.measured_at is not None
    if objective.design.small and not objective.design.has_tail:
        return True
    limit = _stale_distance(objective, state.at)
    return _may_measure(objective.design, state) and (
        -4 * state.direction.slope > limit or secant_between(state.measured_at, state.at).curvature > limit
    )


def _is_stale(objective: Objective, state: AutoState, now: Evaluation) -> bool:
    assert state.preconditioner is not None and state.measured_at is not None
    limit = _stale_distance(objective, now)
    if objective.design.small and state.preconditioner.exact and limit < math.inf:
        return True  # measuring is cheap here, and measuring at every step makes this Newton's method
    return _may_measure(objective.design, state) and secant_between(state.measured_at, now).curvature > limit


def _stale_distance(objective: Objective, at: Evaluation) -> float:
    """Return how far the parameters may move, as move' H move, before the curvature is out of date."""
    if objective.loss.family.quadratic:
        return math.inf
    return (_STALE_MARGIN * (objective.loss.smoothing or 1)) ** 2 * at.curvature * objective.topology.outputs


def _may_measure(design: Design, state: AutoState) -> bool:
    return not is_costly(design) or state.steps_since_measured + 1 >= _BACKOFF**state.measurements
