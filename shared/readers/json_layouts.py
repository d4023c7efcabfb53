"""Finding the table in a JSON document. The layouts are those of pandas' `to_json`, in each of its orients."""

import json
import re
from collections.abc import Iterable
from typing import Any

from thalweg.shared.errors import Invalid
from thalweg.shared.readers import headers
from thalweg.shared.readers.inline import column_names
from thalweg.shared.spec.base import InlineData

_ROW_LABEL = re.compile(r"-?\d+(\.\d+)?|\d{4}-\d\d-\d\d.*")


def table_of(data: Any, header: bool | None) -> tuple[InlineData, bool | None]:
    """Return the rows or the columns in `data`. If the rows are plain lists, also return whether one is a header."""
    if _is_list_of(dict, data):
        return data, header
    if _is_list_of(list, data):  # orient="values"
        if header is None:
            first, *rest = ([_as_text(cell) for cell in row] for row in data[: 1 + headers.SAMPLE_ROWS])
            header = any(isinstance(cell, str) for cell in data[0]) and headers.is_header(first, rest)
        return _columns(data[0] if header else [""] * len(data[0]), data[header:]), header
    if isinstance(data, dict) and (table := _from_object(data)) is not None:
        return table, header
    raise Invalid("unknown_format", "The JSON must be a list of rows, or an object of columns.")


def _from_object(data: dict[str, Any]) -> InlineData | None:
    values, rows = list(data.values()), data.get("data")
    if data.keys() == {"schema", "data"} and isinstance(data["schema"], dict) and _is_list_of(dict, rows):
        # orient="table". As in a frame, the index is a column only if it has a name.
        is_unnamed = "pandas_version" in data["schema"] and data["schema"].get("primaryKey") == ["index"]
        return [{key: row[key] for key in row if not (is_unnamed and key == "index")} for row in data["data"]]
    if data.keys() - {"index"} == {"columns", "data"} and isinstance(data["columns"], list) and _is_list_of(list, rows):
        return _columns(data["columns"], data["data"])  # orient="split"
    if _is_list_of(dict, values):
        labels = list({label: None for inner in values for label in inner})
        if _holds_rows(data, labels):  # orient="index"
            return values
        return _transposed(values, labels, list(data))  # orient="columns"
    if len(values) == 1 and _is_list_of(dict, values[0]):
        return list(values[0])
    if _is_list_of(list, values):
        return data
    # What is left may be JSON Lines of a single row. It is not if a table lies inside it, beside other fields.
    has_table = any(value and (_is_list_of(dict, value) or _is_list_of(list, value)) for value in values)
    return None if has_table else [data]


def _transposed(columns: list[dict[str, Any]], labels: list[str], names: list[str]) -> InlineData:
    return {name: [column.get(label) for label in labels] for name, column in zip(names, columns, strict=True)}


def _holds_rows(data: dict[str, dict[str, Any]], inner_keys: list[str]) -> bool:
    """Return whether an object of objects is {row: {column: value}}, and not {column: {row: value}}."""
    is_tall = len(data) <= len(inner_keys)  # if read as columns
    are_years = is_tall and all(map(headers.PERIOD.fullmatch, data))
    outer_labels = all(map(_ROW_LABEL.fullmatch, data)) and not are_years
    if outer_labels != all(map(_ROW_LABEL.fullmatch, inner_keys)):
        return outer_labels
    # The keys do not tell, but a column's cells have one type.
    fits_columns = all(_has_one_type(inner.values()) for inner in data.values())
    kinds = {(key, type(value)) for inner in data.values() for key, value in inner.items() if value is not None}
    if fits_columns != (len(kinds) == len(dict(kinds))):
        return not fits_columns
    if is_tall:
        return False
    raise Invalid(
        "ambiguous_layout",
        "The JSON is an object of objects, and its outer keys could name the rows or the columns. "
        "Save it as a list of rows. In pandas, use `to_json(orient='records')`.",
    )


def _has_one_type(cells: Iterable[Any]) -> bool:
    return len(set(map(type, cells)) - {type(None)}) < 2


def _columns(names: list[Any], rows: list[list[Any]]) -> InlineData:
    for number, row in enumerate(rows, 1):
        if len(row) != len(names):
            raise Invalid("ragged_row", f"Row {number} has {len(row)} cells, but the table has {len(names)} columns.")
    # A name with several levels is a list.
    written = ["_".join(filter(None, map(_as_text, name if isinstance(name, list) else [name]))) for name in names]
    return {name: [row[index] for row in rows] for index, name in enumerate(column_names(written))}


def _as_text(cell: Any) -> str:
    return "" if cell is None else cell if isinstance(cell, str) else json.dumps(cell)


def _is_list_of(kind: type, data: Any) -> bool:
    return isinstance(data, list) and all(isinstance(item, kind) for item in data)
