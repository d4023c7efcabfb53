"""Encoding and shuffling out of core: scatter each part's rows over the shards, then shuffle each shard.

Both stages are pure functions of one part or one shard, so any worker can run any of them.
"""

import hashlib
import math
import mmap
from typing import Any, Literal

import numpy as np
import scipy.sparse

from thalweg.shared.data.encoding import Encoding
from thalweg.shared.data.table import Table
from thalweg.shared.data.terms import Columns, Split
from thalweg.shared.learn.shard import TILE, Shard
from thalweg.shared.records import Array, Record, pack
from thalweg.shared.spec.job import MOST_SHARDS, JobSpec
from thalweg.shared.store.blobs import Blobs

_MOST_SMALL_CELLS = 2**22
_MIB = 2**20
_FORMAT = 1  # part of every key, so that a new layout finds none of the old shards


class Layout(Record):
    shards: int
    dense: int
    coded: int
    weighted: bool
    offset: bool
    sparse: Literal["no", "ones", "values"]
    small: bool  # numbers stay float64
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
        return cls(
            shards=min(2 ** int(math.log2(wanted)), MOST_SHARDS) if spec.shards == "auto" else spec.shards,
            dense=dense,
            coded=coded,
            weighted=encoding.response.weight is not None or spec.model.class_weight is not None,
            offset=encoding.response.has_offset,
            sparse="no" if not bags else "ones" if all_ones else "values",
            small=cells <= _MOST_SMALL_CELLS and spec.model.type == "linear",
            seed=spec.seed,
        )

    @property
    def real(self) -> type[np.floating[Any]]:
        return np.float64 if self.small else np.float32

    @property
    def by_row(self) -> list[tuple[Any, int]]:
        """Type and count of a row's target, weight and offset; numbers; codes; and count of sparse entries."""
        return [
            (np.float64, 1 + self.weighted + self.offset),
            (self.real, self.dense),
            (np.uint32, self.coded),
            (np.int64, int(self.sparse != "no")),
        ]

    @property
    def by_entry(self) -> list[tuple[Any, int]]:
        return [(self.real, int(self.sparse == "values")), (np.uint32, 1)]

    def size(self, rows: int, entries: int) -> int:
        widths = [
            sum(np.dtype(kind).itemsize * count for kind, count in blocks) for blocks in (self.by_row, self.by_entry)
        ]
        return rows * widths[0] + entries * widths[1]

    def split(self, buffer: bytes | mmap.mmap, rows: int, entries: int) -> list[Array]:
        """The blocks [column, row or entry], which lie one after the other."""
        blocks, start = [], 0
        for kinds, length in ((self.by_row, rows), (self.by_entry, entries)):
            for kind, count in kinds:
                blocks.append(np.frombuffer(buffer, kind, count * length, start).reshape(count, length))
                start += blocks[-1].nbytes
        return blocks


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
        return self.layout.size(sum(self.rows), sum(self.entries))

    def map(self, index: int, blobs: Blobs) -> Shard:
        rows, layout = self.rows[index], self.layout
        tiles = math.ceil(rows / TILE)
        buffer: bytes | mmap.mmap = b""
        if rows:
            with blobs.path(f"{self.folder}/{index}").open("rb") as file:
                buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        response, numbers, codes, lengths, values, indices = layout.split(buffer, tiles * TILE, self.entries[index])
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


class _Stage(Record):
    layout: Layout
    pieces: str  # the folder between the two stages

    def merge(self, left: list[Any], right: list[Any]) -> list[Any]:
        return left + right

    def revive(self, unpacked: Any) -> list[Any]:
        return list(unpacked)


class Rows(Record):
    """Which rows go into a set of shards, and how."""

    table: Table
    split: Split | None
    encoding: Encoding
    weights: Array  # what a row's weight is multiplied by: one for all, or one for each class

    def key(self, layout: Layout) -> str:
        # Only what shapes the bytes, so that a child can share its parent's shards.
        shaping = [
            feature.but(fill=feature.fill * feature.means[1:].any(), means=feature.means[1:] > 0, spreads=None)
            if feature.form == "number"
            else feature.but(means=None, spreads=None)
            for feature in self.encoding.ordered
        ]
        return key_of(self.table, self.split, self.encoding.response, shaping, self.weights, layout)


