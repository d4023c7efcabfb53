from thalweg.shared.learn.elementary import smooth_abs
from thalweg.shared.learn.family import Family
from thalweg.shared.records import Array


class Absolute(Family):
    """Least absolute deviations, which predicts the median."""

    kinked = True

    @staticmethod
    def loss(margin: Array, y: Array, shape: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
        """|margin - y|"""
        for i in range(len(y)):
            value[i], slope[i], curve[i] = smooth_abs(margin[i] - y[i], smoothing)
