"""The losses on offer, and what each asks of its target. Their formulas are in learn/losses.py."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Loss:
    target: Literal["any", "not negative", "positive", "two classes", "classes"]
    link: Literal["identity", "log", "logit", "softmax", "sign"]
    setting: tuple[str, float] | None = None  # the field of `model` that shapes it, and its default
    likelihood: Literal["known dispersion", "estimated dispersion"] | None = None
    kinked: bool = False  # Newton's method needs it smoothed

    @property
    def classifies(self) -> bool:
        return self.target.endswith("classes")


LOSSES = {
    "squared": Loss("any", "identity", likelihood="estimated dispersion"),
    "absolute": Loss("any", "identity", kinked=True),
    "huber": Loss("any", "identity", ("delta", 1.0), kinked=True),
    "quantile": Loss("any", "identity", ("quantile", 0.5), kinked=True),
    "logistic": Loss("two classes", "logit", likelihood="known dispersion"),
    "softmax": Loss("classes", "softmax", likelihood="known dispersion"),
    "hinge": Loss("two classes", "sign", kinked=True),
    "squared_hinge": Loss("two classes", "sign"),
    "poisson": Loss("not negative", "log", likelihood="known dispersion"),
    "gamma": Loss("positive", "log", likelihood="estimated dispersion"),
    "tweedie": Loss("not negative", "log", ("power", 1.5), likelihood="estimated dispersion"),
}
