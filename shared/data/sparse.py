"""Cells that hold many values, most of them absent: LIBSVM rows, and the words of a text."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.errors import Invalid
from thalweg.shared.limits import enforce, limits
from thalweg.shared.records import Array

SPARSE = pa.list_(pa.struct([("index", pa.int64()), ("value", pa.float64())]))
SPARSE_COLUMN, LABEL_COLUMN = "features", "label"
LIBSVM_ROW = rb"[+-]?[\d.][\w.+-]*([ \t]+qid:\d+)?[ \t]+\d+:[+-]?[\d.][\w.+-]*(\s|$)"


class Entries(NamedTuple):
    """CSR, with the columns named by `keys`."""

    pointers: Array
    keys: pa.Array
    places: Array
    values: Array


def sparse_entries(column: pa.Array) -> Entries:
    column = column.cast(SPARSE)
    indices, values = column.flatten().flatten()
    coded, lengths = indices.dictionary_encode(), pc.list_value_length(column).fill_null(0).to_numpy()
    return Entries(np.append(0, lengths.cumsum()), coded.dictionary, coded.indices.to_numpy(), values.to_numpy())


def word_entries(column: pa.Array) -> Entries:
    """1 for each word that a cell holds, in lower case."""
    text = pc.utf8_lower(pc.utf8_normalize(column.cast(pa.large_string()).fill_null(""), "NFKC"))
    words = pc.ascii_split_whitespace(pc.replace_substring_regex(text, r"[^\pL\pN\pM ]+", " "))
    flat, rows = words.flatten(), pc.list_parent_indices(words)
    filled = pc.not_equal(flat, "")
    coded = flat.filter(filled).dictionary_encode()
    pairs = np.sort(rows.filter(filled).to_numpy() << 32 | coded.indices.to_numpy())
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    pointers = np.searchsorted(pairs, np.arange(len(column) + 1) << 32)
    return Entries(pointers, coded.dictionary.cast(pa.string()), pairs & 0xFFFFFFFF, np.ones(len(pairs)))


def parse_pairs(cells: pa.Array, first_row: int = 1) -> pa.Array:
    """Text such as "3:0.5 17:1" as sparse cells."""
    tokens = pc.ascii_split_whitespace(cells.cast(pa.string()).fill_null(""))
    flat, rows = tokens.flatten(), pc.list_parent_indices(tokens)
    wanted = pc.and_(pc.not_equal(flat, ""), pc.invert(pc.starts_with(flat, "qid:")))
    flat, rows = flat.filter(wanted), rows.filter(wanted).to_numpy()
    try:
        halves = pc.split_pattern(flat, ":", max_splits=1)
        indices, values = pc.list_element(halves, 0).cast(pa.int64()), pc.list_element(halves, 1).cast(pa.float64())
        sound = (np.abs(values.to_numpy()) < 1e30) & (indices.to_numpy() >= 0)
    except pa.ArrowInvalid:
        pattern = r"^\d{1,18}:[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
        sound = pc.match_substring_regex(flat, pattern).to_numpy(zero_copy_only=False)
    if not sound.all():
        bad = int(sound.argmin())
        raise Invalid("bad_cell", f"Row {first_row + rows[bad]}: {flat[bad].as_py()[:80]!r} is not `index:number`.")
    pointers = np.searchsorted(rows, np.arange(len(cells) + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(pointers, pa.StructArray.from_arrays([indices, values], ["index", "value"]))


def checked(column: pa.Array) -> pa.Array:
    indices, values = (half.to_numpy(zero_copy_only=False) for half in column.flatten().flatten())
    if not ((indices >= 0).all() and (np.abs(values) < 1e30).all()):
        raise Invalid("bad_cell", "A sparse cell holds a negative index, or a value that is missing or not finite.")
    rows = pc.list_parent_indices(column).to_numpy()
    if ((np.diff(indices) <= 0) & (np.diff(rows) == 0)).any():
        order = np.lexsort([indices, rows])
        if len(twice := np.flatnonzero((np.diff(indices[order]) == 0) & (np.diff(rows[order]) == 0))):
            raise Invalid("bad_cell", f"A sparse row has the index {indices[order[twice[0]]]} twice.")
    return column


def libsvm_batches(path: Path) -> Iterator[pa.RecordBatch]:
    with path.open("rb") as file:
        yield from _libsvm_batches(file)


def _libsvm_batches(file: BinaryIO) -> Iterator[pa.RecordBatch]:
    rows, rest = 0, b""
    while (block := file.read(limits().line_size)) or rest:
        whole, _, rest = (rest + (block or b"\n")).rpartition(b"\n")
        enforce("line_size", len(rest), "A line is too long")
        lines = pc.split_pattern(pa.array([whole.decode("utf-8-sig")]), "\n").flatten()
        lines = pc.ascii_trim_whitespace(pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0))
        lines = pc.binary_join_element_wise(lines.filter(pc.not_equal(lines, "")), " ", "")
        halves = pc.ascii_split_whitespace(lines, max_splits=1)
        features = parse_pairs(pc.list_element(halves, 1), rows + 1)
        yield pa.record_batch([pc.list_element(halves, 0), features], [LABEL_COLUMN, SPARSE_COLUMN])
        rows += len(lines)
