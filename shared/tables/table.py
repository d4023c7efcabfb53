"""A stored dataset. Its rows are divided into parts, each a typed Arrow file that is written and read on its own."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pydantic_core import to_jsonable_python

from thalweg.shared.errors import Invalid
from thalweg.shared.limits import enforce
from thalweg.shared.pipeline import in_order
from thalweg.shared.readers.arrays import as_single_array
from thalweg.shared.readers.csv_reading import NotPlainNumberError
from thalweg.shared.readers.libsvm import SPARSE
from thalweg.shared.readers.sources import BYTES_PER_PART, Source, rows_per_part
from thalweg.shared.records import Record
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.dataset import Column, ReadOptions
from thalweg.shared.store.blobs.base import Blobs
from thalweg.shared.tables.profile import ColumnStats, ends_in_a_total
from thalweg.shared.tables.stored_types import typed

_BYTES_PER_WRITE = 2**21
_FREE_TEXT_CELL_BYTES = 64  # A batch whose cells are larger than this on average is assumed to hold free text.
# Splitting text into words is slow. Its size counts this many times, which gives more parts for the threads to share.
_FREE_TEXT_WEIGHT = 8


class Table(Record):
    """Where a table is stored: its folder in the blob store, and the number of parts in that folder."""

    folder: str
    parts: int

    def read(self, blobs: Blobs, part: int, names: Iterable[str]) -> dict[str, pa.Array]:
        """Return the named columns of one part, memory-mapped. A column that the part lacks is returned as nulls."""
        with pa.memory_map(str(blobs.path(f"{self.folder}/{part}"))) as file:
            batch = pa.ipc.open_file(file).get_batch(0)
        indices = {name: index for index, name in enumerate(batch.schema.names)}
        return {name: batch.column(indices[name]) if name in indices else pa.nulls(len(batch)) for name in names}


@dataclass(frozen=True)
class Ingested:
    """The result of `ingest`: the stored table, and what was learned while reading it."""

    table: Table
    rows: int
    columns: list[Column]
    read_as: ReadOptions
    warnings: list[Notice]

    def fields(self) -> dict[str, Any]:
        """Return the values to store in the dataset's database row."""
        described = {"rows": self.rows, "columns": self.columns, "read_as": self.read_as, "warnings": self.warnings}
        return {**self.table.model_dump(), **to_jsonable_python(described)}


def ingest(
    sources: Callable[[], Iterable[Source]],
    blobs: Blobs,
    folder: str,
    threads: int = 1,
    on_progress: Callable[[], None] = lambda: None,
) -> Ingested:
    """Read the sources, store them as one table in `folder`, and profile its columns.

    `sources` is a function because the data may have to be read up to three times.
    """
    writer = _Writer(blobs, folder, threads)
    try:
        writer.write(sources(), on_progress)
    except NotPlainNumberError:
        writer = _Writer(blobs, folder, threads, raw_text=True)
        writer.write(sources(), on_progress)
    # Each part chooses its own types, so two cases need another pass over the sources. If the parts disagree on a
    # column's type or unit, it must be stored as text, and only the source still has that text. And the order of day
    # and month in a column of dates is known only after all parts have been seen.
    as_text = {name for name, stats in writer.column_stats.items() if len(stats.types) > 1 or len(stats.units) > 1}
    date_formats = {
        name: stats.possible_formats[0]
        for name, stats in writer.column_stats.items()
        if len(stats.possible_formats) == 1
    }
    if as_text or date_formats:
        writer = _Writer(blobs, folder, threads, writer.raw_text or bool(as_text), as_text, date_formats)
        writer.write(sources(), on_progress)
    if not writer.rows:
        raise Invalid("empty_file", "The table has no rows.")
    if ends_in_a_total(writer.column_stats.values()):
        raise Invalid("total_row", f"The last row, {writer.rows:,}, is the total of the others. Remove it.")
    blobs.sync(folder)
    columns = [stats.column(writer.rows, date_formats.get(name)) for name, stats in writer.column_stats.items()]
    warnings = []
    if writer.read_as.header is False:
        message = "The first row was read as data, and the columns are named `column_1` and so on."
        warnings.append(Notice(code="no_header", message=f"{message} If it holds names, set `header`."))
    return Ingested(
        Table(folder=folder, parts=writer.parts),
        writer.rows,
        # Drop the columns that have neither a name nor a value. Delimiters at the ends of rows create them.
        [c for c in columns if c.missing < writer.rows or not re.fullmatch(r"column_\d+", c.name)],
        writer.read_as,
        warnings,
    )


