"""Dates that are not written as ISO 8601. Only a whole column can settle the order of day and month."""

import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.tables.cells import without_missing_words

FORMATS = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%Y.%m.%d"]
FORMATS += ["%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]


def parse_dates(text: pa.Array, format: str) -> pa.Array | None:
    """None if a cell is neither missing nor in the format. A time of day may follow, and years may be short."""
    text = without_missing_words(text)
    times = pa.nulls(len(text), pa.timestamp("us"))
    short_years = [format.replace("%Y", "%y")] if format.endswith("%Y") and "." not in format else []
    for spelling in (date + time for date in [format, *short_years] for time in _TIMES):
        if times.null_count == text.null_count:
            break
        found = pc.strptime(text, spelling, "us", error_is_null=True)
        times = pc.coalesce(times, pc.if_else(pc.greater_equal(pc.year(found), 1000), found, None))
    return times if times.null_count == text.null_count else None


def formats_that_fit(text: pa.Array, given: str | None) -> list[str]:
    some = without_missing_words(text[:50]).drop_null()[:1]
    if not given and len(some) and not pc.match_substring_regex(some, r"^\w+[./ -]+\w+[./ ,-]+\d")[0].as_py():
        return []
    candidates = [given] if given else FORMATS
    return [
        format
        for format in candidates
        if parse_dates(some, format) is not None and parse_dates(text, format) is not None
    ]
