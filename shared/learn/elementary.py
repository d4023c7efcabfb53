"""Functions of one number, for losses to call.

Use these in place of `math.exp` and `math.log`, which numba calls one value at a time, so that loops vectorise.
They are plain Python, so that a family can be imported without numba.
"""

import math

import numpy as np

_LN2 = math.log(2)
_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(13, -1, -1)])
_ATANH_SERIES = 2 / np.arange(33.0, 0, -2)


def exp(x: float) -> float:
    """2^k exp(x - k ln 2)"""
    x = -700.0 if x < -700 else 700.0 if x > 700 else x
    doublings = np.floor(x / _LN2 + 0.5)
    rest = x - doublings * _LN2
    series = 0.0
    for k in range(len(_EXP_SERIES)):
        series = series * rest + _EXP_SERIES[k]
    return float(series * np.int64((1023 + np.int64(doublings)) << 52).view(np.float64))


def log1p(x: float) -> float:
    """log(1 + x) for 0 <= x <= 1, as 2 atanh(x / (2 + x))."""
    ratio = x / (2.0 + x)
    series = 0.0
    for k in range(len(_ATANH_SERIES)):
        series = series * (ratio * ratio) + _ATANH_SERIES[k]
    return series * ratio


def log(x: float) -> float:
    """Computed from the float's exponent and fraction. It is finite at 0, so that 0 log 0 is 0."""
    bits = np.float64(x).view(np.int64)
    fraction = np.int64(bits & (2**52 - 1) | 1023 << 52).view(np.float64)
    return float(((bits >> 52 & 2047) - 1023) * _LN2 + log1p(fraction - 1.0))


def smooth_abs(x: float, smoothing: float) -> tuple[float, float, float]:
    """Return |x|, rounded off to sqrt(x^2 + smoothing^2), and its first and second derivative."""
    size = math.sqrt(x * x + smoothing * smoothing)
    inverse = 1.0 / (size + 1e-100)
    return size, x * inverse, (smoothing * inverse) ** 2 * inverse
