"""A dataset as it is stored: typed parts in Arrow files, written and read one part at a time."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pydantic_core import to_jsonable_python

from thalweg.shared.data.profile import Tally, ends_in_a_total, typed
from thalweg.shared.data.sources import Source
from thalweg.shared.errors import Invalid
from thalweg.shared.limits import enforce
from thalweg.shared.records import Record
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.dataset import Column, ReadOptions
from thalweg.shared.store.blobs import Blobs

_CELLS_A_PART = 2**21
_MOST_ROWS_A_PART = 2**18
_MOST_BYTES_A_PART = 48 * 2**20
_MOST_PARTS_IN_FLIGHT = 6


class Table(Record):
    folder: str
    parts: int

    def read(self, blobs: Blobs, part: int, names: Iterable[str]) -> dict[str, pa.Array]:
        """A part's columns, mapped and not copied. One that the part's file lacked is all missing."""
        with pa.memory_map(str(blobs.path(f"{self.folder}/{part}"))) as file:
            batch = pa.ipc.open_file(file).get_batch(0)
        held = set(batch.schema.names)
        return {name: batch.column(name) if name in held else pa.nulls(len(batch)) for name in names}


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
    writer = _Writer(blobs, folder, as_text=set(), date_formats={})
    writer.write(sources(), threads, on_progress)
    # Parts are typed on their own. Where they disagree, only the file still has the cells as typed;
    # and only now is it known which way round its dates are.
    as_text = {name for name, tally in writer.tallies.items() if len(tally.types) > 1}
    date_formats = {
        name: tally.possible_formats[0] for name, tally in writer.tallies.items() if len(tally.possible_formats) == 1
    }
    if as_text or date_formats:
        writer = _Writer(blobs, folder, as_text, date_formats)
        writer.write(sources(), threads, on_progress)
    if not writer.rows:
        raise Invalid("empty_file", "The table has no rows.")
    if writer.read_as.format in ("csv", "xlsx") and ends_in_a_total(writer.tallies.values()):
        raise Invalid("total_row", f"The last row, {writer.rows:,}, is the total of the others. Remove it.")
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


class _Writer:
    def __init__(self, blobs: Blobs, folder: str, as_text: set[str], date_formats: dict[str, str]) -> None:
        self.blobs, self.folder, self.as_text, self.date_formats = blobs, folder, as_text, date_formats
        self.tallies: dict[str, Tally] = {}
        self.rows = self.parts = 0
        self.read_as = ReadOptions()

    def write(self, sources: Iterable[Source], threads: int, on_progress: Callable[[], None]) -> None:
        pending: deque[Future[list[Tally]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for part, options in _parts(self._batches(sources)):
                pending.append(pool.submit(self._write_part, part, self.parts, options))
                self.parts += 1
                if len(pending) > min(threads, _MOST_PARTS_IN_FLIGHT):
                    self._add(pending.popleft().result())
                on_progress()
            for future in pending:
                self._add(future.result())

    def _batches(self, sources: Iterable[Source]) -> Iterator[tuple[pa.RecordBatch, ReadOptions]]:
        for source in sources:
            for batch in source.batches():
                self.read_as = source.options
                yield batch, source.options

    def _write_part(self, part: pa.Table, index: int, options: ReadOptions) -> list[Tally]:
        columns = {
            name: typed(
                part[name].combine_chunks(), options.decimal or ".", name in self.as_text, self.date_formats.get(name)
            )
            for name in part.column_names
        }
        batch = pa.record_batch(columns)
        with self.blobs.writing(f"{self.folder}/{index}") as file, pa.ipc.new_file(file, batch.schema) as writer:
            writer.write_batch(batch)
        return [Tally.of(name, column, options) for name, column in columns.items()]

    def _add(self, tallies: list[Tally]) -> None:
        for tally in tallies:
            self.tallies.setdefault(tally.name, Tally(tally.name)).add(tally, self.rows)
        self.rows += tallies[0].rows
        enforce("columns", len(self.tallies), "The table has too many columns")


def _parts(batches: Iterable[tuple[pa.RecordBatch, ReadOptions]]) -> Iterator[tuple[pa.Table, ReadOptions]]:
    """Regroup by a count of rows, so that a table is cut in the same places whatever file it came in."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    held_options = ReadOptions()
    for batch, options in batches:
        while len(batch) and batch.num_columns:
            if held and (batch.schema != held[0].schema or options != held_options):
                full = 0
            else:
                full = max(4096, min(_MOST_ROWS_A_PART, _CELLS_A_PART // batch.num_columns))
            if held and (rows >= full or size >= _MOST_BYTES_A_PART):
                yield pa.Table.from_batches(held), held_options
                held, rows, size = [], 0, 0
                continue
            taken, batch = batch[: full - rows], batch[min(full - rows, len(batch)) :]
            held.append(taken)
            rows, size, held_options = rows + len(taken), size + taken.nbytes, options
    if held:
        yield pa.Table.from_batches(held), held_options
