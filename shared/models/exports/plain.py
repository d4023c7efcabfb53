"""Builds a linear model from coefficients by name, as another program would give them."""

import json
from collections.abc import Container
from typing import Any

import numpy as np

from thalweg.shared.features.categorical import CategoricalFeature
from thalweg.shared.features.encoding import INTERCEPT, Encoding
from thalweg.shared.features.numeric import NumericFeature
from thalweg.shared.features.response import Response, Target, class_key
from thalweg.shared.features.targets import as_written
from thalweg.shared.features.term import Feature, parse_input_name
from thalweg.shared.features.terms.levels import Levels
from thalweg.shared.features.terms.number import Number
from thalweg.shared.learn.loss import Loss
from thalweg.shared.models.model import FittedModel
from thalweg.shared.spec.model import PlainModel


def from_coefficients(plain: PlainModel) -> FittedModel:
    loss = Loss.of(plain.loss)
    is_multiclass = loss.family.target == "classes"
    maps: list[Any] = list(plain.coefficients.values()) if is_multiclass else [plain.coefficients]
    if not all(isinstance(named, dict) and all(isinstance(value, float) for value in named.values()) for named in maps):
        raise ValueError("softmax, and no other loss, takes a map of coefficients for each class")
    names = dict.fromkeys(name for named in maps for name in named if name != INTERCEPT)
    levels: dict[str, set[str | None]] = {}
    for column, level in [*map(parse_input_name, names), *plain.reference.items()]:
        levels.setdefault(column, set()).update([] if level is None else [level])
    features = [_feature(column, found, names, plain.means.get(column, 0.0)) for column, found in levels.items()]
    classes = plain.classes if loss.family.classifies else None
    classes = as_written(list(plain.coefficients), False) if is_multiclass else classes
    positive = [class_key(classes[1])] if classes and not is_multiclass else None
    target = Target(name=plain.target, positive=positive, classes=classes)
    encoding = Encoding(response=Response(target=target), features=features)
    written = {
        "target": plain.target,
        "model": {"loss": plain.loss},
        "reference": plain.reference,
        "categorical": [column for column, found in levels.items() if found],
    }
    return FittedModel(
        encoding=encoding,
        layers=[np.array([[named.get(name, 0.0) for named in maps] for name in encoding.names])],
        shown=np.array([name == INTERCEPT or name in names for name in encoding.names]),
        reference=plain.reference,
        loss=loss,
        classes=classes,
        rows=0,
        written=json.dumps(written),
    )


def _feature(column: str, levels: set[str | None], names: Container[str], mean: float) -> Feature:
    """A column with levels is a category, and any other is a number."""
    term = Levels(name=column, column=column) if levels else Number(name=column, column=column)
    has_missing = term.input_name(None) in names
    if isinstance(term, Levels):
        ordered = term.levels_of(levels | ({None} if has_missing else set()))
        return CategoricalFeature(
            term=term, levels=ordered, means=np.zeros(len(ordered)), spreads=np.zeros(len(ordered))
        )
    means = np.array([mean, 0.0][: 1 + has_missing])
    return NumericFeature(term=term, fill=mean, means=means, spreads=np.zeros(len(means)))
