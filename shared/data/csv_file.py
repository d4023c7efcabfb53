"""A CSV file's layout, found from its first rows, and its cells as text."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import pyarrow as pa
import pyarrow.csv

from thalweg.shared.data.cells import ISO_TIME, MISSING_WORDS, number_pattern
from thalweg.shared.errors import Invalid
from thalweg.shared.spec.dataset import ReadOptions

_HEAD_BYTES = 2**18
_HEAD_ROWS = 200
_BLOCK_BYTES = 2**21  # also the longest row
_WITH_POINT, _WITH_COMMA = (re.compile(number_pattern(mark)) for mark in ".,")
_END = "\x03"


@dataclass(frozen=True)
class CsvFile:
    path: Path
    compression: str | None
    options: ReadOptions  # with nothing left open
    names: list[str]
    skipped_lines: int  # titles and the header

    @classmethod
    def open(cls, path: Path, compression: str | None, given: ReadOptions) -> "CsvFile":
        with pa.input_stream(path, compression) as stream:
            head = stream.read(_HEAD_BYTES)
        encoding = given.encoding or _encoding_of(head)
        text = codecs.getincrementaldecoder(encoding)().decode(head).removeprefix("\ufeff")
        if "\0" in text:
            raise Invalid("unknown_format", "The file is neither CSV nor Parquet. Save it as one of those.")
        cut = len(head) == _HEAD_BYTES
        layouts = {mark: _rows(text, mark, cut) for mark in given.delimiter or "\t;,|"}
        delimiter = max(layouts, key=lambda mark: _fit(layouts[mark]))
        if not (rows := layouts[delimiter]):
            raise Invalid("empty_file", "The file holds no rows.")
        width = _width(rows)
        titles = len(list(itertools.takewhile(lambda row: _is_title(row.cells, width), rows[:-1])))
        first, *rest = (row.cells for row in rows[titles:])
        header = _is_header(first, rest) if given.header is None else given.header
        if header and any(first[width:]):
            width = len(first)
        decimal = given.decimal or _decimal_mark(rest if header else [first, *rest], delimiter)
        return cls(
            path,
            compression,
            ReadOptions(format="csv", delimiter=delimiter, decimal=decimal, header=header, encoding=encoding),
            names=_names(first, rest, width) if header else [""] * width,
            skipped_lines=rows[titles].last_line if header else rows[titles - 1].last_line if titles else 0,
        )

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Every row as text, or an error with its place: never a shorter table."""
        places = [str(place) for place in range(len(self.names))]
        ragged: list[pyarrow.csv.InvalidRow] = []
        ended = False

        def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            nonlocal ended
            if row.text.startswith(_END):
                ended = True
            elif row.text.strip(f" \t\x1a{self.options.delimiter}"):
                ragged.append(row)
                return "error"
            return "skip"

        # The parser takes an unclosed quote for a cell that runs to the end of the file. A last
        # row of our own, too long to be data, shows whether the real end was reached.
        last_row = f"\n{_END}{str(self.options.delimiter) * len(places)}\n".encode()
        with pa.input_stream(self.path, self.compression) as stream:
            utf8 = pa.transcoding_input_stream(stream, self.options.encoding, "utf-8")
            try:
                yield from pyarrow.csv.open_csv(
                    _Followed(utf8, last_row),
                    pyarrow.csv.ReadOptions(
                        use_threads=False,  # only then are rows numbered in errors
                        block_size=_BLOCK_BYTES,
                        skip_rows=self.skipped_lines,
                        column_names=places,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.options.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=dict.fromkeys(places, pa.string()), null_values=[""], strings_can_be_null=True
                    ),
                )
            except pa.ArrowInvalid as error:
                if ragged and _END not in ragged[0].text:
                    raise _ragged(ragged[0]) from None
                if "UTF8" in str(error):
                    raise UnicodeError(error) from None
                if not ragged and "straddl" not in str(error):
                    raise
        if not ended:
            raise Invalid(
                "unclosed_quote",
                f'A cell opens a quote (") that is never closed, or a row is over {_BLOCK_BYTES >> 20} MiB. '
                "Close the quote, or double it where it is part of the text.",
            )


class _Followed(io.RawIOBase):
    """A stream, and then some more bytes."""

    def __init__(self, stream: pa.NativeFile, more: bytes) -> None:
        self.stream, self.more = stream, more

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        block: bytes = self.stream.read(size)
        while len(block) < size and (rest := self.stream.read(size - len(block))):
            block += rest
        if room := size - len(block):
            block, self.more = block + self.more[:room], self.more[room:]
        return block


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


def _rows(text: str, delimiter: str, cut: bool) -> list[_Row]:
    """The first rows that hold anything."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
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
    return bool(_WITH_POINT.match(cell) or _WITH_COMMA.match(cell) or re.match(ISO_TIME, cell))


def _is_header(first: list[str], rest: list[list[str]]) -> bool:
    """Names, unless the first row has numbers and no word stands above a column of numbers."""
    for name, *cells in itertools.zip_longest(first, *rest[:50], fillvalue=""):
        present = [cell for cell in cells if cell.lower() not in MISSING_WORDS]
        is_word = name.lower() not in MISSING_WORDS and not _is_value(name)
        if is_word and 2 * sum(map(_is_value, present)) > len(present):
            return True
    counts_from_zero = first == [str(place) for place in range(len(first))] and len(first) > 2
    return counts_from_zero or not any(map(_is_value, first))


def _names(header: list[str], rest: list[list[str]], width: int) -> list[str]:
    # Rows may end in a separator that the header lacks. Any other extra cell makes a ragged row.
    if len(header) < width and not any(cell for cells in rest for cell in cells[len(header) :]):
        return header + [""] * (width - len(header))
    return header[:width]


def _decimal_mark(rows: list[list[str]], delimiter: str) -> str:
    marked = [cell for cells in rows for cell in cells if "," in cell or "." in cell][:2000]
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


def _ragged(row: pyarrow.csv.InvalidRow) -> Invalid:
    return Invalid(
        "ragged_row",
        f"Row {row.number} of the file has {row.actual_columns} cells where the others have "
        f"{row.expected_columns}: {row.text[:80]!r}. Mend the row, or set `delimiter`.",
    )
