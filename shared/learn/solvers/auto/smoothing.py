"""A kinked loss has no curvature to steer by, so its kinks are rounded off, over a width that shrinks."""

from thalweg.shared.learn.problem import Problem
from thalweg.shared.learn.solvers.auto.state import AutoState

_SHRINK = 4
_LEFT_TO_HIDDEN = 1 / 8  # narrow the width once the gain that is left is below this share of what smoothing hides


def first_width(problem: Problem) -> float:
    """Return a width as large as a typical error, so that the first steps see every row as curved."""
    family = problem.loss.family
    if not family.kinked:
        return 0.0
    return 1.0 if family.classifies else problem.design.target_spread or 1.0


def narrower_width(state: AutoState, gain_left: float) -> float | None:
    """Return the next width, or None while more is left to gain under this one."""
    hidden = state.at.smoothed - state.at.value
    if state.verdict or not state.smoothing or gain_left >= hidden * _LEFT_TO_HIDDEN:
        return None
    return state.smoothing / _SHRINK
