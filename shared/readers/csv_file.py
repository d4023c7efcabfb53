"""A CSV file's layout, found from its first rows."""

import codecs
import collections
import csv
import functools
import io
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from thalweg.shared.errors import Invalid
from thalweg.shared.readers.spelling import ISO_TIME, MISSING_WORDS, UNITS, number_pattern
from thalweg.shared.spec.dataset import ReadOptions

_HEAD_BYTES = 2**18
_HEAD_ROWS = 200
_WITH_POINT, _WITH_COMMA = (re.compile(number_pattern(mark)) for mark in ".,")


@dataclass(frozen=True)
class CsvFile:
    path: Path
    options: ReadOptions  # with nothing left open
    names: list[str]
    skipped_lines: int  # titles and the header
    fractions: frozenset[int]  # the places of columns that begin with plain numbers, not all of them whole

    @classmethod
    def open(cls, path: Path, given: ReadOptions) -> "CsvFile":
        with path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        encoding = given.encoding or _encoding_of(head)
        text = codecs.getincrementaldecoder(encoding)().decode(head).removeprefix("\ufeff")
        if "\0" in text:
            raise Invalid("unknown_format", "The file is in no format that we know. Save it as CSV, xlsx or Parquet.")
        cut = len(head) == _HEAD_BYTES
        # Quotation marks are only text where they break the rules of quoting, and the rows are even without them.
        quoting, rows_by = given.quoting is not False, functools.cache(functools.partial(_rows, text, cut=cut))
        delimiter = max(given.delimiter or "\t;,|", key=lambda mark: _fit(rows_by(mark, quoting)))
        if given.quoting is None and '"' in text and _breaks_quoting(text, delimiter):
            quoting = len({len(row.cells) for row in rows_by(delimiter, False)}) > 1
        if not (rows := rows_by(delimiter, quoting)):
            raise Invalid("empty_file", "The file holds no rows.")
        width = _width(rows)
        titles = len(list(itertools.takewhile(lambda row: _is_title(row.cells, width), rows[:-1])))
        first, *rest = (row.cells for row in rows[titles:])
        header = _is_header(first, rest) if given.header is None else given.header
        if header and any(first[width:]):
            width = len(first)
        decimal = given.decimal or _decimal_mark(rest if header else [first, *rest], delimiter)
        found = {"delimiter": delimiter, "decimal": decimal, "header": header, "encoding": encoding, "quoting": quoting}
        return cls(
            path,
            given.model_copy(update=found),
            names=_names(first, rest, width) if header else [""] * width,
            skipped_lines=rows[titles].last_line if header else rows[titles - 1].last_line if titles else 0,
            fractions=_fractions(rest if header else [first, *rest], decimal),
        )


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    last_line: int


def _encoding_of(head: bytes) -> str:
    whole_characters = head if len(head) < _HEAD_BYTES else head[: len(head.rstrip(bytes(range(128, 256)))) & ~1]
    readings = charset_normalizer.from_bytes(
        whole_characters, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, preemptive_behaviour=False
    )
    if not (names := {name for reading in readings for name in reading.could_be_from_charset}):
        raise UnicodeError
    return "utf-8" if "utf_8" in names else "cp1252" if "cp1252" in names else "utf-16"


def _breaks_quoting(text: str, delimiter: str) -> bool:
    try:
        collections.deque(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True), maxlen=0)
    except csv.Error as error:
        return "expected after" in str(error) and not re.search(f'" +[{delimiter}\r\n]', text)
    return False


def _rows(text: str, delimiter: str, quoting: bool, cut: bool) -> list[_Row]:
    """The first rows that hold anything."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, quoting=0 if quoting else csv.QUOTE_NONE)
    rows = []
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(stripped, reader.line_num))
            if len(rows) == _HEAD_ROWS:
                return rows
    except csv.Error:  # a very long cell: go by the rows before it
        return rows
    return rows[:-1] if cut and len(rows) > 1 else rows


def _width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width)) if rows else 0


def _fit(rows: list[_Row]) -> tuple[bool, int]:
    """How well a delimiter suits: it splits the rows, and into the same number of cells."""
    width = _width(rows)
    return width > 1, sum(len(row.cells) == width for row in rows)


def _is_title(cells: list[str], width: int) -> bool:
    filled = sum(map(bool, cells))
    return width > 1 and bool(cells[0]) and (filled == 1 or (len(cells) != width and filled <= width / 2))


def _is_value(cell: str) -> bool:
    cell = re.sub(UNITS, "", cell)
    return bool(_WITH_POINT.match(cell) or _WITH_COMMA.match(cell) or re.match(ISO_TIME, cell))


def _is_header(first: list[str], rest: list[list[str]]) -> bool:
    """Names, unless the first row has numbers or cells that recur, and no word stands above a column of numbers."""
    for name, *cells in itertools.zip_longest(first, *rest[:50], fillvalue=""):
        present = [cell for cell in cells if cell.lower() not in MISSING_WORDS]
        is_word = name.lower() not in MISSING_WORDS and not _is_value(name)
        if is_word and 2 * sum(map(_is_value, present)) > len(present):
            return True
    counts_from_zero = first == [str(place) for place in range(len(first))] and len(first) > 2
    recurs = any(
        name and name == cell for cells in rest if cells != first for name, cell in zip(first, cells, strict=False)
    )
    return counts_from_zero or not (recurs or any(map(_is_value, first)))


def _names(header: list[str], rest: list[list[str]], width: int) -> list[str]:
    # Rows may end in a separator that the header lacks. Any other extra cell makes a ragged row.
    if len(header) < width and not any(cell for cells in rest for cell in cells[len(header) :]):
        return header + [""] * (width - len(header))
    return header[:width]


def _fractions(rows: list[list[str]], decimal: str) -> frozenset[int]:
    plain, fraction = re.compile(rf"-?\d+([{decimal}]\d+)?([eE][+-]?\d+)?"), re.compile(rf"[{decimal}]0*[1-9]\d*$")
    columns = enumerate(itertools.zip_longest(*rows[:50], fillvalue=""))
    return frozenset(
        place
        for place, cells in columns
        if any(map(fraction.search, cells))
        and all(plain.fullmatch(cell) or cell.lower() in MISSING_WORDS for cell in cells)
    )


def _decimal_mark(rows: list[list[str]], delimiter: str) -> str:
    marked = [re.sub(UNITS, "", cell) for cells in rows for cell in cells if "," in cell or "." in cell][:2000]
    readings = Counter((bool(_WITH_POINT.match(cell)), bool(_WITH_COMMA.match(cell))) for cell in marked)
    if readings[False, True] > readings[True, False]:
        return ","
    either = next((cell for cell in marked if _WITH_POINT.match(cell) and _WITH_COMMA.match(cell)), None)
    if either and not readings[True, False] and (delimiter == ";" or (delimiter != "," and "," in either)):
        raise Invalid(
            "ambiguous_decimal",
            f"In {either!r} the mark could set apart decimals or thousands. Set `decimal` to '.' or ','.",
        )
    return "."
