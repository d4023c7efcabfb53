"""Statistics of a job's rows: summed over the table's parts in a fixed order, and made into an encoding."""

import itertools
import math
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from thalweg.shared.data import cells
from thalweg.shared.data.encoding import INTERCEPT, Category, Encoding, Feature, Number, Target
from thalweg.shared.data.model import FittedModel
from thalweg.shared.data.plan import Plan, too_many_levels
from thalweg.shared.data.profile import MOST_LEVELS
from thalweg.shared.data.table import Table
from thalweg.shared.errors import Invalid
from thalweg.shared.records import Array, Record
from thalweg.shared.spec.dataset import ColumnType
from thalweg.shared.store.blobs import Blobs


class Moments(Record):
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0  # of deviations from the mean
    lows: tuple[float, float] = (math.inf, math.inf)  # among other rows, and among events
    highs: tuple[float, float] = (-math.inf, -math.inf)
    events: int = 0

    @classmethod
    def of(cls, values: Array, first_event: int) -> "Moments":
        """Of values in which the events come last."""
        groups = [values[:first_event], values[first_event:]]
        if math.isnan(total := float(values.sum())):
            groups = [group[~np.isnan(group)] for group in groups]
            values = np.concatenate(groups)
            total = float(values.sum())
        if not len(values):
            return cls()
        deviations = values - total / len(values)
        return cls(
            count=len(values),
            mean=total / len(values),
            squares=float(deviations @ deviations),
            lows=tuple(group.min(initial=math.inf) for group in groups),
            highs=tuple(group.max(initial=-math.inf) for group in groups),
            events=len(groups[1]),
        )

    def merged(self, other: "Moments") -> "Moments":
        if not (self.count and other.count):
            return self if self.count else other
        count, shift = self.count + other.count, other.mean - self.mean
        return Moments(
            count=count,
            mean=self.mean + shift * other.count / count,
            squares=self.squares + other.squares + shift * shift * self.count * other.count / count,
            lows=tuple(map(min, self.lows, other.lows)),
            highs=tuple(map(max, self.highs, other.highs)),
            events=self.events + other.events,
        )

    @property
    def is_constant(self) -> bool:
        return min(self.lows) >= max(self.highs) or not self.squares


class Levels(Record):
    labels: list[str | None]
    counts: Array  # [level, (rows, events)]

    @classmethod
    def of(cls, labels: list[str | None], counts: Array) -> "Levels":
        """With repeated labels merged, and those of no row left out."""
        used = np.flatnonzero(counts[:, 0])
        places: dict[str | None, int] = {}
        merged_into = [places.setdefault(labels[index], len(places)) for index in used.tolist()]
        merged = np.zeros((len(places), 2), np.int64)
        np.add.at(merged, merged_into, counts[used])
        return cls(labels=list(places), counts=merged)

    def merged(self, other: "Levels") -> "Levels":
        return Levels.of(self.labels + other.labels, np.vstack([self.counts, other.counts]))


class Survey(Record):
    """Of the rows that have a target."""

    target: Moments
    numbers: dict[str, Moments]
    levels: dict[str, Levels]


class SurveyParts(Record):
    kind: Literal["survey"] = "survey"
    table: Table
    target: Target
    features: dict[str, ColumnType]

    @property
    def units(self) -> int:
        return self.table.parts

    def run(self, part: int, blobs: Blobs) -> Survey:
        columns = self.table.read(blobs, part, [self.target.name, *self.features])
        target = self.target.values(columns[self.target.name])
        is_event = target == 1 if self.target.positive is not None else np.zeros(len(target), bool)
        others = np.flatnonzero(~np.isnan(target) & ~is_event)
        order, first_event = np.concatenate([others, np.flatnonzero(is_event)]), len(others)
        numbers, levels = {}, {}
        for name, kind in self.features.items():
            if kind == "category":
                levels[name] = _count_levels(columns[name], order, first_event)
            else:
                numbers[name] = Moments.of(cells.as_floats(columns[name]).take(order), first_event)
        return Survey(target=Moments.of(target.take(order), first_event), numbers=numbers, levels=levels)

    def merge(self, left: Survey, right: Survey) -> Survey:
        levels = {name: known.merged(right.levels[name]) for name, known in left.levels.items()}
        for name, known in levels.items():
            if len(known.labels) > MOST_LEVELS:
                raise too_many_levels(name)
        numbers = {name: known.merged(right.numbers[name]) for name, known in left.numbers.items()}
        return Survey(target=left.target.merged(right.target), numbers=numbers, levels=levels)

    def revive(self, unpacked: Any) -> Survey:
        return Survey.model_validate(unpacked)


