"""The quasi-Newton step from a point, and how much it promises."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from thalweg.shared.learn.kernels import linear
from thalweg.shared.learn.objective import Evaluation, Problem
from thalweg.shared.learn.solvers.preconditioner import Preconditioner
from thalweg.shared.records import Array, Record


class Secant(Record):
    """A past move, and how the gradient changed along it."""

    move: Array
    change: Array
    bend: float  # their product


class Direction(NamedTuple):
    step: Array
    slope: float  # of the objective along it
    orthant: Array  # under l1, the signs that parameters may have on the way; empty if any will do


def direction_from(
    at: Evaluation, problem: Problem, preconditioner: Preconditioner, secants: list[Secant]
) -> Direction:
    w, gradient, l1 = at.parameters, at.gradient, problem.l1
    if not problem.has_l1:
        step = -_two_loop(gradient, secants, preconditioner)
        return Direction(step, float(gradient @ step), np.empty(0))
    if preconditioner.is_one_matrix:  # proximal Newton
        root, target = preconditioner.blocks[0].root, w.copy()
        linear.shrink(root.T @ root, gradient, l1, problem.free, target)
        return Direction(target - w, float(gradient @ (target - w) + l1 @ (np.abs(target) - np.abs(w))), np.empty(0))
    # Within one orthant the objective is smooth. Parameters at 0 join if their slope outweighs l1.
    steepest = problem.free * np.where(
        w, gradient + l1 * np.sign(w), np.sign(gradient) * np.maximum(np.abs(gradient) - l1, 0)
    )
    orthant = np.where(w, np.sign(w), -np.sign(steepest)) * (l1 > 0)
    active = problem.free & ((w != 0) | (steepest != 0) | (l1 == 0))
    seen = [(secant.move * active, secant.change * active) for secant in secants]
    secants = [Secant(move=move, change=change, bend=bend) for move, change in seen if (bend := move @ change) > 0]
    step = -_two_loop(steepest, secants, preconditioner.restricted(active))
    step[(w == 0) & (step * orthant < 0)] = 0
    return Direction(step, float(steepest @ step), orthant)


def _two_loop(gradient: Array, secants: list[Secant], initial: Preconditioner) -> Array:
    """The L-BFGS estimate of the inverse Hessian, times the gradient."""
    weights, gradient = [], gradient.copy()
    for secant in reversed(secants):
        weights.append(secant.move @ gradient / secant.bend)
        gradient = daxpy(secant.change, gradient, a=-weights[-1])
    step = initial.solve(gradient)
    if secants and not initial.is_one_matrix:  # inputs taken as independent make steps too long or too short
        step *= secants[-1].bend / (secants[-1].change @ initial.solve(secants[-1].change))
    for secant, weight in zip(secants, reversed(weights), strict=True):
        step = daxpy(secant.move, step, a=weight - secant.change @ step / secant.bend)
    return step
