"""exp and log that vectorise. numba calls the C library's one value at a time."""

import math

import numpy as np

from thalweg.shared.learn.kernels.compiling import helper

_LN2 = math.log(2)
_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(13, -1, -1)])
_ATANH_SERIES = 2 / np.arange(33.0, 0, -2)


@helper
def exp(x: float) -> float:
    """2^k exp(x - k ln 2)"""
    x = -700.0 if x < -700 else 700.0 if x > 700 else x
    doublings = np.floor(x / _LN2 + 0.5)
    rest = x - doublings * _LN2
    series = 0.0
    for k in range(len(_EXP_SERIES)):
        series = series * rest + _EXP_SERIES[k]
    return float(series * np.int64((1023 + np.int64(doublings)) << 52).view(np.float64))


@helper
def log1p(x: float) -> float:
    """log(1 + x) for 0 <= x <= 1, as 2 atanh(x / (2 + x))."""
    ratio = x / (2.0 + x)
    series = 0.0
    for k in range(len(_ATANH_SERIES)):
        series = series * (ratio * ratio) + _ATANH_SERIES[k]
    return series * ratio


@helper
def log(x: float) -> float:
    """From the float's exponent and fraction. At 0 it is finite, so that 0 log 0 is 0."""
    bits = np.float64(x).view(np.int64)
    fraction = np.int64(bits & (2**52 - 1) | 1023 << 52).view(np.float64)
    return float(((bits >> 52 & 2047) - 1023) * _LN2 + log1p(fraction - 1.0))
