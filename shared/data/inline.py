"""Rows as JSON, in a request or in a file."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.errors import Invalid, listing
from thalweg.shared.limits import enforce, enforce_depth, limits, over_limit
from thalweg.shared.spec.base import InlineData

_HEAD_BYTES = 2**15
_TYPES = {frozenset([str]): pa.string(), frozenset([int]): pa.int64(), frozenset([float]): pa.float64()}


def inline_batch(data: InlineData) -> pa.RecordBatch:
    rows = len(data) if isinstance(data, list) else max(map(len, data.values()), default=0)
    enforce("inline_rows", rows, f"`data` has {rows:,} rows", "Upload them as a dataset.")
    return _batch(data)


def json_batches(path: Path) -> Iterator[pa.RecordBatch]:
    enforce("document_size", path.stat().st_size, "The JSON file is too large to read whole", "Save it as JSON Lines.")
    data = _parsed(path.read_bytes(), "The file")
    if isinstance(data, dict) and all(isinstance(column, dict) for column in data.values()):  # as pandas writes it
        labels = list({label: None for column in data.values() for label in column})
        data = {name: [column.get(label) for label in labels] for name, column in data.items()}
    if isinstance(data, dict) and len(data) == 1 and _are_rows(inner := next(iter(data.values()))):
        data = inner
    if not (_are_rows(data) or (isinstance(data, dict) and all(isinstance(column, list) for column in data.values()))):
        raise Invalid("unknown_format", "The JSON must be a list of row objects, or an object of columns.")
    yield _batch(data)


def json_lines_batches(path: Path) -> Iterator[pa.RecordBatch]:
    lines = 0
    for block in whole_lines(path):
        if (batch := _of_even_rows(block)) is None:
            rows = (_row(line, number) for number, line in enumerate(block.split(b"\n"), lines + 1) if line.strip())
            batch = _batch(list(rows))
        lines += block.count(b"\n") + 1
        yield batch


def whole_lines(path: Path) -> Iterator[bytes]:
    """Blocks of the file, each without its last line end."""
    with path.open("rb") as file:
        rest = b""
        while (block := file.read(limits().line_size)) or rest:
            whole, line_end, rest = (rest + (block or b"\n")).rpartition(b"\n")
            enforce("line_size", len(rest), "A line is too long")
            if line_end:
                yield whole


def _of_even_rows(block: bytes) -> pa.RecordBatch | None:
    """By Arrow, ten times as fast, where rows are flat and each column has one type. Else `_batch` has the rules."""
    import pyarrow.json

    def read(lines: bytes, schema: pa.Schema | None) -> pa.Table:
        parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error" if schema else "infer")
        return pyarrow.json.read_json(pa.BufferReader(lines), pyarrow.json.ReadOptions(False, len(lines) + 1), parsing)

    # A schema from the first rows keeps the work bounded, where nesting or ever new keys would not.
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
    if not table.num_columns or any(size >= 2**53 for size in floats):  # a long key, whose digits must all be kept
        return None
    return pa.record_batch([column.combine_chunks() for column in table.columns], column_names(table.column_names))


def _row(line: bytes, number: int) -> dict[str, Any]:
    if not isinstance(row := _parsed(line, f"Line {number}"), dict):
        raise Invalid("damaged_file", f"Line {number} is not a JSON object.")
    return row


def _are_rows(data: Any) -> bool:
    return isinstance(data, list) and all(isinstance(row, dict) for row in data)


def _parsed(text: bytes, where: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise over_limit("json_depth", "The JSON is nested too deeply") from None
    except ValueError as error:
        raise Invalid("damaged_file", f"{where} is not valid JSON: {error}.") from None


def _batch(data: InlineData) -> pa.RecordBatch:
    if isinstance(data, list):
        data = {name: [row.get(name) for row in data] for name in _keys_of(data)}
    lengths = {len(values): name for name, values in data.items()}
    if len(lengths) > 1:
        counts = listing(f"{name}: {length}" for length, name in lengths.items())
        raise Invalid("unequal_columns", f"The columns must be equally long, but have {counts} values.")
    try:
        names = column_names(list(data))
        return pa.record_batch([_column(values) for values in data.values()], names)
    except UnicodeError:
        raise Invalid("wrong_encoding", "The rows hold text that is not valid Unicode.") from None


def _keys_of(rows: list[dict[str, Any]]) -> list[str]:
    names = list({name: None for row in rows for name in row})
    if len(rows) * len(names) > 100 * sum(map(len, rows)) + 10**6:
        raise Invalid("unequal_columns", "The rows have hardly any keys in common.")
    return names or [""] * bool(rows)  # rows without a key are still rows


def _column(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array(values, _TYPES.get(frozenset(kinds)), from_pandas=float in kinds)
    if kinds & {list, dict}:
        enforce_depth(values)
    # Mixed cells are read as they would be from a CSV file.
    cells = [None if value != value else value for value in values]
    return pa.array([cell if isinstance(cell, str | None) else json.dumps(cell) for cell in cells], pa.string())


def column_names(written: list[str]) -> list[str]:
    """Each name once: an empty one becomes `column_3`, and a repeated one `name_2`."""
    enforce("columns", len(written), f"The table has {len(written):,} columns")
    stripped = [name.replace("\0", "").strip()[:480] for name in written]
    reserved, copies = set(stripped), dict.fromkeys(stripped, 1)
    names: dict[str, None] = {}
    for place, name in enumerate(stripped, 1):
        unique = stem = name or f"column_{place}"
        while unique in names or (unique != name and unique in reserved):
            copies[name] += 1
            unique = f"{stem}_{copies[name]}"
        names[unique] = None
    return list(names)
