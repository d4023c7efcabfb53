import numpy as np

from thalweg.shared.learn.elementary import exp, log
from thalweg.shared.learn.family import Family
from thalweg.shared.learn.links import SOFTMAX
from thalweg.shared.records import Array


class Softmax(Family):
    """Multinomial logistic regression, with one margin for each class."""

    target = "classes"
    link = SOFTMAX
    likelihood = "known dispersion"

    @staticmethod
    def loss(margin: Array, y: Array, shape: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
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
            odds, second = slope[start:], curve[start:]
            for i in range(rows):
                probability = odds[i] * total[i]
                odds[i], second[i] = probability - (y[i] == start // rows), probability * (1 - probability)

    def variance(self, mean: Array, shape: float) -> Array:
        return np.asarray(mean * (1 - mean))
