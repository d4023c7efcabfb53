"""Each loss, written once as a function of margin and target.

A loss takes a block of rows, and fills in its value and its first and second derivative by the
margin. Kernels call it through a pointer, so they are compiled once for all losses. `shape` is
the loss's own setting. A kinked loss is rounded off over a width of `smoothing`, and is itself at 0.
"""

import math

import numba
import numpy as np

from thalweg.shared.learn.elementary import exp, log, log1p
from thalweg.shared.learn.kernels.compiling import REAL, VECTOR, Formulas, given, helper
from thalweg.shared.records import Array

BLOCK_LOSS = numba.void(given(REAL), given(REAL), REAL, REAL, VECTOR, VECTOR, VECTOR)
BLOCKS = Formulas(BLOCK_LOSS)
block_loss = BLOCKS.register  # under the name that it has in spec/losses.py


@helper
def _bend(x: float, smoothing: float) -> tuple[float, float, float]:
    """|x| as sqrt(x^2 + smoothing^2), and its two derivatives."""
    size = math.sqrt(x * x + smoothing * smoothing)
    inverse = 1.0 / (size + 1e-100)
    return size, x * inverse, (smoothing * inverse) ** 2 * inverse


@block_loss
def squared(margin: Array, y: Array, shape: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
    """(margin - y)^2 / 2"""
    for i in range(len(y)):
        error = margin[i] - y[i]
        value[i], slope[i], curve[i] = error * error / 2, error, 1.0


@block_loss
def absolute(margin: Array, y: Array, shape: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
    """|margin - y|"""
    for i in range(len(y)):
        value[i], slope[i], curve[i] = _bend(margin[i] - y[i], smoothing)


@block_loss
def quantile(margin: Array, y: Array, q: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
    """max(q (y - margin), (1 - q) (margin - y))"""
    for i in range(len(y)):
        error = margin[i] - y[i]
        size, sign, bend = _bend(error, smoothing)
        value[i], slope[i], curve[i] = size / 2 + (0.5 - q) * error, sign / 2 + 0.5 - q, bend / 2


@block_loss
def huber(margin: Array, y: Array, delta: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
    """e^2 / 2 where |e| <= delta, and delta (|e| - delta / 2) beyond, for e = margin - y"""
    for i in range(len(y)):
        error = margin[i] - y[i]
        clipped = -delta if error < -delta else delta if error > delta else error
        value[i], slope[i], curve[i] = clipped * (error - clipped / 2), clipped, 1.0 if clipped == error else 0.0
    if smoothing > delta:  # a small delta is all but a kink
        for i in range(len(y)):
            size, sign, bend = _bend(margin[i] - y[i], smoothing)
            value[i], slope[i], curve[i] = delta * (size - delta / 2), delta * sign, delta * bend
    elif smoothing:  # the loss itself, with a trace of curvature where it has none
        for i in range(len(y)):
            curve[i] = max(curve[i], 1e-3 * delta / (abs(margin[i] - y[i]) + delta))


@block_loss
def logistic(margin: Array, y: Array, shape: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
    """log(1 + exp(margin)) - y margin"""
    for i in range(len(y)):
        odds = exp(-abs(margin[i]))
        likelier = 1.0 / (1.0 + odds)
        surprise = 1.0 - y[i] if margin[i] > 0 else -y[i]
        value[i] = log1p(odds) + surprise * margin[i]
        slope[i] = surprise + (-odds if margin[i] > 0 else odds) * likelier
        curve[i] = odds * likelier * likelier


@block_loss
def hinge(margin: Array, y: Array, shape: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
    """max(0, 1 - s margin), where s is 1 for the event and -1 otherwise"""
    for i in range(len(y)):
        side = 2 * y[i] - 1
        shortfall = 1 - side * margin[i]
        size, sign, bend = _bend(shortfall, smoothing)
        value[i], slope[i], curve[i] = (size + shortfall) / 2, -side * (sign + 1) / 2, bend / 2


@block_loss
def squared_hinge(margin: Array, y: Array, shape: float, _: float, value: Array, slope: Array, curve: Array) -> None:
    """max(0, 1 - s margin)^2"""
    for i in range(len(y)):
        side = 2 * y[i] - 1
        shortfall = 0.0 if side * margin[i] > 1 else 1 - side * margin[i]
        value[i], slope[i], curve[i] = shortfall * shortfall, -2 * side * shortfall, 2.0 if shortfall else 0.0


@block_loss
def poisson(margin: Array, y: Array, shape: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
    """y log(y / mean) - y + mean, where mean = exp(margin)"""
    for i in range(len(y)):
        mean = exp(margin[i])
        value[i], slope[i], curve[i] = y[i] * (log(y[i]) - margin[i]) - y[i] + mean, mean - y[i], mean


@block_loss
def gamma(margin: Array, y: Array, shape: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
    """y / mean - log(y / mean) - 1"""
    for i in range(len(y)):
        ratio = y[i] * exp(-margin[i])
        value[i], slope[i], curve[i] = ratio + margin[i] - log(y[i]) - 1, 1 - ratio, ratio


@block_loss
def tweedie(margin: Array, y: Array, p: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
    """y^(2-p) / ((1-p)(2-p)) - y mean^(1-p) / (1-p) + mean^(2-p) / (2-p)"""
    for i in range(len(y)):
        falling, rising = y[i] * exp((1 - p) * margin[i]), exp((2 - p) * margin[i])
        at_best = exp((2 - p) * log(y[i])) if y[i] > 0 else 0.0
        value[i] = (at_best - falling) * (1 / (1 - p)) + (rising - at_best) * (1 / (2 - p))
        slope[i], curve[i] = rising - falling, (2 - p) * rising - (1 - p) * falling


@block_loss
def softmax(margin: Array, y: Array, shape: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
    """log(sum of exp(margin)) - margin[y], where margins and their derivatives are [class, row]"""
    rows, greatest, total = len(y), margin[: len(y)].copy(), np.zeros(len(y))
    for start in range(rows, len(margin), rows):
        own = margin[start:]
        for i in range(rows):
            greatest[i] = greatest[i] if own[i] <= greatest[i] else own[i]
    for start in range(0, len(margin), rows):
        own, odds = margin[start:], slope[start:]
        for i in range(rows):
            odds[i] = exp(own[i] - greatest[i])
            total[i] += odds[i]
    for i in range(rows):
        value[i], total[i] = greatest[i] - margin[int(y[i]) * rows + i] + log(total[i]), 1 / total[i]
    for start in range(0, len(margin), rows):
        odds, bend = slope[start:], curve[start:]
        for i in range(rows):
            probability = odds[i] * total[i]
            odds[i], bend[i] = probability - (y[i] == start // rows), probability * (1 - probability)