@dataclass
class _Writer:
    """One pass over the sources, which writes every part and collects the statistics of each column."""

    blobs: Blobs
    folder: str
    threads: int
    raw_text: bool = False
    as_text: set[str] = field(default_factory=set)
    date_formats: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.column_stats: dict[str, ColumnStats] = {}
        self.rows = self.parts = 0
        self.read_as = ReadOptions()

    def write(self, sources: Iterable[Source], on_progress: Callable[[], None]) -> None:
        for column_stats in in_order(self._write_part, enumerate(_parts(self._batches(sources))), self.threads):
            self._add(column_stats)
            on_progress()

    def _batches(self, sources: Iterable[Source]) -> Iterator[tuple[pa.RecordBatch, ReadOptions]]:
        for source in sources:
            for batch in source.batches(self.raw_text, self.threads):
                self.read_as = source.options
                yield batch, source.options

    def _write_part(self, numbered: tuple[int, tuple[pa.Table, ReadOptions]]) -> list[ColumnStats]:
        index, (part, options) = numbered
        columns, column_stats = {}, []
        for name, chunks in zip(part.column_names, part.columns, strict=True):
            given = as_single_array(chunks)
            columns[name] = typed(given, options.decimal or ".", name in self.as_text, self.date_formats.get(name))
            column_stats.append(ColumnStats.of(name, columns[name], given, options))
        batch = pa.record_batch(columns)
        with self.blobs.writing(f"{self.folder}/{index}", sync="soon") as file:
            # Without a buffer, the write of each column would have to wait for the GIL.
            stream = pa.output_stream(file, buffer_size=_BYTES_PER_WRITE)
            with pa.ipc.new_file(stream, batch.schema) as writer:
                writer.write_batch(batch)
            stream.detach()
        return column_stats

    def _add(self, column_stats: list[ColumnStats]) -> None:
        for stats in column_stats:
            self.column_stats.setdefault(stats.name, ColumnStats(stats.name)).add(stats, self.rows)
        self.rows, self.parts = self.rows + column_stats[0].rows, self.parts + 1
        enforce("columns", len(self.column_stats), "The table has too many columns")


def _parts(batches: Iterable[tuple[pa.RecordBatch, ReadOptions]]) -> Iterator[tuple[pa.Table, ReadOptions]]:
    """Regroup the batches into parts with a fixed number of rows.

    A table is then divided in the same way whatever its file format was. A part ends early if its rows are very long,
    or if the schema or the read options change.
    """
    pending: list[pa.RecordBatch] = []
    rows, size, pending_options = 0, 0.0, ReadOptions()
    for batch, options in batches:
        max_rows, row_size = rows_per_part(batch.num_columns), batch.nbytes / max(len(batch), 1)
        if row_size > _FREE_TEXT_CELL_BYTES * batch.num_columns and SPARSE not in batch.schema.types:
            row_size *= _FREE_TEXT_WEIGHT
        while len(batch) and batch.num_columns:
            if pending and (
                rows >= max_rows
                or size >= BYTES_PER_PART / 2
                or batch.schema != pending[0].schema
                or options != pending_options
            ):
                yield pa.Table.from_batches(pending), pending_options
                pending, rows, size = [], 0, 0.0
            count = min(max_rows - rows, len(batch))
            # If these rows are too large for one part, divide them into slices of equal size and take the first.
            count = math.ceil(count / math.ceil(count * (row_size or 1) / BYTES_PER_PART))
            pending.append(batch[:count])
            batch, rows, size, pending_options = batch[count:], rows + count, size + count * row_size, options
    if pending:
        yield pa.Table.from_batches(pending), pending_options
