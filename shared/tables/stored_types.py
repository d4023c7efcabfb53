"""Choosing the type in which a column is stored, from the cells of one part."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.readers import arrays
from thalweg.shared.readers.libsvm import SPARSE
from thalweg.shared.readers.spelling import EXACT_INTEGER_LIMIT
from thalweg.shared.tables import cells, dates
from thalweg.shared.tables.sparse import checked

ZERO_PADDED = r"^0\d+$"  # A number with a leading zero, such as a postcode, is a label and not a quantity.
_SAMPLE_CELLS = 64  # A cast that fails is slow, so this many cells are checked first.


def typed(column: pa.Array, decimal: str, as_text: bool, date_format: str | None) -> pa.Array:
    """Return the column in its stored type: numbers, timestamps, labels (an Arrow dictionary), sparse cells or nulls.

    `date_format` forces the cells to be read as dates. Otherwise `as_text` forces them to be read as labels.
    """
    kind = column.type
    if column.null_count == len(column):
        return pa.nulls(len(column))
    if kind == SPARSE:
        return checked(column)
    if pa.types.is_string_view(kind):
        column = column.cast(pa.string())
    if date_format:
        return dates.parse_dates(column.cast(pa.string()), date_format)
    if as_text or pa.types.is_dictionary(kind) or pa.types.is_boolean(kind):
        return _as_category(column)
    if arrays.is_text(column):
        if (whole := _plain_whole_numbers(column)) is not None:
            return _narrowed(whole)
        if (numbers := cells.parse_numbers(column, decimal)) is not None:
            return _from_numeric_text(column, numbers)
        times = cells.parse_times(column)
        return _as_category(column) if times is None else times
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return cells.as_times(column)
    if arrays.is_number(column):
        return _narrowed(column) if kind != pa.float16() else column.cast(pa.float32())
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64())  # A direct cast to float rounds less accurately.
    if pa.types.is_duration(kind):
        return pc.divide(
            column.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False), 1e6
        )
    if pa.types.is_time64(kind):
        column = column.cast(pa.time64("us"), safe=False)  # Python's times cannot hold nanoseconds.
    return _as_category(pa.array([None if value is None else str(value) for value in column.to_pylist()]))


def _as_category(column: pa.Array) -> pa.Array:
    """Return the column as an Arrow dictionary, in which different spellings of one label share an entry."""
    labels, indices = cells.as_labels(column)
    merged = labels.dictionary_encode()
    is_clean = len(merged.dictionary) == len(labels) - 1 and not column.null_count
    return pa.DictionaryArray.from_arrays(
        indices if is_clean else merged.indices.take(indices), merged.dictionary, safe=False
    )


def _plain_whole_numbers(text: pa.Array) -> pa.Array | None:
    """Return the text as int32, or None unless every cell is a plain whole number that fits.

    This is the most common kind of column, and the cast to integers is faster than the cast to floats.
    """
    if text.type != pa.string():
        return None
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int32)[text.offset :][: len(text) + 1]
    if b"." in data[ends[0] : ends[:_SAMPLE_CELLS][-1]].to_pybytes():
        return None
    with contextlib.suppress(pa.ArrowInvalid):
        text[:_SAMPLE_CELLS].cast(pa.int32())
        # A cell with a leading zero must stay text: it may be a postcode, and Arrow would read 0x1F as hexadecimal.
        starts_with_zero = np.frombuffer(data, np.uint8).take(ends[:-1], mode="clip") == ord("0")
        if not (starts_with_zero & (np.diff(ends) > 1)).any():
            return text.cast(pa.int32())
    return None


def _from_numeric_text(text: pa.Array, numbers: pa.Array) -> pa.Array:
    """Return the numbers parsed from `text`, or labels if the cells are codes such as postcodes or long ids."""
    narrow = _narrowed(numbers)
    if not pa.types.is_integer(narrow.type):
        present = np.abs(cells.as_floats(numbers))
        # Whole numbers that are too long for a float are identifiers. They stay text, so that no digit is lost.
        if not (present >= EXACT_INTEGER_LIMIT).any() or not pc.all(pc.ascii_is_decimal(text)).as_py():
            return numbers
        return _as_category(text)
    trimmed = pc.ascii_ltrim_whitespace(text) if pc.any(pc.starts_with(text, " ")).as_py() else text
    has_leading_zero = pc.and_(pc.starts_with(trimmed, "0"), pc.greater(pc.binary_length(trimmed), 1))
    is_padded = (
        pc.any(has_leading_zero).as_py()
        and pc.any(pc.match_substring_regex(trimmed.filter(has_leading_zero), ZERO_PADDED)).as_py()
    )
    return _as_category(text) if is_padded else narrow


def _narrowed(numbers: pa.Array) -> pa.Array:
    """Return whole numbers in the smallest integer type that holds them. Other numbers are returned unchanged."""
    if numbers.type.bit_width <= 16:
        return numbers
    values = numbers.to_numpy(zero_copy_only=False)
    if values.dtype.kind == "f" and (np.floor(values[:_SAMPLE_CELLS]) < values[:_SAMPLE_CELLS]).any():
        return numbers
    size = max(-float(np.fmin.reduce(values)), float(np.fmax.reduce(values)))
    for kind, limit in ((pa.int8(), 2**7), (pa.int16(), 2**15), (pa.int32(), 2**31), (pa.int64(), EXACT_INTEGER_LIMIT)):
        if size < limit:
            try:
                return numbers.cast(kind, safe=pa.types.is_floating(numbers.type))
            except pa.ArrowInvalid:  # The column holds a fraction or NaN.
                break
    return numbers
