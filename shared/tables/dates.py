"""Parsing dates that are not written as ISO 8601.

A cell such as 01/02/2024 does not show whether the day or the month comes first, so the whole column must decide.
"""

import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.tables.cells import without_missing_words

FORMATS = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%Y.%m.%d"]
FORMATS += ["%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_DATE_LIKE = r"^\w+[./ -]+\w+[./ ,-]+\d"
_MIN_YEAR = 1000  # `%Y` also accepts a two-digit year. Such a result is dropped, so that `%y` can read the cell.
_SAMPLE_CELLS = 50


def parse_dates(text: pa.Array, format: str) -> pa.Array | None:
    """Return the text as timestamps, or None if any cell is neither missing nor a date in `format`.

    A time of day may follow the date. The year may have two digits if it comes last and the format has no dots.
    """
    text = without_missing_words(text)
    times = pa.nulls(len(text), pa.timestamp("us"))
    short_years = [format.replace("%Y", "%y")] if format.endswith("%Y") and "." not in format else []
    for full_format in (date + time for date in [format, *short_years] for time in _TIMES):
        if times.null_count == text.null_count:
            break
        found = pc.strptime(text, full_format, "us", error_is_null=True)
        times = pc.coalesce(times, pc.if_else(pc.greater_equal(pc.year(found), _MIN_YEAR), found, None))
    return times if times.null_count == text.null_count else None


def formats_that_fit(text: pa.Array, given: str | None) -> list[str]:
    """Return the date formats that can parse every cell. If a format is `given`, try only that one."""
    # Try one cell first, which rules out most columns and formats without parsing the whole column.
    first_cell = without_missing_words(text[:_SAMPLE_CELLS]).drop_null()[:1]
    if not given and len(first_cell) and not pc.match_substring_regex(first_cell, _DATE_LIKE)[0].as_py():
        return []
    candidates = [given] if given else FORMATS
    return [
        format
        for format in candidates
        if parse_dates(first_cell, format) is not None and parse_dates(text, format) is not None
    ]
