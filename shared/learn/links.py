"""Links: how a model's margin relates to the mean of its target."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from thalweg.shared.learn.expressions import Apply, Dot, Element, Expression, Stack
from thalweg.shared.records import Array


@dataclass(frozen=True, eq=False)
class Link:
    name: str
    forward: Callable[[Array], Array]  # from a mean to its margin
    inverse: Callable[[Expression], Expression]  # from margins to means; for two classes, to the event's probability
    probabilities: Callable[[Expression], Expression] | None = None  # from margins to each class's probability
    saturates: bool = False  # the mean only approaches its limit, so the best margin can be infinite
    ratio: str | None = None  # what exp(coefficient) is called


def _log_of_mean(means: Array) -> Array:
    return np.asarray(np.log(np.maximum(means, 1e-12)))  # a class that has no rows must still get a finite margin


def _sigmoid(margin: Expression) -> Expression:
    return Apply("sigmoid", margin)


def _both_probabilities(margin: Expression) -> Expression:
    """Take the other class's probability from the negated margin, because 1 - p would lose its digits."""
    return Stack((_sigmoid(Element(Dot(margin, np.array([[-1.0]])), 0)), _sigmoid(Element(margin, 0))))


def _softmax(margin: Expression) -> Expression:
    return Apply("softmax", margin)


IDENTITY = Link("identity", lambda mean: mean, lambda margin: margin)
LOG = Link("log", _log_of_mean, lambda margin: Apply("exp", margin), saturates=True, ratio="rate_ratio")
LOGIT = Link(
    "logit", lambda mean: np.log(mean / (1 - mean)), _sigmoid, _both_probabilities, saturates=True, ratio="odds_ratio"
)
SOFTMAX = Link("softmax", _log_of_mean, _softmax, _softmax, saturates=True, ratio="odds_ratio")
SIGN = Link("sign", lambda mean: mean, lambda margin: margin)  # only the margin's sign counts: it picks the class
