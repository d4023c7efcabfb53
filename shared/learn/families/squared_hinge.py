from thalweg.shared.learn.family import Family
from thalweg.shared.learn.links import SIGN
from thalweg.shared.records import Array


class SquaredHinge(Family):
    """A smooth variant of the support vector machine's loss."""

    target = "two classes"
    link = SIGN

    @staticmethod
    def loss(margin: Array, y: Array, shape: float, smoothing: float, value: Array, slope: Array, curve: Array) -> None:
        """max(0, 1 - s margin)^2"""
        for i in range(len(y)):
            side = 2 * y[i] - 1
            shortfall = 0.0 if side * margin[i] > 1 else 1 - side * margin[i]
            value[i], slope[i], curve[i] = shortfall * shortfall, -2 * side * shortfall, 2.0 if shortfall else 0.0
