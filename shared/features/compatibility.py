"""Whether a dataset suits a model's encoding, from its profile alone."""

from collections.abc import Iterable

from thalweg.shared.errors import Invalid, suggest
from thalweg.shared.features.encoding import Encoding
from thalweg.shared.features.targets import check_numbers, stray_cell
from thalweg.shared.features.term import Response
from thalweg.shared.spec.dataset import Column, Dataset
from thalweg.shared.spec.losses import LOSSES


def check_response(response: Response, columns: dict[str, Column], loss: str) -> None:
    if response.has_offset and loss == "softmax":
        raise Invalid("bad_target", "Softmax takes no offset: adding the same to every class changes nothing.")
    for field, allowed in (("weight", "not negative"), ("offset", "any"), ("exposure", "positive")):
        if (name := getattr(response, field)) is not None:
            check_numbers(columns[name], f"The {field}", allowed, complete=True)


def check_table(
    encoding: Encoding, profile: list[Column], rows: int, loss: str | None, kept: Iterable[str] = ()
) -> None:
    """That a model can predict a dataset's rows or, given its `loss`, be scored on them."""
    columns = {column.name: column for column in profile}
    for name in set(kept) - set(columns):
        raise Invalid("unknown_column", f"`keep`: there is no column {name!r}. {suggest(name, columns)}")
    needed = [*encoding.reads, *(encoding.response.columns if loss else [])]
    for name in needed:
        if name not in columns:
            raise Invalid("missing_column", f"The model needs the column {name!r}, which these rows lack.")
    for name, kind in encoding.reads.items():
        column = columns[name]
        if column.stray and kind in ("number", "datetime"):
            raise stray_cell(column, "Mend the cell.")
        if (
            column.type != kind
            and column.missing < rows
            and (kind not in ("category", "text") or column.type == "sparse")
        ):
            raise Invalid(
                "column_changed_type", f"Column {name!r} is a {column.type} here, but the model needs a {kind}."
            )
    check_response(encoding.response if loss else encoding.response.replace(weight=None), columns, loss or "")
    if loss and (target := encoding.response.target).classes is None and target.name is not None:
        check_numbers(columns[target.name], "The target", LOSSES[loss].target)


def columns_of(dataset: Dataset) -> tuple[list[Column], int]:
    """The profile of a dataset that has ended."""
    if dataset.error:
        raise Invalid("dataset_failed", f"Dataset {dataset.id} could not be read. {dataset.error.message}")
    return dataset.columns, dataset.rows or 0
