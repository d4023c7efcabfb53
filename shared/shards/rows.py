"""The rows that go into a set of shards, read and encoded a part at a time."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from thalweg.shared.features import kernels
from thalweg.shared.features.encoding import Encoding, Number
from thalweg.shared.features.term import Columns, Split, number_blocks
from thalweg.shared.records import Array, Record
from thalweg.shared.shards.layout import Blocks, Layout, key_of
from thalweg.shared.store.blobs.base import Blobs
from thalweg.shared.tables.table import Table


class Part(NamedTuple):
    columns: Columns
    target: Array  # NaN in rows that are left out
    weight: Array | None

    def cut(self, start: int, stop: int) -> "Part":
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return Part(columns, self.target[start:stop], None if self.weight is None else self.weight[start:stop])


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
            shaping_of(f) if f.form == "number" else f.replace(means=None, spreads=None) for f in self.encoding.ordered
        ]
        return key_of(self.table, self.split, self.encoding.response, shaping, self.weights, layout)

    def read(self, blobs: Blobs, part: int) -> Part:
        columns = self.table.read(blobs, part, [*self.encoding.response.columns, *self.encoding.reads])
        return Part(columns, *self.encoding.response.read(columns, part, self.split))

    def encoded(self, layout: Layout, part: Part, order: Array, bounds: Array) -> list[Blocks[Array]]:
        """A piece for each run of `order` between two `bounds`."""
        response, codes = self._response(layout, part, order), self._codes(part.columns, order)
        numbers = self._numbers(layout, part, order.astype(np.uint32), bounds)
        pointers, indices, values = self._entries(layout, part.columns, order)
        return [
            Blocks(
                response=response[:, start:stop],
                lengths=np.diff(pointers[start : stop + 1]) if self.encoding.bags else pointers[:0],
                numbers=numbers[start * layout.dense : stop * layout.dense],
                values=values[pointers[start] : pointers[stop]],
                codes=codes[:, start:stop],
                indices=indices[pointers[start] : pointers[stop]],
            )
            for start, stop in pairwise(bounds.tolist())
        ]

    def _response(self, layout: Layout, part: Part, order: Array) -> Array:
        response, weights = np.empty((layout.blocks.response.columns, len(order))), self.weights
        part.target.take(order, out=response[0], mode="clip")
        if layout.weighted:
            by_class = weights.take(response[0].astype(np.intp)) if len(weights) > 1 else weights
            response[1] = by_class * (1 if part.weight is None else part.weight.take(order))
        if layout.offset:
            response[-1] = self.encoding.response.offsets(part.columns, len(part.target)).take(order)
        return response

    def _numbers(self, layout: Layout, part: Part, order: Array, bounds: Array) -> Array:
        """A block [column, row] for each piece in turn."""
        encoding, out = self.encoding, np.empty(layout.dense * len(order), layout.real)
        for run, block in number_blocks([number.term for number in encoding.numbers], part.columns, len(part.target)):
            kernels.deal_numbers(out, layout.dense, block, encoding.recipes[run], order, bounds)
        return out

    def _codes(self, columns: Columns, order: Array) -> Array:
        encoding = self.encoding
        codes = np.empty((len(encoding.categories), len(order)), np.uint32)
        for category, into in zip(encoding.categories, codes, strict=True):
            levels, labels = category.places(columns)
            # A level that training did not see gets the input after the last, whose weight is 0.
            inputs = np.where(levels < 0, encoding.inputs, levels + encoding.spans[category.name].start)
            inputs.astype(np.uint32).take(labels.take(order), out=into, mode="clip")
        return codes

    def _entries(self, layout: Layout, columns: Columns, order: Array) -> tuple[Array, Array, Array]:
        """CSR, with no values if all are 1."""
        encoding = self.encoding
        if not encoding.bags:
            return np.zeros(len(order) + 1, np.int64), np.empty(0), np.empty(0)
        placed = [bag.matrix(columns, encoding.spans[bag.name].start, encoding.inputs) for bag in encoding.bags]
        rows = sum(placed[1:], placed[0]).astype(layout.real, copy=False)[order]
        values = rows.data if layout.sparse == "values" else rows.data[:0]
        return rows.indptr.astype(np.int64), rows.indices.astype(np.uint32), values
