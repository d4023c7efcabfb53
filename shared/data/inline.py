"""Rows as JSON, in a request or in a file."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from thalweg.shared.errors import Invalid, listing
from thalweg.shared.limits import enforce, enforce_depth, limits, over_limit
from thalweg.shared.spec.base import InlineData

_LINES_A_BATCH = 20_000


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
    def rows() -> Iterator[dict[str, Any]]:
        with path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(limits().line_size + 1), b""), 1):
                enforce("line_size", len(line), "A line is too long")
                if not line.strip():
                    continue
                if not isinstance(row := _parsed(line, f"Line {number}"), dict):
                    raise Invalid("damaged_file", f"Line {number} is not a JSON object.")
                yield row

    remaining = rows()
    while some := list(itertools.islice(remaining, _LINES_A_BATCH)):
        yield _batch(some)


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
            return pa.array(values, from_pandas=True)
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
