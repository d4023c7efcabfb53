"""Writing a dataset as CSV or Parquet, for download."""

import io
import itertools
from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from thalweg.shared.pipeline import in_order
from thalweg.shared.readers.libsvm import SPARSE
from thalweg.shared.spec.dataset import Column
from thalweg.shared.store.blobs.base import Blobs
from thalweg.shared.tables.cells import as_floats
from thalweg.shared.tables.sparse import as_pairs
from thalweg.shared.tables.table import AS_TYPED, Table

_THREADS = 4


def inert(text: pa.Array) -> pa.Array:
    """Return the text with an apostrophe before each cell that a spreadsheet would run as a formula."""
    is_number = pc.match_substring_regex(text, r"^[+-]\d*\.?\d+([eE][+-]?\d+)?$")
    return pc.if_else(is_number, text, pc.replace_substring_regex(text, r"^([=+\-@\t\r])", r"'\1"))


def as_csv(columns: dict[str, pa.Array], with_header: bool) -> bytes:
    """Return the columns as CSV. The names are escaped with `inert`, but the caller must escape the cells."""
    sink, names = pa.BufferOutputStream(), inert(pa.array(list(columns))).to_pylist()
    pyarrow.csv.write_csv(
        pa.table(list(columns.values()), names), sink, pyarrow.csv.WriteOptions(include_header=with_header)
    )
    return bytes(sink.getvalue())


def _as_output_type(column: Column, cells: pa.Array, for_csv: bool) -> pa.Array:
    """Cast one part's cells to the column's output type. Parts may differ in type, but a file's column has only one."""
    if column.type == "sparse":
        return as_pairs(cells.cast(SPARSE)) if for_csv else cells.cast(SPARSE)
    if column.type == "number":
        is_large = (column.max or 0) >= 2**63
        if column.whole and not (is_large and (column.min or 0) < 0):
            return cells.cast(pa.uint64() if is_large else pa.int64())
        return pa.array(as_floats(cells), from_pandas=True)
    if column.type == "datetime":
        return cells.cast(pa.date32() if column.whole else pa.timestamp("us"))
    if for_csv and pa.types.is_dictionary(cells.type):
        return inert(cells.dictionary).take(cells.indices)
    return cells.cast(pa.string())


def download(
    table: Table, profile: list[Column], blobs: Blobs, format: str, as_typed: Collection[str] = ()
) -> Iterator[bytes]:
    """Yield the bytes of the table as a CSV or Parquet file, one part at a time.

    For the columns in `as_typed`, the table also has the cells as they were typed, and those are given.
    """

    def read(part: int) -> dict[str, pa.Array]:
        found = table.read(blobs, part, [*(column.name for column in profile), *(AS_TYPED + name for name in as_typed)])
        return {column.name: cells_of(column, found) for column in profile}

    def cells_of(column: Column, found: dict[str, pa.Array]) -> pa.Array:
        if (text := found.get(AS_TYPED + column.name)) is None:
            return _as_output_type(column, found[column.name], format == "csv")
        return inert(text) if format == "csv" else text

    parts = iter(range(table.parts))
    if format == "csv":
        yield from in_order(lambda part: as_csv(read(part), with_header=part == 0), parts, _THREADS)
        return
    sink, first = io.BytesIO(), pa.table(read(next(parts)))
    dictionary_columns = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pyarrow.parquet.ParquetWriter(sink, first.schema, use_dictionary=dictionary_columns) as writer:
        for rows in itertools.chain([first], (pa.table(read(part)) for part in parts)):
            writer.write_table(rows)
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()
