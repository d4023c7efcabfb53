"""A part's column in the type that is stored, which its cells decide."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.readers import arrays
from thalweg.shared.readers.libsvm import SPARSE
from thalweg.shared.tables import cells, dates
from thalweg.shared.tables.sparse import checked

PADDED = r"^0\d+$"


def typed(column: pa.Array, decimal: str, as_text: bool, date_format: str | None) -> pa.Array:
    """A column in the form that is stored: numbers, times, labels (a dictionary), or nulls."""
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
        return _labelled(column)
    if arrays.is_text(column):
        if (whole := _plain_whole_numbers(column)) is not None:
            return _narrowed(whole)
        if (numbers := cells.parse_numbers(column, decimal)) is not None:
            return _from_numeric_text(column, numbers)
        times = cells.parse_times(column)
        return _labelled(column) if times is None else times
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return cells.as_times(column)
    if arrays.is_number(column):
        return _narrowed(column) if kind != pa.float16() else column.cast(pa.float32())
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64())  # the direct cast rounds badly
    if pa.types.is_duration(kind):
        return pc.divide(
            column.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False), 1e6
        )
    if pa.types.is_time64(kind):
        column = column.cast(pa.time64("us"), safe=False)  # Python has no nanoseconds
    return _labelled(pa.array([None if value is None else str(value) for value in column.to_pylist()]))


def _labelled(column: pa.Array) -> pa.Array:
    labels, places = cells.as_labels(column)
    merged = labels.dictionary_encode()
    is_clean = len(merged.dictionary) == len(labels) - 1 and not column.null_count
    return pa.DictionaryArray.from_arrays(
        places if is_clean else merged.indices.take(places), merged.dictionary, safe=False
    )


def _plain_whole_numbers(text: pa.Array) -> pa.Array | None:
    """The commonest kind of column, by a quicker cast than that to floats."""
    if text.type != pa.string():
        return None
    _, offsets, letters = text.buffers()
    ends = np.frombuffer(offsets, np.int32)[text.offset :][: len(text) + 1]
    if b"." in letters[ends[0] : ends[:64][-1]].to_pybytes():
        return None
    with contextlib.suppress(pa.ArrowInvalid):
        text[:64].cast(pa.int32())
        # A leading 0 makes a postcode, and Arrow would take 0x for hexadecimal.
        is_led_by_zero = np.frombuffer(letters, np.uint8).take(ends[:-1], mode="clip") == ord("0")
        if not (is_led_by_zero & (np.diff(ends) > 1)).any():
            return text.cast(pa.int32())
    return None


def _from_numeric_text(text: pa.Array, numbers: pa.Array) -> pa.Array:
    narrow = _narrowed(numbers)
    if not pa.types.is_integer(narrow.type):
        present = np.abs(cells.as_floats(numbers))
        # Whole numbers too long for a float are keys, whose digits must all be kept.
        if not (present >= 2**53).any() or not pc.all(pc.ascii_is_decimal(text)).as_py():
            return numbers
        return _labelled(text)
    trimmed = pc.ascii_ltrim_whitespace(text) if pc.any(pc.starts_with(text, " ")).as_py() else text
    zero_led = pc.and_(pc.starts_with(trimmed, "0"), pc.greater(pc.binary_length(trimmed), 1))
    is_padded = pc.any(zero_led).as_py() and pc.any(pc.match_substring_regex(trimmed.filter(zero_led), PADDED)).as_py()
    return _labelled(text) if is_padded else narrow


def _narrowed(numbers: pa.Array) -> pa.Array:
    """Whole numbers in the smallest type that holds them."""
    if numbers.type.bit_width <= 16:
        return numbers
    values = numbers.to_numpy(zero_copy_only=False)
    if values.dtype.kind == "f" and (np.floor(values[:64]) < values[:64]).any():
        return numbers
    size = max(-float(np.fmin.reduce(values)), float(np.fmax.reduce(values)))
    for kind, limit in ((pa.int8(), 2**7), (pa.int16(), 2**15), (pa.int32(), 2**31), (pa.int64(), 2**53)):
        if size < limit:
            try:
                return numbers.cast(kind, safe=pa.types.is_floating(numbers.type))
            except pa.ArrowInvalid:  # a fraction, or NaN
                break
    return numbers
