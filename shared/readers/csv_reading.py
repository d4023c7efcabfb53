"""A CSV file's cells: every row, or an error with its place.

Blocks of lines are parsed side by side, each as if it began a row. Where the one before turns out
to end inside a quoted cell, a block is parsed again from the start of that row.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from thalweg.shared.errors import Invalid
from thalweg.shared.limits import limits, over_limit
from thalweg.shared.pipeline import in_order
from thalweg.shared.readers.arrays import in_one_piece, is_text
from thalweg.shared.readers.csv_file import CsvFile
from thalweg.shared.readers.inline import column_names
from thalweg.shared.readers.lines import whole_lines
from thalweg.shared.readers.spelling import MISSING_WORDS

_MEND_QUOTES = "Close it, or if such marks are only text, set `quoting` to false."
_MISSING = ["NaN", *MISSING_WORDS, *map(str.upper, MISSING_WORDS), *map(str.title, MISSING_WORDS)]


class NotPlainError(Exception):
    """A column that began with plain numbers holds something else."""


@dataclass(frozen=True)
class _Parsed:
    block: bytes
    is_first: bool
    batch: pa.RecordBatch | None  # None if a row is ragged, or a number is not plain
    odd_rows: list[pyarrow.csv.InvalidRow]  # at best only the probe, perhaps as the end of a row that was left open


def csv_batches(file: CsvFile, as_typed: bool, threads: int) -> Iterator[pa.RecordBatch]:
    """Cells are text. Unless they must be `as_typed`, columns that begin with fractions are numbers, to save time."""
    parser, rows, file_rows, open_row = _Parser(file, as_typed), 0, 0, b""
    size = max(limits().line_size, min(2**13 * len(file.names), 2**25))
    with pa.input_stream(file.path, None) as stream:
        blocks = whole_lines(pa.transcoding_input_stream(stream, file.options.encoding, "utf-8"), size, b"\n\r")
        for guess in in_order(lambda item: parser.parse(item[1], is_first=not item[0]), enumerate(blocks), threads):
            parsed = parser.parse(open_row + guess.block, is_first=False) if open_row else guess
            batch, last = parser.checked(parsed, file_rows), parsed.odd_rows[0]
            if len(open_row := last.text.encode()[: -len(parser.probe) - 1]) > size:
                raise over_limit("line_size", "A row is too long", "Perhaps a quotation mark is never closed.")
            if file.options.quoting and b'"' in parsed.block:
                _refuse_swallowed_rows(batch, str(file.options.delimiter), rows)
            if (is_filled := _filled_rows(batch)) is not None and parser.numbers:  # among numbers, NA looks empty too
                is_filled = _filled_rows(_Parser(file, as_typed=True).parse(parsed.block, parsed.is_first).batch)
            batch = batch if is_filled is None else batch.filter(is_filled)
            rows, file_rows = rows + len(batch), file_rows + last.number - 1
            yield batch
    if open_row:
        raise Invalid("unclosed_quote", f"A cell opens a quotation mark that is never closed. {_MEND_QUOTES}")


class _Parser:
    def __init__(self, file: CsvFile, as_typed: bool) -> None:
        self.file, self.names = file, column_names(file.names)
        self.numbers = [name for place, name in enumerate(self.names) if place in file.fractions and not as_typed]
        # A last line of our own, too long for a row. It closes a cell that is open, so the parser hands back that row.
        self.probe = '\x03"' + str(file.options.delimiter) * len(self.names)

    def parse(self, block: bytes, is_first: bool) -> _Parsed:
        """What is wrong with its rows is left to `checked`, since the block may not have begun with one."""
        options, odd_rows = self.file.options, list[pyarrow.csv.InvalidRow]()

        def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(f" \t\x1a{options.delimiter}"):
                odd_rows.append(row)
            return "error" if self._has_ragged(odd_rows) else "skip"

        if not block.isascii():
            block.decode()  # to check it, since the parser cannot hand back a row that is not UTF-8
        # After an empty line, the parser takes nothing for a byte-order mark.
        text = b"".join([b"" if is_first else b"\n", block, f"\n{self.probe}\n".encode()])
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
                    column_types=dict.fromkeys(self.names, pa.string()) | dict.fromkeys(self.numbers, pa.float64()),
                    check_utf8=False,
                    null_values=_MISSING,
                    decimal_point=options.decimal,
                ),
            )
        except pa.ArrowInvalid:
            return _Parsed(block, is_first, None, odd_rows)
        return _Parsed(block, is_first, pa.record_batch(list(map(_with_nulls, table.columns)), self.names), odd_rows)

    def _has_ragged(self, odd_rows: list[pyarrow.csv.InvalidRow]) -> bool:
        return len(odd_rows) > 1 or any(not row.text.endswith(self.probe) for row in odd_rows)

    def checked(self, parsed: _Parsed, rows_before: int) -> pa.RecordBatch:
        if self._has_ragged(parsed.odd_rows):
            raise _ragged(parsed.odd_rows[0], rows_before)
        if parsed.batch is None and self.numbers:
            raise NotPlainError
        if parsed.batch is None or not parsed.odd_rows:  # the lines above the first row go on past the block
            raise over_limit("line_size", "The header is too long")
        return parsed.batch


def _filled_rows(batch: pa.RecordBatch) -> pa.Array | None:
    """A row of separators alone is no row. None if there is none such."""
    if not all(column.null_count for column in batch.columns):
        return None
    is_filled = functools.reduce(pc.or_, (column.is_valid() for column in batch.columns))
    return is_filled if is_filled.false_count else None


def _with_nulls(column: pa.ChunkedArray) -> pa.Array:
    """For empty text. The parser would make them for the missing words too, which among text are levels."""
    cells = in_one_piece(column)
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
