"""The expressions that read a table's columns. learn/expressions.py has the arithmetic, and explains the language.

Besides numbers, a node here can give each row a *label* (`Labels`), or a bag of keys with values (`Bag`).
`LookUp` and `SumOverBag` turn those into numbers.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.features.vocabulary import Vocabulary
from thalweg.shared.learn.expressions import Expression, Node, Scope
from thalweg.shared.records import Array
from thalweg.shared.spec.dataset import ColumnType
from thalweg.shared.tables import cells
from thalweg.shared.tables.sparse import Entries, sparse_entries, word_entries

Columns = Mapping[str, pa.Array]
CalendarPart = Literal["month", "weekday", "hour"]


class Labels(Node, ABC):
    @abstractmethod
    def labels(self, scope: Scope) -> tuple[pa.Array, Array]:
        """Return some labels, with null for missing, and each row's place among them."""


class Bag(Node, ABC):
    is_binary: ClassVar[bool] = False  # every value is 1

    @abstractmethod
    def entries(self, scope: Scope) -> Entries: ...


@dataclass(frozen=True, eq=False)
class ColumnNode(Node):
    """A leaf that reads one column, as one type."""

    column: str
    type: ClassVar[ColumnType]


def columns_read(*nodes: Node) -> list[ColumnNode]:
    return [leaf for node in nodes for leaf in node.walk() if isinstance(leaf, ColumnNode)]


class NumberColumn(ColumnNode, Expression):
    type = "number"

    def evaluate(self, scope: Scope) -> Array:
        return cells.as_floats(scope.columns[self.column])


class DateColumn(ColumnNode, Expression):
    """Days since 1970."""

    type = "datetime"

    def evaluate(self, scope: Scope) -> Array:
        return cells.as_floats(scope.columns[self.column])


class LabelColumn(ColumnNode, Labels):
    type = "category"

    def labels(self, scope: Scope) -> tuple[pa.Array, Array]:
        return cells.as_labels(scope.columns[self.column])


class TextColumn(ColumnNode, Bag):
    """The words of a cell."""

    type = "text"
    is_binary = True

    def entries(self, scope: Scope) -> Entries:
        return word_entries(scope.columns[self.column])


class SparseColumn(ColumnNode, Bag):
    type = "sparse"

    def entries(self, scope: Scope) -> Entries:
        return sparse_entries(scope.columns[self.column])


@dataclass(frozen=True, eq=False)
class Bin(Labels):
    """The interval that a number lies in. Each includes its lower edge."""

    value: Expression
    edges: list[float]

    @property
    def names(self) -> list[str]:
        ends = ["-inf", *map(cells.label_of, self.edges), "inf"]
        return [f"[{low},{high})" for low, high in pairwise(ends)]

    def labels(self, scope: Scope) -> tuple[pa.Array, Array]:
        values, names = self.value.evaluate(scope), self.names
        places = np.searchsorted(self.edges, values, side="right")
        return pa.array([*names, None]), np.where(np.isnan(values), len(names), places).astype(np.int32)


@dataclass(frozen=True, eq=False)
class DatePart(Labels):
    """The month, the weekday (1 is Monday) or the hour."""

    date: DateColumn
    part: CalendarPart

    def labels(self, scope: Scope) -> tuple[pa.Array, Array]:
        times = scope.columns[self.date.column].cast(cells.TIME)
        is_weekday = self.part == "weekday"
        return cells.as_labels(
            pc.day_of_week(times, count_from_zero=False) if is_weekday else getattr(pc, self.part)(times)
        )


@dataclass(frozen=True, eq=False)
class LookUp(Expression):
    """The row of `table` for each row's label, or 0 for a label that is not in the vocabulary."""

    key: Labels
    vocabulary: Vocabulary
    table: Array  # [label] for a scalar, or [label, output] for a vector
    feature: str | None = None  # if set, unknown labels are counted under this name

    def evaluate(self, scope: Scope) -> Array:
        labels, label_of_row = self.key.labels(scope)
        places = self.vocabulary.places_of(labels).take(label_of_row)
        found = self.table.take(places, axis=0)
        if unseen := int(np.count_nonzero(is_unseen := places < 0)):
            found[is_unseen] = 0
            if self.feature is not None:
                scope.unseen[self.feature] = unseen
        return found


@dataclass(frozen=True, eq=False)
class SumOverBag(Expression):
    """The sum, over each row's keys that are in the vocabulary, of the key's value times its row of `table`."""

    bag: Bag
    vocabulary: Vocabulary
    table: Array  # [key, output]

    def evaluate(self, scope: Scope) -> Array:
        return np.asarray(self.vocabulary.matrix(self.bag.entries(scope), 0, len(self.table)) @ self.table)
