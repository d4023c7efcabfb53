"""Encoding and shuffling out of core: scatter each part's rows over the shards, then shuffle each shard.

Both stages are pure functions of one part or one shard, so any worker can run any of them.
"""

from itertools import pairwise
from typing import Any, Literal

import numpy as np

from thalweg.shared.data import kernels
from thalweg.shared.data.encoding import Encoding, Number
from thalweg.shared.data.kernels import as_words
from thalweg.shared.data.shards import Blocks, Layout, key_of
from thalweg.shared.data.table import Table
from thalweg.shared.data.terms import Columns, Split, number_blocks
from thalweg.shared.learn.shard import TILE
from thalweg.shared.records import Array, Record
from thalweg.shared.store.blobs import Blobs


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

    def key(self, layout: Layout, complete: set[str]) -> str:
        """Of only what shapes the bytes, so that a child can share its parent's shards."""

        def shaping_of(number: Number) -> list[Any]:
            is_filled = not (number.term.factors or number.term.column in complete)
            return [
                number.term.factors or number.term.column,
                number.centre,
                number.scale,
                number.width,
                is_filled and number.fill,
            ]

        shaping = [
            shaping_of(f) if f.form == "number" else f.but(means=None, spreads=None) for f in self.encoding.ordered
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
        numbers = self._numbers(columns, len(target), order.astype(np.uint32), bounds)
        response = self._response(columns, target, weight, order)
        codes = np.empty((layout.coded, len(order)), np.uint32)
        for category, into in zip(encoding.categories, codes, strict=True):
            levels, labels = category.places(columns)
            # A level that training did not see gets the input after the last, whose weight is 0.
            inputs = np.where(levels < 0, encoding.inputs, levels + encoding.spans[category.name].start)
            inputs.astype(np.uint32).take(labels.take(order), out=into, mode="clip")
        pointers, indices, values = self._entries(columns, order)
        ends = np.array([bounds, pointers[bounds]], np.int64)
        with blobs.writing(f"{self.pieces}/{part}", sync="never") as file:
            for (start, first), (stop, last) in pairwise(ends.T.tolist()):
                arrays = Blocks(
                    response=response[:, start:stop],
                    lengths=np.diff(pointers[start : stop + 1]) if encoding.bags else pointers[:0],
                    numbers=numbers[start * layout.dense : stop * layout.dense],
                    values=values[first:last],
                    codes=codes[:, start:stop],
                    indices=indices[first:last],
                )
                file.writelines(np.ascontiguousarray(array).data for array in arrays if array.size)
        return [ends]

    def _response(self, columns: Columns, target: Array, weight: Array | None, order: Array) -> Array:
        response, weights = np.empty((self.layout.blocks.response.columns, len(order))), self.rows.weights
        response[0] = target.take(order)
        if self.layout.weighted:
            by_class = weights.take(response[0].astype(np.intp)) if len(weights) > 1 else weights
            response[1] = by_class * (1 if weight is None else weight.take(order))
        if self.layout.offset:
            response[-1] = self.rows.encoding.response.offsets(columns, len(target)).take(order)
        return response

    def _numbers(self, columns: Columns, rows: int, order: Array, bounds: Array) -> Array:
        """A block [column, row] for each shard in turn."""
        encoding, layout = self.rows.encoding, self.layout
        out = np.empty(layout.dense * len(order), layout.real)
        for run, block in number_blocks([number.term for number in encoding.numbers], columns, rows):
            kernels.deal_numbers(out, layout.dense, block, encoding.recipes[run], order, bounds)
        return out

    def _entries(self, columns: Columns, order: Array) -> tuple[Array, Array, Array]:
        """CSR, with no values if all are 1."""
        encoding, layout = self.rows.encoding, self.layout
        if not encoding.bags:
            return np.zeros(len(order) + 1, np.int64), np.empty(0), np.empty(0)
        placed = [bag.matrix(columns, encoding.spans[bag.name].start, encoding.inputs) for bag in encoding.bags]
        rows = sum(placed[1:], placed[0]).astype(layout.real, copy=False)[order]
        values = rows.data if layout.sparse == "values" else rows.data[:0]
        return rows.indptr.astype(np.int64), rows.indices.astype(np.uint32), values


class GatherShards(_Stage):
    """Collect a shard's rows from every piece, shuffle them and write them as tiles. Gives rows and entries."""

    kind: Literal["gather"] = "gather"
    folder: str
    ends: Array  # [part, (rows, entries), shard]

    @property
    def units(self) -> int:
        return self.layout.shards

    def run(self, shard: int, blobs: Blobs) -> list[list[int]]:
        layout, firsts = self.layout, self.ends[:, :, shard].T
        counts = np.ascontiguousarray(self.ends[:, :, shard + 1].T - firsts)
        rows, entries = counts.sum(axis=1).tolist()
        if not rows:
            return [[0, 0]]
        pieces, starts = self._pieces(blobs, layout.size(*firsts), layout.size(*counts))
        order = np.random.default_rng([layout.seed, 1, shard]).permutation(rows).astype(np.uint32)
        padded = np.pad(order, (0, -rows % TILE))  # the kernels never read the padding
        with blobs.writing(f"{self.folder}/{shard}", sync="soon") as file:
            for name, block in layout.blocks._asdict().items():
                if not block.columns:
                    continue
                source = as_words(pieces.view(block.kind))
                places, starts = starts // source.itemsize, starts + block.size(*counts)
                if name == "lengths":
                    lengths = np.concatenate([source[at : at + n] for at, n in zip(places, counts[0], strict=True)])
                    lengths = lengths.view(np.int64)
                if block.by_entry:
                    runs = lengths.cumsum() - lengths + np.repeat(places - counts[1].cumsum() + counts[1], counts[0])
                    kernels.copy_runs(out := np.empty(entries, source.dtype), source, runs[order], lengths[order])
                else:
                    tile = TILE if name in ("numbers", "codes") else len(padded)
                    out = np.empty((len(padded) // tile, block.columns, tile), source.dtype)
                    kernels.shuffle_rows(out, source, places, counts[0], padded)
                file.write(out.data)
        return [[rows, entries]]

    def _pieces(self, blobs: Blobs, offsets: Array, sizes: Array) -> tuple[Array, Array]:
        """The shard's bytes from every part, and where each part's begin."""
        starts = np.append(0, (sizes + -sizes % 8).cumsum())
        pieces = np.empty(starts[-1], np.uint8)
        for part in np.flatnonzero(sizes):
            blobs.read_into(pieces[starts[part] :][: sizes[part]].data, f"{self.pieces}/{part}", int(offsets[part]))
        return pieces, starts[:-1]
