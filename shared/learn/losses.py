"""Each loss, written once as a function of margin and target.

A loss takes a block of rows, fills in its first and second derivative by the margin, and
returns its sum. Kernels call it through a pointer, so they are compiled once for all losses.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from thalweg.shared.learn.compiling import OPTIONS, REAL, VECTOR, given, helper
from thalweg.shared.records import Array

BLOCK_LOSS = REAL(given(REAL), given(REAL), VECTOR, VECTOR)

_LN2 = math.log(2)
_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(13, -1, -1)])
_ATANH_SERIES = 2 / np.arange(33.0, 0, -2)


# numba calls the C library for exp and log1p one value at a time. These two vectorise.
@helper
def _exp_of_minus(x: float) -> float:
    """exp(-x) for x >= 0, as 2^-k exp(k ln 2 - x)."""
    x = min(x, 700.0)
    halvings = np.floor(x / _LN2 + 0.5)
    rest = halvings * _LN2 - x
    series = 0.0
    for k in range(len(_EXP_SERIES)):
        series = series * rest + _EXP_SERIES[k]
    return float(series * np.int64((1023 - np.int64(halvings)) << 52).view(np.float64))


@helper
def _log1p(x: float) -> float:
    """log(1 + x) for 0 <= x <= 1, as 2 atanh(x / (2 + x))."""
    ratio = x / (2.0 + x)
    series = 0.0
    for k in range(len(_ATANH_SERIES)):
        series = series * (ratio * ratio) + _ATANH_SERIES[k]
    return series * ratio


def _squared(margin: Array, target: Array, slope: Array, curvature: Array) -> float:
    """(margin - y)^2 / 2"""
    total = 0.0
    for i in range(len(margin)):
        residual = margin[i] - target[i]
        total += residual * residual
        slope[i] = residual
        curvature[i] = 1.0
    return total / 2


def _logistic(margin: Array, target: Array, slope: Array, curvature: Array) -> float:
    """log(1 + exp(-s margin)), where s is 1 for y = 1 and -1 for y = 0"""
    total = 0.0
    for i in range(len(margin)):
        sign = 1.0 if target[i] > 0.5 else -1.0
        agreement = sign * margin[i]
        odds = _exp_of_minus(abs(agreement))
        likelier = 1.0 / (1.0 + odds)
        total += _log1p(odds) + (0.0 if agreement > 0 else -agreement)
        slope[i] = -sign * (odds * likelier if agreement > 0 else likelier)
        curvature[i] = odds * likelier * likelier
    return total


def _compiled(block_loss: Callable[[Array, Array, Array, Array], float]) -> Any:
    return numba.cfunc(BLOCK_LOSS, **OPTIONS)(block_loss)


@dataclass(frozen=True)
class Loss:
    block: Any
    link: Callable[[float], float]  # the margin that predicts a given mean
    constant_loss: Callable[[float, float], float]  # of the best constant, from the mean and variance
    greatest_curvature: float
    quadratic: bool = False  # the curvature is the same everywhere
    binary: bool = False
    textbook_scale: float = 1.0  # under `reduction: "sum"`


LOSSES = {
    "squared": Loss(
        _compiled(_squared),
        link=lambda mean: mean,
        constant_loss=lambda mean, variance: variance / 2,
        greatest_curvature=1.0,
        quadratic=True,
        textbook_scale=2.0,
    ),
    "logistic": Loss(
        _compiled(_logistic),
        link=lambda mean: math.log(mean / (1 - mean)),
        constant_loss=lambda mean, variance: -mean * math.log(mean) - (1 - mean) * math.log1p(-mean),
        greatest_curvature=0.25,
        binary=True,
    ),
}
