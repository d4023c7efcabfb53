"""Detection of a CSV file's layout from its first rows: encoding, delimiter, quoting, header and decimal mark."""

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

# The layout is detected from a sample at the start of the file. These are the sizes of that sample.
_HEAD_BYTES = 2**18
_HEAD_ROWS = 200
_TYPE_SAMPLE_ROWS = 50  # to tell which columns hold numbers
_DECIMAL_SAMPLE_CELLS = 2000  # to choose the decimal mark

_POINT_NUMBER, _COMMA_NUMBER = (re.compile(number_pattern(mark)) for mark in ".,")


@dataclass(frozen=True)
class CsvFile:
    """A CSV file and its layout."""

    path: Path
    options: ReadOptions  # the user's options, completed with the detected ones
    names: list[str]
    skipped_lines: int  # the lines above the data: titles and the header
    float_columns: frozenset[int]  # indices of the columns that can probably be parsed directly as floats

    @classmethod
    def open(cls, path: Path, given: ReadOptions) -> "CsvFile":
        """Read the start of the file, and detect each layout option that `given` does not set."""
        with path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        encoding = given.encoding or _detect_encoding(head)
        text = codecs.getincrementaldecoder(encoding)().decode(head).removeprefix("\ufeff")
        if "\0" in text:
            raise Invalid("unknown_format", "The file's format is not recognized. Save it as CSV, xlsx or Parquet.")
        is_truncated = len(head) == _HEAD_BYTES
        quoting, rows_by = (
            given.quoting is not False,
            functools.cache(functools.partial(_first_rows, text, is_truncated=is_truncated)),
        )
        delimiter = max(given.delimiter or "\t;,|", key=lambda mark: _delimiter_score(rows_by(mark, quoting)))
        # Treat quotation marks as ordinary text if they break the CSV quoting rules, and if all rows have the same
        # number of cells with quoting turned off.
        if given.quoting is None and '"' in text and _breaks_quoting(text, delimiter):
            quoting = len({len(row.cells) for row in rows_by(delimiter, False)}) > 1
        if not (rows := rows_by(delimiter, quoting)):
            raise Invalid("empty_file", "The file holds no rows.")
        width = _usual_width(rows)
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
            names=_header_names(first, rest, width) if header else [""] * width,
            skipped_lines=rows[titles].last_line if header else rows[titles - 1].last_line if titles else 0,
            float_columns=_float_columns(rest if header else [first, *rest], decimal),
        )


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    last_line: int


def _detect_encoding(head: bytes) -> str:
    """Return the first of UTF-8, Windows-1252 and UTF-16 that fits the bytes. Raise UnicodeError if none does."""
    # The sample may end in the middle of a character, so drop trailing non-ASCII bytes and keep an even length.
    whole_characters = head if len(head) < _HEAD_BYTES else head[: len(head.rstrip(bytes(range(128, 256)))) & ~1]
    readings = charset_normalizer.from_bytes(
        whole_characters, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, preemptive_behaviour=False
    )
    if not (names := {name for reading in readings for name in reading.could_be_from_charset}):
        raise UnicodeError
    return "utf-8" if "utf_8" in names else "cp1252" if "cp1252" in names else "utf-16"


def _breaks_quoting(text: str, delimiter: str) -> bool:
    """Return whether text follows a closing quotation mark in the same cell, as in `"a" b`.

    The answer is False if the sample has a quotation mark that is followed only by spaces up to the end of its cell.
    """
    try:
        collections.deque(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True), maxlen=0)
    except csv.Error as error:
        return "expected after" in str(error) and not re.search(f'" +[{delimiter}\r\n]', text)
    return False


