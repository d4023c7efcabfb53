from dataclasses import dataclass

from thalweg.shared.learn.penalty import Penalty, PenaltyBlock
from thalweg.shared.records import Array


@dataclass(frozen=True, kw_only=True)
class Frozen(PenaltyBlock):
    """Keeps the parameters where `mask` is true at their starting values."""

    mask: Array

    def value(self, parameters: Array) -> float:
        return 0.0

    def add_to(self, penalty: Penalty) -> None:
        penalty.free[self.span] &= ~self.mask
