"""Signs in a column's profile that it is not what it seems. Only its user can tell, so they give warnings."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.dataset import Column

# Numbers that surveys and instruments write for a missing value.
SENTINELS = frozenset(
    [
        -9.0,
        -99.9,
        -999.9,
        -999.25,
        -9999.9,
        999.9,
        9999.9,
        *(sign * (10.0**n - 1) for n in range(2, 10) for sign in (1, -1)),
    ]
)
_CODE_NAME = re.compile(
    r"(?i:(.*[\W_])?(zip|zip_?code|zip5|zcta5?|post_?code|postal|postal_?code|plz|postleitzahl|pin_?code|fips|naics|sic|"
    r"mcc|code))|.*[a-z](Code|Zip)"
)
_POSTCODES = (10_000, 99_999)
_DATE_NAME = re.compile(r"(?i:(.*[\W_])?(date|day|datum|dt)([\W_].*)?)|.*[a-z](Date|Day)")
_DATES_AS_NUMBERS = {  # by the range of the numbers
    (19_000_101, 21_001_231): "read the table with `date_format` set to '%Y%m%d'",
    (25_569, 55_153): "as a spreadsheet counts them, give its cells a date format and save it again",  # 1970 to 2050
}
_ROWS_TO_BE_ALONE = 20


def about_numbers(column: Column, rows: int, usual_range: tuple[float, float]) -> list[Notice]:
    """`usual_range` is that of the numbers that are not sentinels."""
    name, (low, high), doubts = column.name, usual_range, []
    for extreme in (column.min, column.max):
        if extreme in SENTINELS and low < high and max(low - extreme, extreme - high) > 2 * (high - low):
            found = f"Column {name!r} holds {extreme:.10g}, far from its other values of {low:g} to {high:g}."
            fix = f"If that stands for a missing value, read the table with `missing` set to {extreme:.10g}."
            doubts.append(Notice(code="sentinel_value", message=f"{found} {fix}"))
    if column.whole and column.distinct not in (1, 2) and (_CODE_NAME.fullmatch(name) or _are_postcodes(column, rows)):
        fix = "If its numbers are codes and not quantities, name it in `categorical`."
        doubts.append(Notice(code="codes_as_numbers", message=f"Column {name!r} is fitted with one slope. {fix}"))
    if column.whole and _DATE_NAME.fullmatch(name):
        for (first, last), fix in _DATES_AS_NUMBERS.items():
            if first <= (column.min or 0) <= (column.max or 0) <= last:
                message = f"Column {name!r} is fitted as a plain number. If it holds dates, {fix}."
                doubts.append(Notice(code="dates_as_numbers", message=message))
    return doubts


def about_emptiness(column: Column, rows: int) -> list[Notice]:
    """A note beside one row, or a key that one record has, gives that row a coefficient of its own."""
    if rows - column.missing != 1 or rows < _ROWS_TO_BE_ALONE:
        return []
    message = f"Column {column.name!r} has a value in only one row, and so it fits that row. Name it in `exclude`."
    return [Notice(code="column_nearly_empty", message=message)]


def _are_postcodes(column: Column, rows: int) -> bool:
    """Whether it has a few numbers of five digits, which repeat and, unlike prices or salaries, are not round."""
    values = column.values or []
    is_in_range = _POSTCODES[0] <= (column.min or 0) <= (column.max or 0) <= _POSTCODES[1]
    return is_in_range and 0 < 5 * len(values) <= rows and 2 * sum(v[-1] in "059" for v in values) <= len(values)


def about_labels(name: str, labels: pa.Array) -> list[Notice]:
    folded = pc.utf8_lower(labels).dictionary_encode()
    if len(folded.dictionary) == len(labels):
        return []
    first_of: dict[int, int] = {}
    places = enumerate(folded.indices.to_pylist())
    pair = next((first_of[key], place) for place, key in places if first_of.setdefault(key, place) != place)
    one, other = (labels[place].as_py()[:80] for place in pair)
    message = f"Column {name!r} has both {one!r} and {other!r}, which are fitted as two levels."
    return [Notice(code="levels_differ_in_case", message=f"{message} If they mean the same, spell them alike.")]


def about_dates(column: Column) -> Notice | None:
    """Return what its user has to say before a column of dates can be read."""
    if not (column.date_formats and column.stray):
        return None
    if len(column.date_formats) == 1:
        doubt, fix = "the century of its years", "`last_year` set to the latest year that two digits can mean"
    else:
        doubt = "the order of day and month"
        doubt += ", or where the year is" * any("%y" in format for format in column.date_formats)
        fix = "`date_format` set to " + " or ".join(map(repr, column.date_formats))
    message = f"Column {column.name!r} does not settle {doubt}, as in {column.stray.value!r}."
    return Notice(code="ambiguous_date", message=f"{message} Read the table again with {fix}.")
