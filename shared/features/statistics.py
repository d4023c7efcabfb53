"""Statistics of a job's rows, summed over the table's parts in a fixed order."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from thalweg.shared.features import kernels
from thalweg.shared.features.term import Columns, Response, Split, Term, number_blocks
from thalweg.shared.limits import enforce
from thalweg.shared.records import Array, Record
from thalweg.shared.store.blobs.base import Blobs
from thalweg.shared.tables.cells import coded
from thalweg.shared.tables.table import Table

_MOST_GROUPS = 32


class Moments(NamedTuple):
    """Of a column's values that are not missing. Events are rows whose target is above 0."""

    rows: int
    events: int
    weight: float
    mean: float
    squares: float  # of deviations from the mean
    target_mean: float
    products: float  # of its deviations and the target's
    lows: Sequence[float]  # among other rows, and among events
    highs: Sequence[float]

    @classmethod
    def of(cls, fields: list[Any]) -> "Moments":
        return cls._make([int(fields[0]), int(fields[1]), *fields[2:7], fields[7:9], fields[9:]])

    @property
    def is_constant(self) -> bool:
        return min(self.lows) >= max(self.highs) or not self.squares

    @property
    def variance(self) -> float:
        return 0.0 if self.is_constant else self.squares / self.weight


_FIELDS = 11


def _merged_moments(left: Array, right: Array) -> Array:
    """[column, field]"""
    merged = left + right
    (_, _, weight, mean, _, target_mean), theirs = left.T[:6], right.T
    share = theirs[2] / np.maximum(merged[:, 2], math.ulp(0))
    shift, target_shift = theirs[3] - mean, theirs[5] - target_mean
    merged[:, 3], merged[:, 5] = mean + shift * share, target_mean + target_shift * share
    merged[:, 4] += weight * share * shift * shift
    merged[:, 6] += weight * share * shift * target_shift
    merged[:, 7:9], merged[:, 9:] = np.minimum(left, right)[:, 7:9], np.maximum(left, right)[:, 9:]
    return np.asarray(merged)


class Counts(Record):
    """Sums by level, word or index.

    For a level: its weight, then its rows in each group of the target (events or not, or classes).
    For the others: the rows that hold it, and the weighted sums of its value and of that squared.
    """

    packed_keys: Array  # Arrow's bytes, which spares making a Python string of each
    are_indices: bool
    sums: Array

    @classmethod
    def of(cls, keys: pa.Array, sums: Array) -> "Counts":
        """With repeated keys merged, and those of no row left out."""
        distinct, places = coded(keys)
        merged = np.zeros((len(distinct), sums.shape[1]))
        kernels.add_rows(merged, places, sums)
        held = np.flatnonzero(merged[:, 0] > 0)
        packed = np.frombuffer(pa.record_batch([distinct.take(held)], [""]).serialize(), np.uint8)
        return cls(packed_keys=packed, are_indices=keys.type == pa.int64(), sums=merged.take(held, axis=0))

    @property
    def keys(self) -> pa.Array:
        schema = pa.schema([("", pa.int64() if self.are_indices else pa.string())])
        return pa.ipc.read_record_batch(pa.py_buffer(self.packed_keys), schema).column(0)

    def merged(self, other: "Counts") -> "Counts":
        return Counts.of(pa.concat_arrays([self.keys, other.keys]), np.vstack([self.sums, other.sums]))


class Survey(Record):
    """Of the rows that have a target and a weight."""

    offered: int  # rows, with or without those
    kept: list[int]  # rows with them, in each part
    names: list[str]  # of the numbers
    moments: Array  # [the target and then each number, field]
    counts: dict[str, Counts]

    @cached_property
    def target(self) -> Moments:
        return Moments.of(self.moments[0].tolist())

    @cached_property
    def numbers(self) -> dict[str, Moments]:
        return dict(zip(self.names, map(Moments.of, self.moments[1:].tolist()), strict=True))

    def joined(self, other: "Survey") -> "Survey":
        """With the numbers of another survey of the same rows."""
        moments = np.vstack([self.moments, other.moments[1:]])
        return Survey(
            offered=self.offered, kept=self.kept, names=self.names + other.names, moments=moments, counts=self.counts
        )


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
        left_out = np.isnan(target)
        target, weight = np.where(left_out, 0, target), np.where(left_out, 0, 1.0 if weight is None else weight)
        numbers = [term for term in self.terms if term.is_numeric]
        moments = np.empty((1 + len(numbers), _FIELDS))
        kernels.measure(target[None], target, weight, moments[:1])
        for run, block in number_blocks(numbers, columns, len(target)):
            kernels.measure(block, target, weight, moments[1:][run])
        classes = self.response.target.outputs if self.response.target.is_multiclass else 0
        groups = min(classes, _MOST_GROUPS) or 2
        group = target.astype(np.int32) % groups if classes else (target > 0).astype(np.int32)
        counts = {term.name: _count(term, columns, weight, group, groups) for term in self.terms if not term.is_numeric}
        return self._within_limits(
            Survey(
                offered=offered,
                kept=[int(moments[0, 0])],
                names=[term.name for term in numbers],
                moments=moments,
                counts=counts,
            )
        )

    def merge(self, left: Survey, right: Survey) -> Survey:
        counts = {name: known.merged(right.counts[name]) for name, known in left.counts.items()}
        moments = _merged_moments(left.moments, right.moments)
        return self._within_limits(
            left.replace(
                offered=left.offered + right.offered, kept=left.kept + right.kept, moments=moments, counts=counts
            )
        )

    def _within_limits(self, survey: Survey) -> Survey:
        for term in self.terms:
            if term.name in survey.counts:
                limit = "levels" if term.kind == "category" else "parameters"
                enforce(
                    limit, len(survey.counts[term.name].sums), f"Column {term.column!r} has too many distinct values"
                )
        return survey

    def revive(self, unpacked: Any) -> Survey:
        return Survey.model_validate(unpacked)


def _count(term: Term, columns: Columns, weight: Array, group: Array, groups: int) -> Counts:
    if term.kind == "category":
        keys, places = term.labels(columns)
        kernels.count_levels(places, group, weight, sums := np.zeros((len(keys), 1 + groups)))
    else:
        pointers, keys, places, values = term.entries(columns)
        kernels.count_entries(pointers, places, values, weight, sums := np.zeros((len(keys), 3)))
    return Counts.of(keys, sums)
