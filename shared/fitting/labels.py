"""Checks a job's labels where they meet its parent's, and its validation rows' where they meet its own."""

from collections.abc import Iterable

from thalweg.shared.errors import listing
from thalweg.shared.fitting.context import FitContext
from thalweg.shared.models.evaluating import HeldOut
from thalweg.shared.models.labels import Occurrence, refuse_labels, unknown_labels
from thalweg.shared.spec.base import Label, Notice

# A new label is taken for a mistake, and not for a class, if it has under this share of the rows...
_MIN_SHARE = 0.05
# ...or if it has under this many rows, and they are not a good part of a tiny table.
_MIN_ROWS, _MIN_SHARE_OF_FEW = 5, 0.25


def check_training_labels(context: FitContext) -> None:
    """Refuse a stray cell in the target of a warm start."""
    target, parent = context.encoding.response.target, context.parent
    if parent is None:
        return
    fix = "Fix the cell. If it is meant, set `positive`, or set `model.loss` to softmax."
    if context.roles.has_new_labels:
        theirs, rows = parent.encoding.response.target.for_new_rows(), context.cache.dataset.rows or 0
        refuse_labels(theirs, [new for new in unknown_labels(context.cache, theirs) if _is_stray(new, rows)], fix)
    elif target.positive and (context.statistics.offered > context.rows or context.cache.split):
        refuse_labels(target, unknown_labels(context.cache, target), fix)


def _is_stray(label: Occurrence, rows: int) -> bool:
    return label.rows < rows * (_MIN_SHARE if label.rows >= _MIN_ROWS else _MIN_SHARE_OF_FEW)


def check_validation_labels(rows: HeldOut, kept: Iterable[Label]) -> list[Notice]:
    """Refuse a validation dataset's unknown labels. `kept` are the classes that the model keeps from its parent."""
    target = rows.encoding.response.target
    if not (rows.left_out and target.classes):
        return []
    target = target.replace(classes=[*target.classes, *kept])
    unknown = unknown_labels(rows.cache, target)
    if rows.cache.split is None:
        refuse_labels(target, unknown, "Fix that cell of the validation dataset, or empty it.")
    names = listing(found.label for found in unknown)
    effect = "They count as mistakes in the validation accuracy, and are left out of its other metrics."
    message = f"All rows of {names} were held out, so the model cannot predict them. {effect}"
    return [Notice(code="class_held_out", message=message)] if unknown else []
