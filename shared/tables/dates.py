"""Times from cells. A time is kept as the clock showed it, without its zone.

A cell such as 01/02/2024 does not show whether the day or the month comes first, so the whole column must decide.
"""

import datetime
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.errors import Invalid
from thalweg.shared.readers.spelling import ISO_TIME
from thalweg.shared.records import Array
from thalweg.shared.tables.cells import TIME, first_that_works, without_missing_words

# One cell can fit several of the first kind, with different meanings.
_RIVAL_FORMATS = ["%d/%m/%Y", "%m/%d/%Y", "%y/%m/%d", "%d-%m-%Y", "%m-%d-%Y", "%y-%m-%d"]
CLEAR_FORMATS = ["%d.%m.%Y", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"]
ANY_CENTURY = 2068  # as a last year, this is the rule of strptime
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_DATE_LIKE = r"^\w+[./ -]+\w+[./ ,-]+\d"
_ZONE = r"(:\d\d(?:\.\d+)?) ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"  # the end of a time, and its zone
_MIN_YEAR = 1000  # `%Y` also accepts a two-digit year. Such a result is dropped, so that `%y` can read the cell.
_SAMPLE_CELLS = 50


def typed_times(cells: pa.Array, zone: str | None = None) -> pa.Array:
    """Return dates or timestamps as times. One that has a zone is shown in `zone`, or else in its own."""
    if not (own := getattr(cells.type, "tz", None)):
        return cells.cast(TIME, safe=False)
    try:
        return pc.local_timestamp(cells.cast(pa.timestamp("us", zone or own), safe=False))
    except pa.ArrowInvalid:
        raise Invalid("unknown_zone", f"The time zone {zone or own!r} is not known.") from None


def named_zone(cells: pa.Array) -> str | None:
    """Return the zone of typed times, unless it is only an offset, which does not say when summer time is."""
    zone = getattr(cells.type, "tz", None)
    return zone if zone and zone[0] not in "+-" else None


def parse_iso(text: pa.Array, zone: str | None = None) -> pa.Array | None:
    """Return ISO 8601 text as times, or None if a cell is neither that nor missing."""

    def general(cells: pa.Array) -> pa.Array:
        cells = pc.replace_substring_regex(without_missing_words(cells), r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2")
        as_written = pc.replace_substring_regex(cells, _ZONE, r"\1").cast(TIME)
        if zone is None:
            return as_written
        zoned = pc.if_else(pc.match_substring_regex(cells, _ZONE), cells, None)
        standard = pc.replace_substring_regex(pc.replace_substring_regex(zoned, _ZONE, r"\1\2"), "UTC$|GMT$", "Z")
        return pc.coalesce(typed_times(standard.cast(pa.timestamp("us", "UTC")), zone), as_written)

    return first_that_works(text, [lambda cells: cells.cast(TIME), general])


def parse_dates(text: pa.Array, format: str, last_year: int | None, zone: str | None = None) -> pa.Array | None:
    """Return the text as times, or None if a cell is neither missing nor a date in `format`."""
    text = without_missing_words(text)
    times = _in_format(text, format, last_year, zone)
    return times if times.null_count == text.null_count else None


def parse_each(text: pa.Array, format: str | None, last_year: int | None, zone: str | None) -> pa.Array | None:
    """Read each cell alone: in `format`, as ISO 8601, or in another way that leaves no doubt. None if one cannot be."""
    if format is None and (times := parse_iso(text, zone)) is not None:
        return times
    text = without_missing_words(text)
    times = _in_format(text, format, last_year, zone) if format else pa.nulls(len(text), TIME)
    if times.null_count == text.null_count:
        return times
    is_iso = pc.and_(times.is_null(), pc.match_substring_regex(text, ISO_TIME))
    if (iso := parse_iso(pc.if_else(is_iso, text, None), zone)) is None:
        return None
    times = pc.coalesce(times, iso)
    rest = pc.if_else(times.is_null(), text, None).dictionary_encode()
    times = pc.coalesce(times, _self_evident(rest.dictionary, format, last_year).take(rest.indices))
    return times if times.null_count == text.null_count else None


def _self_evident(text: pa.Array, own_format: str | None, last_year: int | None) -> pa.Array:
    """Return the times of the cells that can mean only one, and null for the others.

    If the column has an order of its own, then a cell in a rival order is a mistake, even if it is clear by itself.
    """
    times, is_unclear = pa.nulls(len(text), TIME), np.zeros(len(text), bool)
    for format in CLEAR_FORMATS + ([] if own_format in _RIVAL_FORMATS else _RIVAL_FORMATS) if len(text) else []:
        found = _in_format(text, format, last_year or ANY_CENTURY, None)
        is_unclear |= pc.not_equal(times, found).fill_null(False).to_numpy(zero_copy_only=False)
        if found.null_count < len(found) and last_year is None:
            found = _in_format(text, format, None, None)
        times = pc.coalesce(times, found)
    return pc.if_else(is_unclear, None, times)


def _in_format(text: pa.Array, format: str, last_year: int | None, zone: str | None) -> pa.Array:
    """Return the times of the cells that fit, and null for the others.

    A time of day may follow the date. The year may have two digits if it comes last and the format has no dots.
    """
    if "%z" in format and zone is None:
        text, format = pc.replace_substring_regex(text, _ZONE, r"\1"), re.sub(" ?%z", "", format)
    if format.startswith("%y") and format in _RIVAL_FORMATS:  # Programs that put the year first never write 4/1/2.
        text = pc.if_else(pc.match_substring_regex(text, r"^\d\d\D\d\d\D\d\d"), text, None)
    times = pa.nulls(len(text), TIME)
    short_years = [format.replace("%Y", "%y")] if format.endswith("%Y") and "." not in format else []
    for full_format in (date + time for time in _TIMES for date in [format, *short_years]):
        if times.null_count == text.null_count:
            break
        found = typed_times(pc.strptime(text, full_format, "us", error_is_null=True), zone)
        if found.null_count == len(found):
            continue
        found = _only_real_dates(text, found, full_format)
        times = pc.coalesce(times, _in_century(found, last_year) if "%y" in full_format else found)
    return times


def _only_real_dates(text: pa.Array, times: pa.Array, format: str) -> pa.Array:
    """Drop what Arrow's strptime wrongly accepts: a short `%Y`, 31 April as 1 May, and too few digits in a row."""
    is_real = pc.greater_equal(pc.year(times), _MIN_YEAR)
    if is_all_digits(format):
        is_real = pc.and_(is_real, pc.equal(pc.strftime(times.cast(pa.timestamp("s")), format), text))
    elif "%d" in format and pc.any(early := pc.less_equal(pc.day(times), 3)).as_py():
        numbers_before = len(re.findall("%[YymHIMSj]", format.partition("%d")[0]))
        is_late = pc.match_substring_regex(text, rf"^\D*(\d+\D+){{{numbers_before}}}(29|30|31)(\D|$)")
        is_real = pc.and_not(is_real, pc.and_(early, is_late))
    return pc.if_else(is_real, times, None)


def _in_century(times: pa.Array, last_year: int | None) -> pa.Array:
    """Move times with two-digit years into the hundred years that end with `last_year`.

    Without it, a year that would lie beyond the next could as well be a past one, and so gives null.
    """
    if last_year is None:
        return pc.if_else(pc.less_equal(pc.year(times), datetime.date.today().year + 1), times, None)
    values = times.to_numpy(zero_copy_only=False)
    months, centuries = values.astype("datetime64[M]"), (last_year - pc.year(times).fill_null(0).to_numpy()) // 100
    moved = (months + 1200 * centuries.astype("timedelta64[M]")).astype(values.dtype) + (values - months)
    return pa.array(moved, TIME, from_pandas=True)


def is_all_digits(format: str | None) -> bool:
    """Whether dates in this format look like whole numbers, as 20241227 does."""
    return bool(format and re.fullmatch(r"(%[YymdHMSj])+", format))


def formats_that_fit(text: pa.Array, given: str | None = None) -> list[str]:
    """Return the date formats that can parse every cell, in some century. If a format is `given`, try only that one."""
    # Try one cell first, which rules out most columns and formats without parsing the whole column.
    first_cell = without_missing_words(text[:_SAMPLE_CELLS]).drop_null()[:1]
    if not given and len(first_cell) and not pc.match_substring_regex(first_cell, _DATE_LIKE)[0].as_py():
        return []
    return [
        format
        for format in ([given] if given else _RIVAL_FORMATS + CLEAR_FORMATS)
        if all(parse_dates(cells, format, ANY_CENTURY) is not None for cells in (first_cell, text))
    ]


def fit(text: pa.Array, format: str) -> Array:
    """Return whether each cell is a date in this format, in some century."""
    times = _in_format(without_missing_words(text), format, ANY_CENTURY, None)
    return np.asarray(times.is_valid().to_numpy(zero_copy_only=False))
