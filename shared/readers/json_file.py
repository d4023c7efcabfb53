"""Reading tables from JSON and JSON Lines files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.errors import Invalid
from thalweg.shared.limits import enforce, over_limit
from thalweg.shared.readers.inline import batch_of, column_names
from thalweg.shared.readers.json_layouts import table_of
from thalweg.shared.readers.lines import parsed_blocks
from thalweg.shared.readers.spelling import EXACT_INTEGER_LIMIT

_HEAD_BYTES = 2**15  # The schema of a block is inferred from this many bytes at its start.


def json_batch(path: Path, header: bool | None) -> tuple[pa.RecordBatch, bool | None]:
    """Return the whole file as one batch and, if its rows are plain lists, whether the first one is a header."""
    enforce("document_size", path.stat().st_size, "The JSON file is too large to read whole", "Save it as JSON Lines.")
    data, header = table_of(_parse_json(path.read_bytes(), "The file"), header)
    return batch_of(data, keep_lists=True), header


def json_lines_batches(path: Path, threads: int) -> Iterator[pa.RecordBatch]:
    """Yield one batch for each block of lines. Each line holds one row as a JSON object."""
    return parsed_blocks(path, _parse_block, threads)


def _parse_block(first_line: int, block: bytes) -> pa.RecordBatch:
    if (batch := _parse_with_arrow(block)) is not None:
        return batch
    lines = enumerate(block.split(b"\n"), first_line)
    return batch_of([_parse_row(line, number) for number, line in lines if line.strip()], keep_lists=True)


def _parse_with_arrow(block: bytes) -> pa.RecordBatch | None:
    """Parse the block with Arrow's fast reader, if the rows are flat and each column has one type.

    Otherwise return None, so that the caller uses the slower `batch_of`, which handles every case.
    """
    import pyarrow.json

    def read(lines: bytes, schema: pa.Schema | None) -> pa.Table:
        parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error" if schema else "infer")
        return pyarrow.json.read_json(pa.BufferReader(lines), pyarrow.json.ReadOptions(False, len(lines) + 1), parsing)

    # Fix the schema from the first rows. Otherwise deep nesting, or new keys in every row, could make unbounded work.
    head = block[:_HEAD_BYTES].rpartition(b"\n")[0]
    if b"[" in head or head.count(b"{") > head.count(b"\n") + 1:
        return None
    try:
        fields = read(head, None).schema
        table = read(
            block, pa.schema((f.name, pa.string() if pa.types.is_timestamp(f.type) else f.type) for f in fields)
        )
        table.validate(full=True)
    except (pa.ArrowException, UnicodeError):
        return None
    floats = (pc.max(pc.abs(column)).as_py() or 0 for column in table.columns if column.type == pa.float64())
    # A number this large may be an identifier, and a float would lose its last digits.
    if not table.num_columns or any(size >= EXACT_INTEGER_LIMIT for size in floats):
        return None
    return pa.record_batch([column.combine_chunks() for column in table.columns], column_names(table.column_names))


def _parse_row(line: bytes, number: int) -> dict[str, Any]:
    if not isinstance(row := _parse_json(line, f"Line {number}"), dict):
        raise Invalid("damaged_file", f"Line {number} is not a JSON object.")
    return row


def _parse_json(text: bytes, where: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise over_limit("json_depth", "The JSON is nested too deeply") from None
    except ValueError as error:
        raise Invalid("damaged_file", f"{where} is not valid JSON: {error}.") from None
