"""Chooses a job's loss and reads its classes, and checks the target against them."""

import json

from thalweg.shared.errors import Invalid, listing, suggest
from thalweg.shared.features.response import Target
from thalweg.shared.learn.families import FAMILIES
from thalweg.shared.learn.links import LOGIT
from thalweg.shared.limits import enforce
from thalweg.shared.readers.spelling import MISSING_WORDS
from thalweg.shared.spec.base import Label, Notice
from thalweg.shared.spec.dataset import Column
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.tables.cells import label_of, sorted_labels
from thalweg.shared.tables.doubts import about_dates

_LARGEST_VALUE = 1e100


def resolve_target(
    spec: JobSpec, column: Column, rows: int, parent_loss: str | None
) -> tuple[str, Target, list[Notice]]:
    """Return the name of the loss, how to read the target, and any hints about another loss.

    `parent_loss` is that of a parent with the same target. A softmax's classes are found later, from the rows.
    """
    name, values = column.name, column.values or []
    if column.missing == rows:
        raise Invalid("no_target_values", f"The target {name!r} is missing in every row.")
    if column.stray and spec.positive is None and spec.model.loss != "softmax":
        raise stray_cell(column, "Fix the cell, or empty it.")
    classes = distinct_classes(values, MISSING_WORDS)
    if len(classes) == 1 and len(distinct_classes(values, set())) == 2:
        classes = distinct_classes(values, set())  # of two values such as "NA" and "EU", neither means missing
    missing = sorted(MISSING_WORDS - {label.casefold() for label in classes})
    loss = _automatic(spec, column, classes, rows, parent_loss) if spec.model.loss == "auto" else spec.model.loss
    family = FAMILIES[loss]
    kind = family.target
    if spec.positive is not None and kind != "two classes":
        raise Invalid("bad_target", f"`positive` makes the target binary, which {loss} loss cannot fit.")
    if spec.model.class_weight and not family.classifies:
        raise Invalid("bad_target", f"`model.class_weight` needs classes, but the loss is {loss}.")
    if not family.classifies:
        check_numbers(column, f"The target of {loss} loss", kind)
        return loss, Target(name=name), _hints(column, classes, rows) if spec.model.loss == "auto" else []
    if len(classes) == 1 and not _is_proportion(column, loss, spec):
        raise one_class(name, classes[0])
    if kind == "classes":
        enforce("classes", column.distinct or 0, f"The target {name!r} has too many values")
        if column.type not in ("number", "category") or (column.type == "number" and not (column.whole or values)):
            raise Invalid("bad_target", f"The target {name!r} holds neither classes nor, for this loss, numbers.")
        return loss, Target(name=name, missing=missing, classes=[]), []
    if _is_proportion(column, loss, spec):
        return loss, Target(name=name), []
    if spec.positive is None and len(classes) != 2:
        found = f"the values {listing(classes)}" if classes else "many values"
        fix = "Name those that count as the event in `positive`."
        raise Invalid(
            "bad_target", f"{loss.capitalize()} loss needs two classes, but the target {name!r} has {found}. {fix}"
        )
    events = classes[1:] if spec.positive is None else _events(spec.positive, column, classes)
    keys = [event.casefold() for event in events]
    others = [label for label in classes if label.casefold() not in keys]
    # Where `positive` merges several values, the two classes are "not the event" and "the event".
    pair = [others[0], events[0]] if len(others) == len(events) == 1 else ["false", "true"]
    written = as_written(pair, column.type == "number")
    return loss, Target(name=name, positive=keys, missing=sorted(set(missing) - set(keys)), classes=written), []


def _automatic(spec: JobSpec, column: Column, classes: list[str], rows: int, parent_loss: str | None) -> str:
    if spec.positive is not None:
        return "logistic"
    if parent_loss == "softmax":  # so that a class that is absent now is kept
        return "softmax"
    if column.type != "number":
        return "logistic" if 0 < len(classes) <= 2 else "softmax"
    if classes in (["0"], ["1"], ["0", "1"], ["-1", "1"]):
        return "logistic"
    return "logistic" if len(classes) == 2 and (rows - column.missing >= 20 or parent_loss == "logistic") else "squared"


