"""Backtracking along a direction, so that a step from a poor estimate of the curvature cannot raise the objective."""

from thalweg.shared.learn.objective import Evaluation, Objective
from thalweg.shared.learn.solvers.auto.direction import Direction

_SUFFICIENT_DECREASE = 1e-4  # Armijo's: the share of the promised gain that a step must deliver
_ROUNDING = 1e-6  # a change in the objective, relative to it, that float32 inputs could explain
_SHRINK_AT_MOST, _SHRINK_AT_LEAST = 0.05, 0.5


def line_search(
    objective: Objective, at: Evaluation, direction: Direction, tries: int, with_diagonal: bool
) -> tuple[Evaluation, float] | None:
    """Return the first point that is good enough, and the share of the step that leads there."""
    (step, slope, orthant), length = direction, 1.0
    for _ in range(tries):
        parameters = at.parameters + length * step
        if len(orthant):
            parameters[parameters * orthant < 0] = 0
        trial = objective.evaluate(objective.problem.penalty.project(parameters), with_diagonal=with_diagonal)
        rise = trial.smoothed - at.smoothed
        if rise < min(_SUFFICIENT_DECREASE * length * slope, 0):
            return trial, length
        # Close to the optimum, rounding hides the gain in value. A slope that has halved still shows progress.
        if abs(rise) < _ROUNDING * at.value and abs((trial.gradient - at.gradient) @ step + slope) < -slope / 2:
            return trial, length
        lowest_of_parabola = -slope * length / (2 * (rise - length * slope) + 1e-300)
        length *= min(max(lowest_of_parabola, _SHRINK_AT_MOST), _SHRINK_AT_LEAST)
    return None
