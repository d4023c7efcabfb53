"""Datasets and coefficient tables as CSV or Parquet."""

import io
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import scipy  # which imports its parts on first use

from thalweg.shared.data.cells import as_floats, label_of
from thalweg.shared.data.model import FittedModel
from thalweg.shared.data.sparse import SPARSE, as_pairs
from thalweg.shared.data.table import Table
from thalweg.shared.formats.limits import unexportable
from thalweg.shared.pipeline import in_order
from thalweg.shared.spec.dataset import Column
from thalweg.shared.store.blobs import Blobs

_THREADS = 4


def _inert(text: pa.Array) -> pa.Array:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    is_number = pc.match_substring_regex(text, r"^[+-]\d*\.?\d+([eE][+-]?\d+)?$")
    return pc.if_else(is_number, text, pc.replace_substring_regex(text, r"^([=+\-@\t\r])", r"'\1"))


def _csv(columns: dict[str, pa.Array], with_header: bool) -> bytes:
    sink, names = pa.BufferOutputStream(), _inert(pa.array(list(columns))).to_pylist()
    pyarrow.csv.write_csv(
        pa.table(list(columns.values()), names), sink, pyarrow.csv.WriteOptions(include_header=with_header)
    )
    return bytes(sink.getvalue())


def _uniform(column: Column, cells: pa.Array, for_csv: bool) -> pa.Array:
    """Parts are typed on their own, but a file has one type for each column."""
    if column.type == "sparse":
        return as_pairs(cells.cast(SPARSE)) if for_csv else cells.cast(SPARSE)
    if column.type == "number":
        return cells.cast(pa.int64()) if column.whole else pa.array(as_floats(cells), from_pandas=True)
    if column.type == "datetime":
        return cells.cast(pa.date32() if column.whole else pa.timestamp("us"))
    if for_csv and pa.types.is_dictionary(cells.type):
        return _inert(cells.dictionary).take(cells.indices)
    return cells.cast(pa.string())


def download(table: Table, profile: list[Column], blobs: Blobs, format: str) -> Iterator[bytes]:
    def read(part: int) -> dict[str, pa.Array]:
        found = table.read(blobs, part, [column.name for column in profile])
        return {column.name: _uniform(column, found[column.name], format == "csv") for column in profile}

    parts = iter(range(table.parts))
    if format == "csv":
        yield from in_order(lambda part: _csv(read(part), with_header=part == 0), parts, _THREADS)
        return
    sink, first = io.BytesIO(), pa.table(read(next(parts)))
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pyarrow.parquet.ParquetWriter(sink, first.schema, use_dictionary=repeating) as writer:
        for rows in itertools.chain([first], (pa.table(read(part)) for part in parts)):
            writer.write_table(rows)
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()


def coefficient_table(model: FittedModel) -> bytes:
    """With 95% intervals where they are valid, and odds or rate ratios where the link gives them."""
    if len(model.layers) > 1 or model.map:
        raise unexportable("A table of coefficients", "a t-SNE map" if model.map else "a network")
    listed, outputs = model.listed_inputs(), model.layers[0].shape[1]
    value = model.layers[0][listed].T.ravel()
    columns = (
        {"class": _inert(pa.array(np.repeat([label_of(label) for label in model.classes or []], len(listed))))}
        if outputs > 1
        else {}
    )
    columns |= {"name": _inert(pa.array([model.encoding.names[place] for place in listed] * outputs))}
    numbers, ends = {"coefficient": value}, {}
    if model.uncertainty:
        errors, freedom = model.uncertainty.std_errors[listed].T.ravel(), model.uncertainty.degrees_of_freedom
        errors = np.where(errors > 0, errors, np.nan)
        reach = errors * (scipy.special.ndtri(0.975) if freedom is None else scipy.special.stdtrit(freedom, 0.975))
        ends = {"low": value - reach, "high": value + reach}
        numbers |= {"std_error": errors, "p_value": model.p_values()[listed].T.ravel() + 0 * errors, **ends}
    if ratio := {"logit": "odds_ratio", "softmax": "odds_ratio", "log": "rate_ratio"}.get(model.link):
        with np.errstate(over="ignore"):
            numbers |= {ratio: np.exp(value)} | {f"{ratio}_{end}": np.exp(bound) for end, bound in ends.items()}
    return _csv(
        columns | {name: pa.array(column, from_pandas=True) for name, column in numbers.items()}, with_header=True
    )
