"""A dataset as it is stored: typed parts in Arrow files, written and read one part at a time."""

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
from thalweg.shared.readers.arrays import in_one_piece
from thalweg.shared.readers.csv_reading import NotPlainError
from thalweg.shared.readers.libsvm import SPARSE
from thalweg.shared.readers.sources import BYTES_A_PART, Source, rows_a_part
from thalweg.shared.records import Record
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.dataset import Column, ReadOptions
from thalweg.shared.store.blobs.base import Blobs
from thalweg.shared.tables.profile import Tally, ends_in_a_total
from thalweg.shared.tables.stored_types import typed

_BYTES_A_WRITE = 2**21
_PROSE_BYTES = 64  # of a cell, on average


class Table(Record):
    folder: str
    parts: int

    def read(self, blobs: Blobs, part: int, names: Iterable[str]) -> dict[str, pa.Array]:
        """A part's columns, mapped and not copied. One that the part's file lacked is all missing."""
        with pa.memory_map(str(blobs.path(f"{self.folder}/{part}"))) as file:
            batch = pa.ipc.open_file(file).get_batch(0)
        places = {name: place for place, name in enumerate(batch.schema.names)}
        return {name: batch.column(places[name]) if name in places else pa.nulls(len(batch)) for name in names}


@dataclass(frozen=True)
class Ingested:
    table: Table
    rows: int
    columns: list[Column]
    read_as: ReadOptions
    warnings: list[Notice]

    def fields(self) -> dict[str, Any]:
        """As the dataset's row holds them."""
        described = {"rows": self.rows, "columns": self.columns, "read_as": self.read_as, "warnings": self.warnings}
        return {**self.table.model_dump(), **to_jsonable_python(described)}


def ingest(
    sources: Callable[[], Iterable[Source]],
    blobs: Blobs,
    folder: str,
    threads: int = 1,
    on_progress: Callable[[], None] = lambda: None,
) -> Ingested:
    writer = _Writer(blobs, folder, threads)
    try:
        writer.write(sources(), on_progress)
    except NotPlainError:
        writer = _Writer(blobs, folder, threads, as_typed=True)
        writer.write(sources(), on_progress)
    # Parts are typed on their own. Where they disagree, only the file still has the cells as typed;
    # and only now is it known which way round its dates are.
    as_text = {name for name, tally in writer.tallies.items() if len(tally.types) > 1 or len(tally.units) > 1}
    date_formats = {
        name: tally.possible_formats[0] for name, tally in writer.tallies.items() if len(tally.possible_formats) == 1
    }
    if as_text or date_formats:
        writer = _Writer(blobs, folder, threads, writer.as_typed or bool(as_text), as_text, date_formats)
        writer.write(sources(), on_progress)
    if not writer.rows:
        raise Invalid("empty_file", "The table has no rows.")
    if ends_in_a_total(writer.tallies.values()):
        raise Invalid("total_row", f"The last row, {writer.rows:,}, is the total of the others. Remove it.")
    blobs.sync(folder)
    columns = [tally.column(writer.rows, date_formats.get(name)) for name, tally in writer.tallies.items()]
    warnings = []
    if writer.read_as.header is False:
        message = "The first row was read as data, and the columns are named `column_1` and so on."
        warnings.append(Notice(code="no_header", message=f"{message} If it holds names, set `header`."))
    return Ingested(
        Table(folder=folder, parts=writer.parts),
        writer.rows,
        # Trailing separators make columns with neither a name nor a value.
        [c for c in columns if c.missing < writer.rows or not re.fullmatch(r"column_\d+", c.name)],
        writer.read_as,
        warnings,
    )


@dataclass
class _Writer:
    blobs: Blobs
    folder: str
    threads: int
    as_typed: bool = False
    as_text: set[str] = field(default_factory=set)
    date_formats: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.tallies: dict[str, Tally] = {}
        self.rows = self.parts = 0
        self.read_as = ReadOptions()

    def write(self, sources: Iterable[Source], on_progress: Callable[[], None]) -> None:
        for tallies in in_order(self._write_part, enumerate(_parts(self._batches(sources))), self.threads):
            self._add(tallies)
            on_progress()

    def _batches(self, sources: Iterable[Source]) -> Iterator[tuple[pa.RecordBatch, ReadOptions]]:
        for source in sources:
            for batch in source.batches(self.as_typed, self.threads):
                self.read_as = source.options
                yield batch, source.options

    def _write_part(self, numbered: tuple[int, tuple[pa.Table, ReadOptions]]) -> list[Tally]:
        index, (part, options) = numbered
        columns, tallies = {}, []
        for name, chunks in zip(part.column_names, part.columns, strict=True):
            given = in_one_piece(chunks)
            columns[name] = typed(given, options.decimal or ".", name in self.as_text, self.date_formats.get(name))
            tallies.append(Tally.of(name, columns[name], given, options))
        batch = pa.record_batch(columns)
        with self.blobs.writing(f"{self.folder}/{index}", sync="soon") as file:
            stream = pa.output_stream(file, buffer_size=_BYTES_A_WRITE)  # or each column would wait for the GIL
            with pa.ipc.new_file(stream, batch.schema) as writer:
                writer.write_batch(batch)
            stream.detach()
        return tallies

    def _add(self, tallies: list[Tally]) -> None:
        for tally in tallies:
            self.tallies.setdefault(tally.name, Tally(tally.name)).add(tally, self.rows)
        self.rows, self.parts = self.rows + tallies[0].rows, self.parts + 1
        enforce("columns", len(self.tallies), "The table has too many columns")


def _parts(batches: Iterable[tuple[pa.RecordBatch, ReadOptions]]) -> Iterator[tuple[pa.Table, ReadOptions]]:
    """Regroup by a count of rows, so that a table is cut alike whatever file it came in, unless its rows are long."""
    held: list[pa.RecordBatch] = []
    rows, size, held_options = 0, 0.0, ReadOptions()
    for batch, options in batches:
        full, row_size = rows_a_part(batch.num_columns), batch.nbytes / max(len(batch), 1)
        if row_size > _PROSE_BYTES * batch.num_columns and SPARSE not in batch.schema.types:
            row_size *= 8  # words are slow to find, so they come in more parts for threads to share
        while len(batch) and batch.num_columns:
            if held and (
                rows >= full or size >= BYTES_A_PART / 2 or batch.schema != held[0].schema or options != held_options
            ):
                yield pa.Table.from_batches(held), held_options
                held, rows, size = [], 0, 0.0
            count = min(full - rows, len(batch))
            count = math.ceil(count / math.ceil(count * (row_size or 1) / BYTES_A_PART))  # in even slices
            held.append(batch[:count])
            batch, rows, size, held_options = batch[count:], rows + count, size + count * row_size, options
    if held:
        yield pa.Table.from_batches(held), held_options