def _count_levels(column: pa.Array, order: Array, first_event: int) -> Levels:
    labels, places = cells.as_labels(column)
    places = places.take(order)
    counts = [np.bincount(group, minlength=len(labels)) for group in (places, places[first_event:])]
    return Levels.of(labels, np.stack(counts, axis=1))


def encoding_of(plan: Plan, survey: Survey, parent: FittedModel | None) -> Encoding:
    """A child keeps its parent's fill values and levels, so that it starts as the same function."""
    spec, rows, name = plan.spec, survey.target.count, plan.target.name
    if not rows:
        raise Invalid("no_target_values", f"The target {name!r} is missing in every row.")
    if plan.target.positive is not None and survey.target.events in (0, rows):
        which = "every" if survey.target.events else "no"
        raise Invalid("one_class", f"The target {name!r} is `positive` in {which} row; it needs two classes.")
    # `auto` is the same in any coordinates, so it always gets the ones that round best.
    scaled = spec.model.standardize or spec.optimizer.name == "auto"
    centred = scaled and spec.model.intercept and INTERCEPT not in spec.freeze
    inherited = {feature.name: feature for feature in parent.encoding.features} if parent else {}
    features: list[Feature] = []
    for name, kind in plan.features.items():
        before = inherited.get(name)
        if kind == "category":
            features.append(
                _category(name, survey.levels[name], rows, before if isinstance(before, Category) else None)
            )
            continue
        number = _number(name, kind, survey.numbers[name], rows, before if isinstance(before, Number) else None)
        scale = (number.spread or abs(number.mean) or 1.0) if scaled else 1.0
        features.append(number.but(centre=number.mean if centred else 0.0, scale=scale))
    encoding = Encoding(target=plan.target, features=features)
    if len(set(encoding.names)) < len(encoding.names):
        names = sorted(encoding.names)
        twice = next(name for name, following in itertools.pairwise(names) if name == following)
        raise Invalid("name_clash", f"Two coefficients would both be named {twice!r}. Rename one of the columns.")
    return encoding


def _number(
    name: str, kind: Literal["number", "datetime"], moments: Moments, rows: int, before: Number | None
) -> Number:
    if moments.count and moments.is_constant:
        moments = moments.but(mean=min(moments.lows), squares=0.0)  # exactly, without the sum's rounding
    fill = before.fill if before else moments.mean
    filled = moments.merged(Moments(count=rows - moments.count, mean=fill))
    return Number(
        kind=kind,
        name=name,
        fill=fill,
        mean=filled.mean,
        spread=math.sqrt(filled.squares / rows),
        centre=0.0,
        scale=1.0,
        indicator=0 < moments.count < rows or (before is not None and before.indicator),
        missing_share=1 - moments.count / rows,
    )


def _category(name: str, found: Levels, rows: int, before: Category | None) -> Category:
    counts = dict(zip(found.labels, found.counts[:, 0].tolist(), strict=True))
    labels = {*counts, *(before.levels if before else [])}
    levels: list[str | None] = [*cells.sorted_labels({label for label in labels if label is not None})]
    levels += [None] * (None in labels)
    return Category(name=name, levels=levels, means=np.array([counts.get(level, 0) for level in levels]) / rows)
