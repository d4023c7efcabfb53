"""A dataset as it is stored: typed parts in Arrow files, written and read one part at a time."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pydantic_core import to_jsonable_python

from thalweg.shared.data.profile import Tally, typed
from thalweg.shared.data.sources import Source
from thalweg.shared.errors import Invalid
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
    writer = _Writer(blobs, folder, as_text=set())
    writer.write(sources(), threads, on_progress)
    # Parts are typed on their own. Where they disagree, only the file still has the cells as typed.
    if as_text := {name for name, tally in writer.tallies.items() if len(tally.types) > 1}:
        writer = _Writer(blobs, folder, as_text)
        writer.write(sources(), threads, on_progress)
    if not writer.rows:
        raise Invalid("empty_file", "The table has no rows.")
    columns = [tally.column(writer.rows) for tally in writer.tallies.values()]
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
    def __init__(self, blobs: Blobs, folder: str, as_text: set[str]) -> None:
        self.blobs, self.folder, self.as_text = blobs, folder, as_text
        self.tallies: dict[str, Tally] = {}
        self.rows = self.parts = 0
        self.read_as = ReadOptions()

    def write(self, sources: Iterable[Source], threads: int, on_progress: Callable[[], None]) -> None:
        pending: deque[Future[list[Tally]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for part, decimal in _parts(self._batches(sources)):
                pending.append(pool.submit(self._write_part, part, self.parts, decimal))
                self.parts += 1
                if len(pending) > min(threads, _MOST_PARTS_IN_FLIGHT):
                    self._add(pending.popleft().result())
                on_progress()
            for future in pending:
                self._add(future.result())

    def _batches(self, sources: Iterable[Source]) -> Iterator[tuple[pa.RecordBatch, str]]:
        for source in sources:
            self.read_as = source.options
            for batch in source.batches():
                yield batch, source.options.decimal or "."

    def _write_part(self, part: pa.Table, index: int, decimal: str) -> list[Tally]:
        columns = {
            name: typed(part[name].combine_chunks(), decimal, name in self.as_text) for name in part.column_names
        }
        batch = pa.record_batch(columns)
        with self.blobs.writing(f"{self.folder}/{index}") as file, pa.ipc.new_file(file, batch.schema) as writer:
            writer.write_batch(batch)
        return [Tally.of(name, column, decimal) for name, column in columns.items()]

    def _add(self, tallies: list[Tally]) -> None:
        for tally in tallies:
            self.tallies.setdefault(tally.name, Tally(tally.name)).add(tally, self.rows)
        self.rows += tallies[0].rows


def _parts(batches: Iterable[tuple[pa.RecordBatch, str]]) -> Iterator[tuple[pa.Table, str]]:
    """Regroup by a count of rows, so that a table is cut in the same places whatever file it came in."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    held_decimal = "."
    for batch, decimal in batches:
        while len(batch):
            if held and (batch.schema != held[0].schema or decimal != held_decimal):
                full = 0
            else:
                full = max(4096, min(_MOST_ROWS_A_PART, _CELLS_A_PART // batch.num_columns))
            if held and (rows >= full or size >= _MOST_BYTES_A_PART):
                yield pa.Table.from_batches(held), held_decimal
                held, rows, size = [], 0, 0
                continue
            taken, batch = batch[: full - rows], batch[min(full - rows, len(batch)) :]
            held.append(taken)
            rows, size, held_decimal = rows + len(taken), size + taken.nbytes, decimal
    if held:
        yield pa.Table.from_batches(held), held_decimal
