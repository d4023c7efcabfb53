"""The levels, words or sparse indices that a feature has an input for."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import scipy  # which imports its parts on first use

from thalweg.shared.records import Array
from thalweg.shared.tables.cells import coded
from thalweg.shared.tables.sparse import Entries


class Vocabulary:
    def __init__(self, items: Sequence[str | None] | Array) -> None:
        """`items` are labels, with None for missing, or an array of whole numbers."""
        self.items = items

    @cached_property
    def keys(self) -> pa.Array:
        return pa.array(self.items, pa.int64() if isinstance(self.items, np.ndarray) else pa.string())

    def places_of(self, keys: pa.Array) -> Array:
        """Return each key's place in the vocabulary, or -1."""
        if len(keys) > max(len(self.items) / 8, 1000):
            return places_among(keys, self.keys)
        known = self._places  # so that predicting a few rows does not hash the whole vocabulary each time
        return np.array([known.get(key, -1) for key in keys.to_pylist()], np.int32)

    @cached_property
    def _places(self) -> dict[object, int]:
        return {key: place for place, key in enumerate(self.keys.to_pylist())}

    def matrix(self, entries: Entries, start: int, width: int) -> "scipy.sparse.csr_array":
        """Return the entries as the columns from `start` on, without the keys that are not in the vocabulary."""
        pointers, keys, places, values = entries
        places = self.places_of(keys).take(places)
        if not (is_known := places >= 0).all():
            pointers, places, values = np.append(0, np.cumsum(is_known))[pointers], places[is_known], values[is_known]
        return scipy.sparse.csr_array((values, places + start, pointers.astype(np.int32)), (len(pointers) - 1, width))


def places_among(keys: pa.Array, known: pa.Array) -> Array:
    """Return each key's place among the `known` ones, or -1."""
    distinct, places = coded(pa.concat_arrays([keys, known]))
    found = np.full(len(distinct), -1, np.int32)
    found[places[len(keys) :]] = np.arange(len(known))
    return found.take(places[: len(keys)])
