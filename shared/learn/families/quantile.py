from thalweg.shared.learn.elementary import smooth_abs
from thalweg.shared.learn.family import Family
from thalweg.shared.records import Array


class Quantile(Family):
    """The pinball loss, which predicts a quantile."""

    kinked = True
    default_shape = 0.5

    @staticmethod
    def loss(margin: Array, y: Array, q: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
        """max(q (y - margin), (1 - q) (margin - y))"""
        for i in range(len(y)):
            error = margin[i] - y[i]
            size, sign, second = smooth_abs(error, smoothing)
            value[i], slope[i], curve[i] = size / 2 + (0.5 - q) * error, sign / 2 + 0.5 - q, second / 2
