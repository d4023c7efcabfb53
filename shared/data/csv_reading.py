"""A CSV file's cells as text: every row, or an error with its place."""

import functools
import io
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from thalweg.shared.data.csv_file import CsvFile
from thalweg.shared.data.inline import column_names
from thalweg.shared.errors import Invalid
from thalweg.shared.limits import limits, over_limit

_MEND_QUOTES = "Close it, or if such marks are only text, set `quoting` to false."
_END = "\x03"


def csv_batches(file: CsvFile) -> Iterator[pa.RecordBatch]:
    names, rows = column_names(file.names), 0
    for batch, has_quotes in _parsed(file):
        if has_quotes and file.options.quoting:
            _refuse_swallowed_rows(batch, str(file.options.delimiter), rows)
        if all(column.null_count for column in batch.columns):  # a row of separators alone is no row
            batch = batch.filter(functools.reduce(pc.or_, (column.is_valid() for column in batch.columns)))
        rows += len(batch)
        yield batch.rename_columns(names)


def _parsed(file: CsvFile) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """With whether a quotation mark has been seen."""
    places = [str(place) for place in range(len(file.names))]
    ragged: list[pyarrow.csv.InvalidRow] = []
    ended = False

    def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        nonlocal ended
        if row.text.startswith(_END):
            ended = True
        elif row.text.strip(f" \t\x1a{file.options.delimiter}"):
            ragged.append(row)
            return "error"
        return "skip"

    # The parser takes an unclosed quote for a cell that runs to the end of the file. A last
    # row of our own, too long to be data, shows whether the real end was reached.
    last_row = f"\n{_END}{str(file.options.delimiter) * len(places)}\n".encode()
    with pa.input_stream(file.path, None) as stream:
        text = _Followed(pa.transcoding_input_stream(stream, file.options.encoding, "utf-8"), last_row)
        try:
            reader = pyarrow.csv.open_csv(
                text,
                pyarrow.csv.ReadOptions(
                    use_threads=False,  # only then are rows numbered in errors
                    block_size=max(limits().line_size, min(2**13 * len(places), 2**25)),
                    skip_rows=file.skipped_lines,
                    column_names=places,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=file.options.delimiter,
                    quote_char=file.options.quoting and '"',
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


def _ragged(row: pyarrow.csv.InvalidRow) -> Invalid:
    return Invalid(
        "ragged_row",
        f"Row {row.number} of the file has {row.actual_columns} cells where the others have "
        f"{row.expected_columns}: {row.text[:80]!r}. Mend the row, or set `delimiter`.",
    )
