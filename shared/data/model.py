"""A fitted model as it is stored, and predictions from it."""

import threading

import numpy as np
import pyarrow as pa
from cachetools import LRUCache, cached

from thalweg.shared.data import cells
from thalweg.shared.data.encoding import Encoding, Number
from thalweg.shared.errors import Invalid, listing
from thalweg.shared.records import Array, Record, pack, unpack
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.model import Parameters, Predictions
from thalweg.shared.store import models
from thalweg.shared.store.blobs import Blobs
from thalweg.shared.store.stores import Store

_CACHED_COEFFICIENTS = 4_000_000


class FittedModel(Record):
    encoding: Encoding
    coefficients: Array  # in the data's units, in the order of `encoding.names`
    shown: Array  # false for reference levels, and for the intercept of a model without one
    reference: dict[str, str]
    written: str  # the job as its user wrote it, in JSON, for children to inherit

    def save(self, blobs: Blobs, folder: str) -> None:
        with blobs.writing(f"{folder}/model") as file:
            file.write(pack(self))

    @property
    def written_spec(self) -> JobSpec:
        return JobSpec.model_validate_json(self.written)

    def parameters(self) -> Parameters:
        encoding, classes = self.encoding, self.encoding.target.classes
        coefficients = {encoding.names[0]: float(self.coefficients[0])} if self.shown[0] else {}
        scales = {}
        for feature in encoding.features:
            span = encoding.spans[feature.name]
            values = zip(self.coefficients[span].tolist(), feature.spreads.tolist(), strict=True)
            for name, shown, (value, spread) in zip(feature.coefficients, self.shown[span], values, strict=True):
                if shown:
                    coefficients[name], scales[name] = value, spread
        return Parameters(coefficients=coefficients, scales=scales, positive=classes[1] if classes else None)

    def predict(self, rows: pa.RecordBatch) -> Predictions:
        margin, warnings = self._margins(rows)
        if len(overflowed := np.flatnonzero(~np.isfinite(margin))):
            raise Invalid("overflow", f"Row {overflowed[0] + 1} holds a number that is infinite or too large.")
        if not (classes := self.encoding.target.classes):
            return Predictions(predictions=margin.tolist(), probabilities=None, warnings=warnings)
        return Predictions(
            predictions=[classes[positive] for positive in (margin > 0).tolist()],
            probabilities={
                str(cells.label_of(label)): np.exp(-np.logaddexp(0, sign * margin)).tolist()
                for label, sign in zip(classes, (1, -1), strict=True)
            },
            warnings=warnings,
        )

    @np.errstate(over="ignore", invalid="ignore")
    def _margins(self, rows: pa.RecordBatch) -> tuple[Array, list[Notice]]:
        margin, warnings = np.full(len(rows), self.coefficients[0]), []
        if not rows.num_columns:
            return margin, []
        held = set(rows.schema.names)
        if absent := [feature.name for feature in self.encoding.features if feature.name not in held]:
            raise Invalid("missing_column", f"The model needs columns that `data` lacks: {listing(absent)}.")
        for feature in self.encoding.features:
            column, weights = rows.column(feature.name), self.coefficients[self.encoding.spans[feature.name]]
            if isinstance(feature, Number):
                margin += weights @ np.array(feature.filled(_numbers(feature, column)))
                continue
            places = feature.places(column)
            margin += np.append(weights, 0.0)[places]
            if unseen := int((places < 0).sum()):
                message = f"{unseen:,} of the rows have a level of {feature.name!r} that training did not see"
                warnings.append(Notice(code="unseen_level", message=f"{message}; it contributes nothing."))
        return margin, warnings


def load_model(store: Store, id: str) -> FittedModel:
    return _read(store.blobs, models.folder_of(store, id))


@cached(LRUCache(_CACHED_COEFFICIENTS, lambda model: 1000 + len(model.coefficients)), lock=threading.Lock())
def _read(blobs: Blobs, folder: str) -> FittedModel:
    return FittedModel.model_validate(unpack(blobs.read(f"{folder}/model")))


def _numbers(feature: Number, column: pa.Array) -> Array:
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if feature.kind == "number" and not cells.is_text(column):
        return cells.as_floats(column)
    parse = cells.parse_numbers if feature.kind == "number" else cells.parse_times
    text = column.cast(pa.string())
    if (parsed := parse(text)) is not None:
        return cells.as_floats(parsed)
    low, high = 0, len(text)  # halve the rows until the first one that cannot be read is found
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if parse(text[:middle]) is None else (middle, high)
    expected = "a number" if feature.kind == "number" else "a date such as 2024-01-31"
    raise Invalid("bad_cell", f"Column {feature.name!r}, row {low + 1}: {text[low].as_py()[:80]!r} is not {expected}.")
