"""A linear model from coefficients by name, as another program would give them."""

import json
from typing import Any

import numpy as np

from thalweg.shared.features.encoding import INTERCEPT, Category, Encoding, Feature, Number
from thalweg.shared.features.targets import as_written
from thalweg.shared.features.term import Response, Target, Term, class_key
from thalweg.shared.models.model import FittedModel
from thalweg.shared.spec.losses import LOSSES
from thalweg.shared.spec.model import PlainModel


def from_coefficients(plain: PlainModel) -> FittedModel:
    loss = LOSSES[plain.loss]
    maps: list[Any] = list(plain.coefficients.values()) if loss.link == "softmax" else [plain.coefficients]
    if not all(isinstance(named, dict) and all(isinstance(value, float) for value in named.values()) for named in maps):
        raise ValueError("softmax, and no other loss, takes a map of coefficients for each class")
    levels: dict[str, set[str | None]] = {name: {level} for name, level in plain.reference.items()}
    names = dict.fromkeys(name for named in maps for name in named if name != INTERCEPT)
    for name in names:
        column, equals, level = name.partition("=")
        if equals and column:
            levels.setdefault(column, set()).add(level)
    features: list[Feature] = []
    for column in dict.fromkeys(
        [*((name.partition("=")[0] or name).removesuffix(":missing") for name in names), *levels]
    ):
        has_missing = f"{column}:missing" in names
        term = Term(name=column, column=column, kind="category" if column in levels else "number")
        if column in levels:
            ordered = term.in_order(levels[column] | ({None} if has_missing else set()))
            features.append(
                Category(term=term, levels=ordered, means=np.zeros(len(ordered)), spreads=np.zeros(len(ordered)))
            )
        else:
            mean = plain.means.get(column, 0.0)
            features.append(
                Number(
                    term=term,
                    fill=mean,
                    means=np.array([mean, 0.0][: 1 + has_missing]),
                    spreads=np.zeros(1 + has_missing),
                )
            )
    classes = (
        as_written(list(plain.coefficients), False)
        if loss.link == "softmax"
        else plain.classes
        if loss.classifies
        else None
    )
    positive = [class_key(classes[1])] if classes and loss.link != "softmax" else None
    encoding = Encoding(
        response=Response(target=Target(name=plain.target, positive=positive, classes=classes)), features=features
    )
    written = {
        "target": plain.target,
        "model": {"loss": plain.loss},
        "reference": plain.reference,
        "categorical": list(levels),
    }
    return FittedModel(
        encoding=encoding,
        layers=[np.array([[named.get(name, 0.0) for named in maps] for name in encoding.names])],
        shown=np.array([name == INTERCEPT or name in names for name in encoding.names]),
        reference=plain.reference,
        loss=plain.loss,
        shape=loss.setting[1] if loss.setting else 0.0,
        classes=classes,
        rows=0,
        written=json.dumps(written),
    )
