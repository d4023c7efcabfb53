"""Small helpers for Arrow arrays."""

import pyarrow as pa


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_number(cells: pa.Array) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def as_single_array(column: pa.ChunkedArray) -> pa.Array:
    """Return the column as one contiguous array, without a copy if it has only one chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
