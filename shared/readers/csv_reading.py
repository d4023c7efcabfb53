"""Reading a CSV file's cells. Either every row is read, or an error says what is wrong and where.

Blocks of lines are parsed in parallel, on the assumption that each block starts a new row. If the previous block turns
out to end inside a quoted cell, the block is parsed again from the start of that unfinished row.

A "ragged" row is one with more or fewer cells than the others.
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
from thalweg.shared.readers.arrays import as_single_array, is_text
from thalweg.shared.readers.csv_file import CsvFile
from thalweg.shared.readers.inline import column_names
from thalweg.shared.readers.lines import whole_lines
from thalweg.shared.readers.spelling import MISSING_WORDS

_FIX_QUOTES = "Close the quotation mark. If quotation marks are ordinary text in this file, set `quoting` to false."
_NULL_VALUES = ["NaN", *MISSING_WORDS, *map(str.upper, MISSING_WORDS), *map(str.title, MISSING_WORDS)]
# A block's size grows with the number of columns, up to a maximum. It is never below the `line_size` limit.
_BLOCK_BYTES_PER_COLUMN = 2**13
_MAX_BLOCK_BYTES = 2**25


class NotPlainNumberError(Exception):
    """A column that started with plain numbers holds something else. The caller must read again with `raw_text`."""


@dataclass(frozen=True)
class _ParsedBlock:
    block: bytes
    is_first: bool
    batch: pa.RecordBatch | None  # None if a row is ragged, or a float column holds something else
    # Rows with the wrong number of cells. A valid block has exactly one: the sentinel line, which follows the text of
    # the unfinished row if the block ends inside a quoted cell.
    invalid_rows: list[pyarrow.csv.InvalidRow]


def csv_batches(file: CsvFile, raw_text: bool, threads: int) -> Iterator[pa.RecordBatch]:
    """Yield the file's rows in batches of text columns.

    Unless `raw_text` is set, the file's `float_columns` are parsed directly as floats, which is faster.
    """
    parser, rows, file_rows, unfinished_row = _Parser(file, raw_text), 0, 0, b""
    size = max(limits().line_size, min(_BLOCK_BYTES_PER_COLUMN * len(file.names), _MAX_BLOCK_BYTES))
    with pa.input_stream(file.path, None) as stream:
        blocks = whole_lines(pa.transcoding_input_stream(stream, file.options.encoding, "utf-8"), size, b"\n\r")
        for guess in in_order(lambda item: parser.parse(item[1], is_first=not item[0]), enumerate(blocks), threads):
            parsed = parser.parse(unfinished_row + guess.block, is_first=False) if unfinished_row else guess
            batch, last = parser.checked(parsed, file_rows), parsed.invalid_rows[0]
            if len(unfinished_row := last.text.encode()[: -len(parser.sentinel) - 1]) > size:
                raise over_limit("line_size", "A row is too long", "Perhaps a quotation mark is never closed.")
            if file.options.quoting and b'"' in parsed.block:
                _refuse_swallowed_rows(batch, str(file.options.delimiter), rows)
            if (is_filled := _non_empty_mask(batch)) is not None and parser.numbers:
                # In a float column, NA is null just as an empty cell is. Parse the block as text to tell them apart.
                is_filled = _non_empty_mask(_Parser(file, raw_text=True).parse(parsed.block, parsed.is_first).batch)
            batch = batch if is_filled is None else batch.filter(is_filled)
            rows, file_rows = rows + len(batch), file_rows + last.number - 1
            yield batch
    if unfinished_row:
        raise Invalid("unclosed_quote", f"A cell opens a quotation mark that is never closed. {_FIX_QUOTES}")


class _Parser:
    def __init__(self, file: CsvFile, raw_text: bool) -> None:
        self.file, self.names = file, column_names(file.names)
        self.numbers = [name for index, name in enumerate(self.names) if index in file.float_columns and not raw_text]
        # This line is appended to every block. It has too many cells, so Arrow reports it as an invalid row. If the
        # block ends inside a quoted cell, its quotation mark closes that cell, and Arrow reports the unfinished row.
        self.sentinel = '\x03"' + str(file.options.delimiter) * len(self.names)

    def parse(self, block: bytes, is_first: bool) -> _ParsedBlock:
        """Parse one block, without raising an error for a bad row.

        The block may start in the middle of a row, so its errors may be false. `checked` raises them later.
        """
        options, invalid_rows = self.file.options, list[pyarrow.csv.InvalidRow]()

        def on_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(f" \t\x1a{options.delimiter}"):
                invalid_rows.append(row)
            return "error" if self._has_ragged(invalid_rows) else "skip"

        if not block.isascii():
            block.decode()  # Check the encoding here, because Arrow cannot report a row that is not UTF-8.
        # Later blocks get a leading empty line, so that Arrow does not strip a first character as a byte-order mark.
        text = b"".join([b"" if is_first else b"\n", block, f"\n{self.sentinel}\n".encode()])
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(
                    use_threads=False,  # Arrow numbers invalid rows only when it uses one thread.
                    block_size=len(text) + 1,
                    skip_rows=self.file.skipped_lines * is_first,
                    column_names=self.names,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=options.delimiter,
                    quote_char=options.quoting and b'"' in block and '"',
                    newlines_in_values=True,
                    invalid_row_handler=on_invalid_row,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self.names, pa.string()) | dict.fromkeys(self.numbers, pa.float64()),
                    check_utf8=False,
                    null_values=_NULL_VALUES,
                    decimal_point=options.decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return _ParsedBlock(block, is_first, None, invalid_rows)
        batch = pa.record_batch(list(map(_empty_to_null, table.columns)), self.names)
        return _ParsedBlock(block, is_first, batch, invalid_rows)

    def _has_ragged(self, invalid_rows: list[pyarrow.csv.InvalidRow]) -> bool:
        return len(invalid_rows) > 1 or any(not row.text.endswith(self.sentinel) for row in invalid_rows)

    def checked(self, parsed: _ParsedBlock, rows_before: int) -> pa.RecordBatch:
        """Return the batch of a block that is known to start a new row, or raise the block's error."""
        if self._has_ragged(parsed.invalid_rows):
            raise _ragged_row_error(parsed.invalid_rows[0], rows_before)
        if parsed.batch is None and self.numbers:
            raise NotPlainNumberError
        if parsed.batch is None or not parsed.invalid_rows:  # The titles and header are longer than the block.
            raise over_limit("line_size", "The header is too long")
        return parsed.batch


