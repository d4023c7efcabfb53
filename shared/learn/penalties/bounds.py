import math
from dataclasses import dataclass

import numpy as np

from thalweg.shared.learn.penalty import Penalty, PenaltyBlock
from thalweg.shared.records import Array


@dataclass(frozen=True, kw_only=True)
class Bounds(PenaltyBlock):
    """Keeps parameters between `lower` and `upper`, either of which may be infinite."""

    lower: Array
    upper: Array

    def value(self, parameters: Array) -> float:
        return 0.0 if ((self.lower <= parameters) & (parameters <= self.upper)).all() else math.inf

    def add_to(self, penalty: Penalty) -> None:
        if not penalty.bounds.size:
            penalty.bounds = np.repeat([[-np.inf], [np.inf]], len(penalty.free), axis=1)
        lower, upper = penalty.bounds[:, self.span]
        np.maximum(lower, self.lower, out=lower)
        np.minimum(upper, self.upper, out=upper)
