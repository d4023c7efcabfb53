"""A CSV file's cells: every row, or an error with its place.

Blocks of lines are parsed side by side, each as if it began a row. Where the one before turns out
to end inside a quoted cell, a block is parsed again from the start of that row.
"""

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from thalweg.shared.data.cells import MISSING_WORDS, is_text
from thalweg.shared.data.csv_file import CsvFile
from thalweg.shared.data.inline import column_names
from thalweg.shared.data.lines import whole_lines
from thalweg.shared.errors import Invalid
from thalweg.shared.limits import limits, over_limit
from thalweg.shared.pipeline import in_order

_MEND_QUOTES = "Close it, or if such marks are only text, set `quoting` to false."
_MISSING = ["NaN", *MISSING_WORDS, *map(str.upper, MISSING_WORDS), *map(str.title, MISSING_WORDS)]


@dataclass(frozen=True)
class _Parsed:
    block: bytes
    batch: pa.RecordBatch | None  # None if it has a ragged row
    last: pyarrow.csv.InvalidRow  # that row; or else the probe, perhaps as the end of a row that was left open


def csv_batches(file: CsvFile, as_text: Collection[str], threads: int) -> Iterator[pa.RecordBatch]:
    """Columns are text, but for those that begin with fractions and are not in `as_text`."""
    parser, rows, file_rows, open_row = _Parser(file, as_text), 0, 0, b""
    size = max(limits().line_size, min(2**13 * len(file.names), 2**25))
    with pa.input_stream(file.path, None) as stream:
        blocks = whole_lines(pa.transcoding_input_stream(stream, file.options.encoding, "utf-8"), size, b"\n\r")
        for parsed in in_order(lambda item: parser.parse(item[1], is_first=not item[0]), enumerate(blocks), threads):
            parsed = parser.parse(open_row + parsed.block, is_first=False) if open_row else parsed
            if (batch := parsed.batch) is None:
                raise _ragged(parsed.last, file_rows)
            if len(open_row := parsed.last.text.encode()[: -len(parser.probe) - 1]) > size:
                raise over_limit("line_size", "A row is too long", "Perhaps a quotation mark is never closed.")
            if file.options.quoting and b'"' in parsed.block:
                _refuse_swallowed_rows(batch, str(file.options.delimiter), rows)
            rows, file_rows = rows + len(batch), file_rows + parsed.last.number - 1
            yield batch
    if open_row:
        raise Invalid("unclosed_quote", f"A cell opens a quotation mark that is never closed. {_MEND_QUOTES}")


class _Parser:
    def __init__(self, file: CsvFile, as_text: Collection[str]) -> None:
        self.file, self.names = file, column_names(file.names)
        self.numbers = [
            name for place, name in enumerate(self.names) if place in file.fractions and name not in as_text
        ]
        # A last line of our own, too long for a row. It closes a cell that is open, so the parser hands back that row.
        self.probe = '\x03"' + str(file.options.delimiter) * len(self.names)

    def parse(self, block: bytes, is_first: bool) -> _Parsed:
        try:
            return self._parse(block, is_first, self.numbers)
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise UnicodeError(error) from None
            if not self.numbers:
                raise
        return self._parse(block, is_first, [])

    def _parse(self, block: bytes, is_first: bool, numbers: list[str]) -> _Parsed:
        """Reading numbers in one go saves a third of the time, but takes only their plainest spellings."""
        options, odd_rows = self.file.options, list[pyarrow.csv.InvalidRow]()

        def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(f" \t\x1a{options.delimiter}"):
                odd_rows.append(row)
            return "skip" if not odd_rows or odd_rows[0].text.endswith(self.probe) else "error"

        text = block + f"\n{self.probe}\n".encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(
                    use_threads=False,  # only then are rows numbered
                    block_size=len(text) + 1,
                    skip_rows=self.file.skipped_lines * is_first,
                    column_names=self.names,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=options.delimiter,
                    quote_char=options.quoting and b'"' in block and '"',
                    newlines_in_values=True,
                    invalid_row_handler=on_odd_row,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self.names, pa.string()) | dict.fromkeys(numbers, pa.float64()),
                    check_utf8=not block.isascii(),
                    null_values=_MISSING,
                    decimal_point=options.decimal,
                ),
            )
        except pa.ArrowInvalid:
            if not odd_rows or odd_rows[0].text.endswith(self.probe):
                raise
            return _Parsed(block, None, odd_rows[0])
        if not odd_rows:  # the lines above the first row took in the probe
            raise over_limit("line_size", "The header is too long")
        if len(odd_rows) > 1:
            return _Parsed(block, None, odd_rows[0])
        batch = pa.record_batch([_with_nulls(column) for column in table.columns], self.names)
        if all(column.null_count for column in batch.columns):  # a row of separators alone is no row
            is_filled = functools.reduce(pc.or_, (column.is_valid() for column in batch.columns))
            if numbers and is_filled.false_count:  # but one that says NA is
                return self._parse(block, is_first, [])
            batch = batch.filter(is_filled)
        return _Parsed(block, batch, odd_rows[0])


def _with_nulls(column: pa.ChunkedArray) -> pa.Array:
    """For empty text. The parser would make them for the missing words too, which among text are levels."""
    cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if not (is_text(cells) and len(cells)):
        return cells
    _, offsets, letters = cells.buffers()
    ends = np.frombuffer(offsets, np.int32, len(cells) + 1)
    if (is_filled := ends[1:] > ends[:-1]).all():
        return cells
    validity = pa.py_buffer(np.packbits(is_filled, bitorder="little"))
    return pa.Array.from_buffers(cells.type, len(cells), [validity, offsets, letters])


def _refuse_swallowed_rows(batch: pa.RecordBatch, delimiter: str, rows_before: int) -> None:
    """Two stray quotation marks make one cell of the rows between them, which then looks like those rows."""
    for place, column in enumerate(batch.columns if batch.num_columns > 1 else []):
        if not is_text(column) or b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
            continue
        for row in pc.indices_nonzero(pc.match_substring(column, "\n")).to_pylist():
            counts = [line.count(delimiter) for line in column[row].as_py().split("\n")]
            separators = batch.num_columns - 1
            is_rows = counts == [separators - place, *[separators] * (len(counts) - 2), place]
            if is_rows and (len(counts) > 2 or separators > 1 or delimiter != ","):
                message = f"Row {rows_before + row + 1} opens a quotation that takes in the rows after it."
                raise Invalid("unclosed_quote", f"{message} {_MEND_QUOTES}")


def _ragged(row: pyarrow.csv.InvalidRow, rows_before: int) -> Invalid:
    return Invalid(
        "ragged_row",
        f"Row {rows_before + row.number} of the file has {row.actual_columns} cells where the others have "
        f"{row.expected_columns}: {row.text[:80]!r}. Mend the row, or set `delimiter`.",
    )
