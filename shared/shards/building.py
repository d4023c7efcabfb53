"""From a table to shuffled shards, in memory that does not grow with the rows.

Where each shard must be a fair sample, it takes two stages: scatter each part's rows over the shards, then
shuffle each shard. Otherwise a shard is a stretch of the table, and one stage will do. Each stage is a
pure function of one part or one shard, so any worker can run any of them.
"""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from thalweg.shared.learn.shard import TILE
from thalweg.shared.records import Array, Record
from thalweg.shared.shards import kernels
from thalweg.shared.shards.kernels import as_words
from thalweg.shared.shards.layout import Blocks, Layout
from thalweg.shared.shards.rows import Rows
from thalweg.shared.store.blobs.base import Blobs

Source = tuple[Array, Array]  # words, and the place among them where each piece's block begins


class _Stage(Record):
    layout: Layout

    def merge(self, left: list[Any], right: list[Any]) -> list[Any]:
        return left + right

    def revive(self, unpacked: Any) -> list[Any]:
        return list(unpacked)


class ScatterParts(_Stage):
    """Encode a part and write its rows grouped by shard. Return where each shard's rows and entries begin."""

    kind: Literal["scatter"] = "scatter"
    rows: Rows
    pieces: str  # the folder between the two stages

    @property
    def units(self) -> int:
        return self.rows.table.parts

    def run(self, part: int, blobs: Blobs) -> list[Array]:
        read, shards = self.rows.read(blobs, part), self.layout.shards
        random = np.random.default_rng([self.layout.seed, 0, part])
        shard_of = random.integers(shards, size=len(read.target), dtype=np.uint16)
        shard_of[np.isnan(read.target)] = shards
        bounds = np.append(0, np.bincount(shard_of, minlength=shards)[:shards].cumsum())
        pieces = self.rows.encoded(self.layout, read, np.argsort(shard_of, kind="stable")[: bounds[-1]], bounds)
        with blobs.writing(f"{self.pieces}/{part}", sync="never") as file:
            file.writelines(np.ascontiguousarray(array).data for piece in pieces for array in piece if array.size)
        return [np.array([bounds, np.cumsum([0, *(len(piece.indices) for piece in pieces)])], np.int64)]


class _WriteShards(_Stage):
    """Shuffle a shard's pieces and write them as tiles. Return its rows and entries."""

    folder: str

    @property
    def units(self) -> int:
        return self.layout.shards

    def _write(self, shard: int, blobs: Blobs, counts: Array, sources: Iterator[Source]) -> list[list[int]]:
        """`counts`: [(rows, entries), piece]. There is a source for each block that has columns."""
        layout, (rows, entries) = self.layout, counts.sum(axis=1).tolist()
        if not rows:
            return [[0, 0]]
        order = np.random.default_rng([layout.seed, 1, shard]).permutation(rows).astype(np.uint32)
        padded = np.pad(order, (0, -rows % TILE))  # the kernels never read the padding
        blocks = {name: block for name, block in layout.blocks._asdict().items() if block.columns}
        with blobs.writing(f"{self.folder}/{shard}", sync="soon") as file:
            for (name, block), (source, places) in zip(blocks.items(), sources, strict=True):
                if name == "lengths":
                    pieces = [source[at : at + n] for at, n in zip(places, counts[0], strict=True)]
                    lengths = np.concatenate(pieces).view(np.int64)
                    piece_of = np.repeat(np.arange(len(places)), counts[0])
                    in_piece = lengths.cumsum() - lengths - (counts[1].cumsum() - counts[1])[piece_of]
                    piece_of, in_piece, lengths = piece_of[order], in_piece[order], lengths[order]
                if block.by_entry:
                    kernels.copy_runs(
                        out := np.empty(entries, source.dtype), source, places[piece_of] + in_piece, lengths
                    )
                else:
                    tile = TILE if name in ("numbers", "codes") else len(padded)
                    out = np.empty((len(padded) // tile, block.columns, tile), source.dtype)
                    kernels.shuffle_rows(out, source, places, counts[0], padded)
                file.write(out.data)
        return [[rows, entries]]


class GatherShards(_WriteShards):
    """Build each shard from the piece that each part has for it."""

    kind: Literal["gather"] = "gather"
    pieces: str
    ends: Array  # [part, (rows, entries), shard]

    def run(self, shard: int, blobs: Blobs) -> list[list[int]]:
        firsts = self.ends[:, :, shard].T
        counts = np.ascontiguousarray(self.ends[:, :, shard + 1].T - firsts)
        return self._write(shard, blobs, counts, self._sources(blobs, self.layout.size(*firsts), counts))

    def _sources(self, blobs: Blobs, offsets: Array, counts: Array) -> Iterator[Source]:
        sizes = self.layout.size(*counts)
        starts = np.append(0, (sizes + -sizes % 8).cumsum())
        pieces, starts = np.empty(starts[-1], np.uint8), starts[:-1]
        for part in np.flatnonzero(sizes):
            blobs.read_into(pieces[starts[part] :][: sizes[part]].data, f"{self.pieces}/{part}", int(offsets[part]))
        for block in (block for block in self.layout.blocks if block.columns):
            words = as_words(pieces.view(block.kind))
            yield words, starts // words.itemsize
            starts = starts + block.size(*counts)


class CutShards(_WriteShards):
    """Build each shard from one stretch of the table. The stretches have equally many rows."""

    kind: Literal["cut"] = "cut"
    rows: Rows
    kept: list[int]  # rows of each part

    def run(self, shard: int, blobs: Blobs) -> list[list[int]]:
        firsts, pieces = np.cumsum([0, *self.kept]), list[Blocks[Array]]()
        start, stop = (firsts[-1] * cut // self.layout.shards for cut in (shard, shard + 1))
        for part in np.flatnonzero(np.maximum(firsts[:-1], start) < np.minimum(firsts[1:], stop)).tolist():
            read = self.rows.read(blobs, part)
            own = np.flatnonzero(~np.isnan(read.target))[max(start - firsts[part], 0) : stop - firsts[part]]
            pieces += self.rows.encoded(
                self.layout, read.cut(own[0], own[-1] + 1), own - own[0], np.array([0, len(own)])
            )
        counts = np.array([[piece.response.shape[1] for piece in pieces], [len(piece.indices) for piece in pieces]])
        return self._write(shard, blobs, counts, self._sources(pieces))

    def _sources(self, pieces: list[Blocks[Array]]) -> Iterator[Source]:
        for block, arrays in zip(self.layout.blocks, zip(*pieces, strict=True), strict=True):
            if block.columns:
                joined = np.concatenate(arrays, axis=None) if len(arrays) > 1 else arrays[0].ravel()
                yield as_words(joined), np.cumsum([0, *(array.size for array in arrays[:-1])])
