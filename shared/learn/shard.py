"""Encoded rows, laid out for the kernels."""

from typing import NamedTuple

from thalweg.shared.records import Array

TILE = 256
"""Rows in a tile. A tile holds each column contiguously, so loops over rows vectorise at any width."""


class Shard(NamedTuple):
    """Shuffled rows. Parameter 0 is the intercept, then comes one per number, then one per level."""

    numbers: Array  # [tile, column, row], float32 or float64
    codes: Array  # [tile, column, row], uint32: the parameter of the row's level
    target: Array  # [row], float64; the only one that is not padded to whole tiles

    @property
    def rows(self) -> int:
        return len(self.target)
