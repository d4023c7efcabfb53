from dataclasses import dataclass

import numpy as np

from thalweg.shared.learn.penalty import Penalty, PenaltyBlock
from thalweg.shared.records import Array


@dataclass(frozen=True, kw_only=True)
class Ridge(PenaltyBlock):
    """strength / 2 (w - centre)^2. A warm start's pull is a ridge whose centre is the parent."""

    strength: Array
    centre: Array | float = 0.0

    def value(self, parameters: Array) -> float:
        return float(self.strength @ (parameters - self.centre) ** 2) / 2

    def add_to(self, penalty: Penalty) -> None:
        # Two quadratics add up to one, whose centre lies between theirs, plus a constant.
        l2, centre = penalty.l2[self.span], penalty.centre[self.span]
        share, apart = self.strength / np.maximum(l2 + self.strength, 1e-300), self.centre - centre
        penalty.constant += float((l2 * share) @ apart**2) / 2
        centre += share * apart
        l2 += self.strength
