"""Cells that hold many values, most of them absent: LIBSVM rows, and the words of a text."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy  # which imports its parts on first use

from thalweg.shared.errors import Invalid
from thalweg.shared.readers.libsvm import SPARSE
from thalweg.shared.records import Array
from thalweg.shared.tables.cells import coded


class Entries(NamedTuple):
    """CSR, with the columns named by `keys`."""

    pointers: Array
    keys: pa.Array
    places: Array
    values: Array


def sparse_entries(column: pa.Array) -> Entries:
    column = column.cast(SPARSE)
    indices, values = column.flatten().flatten()
    return Entries(_pointers(column), *coded(indices), values.to_numpy())


def word_entries(column: pa.Array) -> Entries:
    """Return a 1 for each word that a cell holds, in lower case."""
    # Split at spaces first, so that the slow work is done once for each distinct piece.
    cells, pieces = _incidence(column.cast(pa.large_string()).fill_null(""))
    folded = pc.utf8_lower(pc.utf8_normalize(pieces, "NFKC"))
    in_pieces, words = _incidence(pc.replace_substring_regex(folded, r"[^\pL\pN\pM]+", " "))
    filled = pc.not_equal(words, "").to_numpy(zero_copy_only=False)
    held = cells @ in_pieces[:, filled]
    pointers, places = held.indptr.astype(np.int64), held.indices.astype(np.int32)
    return Entries(pointers, words.filter(filled).cast(pa.string()), places, np.ones(held.nnz))


def _incidence(text: pa.Array) -> tuple["scipy.sparse.csr_array", pa.Array]:
    """Split at spaces. Return which cell holds which piece, and the pieces."""
    split = pc.ascii_split_whitespace(text)
    pieces, places = coded(split.flatten())
    holds = np.ones(len(places), bool), places, _pointers(split)
    return scipy.sparse.csr_array(holds, (len(text), len(pieces))), pieces


def _pointers(lists: pa.Array) -> Array:
    return np.append(0, pc.list_value_length(lists).fill_null(0).to_numpy().cumsum())


def as_pairs(cells: pa.Array) -> pa.Array:
    """Return sparse cells as text such as "3:0.5 17:1"."""
    pairs = pc.binary_join_element_wise(*(half.cast(pa.string()) for half in cells.flatten().flatten()), ":")
    return pc.binary_join(pa.ListArray.from_arrays(_pointers(cells).astype(np.int32), pairs), " ")


def checked(column: pa.Array) -> pa.Array:
    """Return a sparse column, or raise if an index or a value is invalid."""
    indices, values = (half.to_numpy(zero_copy_only=False) for half in column.flatten().flatten())
    if not (indices.min(initial=0) >= 0 and -1e30 < values.min(initial=0) <= values.max(initial=0) < 1e30):
        raise Invalid("bad_cell", "A sparse cell holds a negative index, or a value that is missing or not finite.")
    if not np.isin(1 + np.flatnonzero(indices[1:] <= indices[:-1]), _pointers(column)).all():  # within a row
        rows = pc.list_parent_indices(column).to_numpy()
        order = np.lexsort([indices, rows])
        if len(twice := np.flatnonzero((np.diff(indices[order]) == 0) & (np.diff(rows[order]) == 0))):
            raise Invalid("bad_cell", f"A sparse row has the index {indices[order[twice[0]]]} twice.")
    return column