def _is_proportion(column: Column, loss: str, spec: JobSpec) -> bool:
    """Whether the target is a share of successes. As in R, the weight is then the number of trials."""
    within = column.type == "number" and not column.whole and 0 <= (column.min or 0) <= (column.max or 0) <= 1
    return (
        within
        and loss == spec.model.loss
        and FAMILIES[loss].link is LOGIT
        and spec.positive is None
        and column.values != ["0", "1"]
    )


def _hints(column: Column, classes: list[str], rows: int) -> list[Notice]:
    """Suggest another loss where a numeric target looks like classes or counts."""
    fitted = f"The target {column.name!r} is fitted with squared loss."
    if column.whole and 2 < len(classes) <= 10 <= rows // 5:
        fix = "If its few values are classes, use softmax; if they are counts, poisson."
        return [Notice(code="target_like_classes", message=f"{fitted} {fix}")]
    if column.whole and column.min == 0 and rows >= 50 and len(classes) > 10:
        return [Notice(code="target_like_counts", message=f"{fitted} If it counts events, use poisson.")]
    return []


def distinct_classes(labels: list[str], missing: frozenset[str] | set[str]) -> list[str]:
    """Return one spelling of each class, sorted."""
    return sorted_labels(
        {label for key, label in {label.casefold(): label for label in reversed(labels)}.items() if key not in missing}
    )


def _events(positive: Label | list[Label], column: Column, classes: list[str]) -> list[str]:
    spelled = {label.casefold(): label for label in reversed(column.values or [])}
    events = {str(label_of(value)) for value in (positive if isinstance(positive, list) else [positive])}
    for event in events:
        if spelled and event.casefold() not in spelled:
            message = f"`positive`: the target {column.name!r} has no value {event!r}."
            raise Invalid("unknown_class", f"{message} {suggest(event, classes)}")
    return sorted_labels({spelled.get(event.casefold(), event) for event in events})


def as_written(classes: list[str], are_numbers: bool) -> list[Label]:
    """Return the labels as the JSON values that a reply shows: numbers, booleans or text."""
    return [json.loads(label) if are_numbers or set(classes) == {"false", "true"} else label for label in classes]


def check_numbers(column: Column, role: str, allowed: str = "any", *, complete: bool = False) -> None:
    if column.stray:
        raise stray_cell(column, "Fix the cell.")
    if column.type != "number":
        raise Invalid("bad_target", f"{role} must be a column of numbers, and {column.name!r} is not.")
    if complete and column.missing:
        raise Invalid(
            "bad_cell", f"{role} may not be missing, but {column.name!r} is, in {column.missing:,} of the rows."
        )
    low = column.min or 0
    if (allowed == "not negative" and low < 0) or (allowed == "positive" and low <= 0):
        must = "may not be negative" if allowed == "not negative" else "must be above 0"
        raise Invalid("bad_cell", f"{role} {must}, but column {column.name!r}, row {column.min_row}, holds {low:g}.")
    check_size(column)


def check_size(column: Column) -> None:
    if max(abs(column.min or 0), abs(column.max or 0)) > _LARGEST_VALUE:
        raise Invalid("bad_cell", f"Column {column.name!r} holds numbers beyond {_LARGEST_VALUE:g}. Rescale it.")


def stray_cell(column: Column, fix: str) -> Invalid:
    assert column.stray is not None
    if unclear := about_dates(column):
        return Invalid(unclear.code, unclear.message)
    expected = "a finite number" if column.type == "number" else "a plain number or a date such as 2024-01-31"
    return Invalid(
        "bad_cell", f"Column {column.name!r}, row {column.stray.row}: {column.stray.value!r} is not {expected}. {fix}"
    )


def one_class(name: str, label: str) -> Invalid:
    return Invalid("one_class", f"The target {name!r} is {label!r} in every row; it needs two classes.")
