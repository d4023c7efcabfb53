"""Reads dates in SQL as the service does.

A column may hold dates, times with or without a zone, or text, and the query must be valid for each.
So every cell is cast to text, which for a typed cell is ISO 8601, and is then taken apart.
"""

import itertools
import re

from thalweg.shared.features.expressions import CalendarPart
from thalweg.shared.models.exports.refusals import unexportable
from thalweg.shared.models.exports.sql.cells import case, is_missing
from thalweg.shared.models.exports.sql.dialects import Dialect
from thalweg.shared.spec.dataset import Reading

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_WIDTHS = {"%Y": [4], "%m": [2, 1], "%d": [2, 1], "%b": [3]}
_DAY = 1440  # minutes


class Time:
    """One column's cells as the wall-clock times that the model counts with."""

    def __init__(self, sql: Dialect, cell: str, reading: Reading) -> None:
        self.sql, self.is_missing = sql, is_missing(sql, cell)
        self.written = self.text = _as_iso(sql, sql.text(cell), reading.date_format)
        self.needs_no_zone = False
        self.shift = ""  # the minutes that conversion to the model's zone adds, if that has a fixed offset
        if reading.zone is None:
            return
        zone = sql.after_clock(self.written)
        if (offset := _fixed_offset(reading.zone)) is not None:
            self.shift = self._minutes_to(offset, f"REPLACE(LTRIM({zone}), ':', '')")
        elif converted := sql.in_zone(self.written, reading.zone):
            self.text = case(zone, [("''", self.written)], converted)
        else:
            self.needs_no_zone = True

    @property
    def is_readable(self) -> str:
        text = self.written
        has_shape = self.sql.is_time(text) + f" AND {self.sql.after_clock(text)} = ''" * self.needs_no_zone
        is_in_range = (
            f"{self._field(text, 6)} BETWEEN 1 AND 12 AND {self._field(text, 9)} BETWEEN 1 AND {self._last_day(text)}"
            f" AND {self._clock(text, 12)} < 24 AND {self._clock(text, 15)} < 60 AND {self._seconds(text)} < 60"
        )
        return case("", [(self.is_missing, "1 = 1"), (has_shape, is_in_range)])

    @property
    def days(self) -> str:
        """Since 1970, or NULL for a missing cell."""
        seconds = f"{self.sql.double(f'60 * {self._minutes}')} + {self._seconds(self.text)}"
        return case("", [(self.is_missing, "NULL")], f"{self.sql.day_number(self.text)} + ({seconds}) / 86400")

    def part(self, part: CalendarPart) -> str:
        """Return the part of a cell that is not missing."""
        days_moved = f" + FLOOR({self._minutes} / {_DAY}.0)" if self.shift else ""
        if part == "weekday":  # 1970 began on a Thursday; the whole weeks keep earlier days above 0
            return f"MOD({self.sql.integer(self.sql.day_number(self.text) + days_moved)} + 3 + 7 * 200000, 7) + 1"
        if part == "hour" and self.shift:
            return f"FLOOR(MOD({self._minutes} + 7 * {_DAY}, {_DAY}) / 60.0)"
        if part == "hour":
            return self._clock(self.text, 12)
        month, day = self._field(self.text, 6), self._field(self.text, 9) + days_moved
        if not self.shift:
            return month
        months_moved = case("", [(f"{day} < 1", "-1"), (f"{day} > {self._last_day(self.text)}", "1")], "0")
        return f"MOD({month} + {months_moved} + 11, 12) + 1"

    @property
    def _minutes(self) -> str:
        shift = f" + {self.shift}" if self.shift else ""
        return f"(60 * {self._clock(self.text, 12)} + {self._clock(self.text, 15)}{shift})"

    def _minutes_to(self, offset: int, zone: str) -> str:
        sign, minutes = f"SUBSTR({zone}, 1, 1)", self._field(self.sql.joined(zone, "'00'"), 4)
        size = f"(60 * {self._field(zone, 2)} + {minutes})"
        return case(sign, [("''", "0"), ("'+'", f"{offset} - {size}"), ("'-'", f"{offset} + {size}")], str(offset))

    def _field(self, text: str, start: int, width: int = 2) -> str:
        return self.sql.integer(f"SUBSTR({text}, {start}, {width})")

    def _clock(self, text: str, start: int) -> str:
        return self._field(self.sql.joined(text, "' 00:00'"), start)

    def _seconds(self, text: str) -> str:
        digits = f"SUBSTR({text}, 18, LENGTH({text}) - 17 - LENGTH({self.sql.after_clock(text)}))"
        return case(f"SUBSTR({text}, 17, 1)", [("':'", self.sql.double(digits))], "0")

    def _last_day(self, text: str) -> str:
        year = self._field(text, 1, 4)
        february = case(
            "0", [(f"MOD({year}, 400)", "29"), (f"MOD({year}, 100)", "28"), (f"MOD({year}, 4)", "29")], "28"
        )
        return case(self._field(text, 6), [("2", february), *((str(month), "30") for month in (4, 6, 9, 11))], "31")


def _fixed_offset(zone: str) -> int | None:
    """Return the minutes by which a zone is always ahead of UTC, or None if it is a place's."""
    if found := re.fullmatch(r"([+-])(\d\d):?(\d\d)", zone):
        return int(f"{found[1]}1") * (60 * int(found[2]) + int(found[3]))
    return 0 if zone in ("UTC", "Etc/UTC", "GMT") else None


def _as_iso(sql: Dialect, text: str, format: str | None) -> str:
    """Rewrite the dates that are in `format`, if it has a day, a month and a full year. Other text stays as it is."""
    tokens = re.findall("%.|.", re.sub("[ T]%[HI].*", "", format or ""))
    fields = sorted(token for token in tokens if token.startswith("%"))
    if fields not in (["%Y", "%d", "%m"], ["%Y", "%b", "%d"]) or "".join(tokens) == "%Y-%m-%d":
        return text
    if "".join(tokens) == "%Y-%d-%m":
        raise unexportable("SQL", f"the date format {format!r}, which it cannot tell from ISO 8601")
    is_separated = len(tokens) >= 2 * len(fields) - 1
    choices = [_WIDTHS.get(token, [1])[: None if is_separated else 1] for token in tokens]
    return case("", [_layout(sql, text, tokens, widths) for widths in itertools.product(*choices)], text)


def _layout(sql: Dialect, text: str, tokens: list[str], widths: tuple[int, ...]) -> tuple[str, str]:
    """Return when a cell has fields of these widths, and then its date in ISO 8601 with whatever follows it."""
    *starts, end = itertools.accumulate(widths, initial=1)
    conditions, fields = [f"SUBSTR({text}, {end}, 1) IN ('', ' ', 'T')"], {}
    for token, start, width in zip(tokens, starts, widths, strict=True):
        piece = f"SUBSTR({text}, {start}, {width})"
        if token == "%b":
            months = [(f"'{name}'", f"'{place:02}'") for place, name in enumerate(_MONTHS, 1)]
            fields["%m"] = [case(f"LOWER({piece})", months)]
        elif token in _WIDTHS:
            fields[token] = ["'0'", piece] if width == 1 else [piece]
        else:
            conditions.append(f"{piece} = {sql.string(token)}")
    iso = sql.joined(*fields["%Y"], "'-'", *fields["%m"], "'-'", *fields["%d"], f"SUBSTR({text}, {end})")
    return " AND ".join(conditions), iso
