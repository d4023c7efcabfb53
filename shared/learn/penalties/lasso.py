from dataclasses import dataclass

import numpy as np

from thalweg.shared.learn.penalty import Penalty, PenaltyBlock
from thalweg.shared.records import Array


@dataclass(frozen=True, kw_only=True)
class Lasso(PenaltyBlock):
    """strength |w|"""

    strength: Array

    def value(self, parameters: Array) -> float:
        return float(self.strength @ np.abs(parameters))

    def add_to(self, penalty: Penalty) -> None:
        penalty.l1[self.span] += self.strength