def _non_empty_mask(batch: pa.RecordBatch) -> pa.Array | None:
    """Return a mask of the rows that have a value, or None if all do. A line of only delimiters is not a row."""
    if not all(column.null_count for column in batch.columns):
        return None
    is_filled = functools.reduce(pc.or_, (column.is_valid() for column in batch.columns))
    return is_filled if is_filled.false_count else None


def _empty_to_null(column: pa.ChunkedArray) -> pa.Array:
    """Replace empty strings with nulls.

    Arrow's own option would also replace words such as `NA`, which are ordinary values in a text column.
    """
    cells = as_single_array(column)
    if not (is_text(cells) and len(cells)):
        return cells
    _, offsets, data = cells.buffers()
    ends = np.frombuffer(offsets, np.int32, len(cells) + 1)
    if (is_filled := ends[1:] > ends[:-1]).all():
        return cells
    validity = pa.py_buffer(np.packbits(is_filled, bitorder="little"))
    return pa.Array.from_buffers(cells.type, len(cells), [validity, offsets, data])


def _refuse_swallowed_rows(batch: pa.RecordBatch, delimiter: str, rows_before: int) -> None:
    """Raise an error if a quoted cell seems to contain whole rows of the table.

    Two stray quotation marks merge the rows between them into one cell. Each line of such a cell has exactly as many
    delimiters as those rows would have.
    """
    for index, column in enumerate(batch.columns if batch.num_columns > 1 else []):
        if not is_text(column) or b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
            continue
        for row in pc.indices_nonzero(pc.match_substring(column, "\n")).to_pylist():
            counts = [line.count(delimiter) for line in column[row].as_py().split("\n")]
            separators = batch.num_columns - 1
            looks_like_rows = counts == [separators - index, *[separators] * (len(counts) - 2), index]
            if looks_like_rows and (len(counts) > 2 or separators > 1 or delimiter != ","):
                message = f"Row {rows_before + row + 1} has an unclosed quotation mark, so later rows join its cell."
                raise Invalid("unclosed_quote", f"{message} {_FIX_QUOTES}")


def _ragged_row_error(row: pyarrow.csv.InvalidRow, rows_before: int) -> Invalid:
    return Invalid(
        "ragged_row",
        f"Row {rows_before + row.number} of the file has {row.actual_columns} cells where the others have "
        f"{row.expected_columns}: {row.text[:80]!r}. Fix the row, or set `delimiter`.",
    )
