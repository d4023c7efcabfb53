"""Columns whose cells are not plain values: lists, structs, maps and bytes."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.limits import enforce
from thalweg.shared.readers.arrays import MIXED
from thalweg.shared.readers.libsvm import SPARSE
from thalweg.shared.spec.lists import item_names

NESTED = pa.struct([("nested", pa.string())])
"""The type of a column that can be stored but not used in a job. Its one field holds the cell as JSON."""

_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
_BYTES_PER_NUMBER = 4


def flattened(batch: pa.RecordBatch, lengths: dict[str, int] | None = None) -> pa.RecordBatch:
    """Return the batch with lists of numbers as number columns, bytes as text, and other nested columns as NESTED.

    Pass the same `lengths` with every batch of a table, so that its lists are held to one length. It records the
    length of each column's lists, or 0 for a column that holds anything else.
    """
    lengths = {} if lengths is None else lengths
    names, columns, is_changed = batch.schema.names, dict[str, pa.Array](), False
    taken = set(names)
    for name, given in zip(names, batch.columns, strict=True):
        column = _decoded(given)
        length = _list_length(column)
        if length and name not in lengths:
            enforce("columns", len(columns) + length, f"Column {name!r} holds lists of {length:,} numbers")
            length = length if taken.isdisjoint(item_names(name, length)) else 0
        if length is not None:
            lengths.setdefault(name, length)
        if count := lengths.get(name):
            columns.update(zip(item_names(name, count), _items(name, column, length, count), strict=True))
        elif pa.types.is_nested(column.type) and column.type not in (SPARSE, NESTED, MIXED):
            columns[name] = pa.nulls(len(column)) if length is None else as_nested(_python_values(column))
        else:
            columns[name] = column
        is_changed = is_changed or columns.get(name) is not given
    enforce("columns", len(columns), f"The table has {len(columns):,} columns")
    return pa.record_batch(columns) if is_changed else batch


def is_number_list(kind: pa.DataType) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null
    return isinstance(kind, _LISTS) and any(test(kind.value_type) for test in tests)


def as_nested(cells: Iterable[Any]) -> pa.Array:
    """Return Python values as a NESTED column."""
    text = pa.array(
        [None if cell is None else json.dumps(cell, ensure_ascii=False, default=_as_text) for cell in cells],
        pa.string(),
    )
    return pa.StructArray.from_arrays([text], fields=list(NESTED), mask=text.is_null())


def _as_text(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def _decoded(column: pa.Array) -> pa.Array:
    """Return the column without the encodings that hide what its cells are."""
    kind = column.type
    if isinstance(kind, pa.UuidType):
        return pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
    if isinstance(kind, pa.Bool8Type):
        return column.storage.cast(pa.bool_())
    if isinstance(kind, pa.BaseExtensionType):
        return _decoded(column.storage)
    if isinstance(kind, pa.RunEndEncodedType):
        return _decoded(pc.run_end_decode(column))
    if isinstance(kind, pa.DictionaryType) and (_is_bytes(kind.value_type) or pa.types.is_nested(kind.value_type)):
        return _decoded(column.dictionary_decode())
    if not _is_bytes(kind):
        return column
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:  # It is not UTF-8.
        return as_nested(column.to_pylist())


def _is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def _list_length(column: pa.Array) -> int | None:
    """Return the length of the lists if they hold numbers and are equally long, else 0. None if no cell tells."""
    if isinstance(column.type, pa.FixedSizeListType) and is_number_list(column.type):
        return int(column.type.list_size)
    if column.null_count == len(column):
        return None
    if not is_number_list(column.type):
        return 0
    extremes = pc.min_max(pc.list_value_length(column)).as_py()
    return int(extremes["max"]) if extremes["min"] == extremes["max"] else 0


def _items(name: str, column: pa.Array, length: int | None, count: int) -> list[pa.Array]:
    """Return `count` columns, one for each position in the lists. `length` is what `_list_length` gave."""
    filler = column.null_count * count * _BYTES_PER_NUMBER
    enforce("document_size", filler, f"The missing lists in column {name!r} take too much memory", "Use Parquet.")
    if length is None:
        return [pa.nulls(len(column))] * count
    if length != count:
        # Earlier rows have already become numbers. Missing values here would be silently wrong, so spoil each column.
        return [as_nested([f"not from a list of {count} numbers"]).take(np.zeros(len(column), np.int8))] * count
    is_null = column.is_null().to_numpy(zero_copy_only=False)
    starts, values = pa.array((np.cumsum(~is_null) - 1) * count, mask=is_null), column.flatten()
    return [values[position:].take(starts) for position in range(count)]


def _python_values(column: pa.Array) -> Iterable[Any]:
    for row, cell in enumerate(column):
        try:
            yield cell.as_py()
        except (OverflowError, ValueError, KeyError):  # Python cannot hold it, such as a time after the year 9999.
            yield " ".join(column.slice(row, 1).to_string().split())
