"""Where a fit starts: a parent's coefficients carried by name, then the job's own `init`."""

from dataclasses import dataclass, field

import numpy as np

from thalweg.shared.data.encoding import Encoding, Number
from thalweg.shared.data.model import FittedModel
from thalweg.shared.data.plan import unknown_coefficient
from thalweg.shared.errors import listing
from thalweg.shared.records import Array
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.job import JobSpec


@dataclass
class Start:
    coefficients: Array  # in the data's units
    frozen: Array
    dropped: list[str] = field(default_factory=list)  # the parent's coefficients that have no place here
    warnings: list[Notice] = field(default_factory=list)


def start_of(spec: JobSpec, encoding: Encoding, parent: FittedModel | None) -> Start:
    places = {name: place for place, name in enumerate(encoding.names)}
    start = Start(np.zeros(len(places)), np.zeros(len(places), bool))
    if spec.init == "random":
        start.coefficients = encoding.coefficients(np.random.default_rng(spec.seed).normal(0, 0.1, len(places)))
    if parent:
        _carry(parent, encoding, places, start)
    for name, value in spec.init.items() if isinstance(spec.init, dict) else []:
        if name not in places:
            raise unknown_coefficient("init", name, places)
        start.coefficients[places[name]] = value
    for name in spec.freeze:
        if name not in places and name not in encoding.spans:
            raise unknown_coefficient("freeze", name, places)
        start.frozen[encoding.spans.get(name) or places[name]] = True
    if not spec.model.intercept:
        start.coefficients[0], start.frozen[0] = 0.0, True
    return start


def _carry(parent: FittedModel, encoding: Encoding, places: dict[str, int], start: Start) -> None:
    kept = {feature.name: isinstance(feature, Number) for feature in encoding.features}
    carried, dropped = {encoding.names[0]: parent.coefficients[0]}, []
    for feature in parent.encoding.features:
        span = parent.encoding.spans[feature.name]
        if kept.get(feature.name) == isinstance(feature, Number):
            carried.update(zip(feature.coefficients, parent.coefficients[span], strict=True))
        else:
            carried[encoding.names[0]] += parent.coefficients[span] @ feature.means
            dropped.append(feature.name)
            start.dropped += [
                name for name, shown in zip(feature.coefficients, parent.shown[span], strict=True) if shown
            ]
    for name, value in carried.items():
        start.coefficients[places[name]] = value
    if dropped:
        message = f"The parent's columns {listing(dropped)} are not used here; they count at the parent's mean."
        start.warnings.append(Notice(code="column_dropped", message=message))
    # A parent that called the other class the event predicts the same with every sign turned.
    classes = parent.encoding.target.classes
    if classes and encoding.target.classes == classes[::-1] and parent.encoding.target.name == encoding.target.name:
        start.coefficients[[places[name] for name in carried]] *= -1
