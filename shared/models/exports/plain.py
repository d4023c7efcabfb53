"""Builds a linear model from coefficients by name, as another program would give them."""

import json
import re
from collections import Counter
from collections.abc import Collection, Container, Iterator
from typing import Any

import numpy as np

from thalweg.shared.features.categorical import CategoricalFeature, CategoricalTerm
from thalweg.shared.features.encoding import INTERCEPT, Encoding
from thalweg.shared.features.numeric import NumericFeature
from thalweg.shared.features.response import Response, Target, class_key
from thalweg.shared.features.targets import as_written
from thalweg.shared.features.term import Feature, parse_input_name
from thalweg.shared.features.terms.bins import Bins
from thalweg.shared.features.terms.calendar import MIN_DAYS
from thalweg.shared.features.terms.levels import Levels
from thalweg.shared.features.terms.number import Number
from thalweg.shared.learn.loss import Loss
from thalweg.shared.models.model import FittedModel
from thalweg.shared.spec.model import PlainModel
from thalweg.shared.tables.cells import label_of

_EDGE = r"-?[0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]+)?"
_INTERVAL = re.compile(rf"\[(-inf|{_EDGE}),(inf|{_EDGE})\)")
_WORD = re.compile(r"(.+)\[(?![0-9]+\])[^\s\[\].A-Z_]+\]")
Columns = dict[str, set[str | None]]  # each with its levels; a number has none


def from_coefficients(plain: PlainModel) -> FittedModel:
    loss = Loss.of(plain.loss)
    is_multiclass = loss.family.target == "classes"
    maps: list[Any] = list(plain.coefficients.values()) if is_multiclass else [plain.coefficients]
    if not all(isinstance(named, dict) and all(isinstance(value, float) for value in named.values()) for named in maps):
        raise ValueError("softmax, and no other loss, takes a map of coefficients for each class")
    maps = [_respelled(named) for named in maps]
    reference = {column: label_of(level) or "" for column, level in plain.reference.items()}
    names = dict.fromkeys(name for named in maps for name in named if name != INTERCEPT)
    levels: Columns = {}
    for column, level in [*map(parse_input_name, names), *reference.items()]:
        levels.setdefault(column, set()).update([] if level is None else [level])
    _refuse_other_terms(levels, plain.columns)
    terms = [_term(column, found, column in plain.columns) for column, found in levels.items()]
    features = [_feature(term, levels[term.name], names, plain.means.get(term.name, 0.0)) for term in terms]
    classes = plain.classes if loss.family.classifies else None
    classes = as_written(list(plain.coefficients), False) if is_multiclass else classes
    positive = [class_key(classes[1])] if classes and not is_multiclass else None
    target = Target(name=plain.target, positive=positive, classes=classes)
    encoding = Encoding(response=Response(target=target), features=features)
    for name in names.keys() - set(encoding.names):
        raise ValueError(f"{name!r} is both a number and a category")
    written = {
        "target": plain.target,
        "model": {"loss": plain.loss},
        "reference": reference,
        "categorical": [term.name for term in terms if isinstance(term, Levels)],
        "bins": {term.name: term.edges for term in terms if isinstance(term, Bins)},
    }
    return FittedModel(
        encoding=encoding,
        layers=[np.array([[named.get(name, 0.0) for named in maps] for name in encoding.names])],
        shown=np.array([name == INTERCEPT or name in names for name in encoding.names]),
        reference=reference,
        loss=loss,
        classes=classes,
        rows=0,
        written=json.dumps(written),
    )


def _respelled(named: dict[str, float]) -> dict[str, float]:
    """Give levels the spelling that cells get, or else `plan=True` would match no cell."""
    respelled = {}
    for name, value in named.items():
        column, level = parse_input_name(name)
        ours = name if level is None else Levels(name=column, column=column).input_name(label_of(level))
        if ours in respelled:
            raise ValueError(f"two coefficients both mean {ours!r}")
        respelled[ours] = value
    return respelled


def _refuse_other_terms(columns: Columns, plain: Collection[str]) -> None:
    for column, what in _other_terms(columns):
        if column not in plain:
            raise ValueError(
                f"{column!r} has coefficients that are named like those of {what}, which names alone do not define. "
                "Import the model's JSON export instead. If it is a plain column, list it in `columns`"
            )


def _other_terms(columns: Columns) -> Iterator[tuple[str, str]]:
    """Yield each supposed column that is named as we name another kind of term, and that kind."""
    words = {column: found[1] for column in columns if (found := _WORD.fullmatch(column))}
    words_of = Counter(words.values())
    for column, levels in columns.items():
        date, _, part = column.rpartition(".")
        if levels and part in MIN_DAYS and date in columns:
            yield column, "a date"
        if column in words and words_of[words[column]] > 1:
            yield column, "the words of a text"
        is_product = any(left in columns or right in columns for left, right in _cuts(column))
        # After a level comes the other factor: a column that we know, or else the same one for several levels.
        others = Counter(parse_input_name(right)[0] for level in levels for _, right in _cuts(level or ""))
        if is_product or any(
            other in columns or (count > 1 and other[:1].isalpha()) for other, count in others.items()
        ):
            yield column, "an interaction"


def _cuts(name: str) -> list[tuple[str, str]]:
    return [(name[: colon.start()], name[colon.end() :]) for colon in re.finditer(":", name)]


def _term(column: str, levels: set[str | None], is_plain: bool) -> Number | Levels | Bins:
    """A column with no levels is a number, and one whose levels are intervals as we write them is cut into bins."""
    if not levels:
        return Number(name=column, column=column)
    intervals = [found for level in levels if (found := _INTERVAL.fullmatch(level or ""))]
    if is_plain or len(intervals) < len(levels):
        return Levels(name=column, column=column)
    edges = sorted({float(end) for interval in intervals for end in interval.groups()} - {-np.inf, np.inf})
    bins = Bins(name=column, column=column, edges=edges)
    if not levels <= set(bins.value.names):
        raise ValueError(f"the bins of {column!r} overlap. If they are a category's levels, list it in `columns`")
    return bins


def _feature(term: Number | CategoricalTerm, levels: set[str | None], names: Container[str], mean: float) -> Feature:
    has_missing = term.input_name(None) in names
    if isinstance(term, CategoricalTerm):
        ordered = term.levels_of(levels | ({None} if has_missing else set()))
        return CategoricalFeature(
            term=term, levels=ordered, means=np.zeros(len(ordered)), spreads=np.zeros(len(ordered))
        )
    means = np.array([mean, 0.0][: 1 + has_missing])
    return NumericFeature(term=term, fill=mean, means=means, spreads=np.zeros(len(means)))
