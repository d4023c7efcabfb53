"""Which column plays which role in a job, and whether it can.

This needs only the dataset's profile, so the API refuses a bad job when it is submitted.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from thalweg.shared.data.cells import MISSING_WORDS, label_of, sorted_labels
from thalweg.shared.data.encoding import INTERCEPT, Target
from thalweg.shared.data.model import FittedModel
from thalweg.shared.data.profile import MOST_LEVELS, is_identifier
from thalweg.shared.errors import Invalid, listing, suggest
from thalweg.shared.spec.base import Label, Notice
from thalweg.shared.spec.dataset import Column, ColumnType, Dataset
from thalweg.shared.spec.job import JobSpec

MOST_NUMBERS = 4096
_LARGEST_VALUE = 1e100


@dataclass(frozen=True)
class Plan:
    spec: JobSpec  # as written, with what it inherits
    loss: str
    target: Target
    features: dict[str, ColumnType]
    rows: int  # in the table, with or without a target
    warnings: list[Notice]


def plan_job(own: JobSpec, profile: list[Column], rows: int, parent: FittedModel | None) -> Plan:
    columns = {column.name: column for column in profile}
    spec = own.inheriting(parent.written_spec, set(columns)) if parent else own
    assert spec.target is not None
    named = {
        "target": [spec.target],
        "features": spec.features or [],
        "exclude": spec.exclude,
        "categorical": spec.categorical,
        "reference": list(spec.reference),
        "model.penalize": spec.model.penalize or [],
    }
    for field, names in named.items():
        for name in names:
            if name not in columns:
                raise Invalid("unknown_column", f"`{field}`: there is no column {name!r}. {suggest(name, columns)}")
    if spec.target in (spec.features or []):
        raise Invalid("target_as_feature", f"The target {spec.target!r} cannot be one of the `features`.")
    warnings: list[Notice] = []
    loss, target = _target(spec, columns[spec.target], rows, warnings)
    features = _features(spec, columns, rows, parent, warnings)
    if not features and not spec.model.intercept:
        raise Invalid("no_features", "With no features and no intercept there is nothing to fit.")
    _check_coefficient_names(spec, features)
    return Plan(spec, loss, target, features, rows, warnings)


def _target(spec: JobSpec, column: Column, rows: int, warnings: list[Notice]) -> tuple[str, Target]:
    name, loss = column.name, spec.model.loss
    if column.missing == rows:
        raise Invalid("no_target_values", f"The target {name!r} is missing in every row.")
    if column.stray and spec.positive is None:
        raise _stray(column, "Mend or empty the cell.")
    spellings = {value.casefold(): value for value in reversed(column.values or [])}
    classes = sorted_labels({value for key, value in spellings.items() if key not in MISSING_WORDS})
    if len(classes) == 1 and len(spellings) == 2 and column.type == "category":
        classes = sorted_labels(set(spellings.values()))  # as in "NA" and "EU"
    if loss == "auto":
        two_numbers = len(classes) == 2 and (rows - column.missing >= 20 or classes in (["0", "1"], ["-1", "1"]))
        loss = "logistic" if spec.positive is not None or column.type == "category" or two_numbers else "squared"
        if classes in (["0"], ["1"]):
            loss = "logistic"
    if loss == "squared":
        if column.type != "number" or spec.positive is not None:
            cause = "is not a column of numbers" if column.type != "number" else "is made binary by `positive`"
            raise Invalid("bad_target", f"Squared loss needs numbers, but the target {name!r} {cause}.")
        _check_size(column)
        if spec.model.loss == "auto" and column.whole and 2 < len(classes) <= 10 <= rows // 5:
            message = f"The target {name!r} has only {len(classes)} values, and is fitted as a quantity."
            warnings.append(Notice(code="target_like_classes", message=f"{message} For classes, set `positive`."))
        return loss, Target(name=name)
    if len(classes) == 1:
        raise Invalid("one_class", f"The target {name!r} is {classes[0]!r} in every row; it needs two classes.")
    if spec.positive is not None:
        events = _events(spec.positive, column, classes)
    elif len(classes) == 2:
        events = classes[1:]
    else:
        found = f"the values {listing(classes)}" if classes else "many values"
        raise Invalid(
            "bad_target",
            f"Logistic loss needs two classes, but the target {name!r} has {found}. "
            "Name those that count as the event in `positive`.",
        )
    keys = [event.casefold() for event in events]
    others = [label for label in classes if label.casefold() not in keys]
    pair = [others[0], events[0]] if len(others) == len(events) == 1 else None
    missing = MISSING_WORDS - {label.casefold() for label in [*classes, *events]}
    return loss, Target(name=name, positive=keys, missing=sorted(missing), classes=_as_written(pair, column))


def _events(positive: Label | list[Label], column: Column, classes: list[str]) -> list[str]:
    spelled = {label.casefold(): label for label in column.values or []}
    events = {str(label_of(value)) for value in (positive if isinstance(positive, list) else [positive])}
    for event in events:
        if spelled and event.casefold() not in spelled:
            message = f"`positive`: the target {column.name!r} has no value {event!r}."
            raise Invalid("unknown_class", f"{message} {suggest(event, classes)}")
    return sorted_labels({spelled.get(event.casefold(), event) for event in events})


def _as_written(pair: list[str] | None, column: Column) -> list[Label]:
    """The two classes as JSON values. Where `positive` merges several, they are "not the event" and "it"."""
    if pair is None:
        return [False, True]
    return [json.loads(label) if column.type == "number" or set(pair) == {"false", "true"} else label for label in pair]


def _features(
    spec: JobSpec, columns: dict[str, Column], rows: int, parent: FittedModel | None, warnings: list[Notice]
) -> dict[str, ColumnType]:
    inherited = {feature.name: feature.kind for feature in parent.encoding.features} if parent else {}
    unwanted, categorical = {spec.target, *spec.exclude}, set(spec.categorical)
    features: dict[str, ColumnType] = {}
    for name in columns if spec.features is None else spec.features:
        if name in unwanted:
            continue
        column = columns[name]
        if spec.features is None and name not in categorical | inherited.keys() and _is_key(column, rows):
            message = f"Column {name!r} is left out, as nearly every row has its own value."
            warnings.append(Notice(code="key_left_out", message=f"{message} To use it, name it in `features`."))
            continue
        is_code = column.whole and is_identifier(name) and not _is_key(column, rows) and name not in inherited
        if name in categorical or inherited.get(name) == "category" or is_code:
            features[name] = "category"
        elif column.stray:
            raise _stray(column, "Mend the cell, or name the column in `categorical` or `exclude`.")
        else:
            features[name] = inherited.get(name, column.type) if column.missing == rows else column.type
            _check_size(column)
        if name not in categorical and inherited.get(name, features[name]) != features[name]:
            raise Invalid(
                "column_changed_type",
                f"Column {name!r} is a {column.type} here, but a {inherited[name]} in the parent model. "
                "Mend it, or name it in `categorical` or `exclude`.",
            )
        if column.type == "category" and column.distinct is None:
            raise too_many_levels(name)
    if (numbers := sum(kind != "category" for kind in features.values())) > MOST_NUMBERS:
        raise Invalid("too_many_features", f"The job has {numbers:,} numeric features; the limit is {MOST_NUMBERS:,}.")
    return features


def _is_key(column: Column, rows: int) -> bool:
    present = rows - column.missing
    nearly_unique = column.distinct is None or column.distinct > 0.9 * present
    if column.type == "category":
        return nearly_unique and present >= 10 and not column.stray
    if not (column.whole and is_identifier(column.name) and nearly_unique):
        return False
    assert column.min is not None and column.max is not None
    # A name that we made up, or "index", may well stand above a measurement.
    return column.name.lower().endswith("id") or column.max - column.min + 1 == rows == column.distinct


def _check_coefficient_names(spec: JobSpec, features: Iterable[str]) -> None:
    """Levels are known only once the rows are read; here, a name must at least belong to a feature."""
    known = {*features, *([INTERCEPT] if spec.model.intercept else [])}
    for field, names in (("init", spec.init if isinstance(spec.init, dict) else []), ("freeze", spec.freeze)):
        for name in names:
            if name not in known and not any(name[: mark.start()] in known for mark in re.finditer("[=:]", name)):
                raise unknown_coefficient(field, name, known)


def _check_size(column: Column) -> None:
    if max(abs(column.min or 0), abs(column.max or 0)) > _LARGEST_VALUE:
        raise Invalid("bad_cell", f"Column {column.name!r} holds numbers beyond {_LARGEST_VALUE:g}. Rescale it.")


def _stray(column: Column, mend: str) -> Invalid:
    assert column.stray is not None
    expected = "a finite number" if column.type == "number" else "a plain number or a date such as 2024-01-31"
    return Invalid(
        "bad_cell", f"Column {column.name!r}, row {column.stray.row}: {column.stray.value!r} is not {expected}. {mend}"
    )


def too_many_levels(name: str) -> Invalid:
    return Invalid("too_many_levels", f"Column {name!r} has more than {MOST_LEVELS:,} levels. Leave it out.")


def unknown_coefficient(field: str, name: str, known: Iterable[str]) -> Invalid:
    return Invalid("unknown_coefficient", f"`{field}`: there is no coefficient {name!r}. {suggest(name, known)}")


def columns_of(dataset: Dataset) -> tuple[list[Column], int]:
    """The profile of a dataset that has ended."""
    if dataset.error:
        raise Invalid("dataset_failed", f"Dataset {dataset.id} could not be read. {dataset.error.message}")
    return dataset.columns, dataset.rows or 0
