import numpy as np

from thalweg.shared.learn.elementary import exp, log
from thalweg.shared.learn.family import Family
from thalweg.shared.learn.links import LOG
from thalweg.shared.records import Array


class Tweedie(Family):
    """For amounts that are often exactly 0, such as insurance claims. The loss is half the deviance."""

    target = "not negative"
    link = LOG
    likelihood = "estimated dispersion"
    default_shape = 1.5

    @staticmethod
    def loss(margin: Array, y: Array, p: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
        """y^(2-p) / ((1-p)(2-p)) - y mean^(1-p) / (1-p) + mean^(2-p) / (2-p)"""
        for i in range(len(y)):
            falling, rising = y[i] * exp((1 - p) * margin[i]), exp((2 - p) * margin[i])
            at_best = exp((2 - p) * log(y[i])) if y[i] > 0 else 0.0
            value[i] = (at_best - falling) * (1 / (1 - p)) + (rising - at_best) * (1 / (2 - p))
            slope[i], curve[i] = rising - falling, (2 - p) * rising - (1 - p) * falling

    def variance(self, mean: Array, shape: float) -> Array:
        return np.asarray(mean**shape)