class ScatterParts(_Stage):
    """Encode a part and write its rows grouped by shard. Gives where each shard's rows and entries begin."""

    kind: Literal["scatter"] = "scatter"
    rows: Rows

    @property
    def units(self) -> int:
        return self.rows.table.parts

    def run(self, part: int, blobs: Blobs) -> list[Array]:
        encoding, layout = self.rows.encoding, self.layout
        columns = self.rows.table.read(blobs, part, [*encoding.response.columns, *encoding.reads])
        target, weight = encoding.response.read(columns, part, self.rows.split)
        shard_of = np.random.default_rng([layout.seed, 0, part]).integers(
            layout.shards, size=len(target), dtype=np.uint16
        )
        shard_of[np.isnan(target)] = layout.shards
        bounds = np.append(0, np.bincount(shard_of, minlength=layout.shards)[: layout.shards].cumsum())
        order = np.argsort(shard_of, kind="stable")[: bounds[-1]]
        by_row = [np.empty((count, len(order)), kind) for kind, count in layout.by_row]
        by_row[0][0] = target.take(order)
        if layout.weighted:
            by_class = (
                self.rows.weights.take(by_row[0][0].astype(np.intp))
                if len(self.rows.weights) > 1
                else self.rows.weights
            )
            by_row[0][1] = by_class * (1 if weight is None else weight.take(order))
        if layout.offset:
            by_row[0][-1] = encoding.response.offsets(columns, len(target)).take(order)
        self._encode(columns, order, by_row[1], by_row[2])
        sparse = self._sparse(columns, len(target))[order]
        by_row[3][:] = np.diff(sparse.indptr)
        by_entry = [
            np.tile(array.astype(kind), (count, 1))
            for array, (kind, count) in zip((sparse.data, sparse.indices), layout.by_entry, strict=True)
        ]
        ends = np.array([bounds, sparse.indptr[bounds]], np.int64)
        with blobs.writing(f"{self.pieces}/{part}", durable=False) as file:
            for shard in range(layout.shards):
                for blocks, (start, stop) in zip((by_row, by_entry), ends[:, shard : shard + 2], strict=True):
                    file.writelines(np.ascontiguousarray(block[:, start:stop]).data for block in blocks if block.size)
        return [ends]

    def _encode(self, columns: Columns, order: Array, numbers: Array, codes: Array) -> None:
        encoding = self.rows.encoding
        for number in encoding.numbers:
            values, *indicator = number.filled(number.term.numbers(columns).take(order))
            place = encoding.spans[number.name].start - 1
            values -= number.centre
            np.divide(values, number.scale, out=numbers[place], casting="same_kind")
            if indicator:
                numbers[place + 1] = indicator[0]
        for place, category in enumerate(encoding.categories):
            # A level that training did not see gets the input after the last, whose weight is 0.
            inputs = np.append(np.arange(encoding.inputs)[encoding.spans[category.name]], encoding.inputs)
            codes[place] = inputs.astype(np.uint32).take(category.places(columns).take(order))

    def _sparse(self, columns: Columns, rows: int) -> scipy.sparse.csr_array:
        encoding = self.rows.encoding
        shape, placed = (rows, encoding.inputs), []
        for bag in encoding.bags:
            own = bag.matrix(columns)
            placed.append(
                scipy.sparse.csr_array((own.data, own.indices + encoding.spans[bag.name].start, own.indptr), shape)
            )
        return sum(placed[1:], placed[0]) if placed else scipy.sparse.csr_array(shape)


class GatherShards(_Stage):
    """Collect a shard's rows from every piece, shuffle them and write them as tiles. Gives rows and entries."""

    kind: Literal["gather"] = "gather"
    folder: str
    ends: Array  # [part, (rows, entries), shard]

    @property
    def units(self) -> int:
        return self.layout.shards

    def run(self, shard: int, blobs: Blobs) -> list[list[int]]:
        layout, starts = self.layout, self.ends[:, :, shard]
        counts = self.ends[:, :, shard + 1] - starts
        rows, entries = counts.sum(axis=0).tolist()
        if not rows:
            return [[0, 0]]
        pieces = [
            layout.split(blobs.read(f"{self.pieces}/{part}", layout.size(*start), layout.size(*count)), *count)
            for part, (start, count) in enumerate(zip(starts.tolist(), counts.tolist(), strict=True))
            if count[0]
        ]
        response, numbers, codes, lengths, values, indices = (np.hstack(blocks) for blocks in zip(*pieces, strict=True))
        del pieces
        order = np.random.default_rng([layout.seed, 1, shard]).permutation(rows)
        padded = np.pad(order, (0, -rows % TILE))  # the kernels never read the padding
        with blobs.writing(f"{self.folder}/{shard}") as file:
            file.write(response.take(padded, axis=1).data)
            for block in (numbers, codes):
                tiled = np.empty((len(padded) // TILE, len(block), TILE), block.dtype)
                for place, column in enumerate(block):
                    tiled[:, place] = column.take(padded).reshape(-1, TILE)
                file.write(tiled.ravel().data)
            if len(lengths):
                firsts, moved = lengths[0].cumsum() - lengths[0], lengths[0, order]
                entry_order = np.repeat(firsts[order] - (moved.cumsum() - moved), moved) + np.arange(entries)
                file.write(lengths[0, padded].data)
                file.writelines(column.take(entry_order).data for column in (*values, *indices))
        return [[rows, entries]]
