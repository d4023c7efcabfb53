"""A fitted model as it is stored."""

import threading
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # which imports its parts on first use
from cachetools import LRUCache, cached

from thalweg.shared.features.encoding import Encoding
from thalweg.shared.records import Array, Record, pack, unpack
from thalweg.shared.spec.base import Label
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.losses import LOSSES
from thalweg.shared.spec.model import Layer, Parameters
from thalweg.shared.spec.optimizer import Optimizer
from thalweg.shared.store.blobs.base import Blobs
from thalweg.shared.store.db import models
from thalweg.shared.store.store import Store
from thalweg.shared.tables.cells import label_of

_CACHED_BYTES = 256 * 2**20


class Uncertainty(Record):
    std_errors: Array  # like the first layer; 0 where a coefficient was not estimated
    degrees_of_freedom: int | None  # None where the dispersion is known


class Map(Record):
    """t-SNE's rows: on the axes of the first layer, and where they came to lie."""

    points: Array
    positions: Array


class FittedModel(Record):
    encoding: Encoding
    layers: list[Array]  # each [1 + input, output], with its bias first; the first in the data's units
    shown: Array  # by input: false for reference levels, and for the intercept of a model without one
    reference: dict[str, str] = {}
    loss: str
    shape: float = 0.0
    classes: list[Label] | None = None
    rows: int
    written: str  # the job as its user wrote it, in JSON, for children to inherit
    uncertainty: Uncertainty | None = None
    map: Map | None = None
    refit: Optimizer | None = None  # for a child of a network that `auto` fitted
    secants: Array | None = None  # [pair, (move, change in gradient), input]: spares a child the search for them

    def save(self, blobs: Blobs, folder: str) -> None:
        with blobs.writing(f"{folder}/model") as file:
            file.write(pack(self))

    def fields(self) -> dict[str, Any]:
        """As the model's row holds them."""
        return {"classes": self.classes, "columns": list(self.encoding.reads), "rows": self.rows}

    @cached_property
    def written_spec(self) -> JobSpec:
        return JobSpec.model_validate_json(self.written)

    @property
    def link(self) -> str:
        return LOSSES[self.loss].link

    def p_values(self) -> Array:
        assert self.uncertainty is not None
        with np.errstate(divide="ignore", invalid="ignore"):
            size = np.nan_to_num(np.abs(self.layers[0]) / self.uncertainty.std_errors)
        freedom = self.uncertainty.degrees_of_freedom
        return np.asarray(2 * (scipy.special.ndtr(-size) if freedom is None else scipy.special.stdtr(freedom, -size)))

    def listed_inputs(self) -> Array:
        """Those that are shown, in the table's order."""
        spans = [self.encoding.spans[feature.name] for feature in self.encoding.features]
        places = np.concatenate([[0], *(np.arange(span.start, span.stop) for span in spans)])
        return np.asarray(places[self.shown[places]])

    def by_name(self, matrix: Array, among: Array | None = None) -> Any:
        """Values of a linear model's coefficients by name; for softmax, one such map for each class."""
        listed, names = self.listed_inputs(), self.encoding.names
        maps = []
        for output, column in enumerate(matrix.T):
            places = listed if among is None else listed[among[listed, output]]
            maps.append(dict(zip([names[place] for place in places.tolist()], column[places].tolist(), strict=True)))
        return dict(zip(map(label_of, self.classes or []), maps, strict=True)) if len(maps) > 1 else maps[0]

    def parameters(self) -> Parameters:
        positive = self.classes[1] if self.classes and self.link != "softmax" else None
        if len(self.layers) > 1 or self.map:
            layers = [Layer(bias=layer[0].tolist(), weights=layer[1:].tolist()) for layer in self.layers]
            return Parameters(inputs=self.encoding.names[1:], layers=layers, positive=positive)
        spreads = self.encoding.spreads[:, None]
        found = {
            "coefficients": self.by_name(self.layers[0]),
            "scales": self.by_name(spreads, np.arange(len(spreads))[:, None] > 0),
        }
        if self.uncertainty:
            estimated = self.uncertainty.std_errors > 0
            found["std_errors"] = self.by_name(self.uncertainty.std_errors, estimated)
            found["p_values"] = self.by_name(self.p_values(), estimated)
        return Parameters(positive=positive, **found)


def load_model(store: Store, id: str) -> FittedModel:
    return _read(store.blobs, models.folder_of(store, id))[0]


@cached(LRUCache(_CACHED_BYTES, lambda found: 2**15 + 4 * found[1]), lock=threading.Lock())
def _read(blobs: Blobs, folder: str) -> tuple[FittedModel, int]:
    packed = blobs.path(f"{folder}/model").read_bytes()
    return FittedModel.model_validate(unpack(packed)), len(packed)
