"""Statistics of a job's rows, summed over the table's parts in a fixed order."""

import math
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from thalweg.shared.data.table import Table
from thalweg.shared.data.terms import Columns, Response, Split, Term
from thalweg.shared.limits import enforce
from thalweg.shared.records import Array, Record
from thalweg.shared.store.blobs import Blobs

_MOST_GROUPS = 32


class Moments(Record):
    """Of the values that are not missing. Events are rows whose target is above 0."""

    count: int = 0
    events: int = 0
    weight: float = 0.0
    mean: float = 0.0
    squares: float = 0.0  # of deviations from the mean
    target_mean: float = 0.0
    products: float = 0.0  # of its deviations and the target's
    lows: tuple[float, float] = (math.inf, math.inf)  # among other rows, and among events
    highs: tuple[float, float] = (-math.inf, -math.inf)

    @classmethod
    def of(cls, values: Array, target: Array, weight: Array, first_event: int) -> "Moments":
        """Of rows in which the events come last."""
        if math.isnan(total := float(weight @ values)):
            present = ~np.isnan(values)
            return cls.of(values[present], target[present], weight[present], int(present[:first_event].sum()))
        if not len(values):
            return cls()
        groups, whole = (values[:first_event], values[first_event:]), float(weight.sum())
        deviations = values - total / whole
        weighted = weight * deviations
        return cls(
            count=len(values),
            events=len(groups[1]),
            weight=whole,
            mean=total / whole,
            squares=float(weighted @ deviations),
            target_mean=float(weight @ target) / whole,
            products=float(weighted @ target),
            lows=tuple(group.min(initial=math.inf) for group in groups),
            highs=tuple(group.max(initial=-math.inf) for group in groups),
        )

    def merged(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, shift, target_shift = (
            self.weight + other.weight,
            other.mean - self.mean,
            other.target_mean - self.target_mean,
        )
        share = other.weight / weight
        return Moments(
            count=self.count + other.count,
            events=self.events + other.events,
            weight=weight,
            mean=self.mean + shift * share,
            squares=self.squares + other.squares + shift * shift * self.weight * share,
            target_mean=self.target_mean + target_shift * share,
            products=self.products + other.products + shift * target_shift * self.weight * share,
            lows=tuple(map(min, self.lows, other.lows)),
            highs=tuple(map(max, self.highs, other.highs)),
        )

    @property
    def is_constant(self) -> bool:
        return min(self.lows) >= max(self.highs) or not self.squares

    @property
    def variance(self) -> float:
        return 0.0 if self.is_constant else self.squares / self.weight


class Counts(Record):
    """Sums by level, word or index.

    For a level: its weight, then its rows in each group of the target (events or not, or classes).
    For the others: the rows that hold it, and the weighted sums of its value and of that squared.
    """

    keys: Array | list[str | None]
    sums: Array

    @classmethod
    def of(cls, keys: pa.Array, sums: Array) -> "Counts":
        """With repeated keys merged, and those of no row left out."""
        coded = keys.filter(sums[:, 0] > 0).dictionary_encode(null_encoding="encode")
        places, distinct = coded.indices.to_numpy(), coded.dictionary
        merged = np.column_stack([np.bincount(places, column, len(distinct)) for column in sums[sums[:, 0] > 0].T])
        return cls(keys=distinct.to_numpy() if keys.type == pa.int64() else distinct.to_pylist(), sums=merged)

    @property
    def arrow_keys(self) -> pa.Array:
        return pa.array(self.keys, pa.string() if isinstance(self.keys, list) else pa.int64())

    def merged(self, other: "Counts") -> "Counts":
        return Counts.of(pa.concat_arrays([self.arrow_keys, other.arrow_keys]), np.vstack([self.sums, other.sums]))


class Survey(Record):
    """Of the rows that have a target and a weight."""

    offered: int  # rows, with or without those
    target: Moments
    numbers: dict[str, Moments]
    counts: dict[str, Counts]


class SurveyParts(Record):
    kind: Literal["survey"] = "survey"
    table: Table
    response: Response
    split: Split | None
    terms: list[Term]

    @property
    def units(self) -> int:
        return self.table.parts

    def run(self, part: int, blobs: Blobs) -> Survey:
        names = [*self.response.columns, *(name for term in self.terms for name in term.reads)]
        columns = self.table.read(blobs, part, names)
        target, weight = self.response.read(columns, part, self.split)
        offered = int(self.split.takes(part, len(target)).sum()) if self.split else len(target)
        others = np.flatnonzero(target <= 0)
        order, first_event = np.concatenate([others, np.flatnonzero(target > 0)]), len(others)
        target, weight = target.take(order), np.ones(len(order)) if weight is None else weight.take(order)
        classes = len(self.response.target.classes or []) if self.response.target.is_multiclass else 0
        groups = min(classes, _MOST_GROUPS) or 2
        group = (target % groups if classes else target > 0).astype(np.intp)
        numbers, counts = {}, {}
        for term in self.terms:
            if term.kind == "category":
                labels, places = term.labels(columns)
                places = places.take(order)
                by_group = np.bincount(places * groups + group, minlength=len(labels) * groups).reshape(-1, groups)
                weights = (
                    by_group.sum(axis=1) if self.response.weight is None else np.bincount(places, weight, len(labels))
                )
                counts[term.name] = Counts.of(pa.array(labels, pa.string()), np.column_stack([weights, by_group]))
            elif term.kind in ("text", "sparse"):
                counts[term.name] = _count_entries(term, columns, order, weight)
            else:
                numbers[term.name] = Moments.of(term.numbers(columns).take(order), target, weight, first_event)
        return self._within_limits(
            Survey(
                offered=offered, target=Moments.of(target, target, weight, first_event), numbers=numbers, counts=counts
            )
        )

    def merge(self, left: Survey, right: Survey) -> Survey:
        counts = {name: known.merged(right.counts[name]) for name, known in left.counts.items()}
        numbers = {name: known.merged(right.numbers[name]) for name, known in left.numbers.items()}
        return self._within_limits(
            Survey(
                offered=left.offered + right.offered,
                target=left.target.merged(right.target),
                numbers=numbers,
                counts=counts,
            )
        )

    def _within_limits(self, survey: Survey) -> Survey:
        for term in self.terms:
            if term.name in survey.counts:
                limit = "levels" if term.kind == "category" else "parameters"
                enforce(
                    limit, len(survey.counts[term.name].keys), f"Column {term.column!r} has too many distinct values"
                )
        return survey

    def revive(self, unpacked: Any) -> Survey:
        return Survey.model_validate(unpacked)


def _count_entries(term: Term, columns: Columns, rows: Array, weight: Array) -> Counts:
    pointers, keys, places, values = term.entries(columns)
    by_row = np.zeros(len(pointers) - 1)
    by_row[rows] = weight
    by_entry = np.repeat(by_row, np.diff(pointers))
    amounts = (by_entry * values != 0), by_entry * values, by_entry * values**2
    return Counts.of(keys, np.column_stack([np.bincount(places, amount, len(keys)) for amount in amounts]))
