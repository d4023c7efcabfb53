"""What a model reads from a table: a column as it is, or something made from columns."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.readers.arrays import is_number
from thalweg.shared.records import Array, Record
from thalweg.shared.spec.base import Label
from thalweg.shared.spec.dataset import ColumnType
from thalweg.shared.tables import cells
from thalweg.shared.tables.sparse import Entries, sparse_entries, word_entries

Columns = Mapping[str, pa.Array]
CalendarPart = Literal["month", "weekday", "hour"]
_CELLS_A_BLOCK = 2**17


class Factor(Record):
    """One side of an interaction: a number, or whether a category is at a level."""

    term: "Term"
    fill: float = 0.0
    level: str | None = None

    def values(self, columns: Columns) -> Array:
        if self.term.kind != "category":
            return np.asarray(np.nan_to_num(self.term.numbers(columns), nan=self.fill))
        labels, places = self.term.labels(columns)
        return np.asarray(np.array([label == self.level for label in labels.to_pylist()], float)[places])


class Term(Record):
    name: str
    kind: ColumnType
    column: str = ""
    date_format: str | None = None  # of the training file, for dates that are not ISO
    edges: list[float] = []  # a category of a number's bins
    calendar: CalendarPart | None = None  # a category of a time's part
    factors: list[Factor] = []  # a number that is their product

    @property
    def reads(self) -> dict[str, ColumnType]:
        """The columns that it needs, and the type of each."""
        if self.factors:
            return {name: kind for factor in self.factors for name, kind in factor.term.reads.items()}
        return {self.column: "number" if self.edges else "datetime" if self.calendar else self.kind}

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "datetime")

    def numbers(self, columns: Columns) -> Array:
        if self.factors:
            return np.asarray(np.prod([factor.values(columns) for factor in self.factors], axis=0))
        return cells.as_floats(columns[self.column])

    def labels(self, columns: Columns) -> tuple[pa.Array, Array]:
        column = columns[self.column]
        if self.edges:
            values = cells.as_floats(column)
            places = np.searchsorted(self.edges, values, side="right")
            return pa.array([*self.bins, None]), np.where(np.isnan(values), len(self.bins), places).astype(np.int32)
        if self.calendar:
            times = cells.as_times(column)
            column = (
                pc.day_of_week(times, count_from_zero=False)
                if self.calendar == "weekday"
                else getattr(pc, self.calendar)(times)
            )
        return cells.as_labels(column)

    @property
    def bins(self) -> list[str]:
        ends = ["-inf", *map(cells.label_of, self.edges), "inf"]
        return [f"[{low},{high})" for low, high in pairwise(ends)]

    def in_order(self, labels: set[str | None]) -> list[str | None]:
        present = {label for label in labels if label is not None}
        ordered = [label for label in self.bins if label in present] if self.edges else cells.sorted_labels(present)
        return [*ordered, *[None] * (None in labels)]

    def level_name(self, level: str | None) -> str:
        return f"{self.name}:missing" if level is None else f"{self.name}={level}"

    def entries(self, columns: Columns) -> Entries:
        return (word_entries if self.kind == "text" else sparse_entries)(columns[self.column])


def number_blocks(terms: Sequence[Term], columns: Columns, rows: int) -> Iterator[tuple[slice, Array]]:
    """Runs of the terms, with their values as [term, row]: few enough to stay in cache, but many to a call."""
    for start in range(0, len(terms), step := max(1, _CELLS_A_BLOCK // rows)):
        arrays = [
            columns[term.column]
            if not term.factors and is_number(columns[term.column])
            else pa.array(term.numbers(columns))
            for term in terms[start : start + step]
        ]
        tensor = pa.record_batch(arrays, [""] * len(arrays)).to_tensor(null_to_nan=True, row_major=False)
        yield slice(start, start + step), np.asarray(tensor.to_numpy().T, np.float64, order="C")


class Target(Record):
    name: str | None  # None for t-SNE, whose target is the row's number
    positive: list[str] | None = None  # the folded labels of the event, where the target is binary
    missing: list[str] = []
    classes: list[Label] | None = None  # for softmax, those that the rows hold

    @property
    def is_multiclass(self) -> bool:
        return self.positive is None and self.classes is not None

    @property
    def outputs(self) -> int:
        return len(self.classes or []) if self.is_multiclass else 1

    def values(self, column: pa.Array) -> Array:
        """float64, with NaN for rows to leave out. A class is its place."""
        if self.positive is None and self.classes is None:
            return cells.as_floats(column)
        labels, places = cells.as_labels(column)
        known = {class_key(label): place for place, label in enumerate(self.classes or [])}
        by_label: list[float] = [
            np.nan
            if not key or key in self.missing
            else known.get(key, np.nan)
            if self.positive is None
            else key in self.positive
            for key in (label and label.casefold() for label in labels.to_pylist())
        ]
        return np.asarray(np.array(by_label, np.float64).take(places))


def class_key(label: Label) -> str:
    return str(cells.label_of(label)).casefold()


class Split(Record):
    """A seeded share of the rows, or all the others."""

    seed: int
    start: float
    stop: float
    inside: bool

    def takes(self, part: int, rows: int) -> Array:
        places = (np.random.default_rng([self.seed, 2, part]).permutation(rows) + 0.5) / rows
        return np.asarray(((self.start <= places) & (places < self.stop)) == self.inside)


class Response(Record):
    """The columns that are not features."""

    target: Target
    weight: str | None = None
    offset: str | None = None
    exposure: str | None = None

    @property
    def has_offset(self) -> bool:
        return self.offset is not None or self.exposure is not None

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.target.name, self.weight, self.offset, self.exposure) if name is not None]

    def offsets(self, columns: Columns, rows: int) -> Array:
        offset = np.zeros(rows) if self.offset is None else cells.as_floats(columns[self.offset])
        with np.errstate(divide="ignore", invalid="ignore"):
            return offset if self.exposure is None else offset + np.log(cells.as_floats(columns[self.exposure]))

    def read(self, columns: Columns, part: int, split: Split | None) -> tuple[Array, Array | None]:
        """The target, with NaN in each row that is left out, and the weights if there are any."""
        rows = len(next(iter(columns.values())))
        name = self.target.name
        target = np.arange(rows) + part * 2.0**32 if name is None else self.target.values(columns[name])
        weight = None if self.weight is None else cells.as_floats(columns[self.weight])
        if weight is not None:
            target = np.where(weight > 0, target, np.nan)
        return np.where(split.takes(part, rows), target, np.nan) if split else target, weight
