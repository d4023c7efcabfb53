"""The columns that are not features: the target, the weight and the offsets."""

import numpy as np
import pyarrow as pa

from thalweg.shared.features.expressions import Columns, NumberColumn
from thalweg.shared.learn.expressions import Add, Apply, Expression
from thalweg.shared.records import Array, Record
from thalweg.shared.spec.base import Label
from thalweg.shared.tables import cells
from thalweg.shared.tables.splits import Split


class Target(Record):
    name: str | None  # None for a model with no target, whose shards hold each row's number instead
    positive: list[str] | None = None  # for a binary target: the labels of the event, in lower case
    missing: list[str] = []
    classes: list[Label] | None = None  # for softmax, those that the rows hold

    @property
    def is_multiclass(self) -> bool:
        return self.positive is None and self.classes is not None

    @property
    def outputs(self) -> int:
        return len(self.classes or []) if self.is_multiclass else 1

    def values(self, column: pa.Array) -> Array:
        """Return the target as float64, with NaN for rows to leave out. A class becomes its place among the classes."""
        if self.positive is None and self.classes is None:
            return cells.as_floats(column)
        labels, places = cells.as_labels(column)
        known = {class_key(label): place for place, label in enumerate(self.classes or [])}

        def value_of(key: str | None) -> float:
            if not key or key in self.missing:
                return np.nan
            return known.get(key, np.nan) if self.positive is None else key in self.positive

        by_label = [value_of(label and label.casefold()) for label in labels.to_pylist()]
        return np.asarray(np.array(by_label, np.float64).take(places))


def class_key(label: Label) -> str:
    """Return what a class is compared by: its label in lower case."""
    return str(cells.label_of(label)).casefold()


class Response(Record):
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

    @property
    def total_offset(self) -> Expression:
        """What is added to each row's margin. Only a response that `has_offset` has one."""
        offset = [] if self.offset is None else [NumberColumn(self.offset)]
        exposure = [] if self.exposure is None else [Apply("log", NumberColumn(self.exposure))]
        return Add((*offset, *exposure))

    def read(self, columns: Columns, part: int, split: Split | None) -> tuple[Array, Array | None]:
        """Return the target, with NaN in each row that is left out, and the weights if there are any."""
        rows = len(next(iter(columns.values())))
        name = self.target.name
        target = np.arange(rows) + part * 2.0**32 if name is None else self.target.values(columns[name])
        weight = None if self.weight is None else cells.as_floats(columns[self.weight])
        if weight is not None:
            target = np.where(weight > 0, target, np.nan)
        return np.where(split.takes(part, rows), target, np.nan) if split else target, weight
