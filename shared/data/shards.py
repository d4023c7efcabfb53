"""Encoding and shuffling out of core: scatter each part's rows over the shards, then shuffle each shard.

Both stages are pure functions of one part or one shard, so any worker can run any of them.
"""

import hashlib
import math
import mmap
from typing import Any, Literal

import numpy as np

from thalweg.shared.data import cells
from thalweg.shared.data.encoding import Encoding
from thalweg.shared.data.table import Table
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
    small: bool  # numbers stay float64
    seed: int

    @classmethod
    def of(cls, encoding: Encoding, rows: int, spec: JobSpec) -> "Layout":
        """From the data and the settings alone, never from the workers."""
        dense, coded = encoding.dense, len(encoding.categories)
        size = rows * (8 + 4 * (dense + coded))
        wanted = max(min(size / (2 * _MIB), rows / 10_001, 32), size / (16 * _MIB), 1)
        automatic = min(2 ** int(math.log2(wanted)), MOST_SHARDS)
        return cls(
            shards=automatic if spec.shards == "auto" else spec.shards,
            dense=dense,
            coded=coded,
            small=rows * (1 + dense + coded) <= _MOST_SMALL_CELLS,
            seed=spec.seed,
        )

    @property
    def real(self) -> type[np.floating[Any]]:
        return np.float64 if self.small else np.float32

    @property
    def row_bytes(self) -> int:
        return 8 + self.dense * (8 if self.small else 4) + self.coded * 4

    def split(self, buffer: bytes | mmap.mmap, rows: int) -> tuple[Array, Array, Array]:
        """Target, numbers and codes, which lie one after the other."""
        target = np.frombuffer(buffer, np.float64, rows)
        numbers = np.frombuffer(buffer, self.real, rows * self.dense, target.nbytes)
        return (target, numbers, np.frombuffer(buffer, np.uint32, rows * self.coded, target.nbytes + numbers.nbytes))


def key_of(*shaping: object) -> str:
    """A name for something derived, from all that shapes it."""
    return hashlib.sha256(pack([_FORMAT, *shaping])).hexdigest()


def shards_key(table: Table, encoding: Encoding, layout: Layout) -> str:
    # A fill value shapes nothing where nothing is missing, and a child can share its parent's shards.
    numbers = [number if number.missing_share else number.but(fill=0.0) for number in encoding.numbers]
    return key_of(table, encoding.target, numbers, encoding.categories, layout)


class ShardSet(Record):
    folder: str
    layout: Layout
    rows: list[int]

    @property
    def size(self) -> int:
        return sum(self.rows) * self.layout.row_bytes

    def map(self, index: int, blobs: Blobs) -> Shard:
        rows, layout = self.rows[index], self.layout
        tiles = math.ceil(rows / TILE)
        buffer: bytes | mmap.mmap = b""
        if rows:
            with blobs.path(f"{self.folder}/{index}").open("rb") as file:
                buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        target, numbers, codes = layout.split(buffer, tiles * TILE)
        return Shard(
            numbers.reshape(tiles, layout.dense, TILE), codes.reshape(tiles, layout.coded, TILE), target[:rows]
        )


class _Stage(Record):
    layout: Layout
    pieces: str  # the folder between the two stages

    def merge(self, left: list[Any], right: list[Any]) -> list[Any]:
        return left + right

    def revive(self, unpacked: Any) -> list[Any]:
        return list(unpacked)


class ScatterParts(_Stage):
    """Encode a part and write its rows grouped by shard. Gives where each shard's rows begin."""

    kind: Literal["scatter"] = "scatter"
    table: Table
    encoding: Encoding

    @property
    def units(self) -> int:
        return self.table.parts

    def run(self, part: int, blobs: Blobs) -> list[Array]:
        encoding, layout = self.encoding, self.layout
        columns = self.table.read(blobs, part, [encoding.target.name, *encoding.spans])
        target = encoding.target.values(columns[encoding.target.name])
        shard_of = np.random.default_rng([layout.seed, 0, part]).integers(
            layout.shards, size=len(target), dtype=np.uint16
        )
        shard_of[np.isnan(target)] = layout.shards
        bounds = np.concatenate([[0], np.bincount(shard_of, minlength=layout.shards)[: layout.shards].cumsum()])
        order = np.argsort(shard_of, kind="stable")[: bounds[-1]]
        numbers = np.empty((layout.dense, len(order)), layout.real)
        for number in encoding.numbers:
            values, *indicator = number.filled(cells.as_floats(columns[number.name]).take(order))
            place = encoding.spans[number.name].start - 1
            numbers[place] = (values - number.centre) / number.scale
            if indicator:
                numbers[place + 1] = indicator[0]
        codes = np.empty((layout.coded, len(order)), np.uint32)
        for place, category in enumerate(encoding.categories):
            codes[place] = category.places(columns[category.name]).take(order) + encoding.spans[category.name].start
        target = target.take(order)
        with blobs.writing(f"{self.pieces}/{part}", durable=False) as file:
            for shard in range(layout.shards):
                for block in (target, numbers, codes):
                    file.write(np.ascontiguousarray(block[..., bounds[shard] : bounds[shard + 1]]).data)
        return [bounds]


class GatherShards(_Stage):
    """Collect a shard's rows from every piece, shuffle them and write them as tiles. Gives their count."""

    kind: Literal["gather"] = "gather"
    folder: str
    bounds: Array  # [part, shard]

    @property
    def units(self) -> int:
        return self.layout.shards

    def run(self, shard: int, blobs: Blobs) -> list[int]:
        layout = self.layout
        starts, counts = self.bounds[:, shard], self.bounds[:, shard + 1] - self.bounds[:, shard]
        if not (rows := int(counts.sum())):
            return [0]
        blocks = [
            np.empty((1, rows)),
            np.empty((layout.dense, rows), layout.real),
            np.empty((layout.coded, rows), np.uint32),
        ]
        filled = 0
        for part in np.flatnonzero(counts).tolist():
            start, count = int(starts[part]), int(counts[part])
            piece = blobs.read(f"{self.pieces}/{part}", start * layout.row_bytes, count * layout.row_bytes)
            for block, values in zip(blocks, layout.split(piece, count), strict=True):
                block[:, filled : filled + count] = values.reshape(len(block), count)
            filled += count
        order = np.random.default_rng([layout.seed, 1, shard]).permutation(rows)
        order = np.pad(order, (0, -rows % TILE)).reshape(-1, TILE)  # the kernels never read the padding
        with blobs.writing(f"{self.folder}/{shard}") as file:
            for block in blocks:
                tiled = np.empty((len(order), len(block), TILE), block.dtype)
                for place, column in enumerate(block):
                    tiled[:, place] = column.take(order)
                file.write(tiled.data)
        return [rows]
