"""Each loss, written once as a function of margin and target.

A loss takes a block of rows, and fills in its value and its first and second derivative by the
margin. Kernels call it through a pointer, so they are compiled once for all losses. `shape` is
the loss's own setting. A kinked loss is rounded off over a width of `smoothing`, and is itself at 0.
"""

import math

import numba
import numpy as np

from thalweg.shared.learn.compiling import MATRIX, REAL, VECTOR, Formulas, given, helper, kernel
from thalweg.shared.records import Array

BLOCK_LOSS = numba.void(given(REAL), given(REAL), REAL, REAL, VECTOR, VECTOR, VECTOR)
BLOCKS = Formulas(BLOCK_LOSS)
block_loss = BLOCKS.register  # under the name that it has in spec/losses.py

_LN2 = math.log(2)
_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(13, -1, -1)])
_ATANH_SERIES = 2 / np.arange(33.0, 0, -2)


# numba calls the C library for exp and log one value at a time. These three vectorise.
@helper
def _exp(x: float) -> float:
    """2^k exp(x - k ln 2)"""
    x = -700.0 if x < -700 else 700.0 if x > 700 else x
    doublings = np.floor(x / _LN2 + 0.5)
    rest = x - doublings * _LN2
    series = 0.0
    for k in range(len(_EXP_SERIES)):
        series = series * rest + _EXP_SERIES[k]
    return float(series * np.int64((1023 + np.int64(doublings)) << 52).view(np.float64))


@helper
def _log1p(x: float) -> float:
    """log(1 + x) for 0 <= x <= 1, as 2 atanh(x / (2 + x))."""
    ratio = x / (2.0 + x)
    series = 0.0
    for k in range(len(_ATANH_SERIES)):
        series = series * (ratio * ratio) + _ATANH_SERIES[k]
    return series * ratio


@helper
def _log(x: float) -> float:
    """From the float's exponent and fraction. At 0 it is finite, so that 0 log 0 is 0."""
    bits = np.float64(x).view(np.int64)
    fraction = np.int64(bits & (2**52 - 1) | 1023 << 52).view(np.float64)
    return float(((bits >> 52 & 2047) - 1023) * _LN2 + _log1p(fraction - 1.0))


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
        odds = _exp(-abs(margin[i]))
        likelier = 1.0 / (1.0 + odds)
        surprise = 1.0 - y[i] if margin[i] > 0 else -y[i]
        value[i] = _log1p(odds) + surprise * margin[i]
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
        mean = _exp(margin[i])
        value[i], slope[i], curve[i] = y[i] * (_log(y[i]) - margin[i]) - y[i] + mean, mean - y[i], mean


@block_loss
def gamma(margin: Array, y: Array, shape: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
    """y / mean - log(y / mean) - 1"""
    for i in range(len(y)):
        ratio = y[i] * _exp(-margin[i])
        value[i], slope[i], curve[i] = ratio + margin[i] - _log(y[i]) - 1, 1 - ratio, ratio


@block_loss
def tweedie(margin: Array, y: Array, p: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
    """y^(2-p) / ((1-p)(2-p)) - y mean^(1-p) / (1-p) + mean^(2-p) / (2-p)"""
    for i in range(len(y)):
        falling, rising = y[i] * _exp((1 - p) * margin[i]), _exp((2 - p) * margin[i])
        at_best = _exp((2 - p) * _log(y[i])) if y[i] > 0 else 0.0
        value[i] = (at_best - falling) * (1 / (1 - p)) + (rising - at_best) * (1 / (2 - p))
        slope[i], curve[i] = rising - falling, (2 - p) * rising - (1 - p) * falling


@kernel((given(REAL, 2), given(REAL), VECTOR, MATRIX, MATRIX))
def softmax(margin: Array, y: Array, value: Array, slope: Array, probability: Array) -> None:
    """log(sum of exp(margin)) - margin[y], with one margin for each class"""
    rows, classes = margin.shape
    for i in range(rows):
        greatest = margin[i, 0]
        for k in range(classes):
            greatest = margin[i, k] if not margin[i, k] <= greatest else greatest
        for k in range(classes):
            probability[i, k] = margin[i, k] - greatest
        value[i] = -probability[i, int(y[i])]
    flat = probability.reshape(-1)
    for j in range(len(flat)):
        flat[j] = _exp(flat[j])
    for i in range(rows):
        total = 0.0
        for k in range(classes):
            total += probability[i, k]
        for k in range(classes):
            slope[i, k] = probability[i, k] = probability[i, k] * (1 / total)
        slope[i, int(y[i])] -= 1
        value[i] += _log(total)