def _first_rows(text: str, delimiter: str, quoting: bool, is_truncated: bool) -> list[_Row]:
    """Return the first non-empty rows. If the text is truncated, leave out its last row, which may be incomplete."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, quoting=0 if quoting else csv.QUOTE_NONE)
    rows = []
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(stripped, reader.line_num))
            if len(rows) == _HEAD_ROWS:
                return rows
    except csv.Error:  # A cell is too long for the csv module, so use the rows before it.
        return rows
    return rows[:-1] if is_truncated and len(rows) > 1 else rows


def _usual_width(rows: list[_Row]) -> int:
    """Return the most common number of cells in a row. In a tie, return the larger number."""
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width)) if rows else 0


def _delimiter_score(rows: list[_Row]) -> tuple[bool, int, int]:
    """Score the delimiter that produced these rows: a higher score is better.

    It should split the rows, leave few with an unusual number of cells, and leave few quotation marks inside cells.
    Counting the rows that fit would not do: a wrong delimiter cuts quoted cells at their line breaks, into more rows.
    """
    width = _usual_width(rows)
    misfits = sum(len(row.cells) != width for row in rows)
    return width > 1, -misfits, -sum("".join(row.cells).count('"') for row in rows)


def _is_title(cells: list[str], width: int) -> bool:
    """Return whether the row looks like a title above the table: it starts with text, and few cells are filled."""
    filled = sum(map(bool, cells))
    return width > 1 and bool(cells[0]) and (filled == 1 or (len(cells) != width and filled <= width / 2))


def _is_number_or_date(cell: str) -> bool:
    cell = re.sub(UNITS, "", cell)
    return bool(_POINT_NUMBER.match(cell) or _COMMA_NUMBER.match(cell) or re.match(ISO_TIME, cell))


def _is_header(first: list[str], rest: list[list[str]]) -> bool:
    """Guess whether the first row holds column names.

    It does if it has a word above a column of mostly numbers or dates, or if it counts 0, 1, 2 and so on. Otherwise it
    does unless it holds a number, a date, or a cell that appears again in the same column.
    """
    for name, *cells in itertools.zip_longest(first, *rest[:_TYPE_SAMPLE_ROWS], fillvalue=""):
        present = [cell for cell in cells if cell.lower() not in MISSING_WORDS]
        is_word = name.lower() not in MISSING_WORDS and not _is_number_or_date(name)
        if is_word and 2 * sum(map(_is_number_or_date, present)) > len(present):
            return True
    counts_from_zero = first == [str(index) for index in range(len(first))] and len(first) > 2
    recurs = any(
        name and name == cell for cells in rest if cells != first for name, cell in zip(first, cells, strict=False)
    )
    return counts_from_zero or not (recurs or any(map(_is_number_or_date, first)))


def _header_names(header: list[str], rest: list[list[str]], width: int) -> list[str]:
    # Data rows may end in a delimiter that the header lacks. Any other extra cell is reported later as a ragged row.
    if len(header) < width and not any(cell for cells in rest for cell in cells[len(header) :]):
        return header + [""] * (width - len(header))
    return header[:width]


def _float_columns(rows: list[list[str]], decimal: str) -> frozenset[int]:
    """Return the indices of the columns whose first cells are plain numbers or missing, with at least one fraction.

    A plain number has no unit and no thousands separator.
    """
    plain, fraction = re.compile(rf"-?\d+([{decimal}]\d+)?([eE][+-]?\d+)?"), re.compile(rf"[{decimal}]0*[1-9]\d*$")
    columns = enumerate(itertools.zip_longest(*rows[:_TYPE_SAMPLE_ROWS], fillvalue=""))
    return frozenset(
        index
        for index, cells in columns
        if any(map(fraction.search, cells))
        and all(plain.fullmatch(cell) or cell.lower() in MISSING_WORDS for cell in cells)
    )


def _decimal_mark(rows: list[list[str]], delimiter: str) -> str:
    """Return the decimal mark that fits more cells. Raise an error if a number such as `1.234` stays ambiguous."""
    marked = [re.sub(UNITS, "", cell) for cells in rows for cell in cells if "," in cell or "." in cell]
    marked = marked[:_DECIMAL_SAMPLE_CELLS]
    readings = Counter((bool(_POINT_NUMBER.match(cell)), bool(_COMMA_NUMBER.match(cell))) for cell in marked)
    if readings[False, True] > readings[True, False]:
        return ","
    ambiguous = next((cell for cell in marked if _POINT_NUMBER.match(cell) and _COMMA_NUMBER.match(cell)), None)
    if ambiguous and not readings[True, False] and (delimiter == ";" or (delimiter != "," and "," in ambiguous)):
        raise Invalid(
            "ambiguous_decimal",
            f"In {ambiguous!r} the mark could be a decimal mark or a thousands separator. Set `decimal` to '.' or ','.",
        )
    return "."
