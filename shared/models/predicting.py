"""Predictions of a fitted model."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy  # which imports its parts on first use

from thalweg.shared.errors import Invalid, listing
from thalweg.shared.features.encoding import Category, Encoding, Number
from thalweg.shared.features.term import Columns
from thalweg.shared.learn.activations import ACTIVATIONS
from thalweg.shared.models.model import FittedModel, Map
from thalweg.shared.readers import arrays
from thalweg.shared.readers.libsvm import SPARSE, parse_pairs
from thalweg.shared.records import Array
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.dataset import ColumnType
from thalweg.shared.spec.model import Predictions
from thalweg.shared.tables import cells, dates

_NEIGHBOURS = 10


class Predicted(NamedTuple):
    values: Array  # a number, a class's place, or a place on the map
    probabilities: dict[str, Array] | None
    unseen: Counter[str]  # rows with a level that training did not see, by feature


def predict(model: FittedModel, columns: Columns, rows: int) -> Predicted:
    """From columns of the types that the model reads."""
    with np.errstate(over="ignore", invalid="ignore"):
        margin, unseen = first_layer(model.encoding, model.layers[0], columns, rows)
        activation = ACTIVATIONS[model.written_spec.model.activation] if len(model.layers) > 1 else None
        for layer in model.layers[1:]:
            margin = activation(margin) @ layer[1:] + layer[0]  # type: ignore[misc]
        if model.encoding.response.has_offset:
            margin += model.encoding.response.offsets(columns, rows)[:, None]
        margin = np.exp(margin) if model.link == "log" else margin
    if not (finite := np.isfinite(margin)).all():
        cause = (
            "a number that is infinite or too large"
            + ", or no usable offset or exposure" * model.encoding.response.has_offset
        )
        raise Invalid("overflow", f"Row {finite.all(axis=1).argmin() + 1} holds {cause}.")
    if model.map:
        return Predicted(place_on(model.map, margin), None, unseen)
    expit = scipy.special.expit
    if not model.classes:
        return Predicted(expit(margin[:, 0]) if model.link == "logit" else margin[:, 0], None, unseen)
    if model.link == "softmax":
        chosen, chances = margin.argmax(axis=1), list(scipy.special.softmax(margin, axis=1).T)
    else:
        chosen, chances = (margin[:, 0] > 0).astype(np.intp), [expit(-margin[:, 0]), expit(margin[:, 0])]
    labels = [str(cells.label_of(label)) for label in model.classes]
    return Predicted(chosen, dict(zip(labels, chances, strict=True)) if model.link != "sign" else None, unseen)


def first_layer(encoding: Encoding, layer: Array, columns: Columns, rows: int) -> tuple[Array, Counter[str]]:
    margin, unseen = layer[:1].repeat(rows, axis=0), Counter[str]()
    numbers: list[Array] = []
    for feature in encoding.ordered:
        weights = layer[encoding.spans[feature.name]]
        if isinstance(feature, Number):
            numbers += feature.filled(feature.term.numbers(columns))
        elif isinstance(feature, Category):
            levels, labels = feature.places(columns)
            levels = levels.take(labels)
            found = weights.take(levels, axis=0)
            if count := np.count_nonzero(is_unseen := levels < 0):
                found[is_unseen], unseen[feature.name] = 0, int(count)
            margin += found
        else:
            margin += feature.matrix(columns, 0, feature.width) @ weights
    if numbers:
        margin += np.array(numbers).T @ layer[1 : 1 + len(numbers)]
    return margin, unseen


def place_on(map: Map, points: Array) -> Array:
    """Among its nearest rows: on one that it equals, and otherwise at their median, which stays in a cluster."""
    count, placed = min(_NEIGHBOURS, len(map.points)), [np.empty((0, 2))]
    known = map.points.astype(np.float64)
    lengths, step = np.einsum("ij,ij->i", known, known), max(1, 2**23 // len(known))
    for block in (points[start : start + step] for start in range(0, len(points), step)):
        near = np.argpartition(lengths - 2 * block @ known.T, count - 1, axis=1)[:, :count]
        distances = np.square(known[near] - block[:, None]).sum(axis=2)
        nearest = map.positions[near[np.arange(len(block)), distances.argmin(axis=1)]]
        is_same = distances.min(axis=1) <= 1e-6 * distances.max(axis=1)
        placed.append(np.where(is_same[:, None], nearest, np.median(map.positions[near], axis=1)))
    return np.concatenate(placed)


def unseen_warnings(unseen: Counter[str]) -> list[Notice]:
    return [
        Notice(
            code="unseen_level",
            message=f"{count:,} of the rows have a level of {name!r} that training did not see; it counts as 0.",
        )
        for name, count in unseen.items()
    ]


def predict_inline(model: FittedModel, batch: pa.RecordBatch) -> Predictions:
    columns, reads = dict(zip(batch.schema.names, batch.columns, strict=True)), model.encoding.reads
    for name, kind in reads.items():
        if not len(batch):
            columns[name] = pa.nulls(0)
        elif kind == "sparse" and name not in columns:
            columns[name] = _from_index_columns(columns, name)
    if absent := [name for name in reads if name not in columns]:
        raise Invalid("missing_column", f"The model needs columns that `data` lacks: {listing(absent)}.")
    formats = {feature.name: feature.term.date_format for feature in model.encoding.numbers}
    values, chances, unseen = predict(
        model, {name: _typed(name, columns[name], kind, formats.get(name)) for name, kind in reads.items()}, len(batch)
    )
    return Predictions.model_construct(
        predictions=[model.classes[place] for place in values.tolist()] if model.classes else values.tolist(),
        probabilities={label: chance.tolist() for label, chance in chances.items()} if chances else None,
        warnings=unseen_warnings(unseen),
    )


def _from_index_columns(columns: Columns, name: str) -> pa.Array:
    """Rows such as {"3": 0.5, "17": 1}."""
    pairs = [
        pc.binary_join_element_wise(index, column.cast(pa.string()), ":").fill_null("")
        for index, column in columns.items()
        if index.isdigit()
    ]
    if not pairs:
        raise Invalid(
            "missing_column", f'The model needs columns named by index, or {name!r} as text such as "3:0.5 17:1".'
        )
    return pc.binary_join_element_wise(*pairs, " ")


def _typed(name: str, column: pa.Array, kind: ColumnType, date_format: str | None) -> pa.Array:
    if kind == "sparse":
        return column if column.type == SPARSE else parse_pairs(column)
    if (
        kind in ("category", "text")
        or column.null_count == len(column)
        or (kind == "number" and not arrays.is_text(column))
    ):
        return column
    parse = cells.parse_numbers if kind == "number" else cells.parse_times
    text = column.cast(pa.string())
    if (parsed := parse(text)) is not None:
        return parsed
    fitting = dates.formats_that_fit(text, None) if kind == "datetime" else []
    for format in fitting if len(fitting) == 1 else [date_format] if date_format else []:  # else as in training
        if (parsed := dates.parse_dates(text, format)) is not None:
            return parsed
    low, high = 0, len(text)  # halve the rows until the first one that cannot be read is found
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if parse(text[:middle]) is None else (middle, high)
    expected = "a number" if kind == "number" else "a date such as 2024-01-31"
    raise Invalid("bad_cell", f"Column {name!r}, row {low + 1}: {text[low].as_py()[:80]!r} is not {expected}.")
