"""What a round asks of each shard: a pure function of the question and the shard, giving sums.

Questions are plain records, so they can be sent to any worker. Answers are added up.
"""

from typing import Annotated, Literal, Protocol

import numpy as np
from pydantic import Field

from thalweg.shared.learn import kernels
from thalweg.shared.learn.losses import LOSSES
from thalweg.shared.learn.metrics import score_sums
from thalweg.shared.learn.shard import TILE, Shard
from thalweg.shared.records import Array, Record

Sums = dict[str, Array]
_ROWS_PER_PRODUCT = 4 * TILE


class _Question(Record):
    loss: str
    parameters: Array

    def _margins(self, shard: Shard, rows: int) -> Array:
        margin = np.empty(rows)
        kernels.margins(shard.numbers, shard.codes, 0, rows, self.parameters, margin)
        return margin

    def _derivatives(self, shard: Shard, margin: Array) -> tuple[float, Array]:
        slope, curvature = np.empty((2, len(margin)))
        target = shard.target[: len(margin)]
        return kernels.apply_loss(LOSSES[self.loss].block, margin, target, slope, curvature), curvature


class Gradient(_Question):
    """The loss and its derivatives, over the rows between two shares of the shard's length."""

    kind: Literal["gradient"] = "gradient"
    start: float = 0.0
    stop: float = 1.0
    with_diagonal: bool = False

    def answer(self, shard: Shard, index: int) -> Sums:
        start, stop = int(self.start * shard.rows), int(self.stop * shard.rows)
        gradient = np.zeros(len(self.parameters))
        diagonal = np.zeros(len(self.parameters) if self.with_diagonal else 0)
        totals = np.array([0.0, 0.0, 0.0, 0.0, stop - start])
        loss = LOSSES[self.loss].block
        kernels.accumulate(*shard, loss, start, stop, self.parameters, gradient, diagonal, totals)
        return {"gradient": gradient, "diagonal": diagonal, "totals": totals}


class Curvature(_Question):
    """X' diag(curvature) X over the shard's first rows: in full for the head, and across to the tail."""

    kind: Literal["curvature"] = "curvature"
    stop: float
    head: int
    head_columns: int
    linked: int

    def answer(self, shard: Shard, index: int) -> Sums:
        rows = int(self.stop * shard.rows)
        _, curvature = self._derivatives(shard, self._margins(shard, rows))
        head = np.zeros((self.head, self.head))
        cross = np.zeros((len(self.parameters) - self.head if self.linked else 0, self.linked))
        if shard.codes.shape[1]:
            kernels.level_products(shard.numbers, shard.codes, curvature, self.head_columns, head, cross)
            head += np.tril(head, -1).T
        dense = 1 + shard.numbers.shape[1]
        for start in range(0, rows, _ROWS_PER_PRODUCT):
            block = _weighted_numbers(shard, start, np.sqrt(curvature[start : start + _ROWS_PER_PRODUCT]))
            head[:dense, :dense] += block @ block.T
        return {"head": head, "cross": cross, "rows": np.array(float(rows))}


class Root(_Question):
    """A matrix R with R'R = the head's curvature, by QR, which loses half as many digits."""

    kind: Literal["root"] = "root"
    head: int
    head_columns: int

    def answer(self, shard: Shard, index: int) -> Sums:
        weight = np.sqrt(self._derivatives(shard, self._margins(shard, shard.rows))[1])
        design = np.zeros((self.head, shard.rows))
        design[: 1 + shard.numbers.shape[1]] = _weighted_numbers(shard, 0, weight)
        for column in range(self.head_columns):
            design[shard.codes[:, column].ravel()[: shard.rows], np.arange(shard.rows)] = weight
        # Roots are stacked, not added, so each has a name of its own.
        return {f"{index:06d}": triangle_of(design.T) if shard.rows else design.T}


class LocalSteps(_Question):
    """Minibatch steps on this shard alone. The answer is where they end, weighted by its rows."""

    kind: Literal["local_steps"] = "local_steps"
    rate: Array
    penalty: Array
    batch_size: int
    seed: int
    epoch: int
    only_batch: int | None = None

    def answer(self, shard: Shard, index: int) -> Sums:
        order = np.random.default_rng([self.seed, self.epoch, index])
        starts = order.permutation(np.arange(0, shard.rows, self.batch_size))
        if self.only_batch is not None:
            starts = starts[self.only_batch : self.only_batch + 1]
        moved = self.parameters.copy()
        kernels.descend(*shard, LOSSES[self.loss].block, starts, self.batch_size, self.rate, self.penalty, moved)
        return {"movement": (moved - self.parameters) * shard.rows}


class Score(_Question):
    kind: Literal["score"] = "score"

    def answer(self, shard: Shard, index: int) -> Sums:
        margin = self._margins(shard, shard.rows)
        total_loss, _ = self._derivatives(shard, margin)
        return score_sums(margin, shard.target, total_loss, LOSSES[self.loss].binary)


Question = Annotated[Gradient | Curvature | Root | LocalSteps | Score, Field(discriminator="kind")]


class Shards(Protocol):
    """A job's rows, wherever they are."""

    @property
    def count(self) -> int: ...

    def ask(self, question: Question, first: int | None = None) -> Sums:
        """The sum of the answers of all shards, or of the `first` few, always in the same order."""


def add(left: Sums, right: Sums) -> Sums:
    with np.errstate(over="ignore", invalid="ignore"):  # the optimizers look for a blow-up themselves
        return left | {name: left[name] + value if name in left else value for name, value in right.items()}


def triangle_of(matrix: Array) -> Array:
    """R of the QR decomposition."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _weighted_numbers(shard: Shard, start: int, weight: Array) -> Array:
    block = np.empty((1 + shard.numbers.shape[1], len(weight)))
    kernels.weighted_numbers(shard.numbers, shard.codes, start // TILE, weight, block)
    return block
