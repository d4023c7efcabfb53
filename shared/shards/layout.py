"""Encoded and shuffled rows as they are stored: how many shards, and the bytes of each."""

import hashlib
import math
import mmap
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from thalweg.shared.features.encoding import Encoding
from thalweg.shared.learn.shard import TILE, Shard
from thalweg.shared.records import Array, Record, pack
from thalweg.shared.spec.job import MOST_SHARDS, JobSpec
from thalweg.shared.store.blobs.base import Blobs

Item = TypeVar("Item")
_MOST_SMALL_CELLS = 2**22
_MIB = 2**20
_FORMAT = 2  # part of every key, so that a new layout finds none of the old shards


class Layout(Record):
    shards: int
    dense: int
    coded: int
    weighted: bool
    offset: bool
    sparse: Literal["no", "ones", "values"]
    small: bool  # numbers stay float64
    scattered: bool  # each shard is drawn from the whole table, and not from one stretch of it
    seed: int

    @classmethod
    def of(cls, encoding: Encoding, rows: int, entries: float, spec: JobSpec) -> "Layout":
        """From the data and the settings alone, never from the workers. `entries`: sparse ones, in all."""
        dense, coded, bags = encoding.dense, len(encoding.categories), encoding.bags
        cells = rows * (1 + dense + coded) + entries
        # Enough to share out, but each large beside the vector that it sends back every round.
        wanted = min(cells / 2**19, rows / 10_001, 32, max(cells / encoding.inputs / 16, 2))
        is_network = spec.model.type == "mlp"
        if is_network:  # averaging more of them makes less of each epoch
            wanted = min(rows / 10_001, max(2, rows / 250_000), 32)
        wanted = max(wanted, (4 * cells + 4 * entries) / ((128 if is_network else 48) * _MIB), 1)
        all_ones = all(bag.term.kind == "text" for bag in bags)
        shards = min(2 ** int(math.log2(wanted)), MOST_SHARDS) if spec.shards == "auto" else spec.shards
        # `auto` needs no shard to be a fair sample, if it can afford a curvature matrix from every one.
        is_auto = (spec.model.type, spec.optimizer.name) == ("linear", "auto")
        asks_every_shard = is_auto and encoding.response.target.outputs * encoding.inputs**2 * shards <= cells / 8
        # Stretches are cut by rows, which sparse entries would make uneven. A surface takes whole tiles of each.
        may_be_cut = asks_every_shard and not bags and rows > 10_000 * shards
        return cls(
            shards=shards,
            dense=dense,
            coded=coded,
            weighted=encoding.response.weight is not None or spec.model.class_weight is not None,
            offset=encoding.response.has_offset,
            sparse="no" if not bags else "ones" if all_ones else "values",
            small=cells <= _MOST_SMALL_CELLS and spec.model.type == "linear",
            scattered=shards > 1 and not may_be_cut,
            seed=spec.seed,
        )

    @property
    def real(self) -> type[np.floating[Any]]:
        return np.float64 if self.small else np.float32

    @property
    def blocks(self) -> "Blocks[Block]":
        """What stored rows are made of, one after the other. Wider types come first, so that all are aligned."""
        is_sparse = int(self.sparse != "no")
        return Blocks(
            response=Block(np.float64, 1 + self.weighted + self.offset),
            lengths=Block(np.int64, is_sparse),
            numbers=Block(self.real, self.dense),
            values=Block(self.real, int(self.sparse == "values"), by_entry=True),
            codes=Block(np.uint32, self.coded),
            indices=Block(np.uint32, is_sparse, by_entry=True),
        )

    def size(self, rows: Any, entries: Any) -> Any:
        return sum(block.size(rows, entries) for block in self.blocks)

    def split(self, buffer: Any, rows: int, entries: int) -> "Blocks[Array]":
        """As arrays [column, row or entry]."""
        arrays, start = [], 0
        for kind, columns, by_entry in self.blocks:
            length = entries if by_entry else rows
            arrays.append(np.frombuffer(buffer, kind, columns * length, start).reshape(columns, length))
            start += arrays[-1].nbytes
        return Blocks(*arrays)


class Block(NamedTuple):
    kind: Any
    columns: int
    by_entry: bool = False  # of the sparse inputs, and not by row

    def size(self, rows: Any, entries: Any) -> Any:
        return np.dtype(self.kind).itemsize * self.columns * (entries if self.by_entry else rows)


class Blocks(NamedTuple, Generic[Item]):
    response: Item  # target, weight and offset
    lengths: Item  # of each row's run of entries
    numbers: Item
    values: Item
    codes: Item
    indices: Item


def key_of(*shaping: object) -> str:
    """A name for something derived, from all that shapes it."""
    return hashlib.sha256(pack([_FORMAT, *shaping])).hexdigest()


class ShardSet(Record):
    folder: str
    layout: Layout
    rows: list[int]
    entries: list[int]

    @property
    def size(self) -> int:
        return int(self.layout.size(sum(self.rows), sum(self.entries)))

    def map(self, index: int, blobs: Blobs) -> Shard:
        rows, layout = self.rows[index], self.layout
        tiles = math.ceil(rows / TILE)
        buffer: bytes | mmap.mmap = b""
        if rows:
            with blobs.path(f"{self.folder}/{index}").open("rb") as file:
                buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        response, lengths, numbers, values, codes, indices = layout.split(buffer, tiles * TILE, self.entries[index])
        none = np.empty(0)
        return Shard(
            numbers.reshape(tiles, layout.dense, TILE),
            codes.reshape(tiles, layout.coded, TILE),
            np.append(0, lengths[0, :rows].cumsum()) if len(lengths) else np.empty(0, np.int64),
            indices.ravel(),
            values.ravel(),
            response[0, :rows],
            response[1, :rows] if layout.weighted else none,
            response[-1, :rows] if layout.offset else none,
        )
