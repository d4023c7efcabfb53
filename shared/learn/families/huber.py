from thalweg.shared.learn.elementary import smooth_abs
from thalweg.shared.learn.family import Family
from thalweg.shared.records import Array


class Huber(Family):
    """Squared loss for small errors and absolute loss for large ones, so that outliers count less."""

    kinked = True
    default_shape = 1.0

    @staticmethod
    def loss(margin: Array, y: Array, delta: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
        """e^2 / 2 where |e| <= delta, and delta (|e| - delta / 2) beyond, for e = margin - y"""
        for i in range(len(y)):
            error = margin[i] - y[i]
            clipped = -delta if error < -delta else delta if error > delta else error
            value[i], slope[i], curve[i] = clipped * (error - clipped / 2), clipped, 1.0 if clipped == error else 0.0
        if smoothing > delta:  # at this width the quadratic part is too narrow to see, so treat it as a kink
            for i in range(len(y)):
                size, sign, second = smooth_abs(margin[i] - y[i], smoothing)
                value[i], slope[i], curve[i] = delta * (size - delta / 2), delta * sign, delta * second
        elif smoothing:  # keep the exact loss, but add a little curvature where it has none
            for i in range(len(y)):
                curve[i] = max(curve[i], 1e-3 * delta / (abs(margin[i] - y[i]) + delta))
