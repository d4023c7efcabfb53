"""A CSV file's layout, found from its first rows, and its cells as text."""

import codecs
import collections
import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from thalweg.shared.data.cells import ISO_TIME, MISSING_WORDS, UNITS, number_pattern
from thalweg.shared.data.inline import column_names
from thalweg.shared.errors import Invalid
from thalweg.shared.limits import limits, over_limit
from thalweg.shared.spec.dataset import ReadOptions

_HEAD_BYTES = 2**18
_HEAD_ROWS = 200
_WITH_POINT, _WITH_COMMA = (re.compile(number_pattern(mark)) for mark in ".,")
_MEND_QUOTES = "Close it, or if such marks are only text, set `quoting` to false."
_END = "\x03"


@dataclass(frozen=True)
class CsvFile:
    path: Path
    options: ReadOptions  # with nothing left open
    names: list[str]
    skipped_lines: int  # titles and the header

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
        )

    def batches(self) -> Iterator[pa.RecordBatch]:
        names, rows = column_names(self.names), 0
        for batch, has_quotes in self._parsed():
            if has_quotes and self.options.quoting:
                _refuse_swallowed_rows(batch, str(self.options.delimiter), rows)
            if all(column.null_count for column in batch.columns):  # a row of separators alone is no row
                batch = batch.filter(functools.reduce(pc.or_, (column.is_valid() for column in batch.columns)))
            rows += len(batch)
            yield batch.rename_columns(names)

    def _parsed(self) -> Iterator[tuple[pa.RecordBatch, bool]]:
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
        with pa.input_stream(self.path, None) as stream:
            text = _Followed(pa.transcoding_input_stream(stream, self.options.encoding, "utf-8"), last_row)
            try:
                reader = pyarrow.csv.open_csv(
                    text,
                    pyarrow.csv.ReadOptions(
                        use_threads=False,  # only then are rows numbered in errors
                        block_size=max(limits().line_size, min(2**13 * len(places), 2**25)),
                        skip_rows=self.skipped_lines,
                        column_names=places,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.options.delimiter,
                        quote_char=self.options.quoting and '"',
                        newlines_in_values=True,
                        invalid_row_handler=on_ragged_row,
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=dict.fromkeys(places, pa.string()), null_values=[""], strings_can_be_null=True
                    ),
                )
                for batch in reader:
                    yield batch, text.has_quotes
            except pa.ArrowInvalid as error:
                if ragged and _END not in ragged[0].text:
                    raise _ragged(ragged[0]) from None
                if "UTF8" in str(error):
                    raise UnicodeError(error) from None
                if "straddl" in str(error) or "header is larger" in str(error):
                    mend = "Perhaps a quotation mark is never closed."
                    raise over_limit("line_size", "A row is too long", mend) from None
                if not ragged:
                    raise
        if not ended:
            raise Invalid("unclosed_quote", f"A cell opens a quotation mark that is never closed. {_MEND_QUOTES}")


class _Followed(io.RawIOBase):
    """A stream, and then some more bytes."""

    def __init__(self, stream: pa.NativeFile, more: bytes) -> None:
        self.stream, self.more, self.has_quotes = stream, more, False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        block: bytes = self.stream.read(size)
        while len(block) < size and (rest := self.stream.read(size - len(block))):
            block += rest
        self.has_quotes |= b'"' in block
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


def _breaks_quoting(text: str, delimiter: str) -> bool:
    try:
        collections.deque(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True), maxlen=0)
    except csv.Error as error:
        return "expected after" in str(error) and not re.search(f'" +[{delimiter}\r\n]', text)
    return False


def _refuse_swallowed_rows(batch: pa.RecordBatch, delimiter: str, rows_before: int) -> None:
    """Two stray quotation marks make one cell of the rows between them, which then looks like those rows."""
    for place, column in enumerate(batch.columns if batch.num_columns > 1 else []):
        if b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
            continue
        for row in pc.indices_nonzero(pc.match_substring(column, "\n")).to_pylist():
            counts = [line.count(delimiter) for line in column[row].as_py().split("\n")]
            separators = batch.num_columns - 1
            is_rows = counts == [separators - place, *[separators] * (len(counts) - 2), place]
            if is_rows and (len(counts) > 2 or separators > 1 or delimiter != ","):
                message = f"Row {rows_before + row + 1} opens a quotation that takes in the rows after it."
                raise Invalid("unclosed_quote", f"{message} {_MEND_QUOTES}")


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


def _ragged(row: pyarrow.csv.InvalidRow) -> Invalid:
    return Invalid(
        "ragged_row",
        f"Row {row.number} of the file has {row.actual_columns} cells where the others have "
        f"{row.expected_columns}: {row.text[:80]!r}. Mend the row, or set `delimiter`.",
    )
