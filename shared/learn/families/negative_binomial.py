import numpy as np

from thalweg.shared.learn.elementary import exp, log, log1p
from thalweg.shared.learn.family import EstimatedShape, Family
from thalweg.shared.learn.links import LOG
from thalweg.shared.records import Array

_SHIFT = 8  # from here on, five terms of Stirling's series are exact to about 1e-13


def _stirling_tail(x: float) -> float:
    """log gamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2"""
    inverse = 1.0 / x
    s = inverse * inverse
    return inverse * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188))))


def _log_rising(start: float, y: float) -> float:
    """log gamma(start + y) - log gamma(start). Unlike that difference, it vectorises and keeps its digits."""
    inverse, above, below = 1.0 / start, 1.0, 1.0
    for k in range(_SHIFT):
        above, below = above * (1.0 + (k + y) * inverse), below * (1.0 + k * inverse)
    z = start + _SHIFT
    growth = log1p(y / z) if y < z else log(1.0 + y / z)
    return (y + z - 0.5) * growth + y * (log(z) - 1) + _stirling_tail(y + z) - _stirling_tail(z) - log(above / below)


class NegativeBinomial(Family):
    """For counts that vary more than Poisson's: the variance is mean + dispersion * mean^2."""

    target = "not negative"
    link = LOG
    likelihood = "known dispersion"  # the likelihood has the dispersion in it, so errors need no further scaling
    counts_events = True
    default_shape = 1.0
    estimated_shape = EstimatedShape("dispersion", low=1e-8, high=1e8)

    @staticmethod
    def loss(margin: Array, y: Array, alpha: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
        """-log(gamma(y + r) / (gamma(r) y!) p^y (1 - p)^r), where r = 1 / alpha and p = mean / (r + mean)"""
        r, log_alpha = 1.0 / alpha, log(alpha)
        for i in range(len(y)):
            logit = margin[i] + log_alpha
            odds = exp(-abs(logit))
            likelier = 1.0 / (1.0 + odds)
            p, q = (likelier, odds * likelier) if logit > 0 else (odds * likelier, likelier)
            kernel = (r + y[i]) * log1p(odds) + (r * logit if logit > 0 else -y[i] * logit)
            # The ratio of gammas is symmetric in r and y + 1. Rising from the larger keeps large terms from cancelling.
            larger, steps = (r, y[i]) if r > y[i] + 1 else (y[i] + 1, r - 1)
            value[i] = kernel - _log_rising(larger, steps) + _log_rising(1.0, steps)
            slope[i], curve[i] = r * p - y[i] * q, (r + y[i]) * p * q

    def variance(self, mean: Array, shape: float) -> Array:
        return np.asarray(mean + shape * mean**2)
