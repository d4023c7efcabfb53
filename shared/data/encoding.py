"""How columns become what a model multiplies. It is stored with the model."""

from functools import cached_property
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from thalweg.shared.data import cells
from thalweg.shared.records import Array, Record
from thalweg.shared.spec.base import Label

INTERCEPT = "(intercept)"


class Target(Record):
    name: str
    positive: list[str] | None = None  # folded labels of the event; None for a number
    missing: list[str] = []
    classes: list[Label] | None = None

    def values(self, column: pa.Array) -> Array:
        """float64, with NaN for rows to leave out."""
        if self.positive is None:
            return cells.as_floats(column)
        labels, places = cells.as_labels(column)
        folded = [label and label.casefold() for label in labels]
        by_label = [np.nan if not key or key in self.missing else key in self.positive for key in folded]
        return np.asarray(np.array(by_label, np.float64).take(places))


class Number(Record):
    """Encoded as (value - centre) / scale, with `fill` and a 0/1 indicator where it is missing."""

    kind: Literal["number", "datetime"]
    name: str
    fill: float
    mean: float
    spread: float
    centre: float
    scale: float
    indicator: bool
    missing_share: float

    @property
    def coefficients(self) -> list[str]:
        return [self.name, f"{self.name}:missing"] if self.indicator else [self.name]

    @property
    def means(self) -> Array:
        return np.array([self.mean, self.missing_share][: 1 + self.indicator])

    @property
    def spreads(self) -> Array:
        return np.array([self.spread, np.sqrt(self.missing_share * (1 - self.missing_share))][: 1 + self.indicator])

    def filled(self, values: Array) -> list[Array]:
        """What each coefficient multiplies, in the data's units."""
        missing = np.isnan(values)
        return [np.where(missing, self.fill, values) if missing.any() else values, missing][: 1 + self.indicator]


class Category(Record):
    """Encoded as the place of its level, never one-hot."""

    kind: Literal["category"] = "category"
    name: str
    levels: list[str | None]  # sorted; None, for missing, comes last
    means: Array  # each level's share of the rows

    @cached_property
    def coefficients(self) -> list[str]:
        return [f"{self.name}:missing" if level is None else f"{self.name}={level}" for level in self.levels]

    @property
    def spreads(self) -> Array:
        return np.sqrt(self.means * (1 - self.means))

    @cached_property
    def _places(self) -> dict[str | None, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def places(self, column: pa.Array) -> Array:
        """Each cell's level, or -1 for one that training did not see."""
        labels, places = cells.as_labels(column)
        known = self._places
        return np.asarray(np.array([known.get(label, -1) for label in labels], np.int32).take(places))


Feature = Annotated[Number | Category, Field(discriminator="kind")]


class Encoding(Record):
    target: Target
    features: list[Feature]  # in the table's order

    @cached_property
    def numbers(self) -> list[Number]:
        return [feature for feature in self.features if isinstance(feature, Number)]

    @cached_property
    def categories(self) -> list[Category]:
        """Narrow ones first, since the first parameters get a full curvature matrix."""
        found = [feature for feature in self.features if isinstance(feature, Category)]
        return sorted(found, key=lambda category: len(category.levels))

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each feature's parameters are."""
        spans, start = {}, 1
        for feature in self.numbers + self.categories:
            spans[feature.name] = slice(start, start := start + len(feature.coefficients))
        return spans

    @cached_property
    def names(self) -> list[str]:
        """The name of each parameter."""
        return [INTERCEPT, *(name for feature in self.numbers + self.categories for name in feature.coefficients)]

    @property
    def dense(self) -> int:
        """Columns of numbers in a shard."""
        return sum(1 + number.indicator for number in self.numbers)

    @cached_property
    def _centres_and_scales(self) -> tuple[Array, Array]:
        centres, scales = np.zeros(len(self.names)), np.ones(len(self.names))
        for number in self.numbers:
            place = self.spans[number.name].start
            centres[place], scales[place] = number.centre, number.scale
        return centres, scales

    def coefficients(self, parameters: Array) -> Array:
        """From the shards' coordinates to the data's units."""
        centres, scales = self._centres_and_scales
        coefficients: Array = parameters / scales
        coefficients[0] -= coefficients @ centres
        return coefficients

    def parameters(self, coefficients: Array) -> Array:
        centres, scales = self._centres_and_scales
        parameters: Array = coefficients * scales
        parameters[0] += coefficients @ centres
        return parameters
