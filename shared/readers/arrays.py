"""Small helpers for Arrow arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A JSON column with both text and other values. A row has one of the two fields; `typed` holds the value as JSON.
MIXED = pa.struct({"text": pa.string(), "typed": pa.string()})
BOOLEANS = pa.array(["false", "true"])


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_number(cells: pa.Array) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def as_single_array(column: pa.ChunkedArray) -> pa.Array:
    """Return the column as one contiguous array, without a copy if it has only one chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def standard(cells: pa.Array) -> pa.Array:
    """Return the cells with text, also that of a dictionary, in Arrow's plain string type. A time of day is text."""
    kind = cells.type
    if pa.types.is_string_view(kind) or pa.types.is_large_string(kind):
        return cells.cast(pa.string())
    if pa.types.is_dictionary(kind) and kind.value_type != pa.string():
        return pa.DictionaryArray.from_arrays(cells.indices, standard(cells.dictionary), safe=False)
    if pa.types.is_time(kind):
        times = cells.cast(pa.time64("us"), safe=False).to_pylist()  # Python's times cannot hold nanoseconds.
        return pa.array([None if time is None else str(time) for time in times], pa.string())
    return cells


def text_of(cells: pa.Array, with_typed: bool = False) -> pa.Array | None:
    """Return the cells that are text, or None for a typed column. `with_typed` adds a mixed column's other cells."""
    if cells.type == MIXED:
        return pc.coalesce(*cells.flatten()) if with_typed else cells.field("text")
    cells = standard(cells)
    is_encoded = pa.types.is_dictionary(cells.type) and cells.type.value_type == pa.string()
    return cells if is_text(cells) or (is_encoded and with_typed) else None


def as_text(cells: pa.Array) -> pa.Array:
    """Return every cell as text, with all of its digits and its zone."""
    text = text_of(cells, with_typed=True)
    return (standard(cells) if text is None else text).cast(pa.string())


def text_and_numbers(cells: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    """Return a column's text cells and, if it is mixed, its typed cells as numbers."""
    if cells.type != MIXED:
        return cells, None
    text, typed = cells.flatten()
    return text, pc.coalesce(pc.index_in(typed, BOOLEANS).cast(pa.string()), typed).cast(pa.float64())


def holds_any(text: pa.Array, characters: bytes) -> bool:
    """Return whether any of these ASCII characters is in the text. This is far quicker than a search of each cell."""
    _, offsets, data = text.buffers()
    if not (data and len(text)):
        return False
    ends = np.frombuffer(offsets, np.int32, text.offset + len(text) + 1)
    held = data[ends[text.offset] : ends[-1]].to_pybytes()
    return any(character in held for character in characters)
