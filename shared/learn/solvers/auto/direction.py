"""The quasi-Newton step from a point, and how much it promises."""

from typing import NamedTuple

import numpy as np

from thalweg.shared.learn.kernels import linear
from thalweg.shared.learn.objective import Evaluation
from thalweg.shared.learn.penalty import Penalty
from thalweg.shared.learn.solvers.auto.lbfgs import Secant, two_loop, usable_secants
from thalweg.shared.learn.solvers.preconditioner import Preconditioner
from thalweg.shared.records import Array


class Direction(NamedTuple):
    step: Array
    slope: float  # of the objective along the step
    orthant: Array  # under l1, the signs that parameters may have on the way; empty if any will do

    @property
    def gain(self) -> float:
        """How far the whole step would lower a quadratic objective."""
        return abs(self.slope) / 2


def direction_from(
    at: Evaluation, penalty: Penalty, preconditioner: Preconditioner, secants: list[Secant]
) -> Direction:
    if penalty.is_smooth:
        step = -two_loop(at.gradient, secants, preconditioner)
        return Direction(step, float(at.gradient @ step), np.empty(0))
    if preconditioner.is_one_matrix:
        return _proximal_newton(at, penalty, preconditioner.blocks[0].root)
    return _orthant_wise(at, penalty, preconditioner, secants)


def _proximal_newton(at: Evaluation, penalty: Penalty, root: Array) -> Direction:
    """Step to the exact minimum of the quadratic model plus l1, within the bounds."""
    w, target = at.parameters, at.parameters.copy()
    linear.shrink(root.T @ root, at.gradient, penalty.l1, penalty.free, penalty.bounds, target)
    slope = at.gradient @ (target - w) + penalty.l1 @ (np.abs(target) - np.abs(w))
    return Direction(target - w, float(slope), np.empty(0))


def _orthant_wise(at: Evaluation, penalty: Penalty, preconditioner: Preconditioner, secants: list[Secant]) -> Direction:
    """Take an L-BFGS step within one orthant, where the objective is smooth (OWL-QN)."""
    w, gradient, l1 = at.parameters, at.gradient, penalty.l1
    # A parameter at 0 starts to move only if its slope outweighs l1.
    from_zero = np.sign(gradient) * np.maximum(np.abs(gradient) - l1, 0)
    steepest = np.where(w, gradient + l1 * np.sign(w), from_zero)
    movable = penalty.free & ~_at_bound(w, -steepest, penalty)
    steepest = movable * steepest
    orthant = np.where(w, np.sign(w), -np.sign(steepest)) * (l1 > 0)
    active = movable & ((w != 0) | (steepest != 0) | (l1 == 0))
    secants = usable_secants((secant.move * active, secant.change * active) for secant in secants)
    step = -two_loop(steepest, secants, preconditioner.restricted(active))
    step[((w == 0) & (step * orthant < 0)) | _at_bound(w, step, penalty)] = 0
    return Direction(step, float(steepest @ step), orthant)


def _at_bound(w: Array, move: Array, penalty: Penalty) -> Array | np.bool_:
    """By parameter: whether it is at a bound that the move would cross."""
    if not penalty.has_bounds:
        return np.False_
    return np.asarray(np.where(move < 0, w <= penalty.bounds[0], (move > 0) & (w >= penalty.bounds[1])))
