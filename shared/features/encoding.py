"""How terms become the inputs that a model multiplies. It is stored with the model."""

from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import scipy  # which imports its parts on first use
from pydantic import Field

from thalweg.shared.features.term import Columns, Response, Term
from thalweg.shared.records import Array, Record
from thalweg.shared.spec.dataset import ColumnType
from thalweg.shared.tables.cells import coded

INTERCEPT = "(intercept)"


class _Feature(Record):
    term: Term
    means: Array  # of each of its inputs, over the training rows
    spreads: Array

    @property
    def name(self) -> str:
        return self.term.name

    @property
    def width(self) -> int:
        return len(self.means)

    def names_at(self, places: Iterable[int]) -> list[str]:
        raise NotImplementedError

    @cached_property
    def coefficients(self) -> list[str]:
        return self.names_at(range(self.width))

    @property
    def keys(self) -> pa.Array:
        """What tells its inputs apart, from one model to the next."""
        raise NotImplementedError

    def _among(self, keys: pa.Array) -> Array:
        """Like `places_among`, but it does not go through all of its own keys for the sake of a few."""
        if len(keys) > max(self.width / 8, 1000):
            return places_among(keys, self.keys)
        known = self._places
        return np.array([known.get(key, -1) for key in keys.to_pylist()], np.int32)

    @cached_property
    def _places(self) -> dict[object, int]:
        return {key: place for place, key in enumerate(self.keys.to_pylist())}


class Number(_Feature):
    """Encoded as (value - centre) / scale. A missing one is `fill`, and has a 0/1 input of its own if any was seen."""

    form: Literal["number"] = "number"
    fill: float
    centre: float = 0.0
    scale: float = 1.0

    def names_at(self, places: Iterable[int]) -> list[str]:
        return [self.term.level_name(None) if place else self.name for place in places]

    @property
    def keys(self) -> pa.Array:
        return pa.array(range(self.width))

    def filled(self, values: Array) -> list[Array]:
        """What each coefficient multiplies, in the data's units."""
        missing = np.isnan(values)
        return [np.where(missing, self.fill, values) if missing.any() else values, missing][: self.width]


class Category(_Feature):
    """Encoded as the place of its level, never one-hot."""

    form: Literal["category"] = "category"
    levels: list[str | None]  # sorted; None, for missing, comes last

    def names_at(self, places: Iterable[int]) -> list[str]:
        return [self.term.level_name(self.levels[place]) for place in places]

    @cached_property
    def keys(self) -> pa.Array:
        return pa.array(self.levels, pa.string())

    def places(self, columns: Columns) -> tuple[Array, Array]:
        """For each label, its level, or -1 if training did not see it; and each cell's label."""
        labels, places = self.term.labels(columns)
        return self._among(labels), places


class Bag(_Feature):
    """Words or sparse indices, encoded as CSR."""

    form: Literal["bag"] = "bag"
    vocabulary: Array | list[str]

    def names_at(self, places: Iterable[int]) -> list[str]:
        if isinstance(self.vocabulary, list):
            return [f"{self.name}[{self.vocabulary[place]}]" for place in places]
        return list(map(str, self.vocabulary[list(places)].tolist()))

    @cached_property
    def keys(self) -> pa.Array:
        return pa.array(self.vocabulary, pa.string() if isinstance(self.vocabulary, list) else pa.int64())

    def matrix(self, columns: Columns, start: int, inputs: int) -> "scipy.sparse.csr_array":
        """As the inputs from `start` on, without what training did not see."""
        pointers, keys, places, values = self.term.entries(columns)
        places = self._among(keys).take(places)
        if (places < 0).any():
            pointers, places, values = (
                np.append(0, np.cumsum(places >= 0))[pointers],
                places[places >= 0],
                values[places >= 0],
            )
        return scipy.sparse.csr_array((values, places + start, pointers.astype(np.int32)), (len(pointers) - 1, inputs))


def places_among(keys: pa.Array, known: pa.Array) -> Array:
    """-1 for a key that is not among them."""
    distinct, places = coded(pa.concat_arrays([keys, known]))
    found = np.full(len(distinct), -1, np.int32)
    found[places[len(keys) :]] = np.arange(len(known))
    return found.take(places[: len(keys)])


Feature = Annotated[Number | Category | Bag, Field(discriminator="form")]


class Encoding(Record):
    response: Response
    features: list[Feature]  # in the table's order

    @cached_property
    def ordered(self) -> list[Feature]:
        """As their inputs are. Narrow ones come first, since the first inputs get a full curvature matrix."""
        return sorted(self.features, key=lambda feature: -1 if isinstance(feature, Number) else feature.width)

    @cached_property
    def numbers(self) -> list[Number]:
        return [feature for feature in self.ordered if isinstance(feature, Number)]

    @cached_property
    def categories(self) -> list[Category]:
        return [feature for feature in self.ordered if isinstance(feature, Category)]

    @cached_property
    def bags(self) -> list[Bag]:
        return [feature for feature in self.ordered if isinstance(feature, Bag)]

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each feature's inputs are."""
        spans, start = {}, 1
        for feature in self.ordered:
            spans[feature.name] = slice(start, start := start + feature.width)
        return spans

    @cached_property
    def names(self) -> list[str]:
        """Of each input. Slow for a wide model, and so kept out of a fit's usual path."""
        return [INTERCEPT, *(name for feature in self.ordered for name in feature.coefficients)]

    @cached_property
    def inputs(self) -> int:
        return 1 + sum(feature.width for feature in self.features)

    @cached_property
    def dense(self) -> int:
        """Columns of numbers in a shard."""
        return sum(number.width for number in self.numbers)

    @cached_property
    def reads(self) -> dict[str, ColumnType]:
        """The columns that a prediction needs."""
        offsets: dict[str, ColumnType] = {
            name: "number" for name in (self.response.offset, self.response.exposure) if name is not None
        }
        return {name: kind for feature in self.features for name, kind in feature.term.reads.items()} | offsets

    @cached_property
    def means(self) -> Array:
        """Of each input, in the data's units."""
        return np.concatenate([[1], *(feature.means for feature in self.ordered)])

    @cached_property
    def spreads(self) -> Array:
        return np.concatenate([[0], *(feature.spreads for feature in self.ordered)])

    @cached_property
    def recipes(self) -> Array:
        """Of the numbers, for `kernels.deal_numbers`."""
        return np.array([(self.spans[n.name].start - 1, n.width - 1, n.fill, n.centre, n.scale) for n in self.numbers])

    @cached_property
    def _centres_and_scales(self) -> tuple[Array, Array]:
        centres, scales = np.zeros(1 + self.dense), np.ones((1 + self.dense, 1))
        for number in self.numbers:
            place = self.spans[number.name].start
            centres[place], scales[place] = number.centre, number.scale
        return centres, scales

    def coefficients(self, parameters: Array) -> Array:
        """A first layer [input, output], from the shards' coordinates to the data's units."""
        (centres, scales), coefficients = self._centres_and_scales, parameters.copy()
        coefficients[: len(scales)] /= scales
        coefficients[0] -= centres @ coefficients[: len(scales)]
        return coefficients

    def parameters(self, coefficients: Array) -> Array:
        (centres, scales), parameters = self._centres_and_scales, coefficients.copy()
        parameters[0] += centres @ coefficients[: len(scales)]
        parameters[: len(scales)] *= scales
        return parameters
