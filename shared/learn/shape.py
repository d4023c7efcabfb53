"""Estimates a loss's own parameter, such as the negative binomial's dispersion, by maximum likelihood.

The derivatives by log(shape) are finite differences of the family's loss, so a family needs no code for them.
"""

import math

import numpy as np

from thalweg.shared.learn.loss import Loss
from thalweg.shared.learn.rounds import LossByShape, Shards
from thalweg.shared.learn.topology import Topology
from thalweg.shared.records import Array

# Five points this far apart give the slope to about seven digits, even where large counts add rounding noise.
_SPACING = 0.05
_OFFSETS = _SPACING * np.arange(-2, 3)
_SLOPE = np.array([1, -8, 0, 8, -1]) / (12 * _SPACING)
_CURVATURE = np.array([-1, 16, -30, 16, -1]) / (12 * _SPACING**2)
_MAX_STEPS = 60  # bisection alone needs about 30
_LAST_STEP = 1e-4  # Newton's method squares the error, so a step this short leaves about 1e-8


def shape_derivatives(shards: Shards, topology: Topology, loss: Loss, parameters: Array) -> tuple[float, float]:
    """Return the first and second derivative of the rows' summed loss by log(shape)."""
    question = LossByShape(topology=topology, loss=loss, parameters=parameters, shapes=loss.shape * np.exp(_OFFSETS))
    losses = shards.ask(question)["losses"]
    with np.errstate(invalid="ignore"):
        return float(_SLOPE @ losses), float(_CURVATURE @ losses)


def with_best_shape(shards: Shards, topology: Topology, loss: Loss, parameters: Array) -> Loss:
    """Return the loss with the shape that fits these parameters best. A shape that is not estimated stays as it is.

    This is Newton's method on log(shape), which falls back on bisection where it is slow or leaves its bracket.
    """
    if not (limits := loss.family.estimated_shape):
        return loss
    low, high = limits.low, limits.high
    untried, last_step = {low, high}, math.inf
    for _ in range(_MAX_STEPS):
        untried.discard(shape := loss.shape)
        slope, curvature = shape_derivatives(shards, topology, loss, parameters)
        if not math.isfinite(slope):
            break
        low, high = (shape, high) if slope < 0 else (low, shape)
        end = high if slope < 0 else low  # of the bracket, downhill from here
        step, room = -slope / curvature if curvature > 0 else math.inf, math.log(end / shape)
        if abs(step) < min(abs(room), last_step / 2):
            shape *= math.exp(step)
        else:  # the optimum may be a limit itself, as for counts that are not overdispersed
            shape, step = (end, room) if end in untried else (shape * math.exp(room / 2), room / 2)
        loss, last_step = loss.replace(shape=shape), abs(step)
        if last_step < _LAST_STEP:
            break
    return loss
