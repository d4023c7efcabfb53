"""Terms whose value is a bag: a few keys out of many, each with a number."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.features.expressions import Bag, SumOverBag
from thalweg.shared.features.statistics import Statistics
from thalweg.shared.features.term import AS_TERM, Feature, Term
from thalweg.shared.features.vocabulary import Vocabulary, places_among
from thalweg.shared.learn.architecture import Scaling
from thalweg.shared.learn.expressions import Expression
from thalweg.shared.records import Array


class BagFeature(Feature):
    """It has an input for each key. Shards hold them as sparse rows (CSR)."""

    term: Annotated["BagTerm", AS_TERM]
    keys: Array | list[str]  # sorted

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.keys)

    def names_at(self, places: Iterable[int]) -> list[str]:
        keys = self.keys
        chosen = [keys[place] for place in places] if isinstance(keys, list) else keys[list(places)].tolist()
        return list(map(self.term.key_name, chosen))

    def contribution(self, weights: Array) -> Expression:
        return SumOverBag(self.term.value, self.vocabulary, weights)

    def is_valid(self) -> bool:
        keys = self.keys
        if not isinstance(keys, list) and (keys.ndim != 1 or keys.dtype != np.int64 or (keys < 0).any()):
            return False
        return super().is_valid() and self.vocabulary.keys.type == self.term.key_type


class BagTerm(Term):
    feature_type = BagFeature
    key_type: ClassVar[pa.DataType]  # string or int64

    @property
    @abstractmethod
    def value(self) -> Bag: ...

    @property
    def unit(self) -> object:
        return self.kind

    @abstractmethod
    def key_name(self, key: Any) -> str:
        """Return the name of a key's coefficient."""

    def fit(self, statistics: Statistics, parent: BagFeature | None, scaling: Scaling) -> BagFeature:
        found = statistics.counts[self.name]
        keys, sums = found.keys, found.sums
        if parent:
            absent = parent.vocabulary.keys.filter(places_among(parent.vocabulary.keys, keys) < 0)
            keys, sums = pa.concat_arrays([keys, absent]), np.pad(sums, ((0, len(absent)), (0, 0)))
        are_words = self.key_type == pa.string()
        order = pc.sort_indices(keys).to_numpy() if are_words else np.argsort(keys.to_numpy())
        means, squares = sums.T[1:, order] / statistics.target.weight
        ordered = keys.take(order).to_pylist() if are_words else keys.to_numpy()[order]
        return BagFeature(term=self, keys=ordered, means=means, spreads=np.sqrt(np.maximum(squares - means**2, 0)))
