"""Checks, from a dataset's profile alone, that a model can read it."""

from collections.abc import Iterable

from thalweg.shared.errors import Invalid, suggest
from thalweg.shared.features.encoding import Encoding
from thalweg.shared.features.response import Response
from thalweg.shared.features.targets import check_numbers, stray_cell
from thalweg.shared.learn.family import Family
from thalweg.shared.spec.dataset import Column, Dataset
from thalweg.shared.spec.lists import absent_items, why_absent


def check_response(response: Response, columns: dict[str, Column], family: Family | None) -> None:
    if response.has_offset and family and family.target == "classes":
        raise Invalid("bad_target", "Softmax takes no offset: adding the same to every class changes nothing.")
    for field, allowed in (("weight", "not negative"), ("offset", "any"), ("exposure", "positive")):
        if (name := getattr(response, field)) is not None:
            check_numbers(columns[name], f"The {field}", allowed, complete=True)


def check_table(
    encoding: Encoding, profile: list[Column], rows: int, family: Family | None, kept: Iterable[str] = ()
) -> None:
    """Raise unless a model can predict the dataset's rows or, given its `family`, be scored on them."""
    columns = {column.name: column for column in profile}
    for name in set(kept) - set(columns):
        raise Invalid("unknown_column", f"`keep`: there is no column {name!r}. {suggest(name, columns)}")
    needed = [*encoding.reads, *(encoding.response.columns if family else [])]
    all_null = absent_items(encoding.list_lengths, columns, [column.name for column in profile if not column.present])
    for name in needed:
        if name not in columns and name not in all_null:
            raise Invalid(
                "missing_column",
                f"The model needs the column {name!r}, which these rows lack.{why_absent(name, columns)}",
            )
    for name, kind in encoding.reads.items():
        if not (column := columns.get(name)):
            continue
        if column.stray and kind in ("number", "datetime"):
            raise stray_cell(column, "Fix the cell.")
        if (
            column.type != kind
            and column.missing < rows
            and (kind not in ("category", "text") or column.type == "sparse")
        ):
            raise Invalid(
                "column_changed_type", f"Column {name!r} is a {column.type} here, but the model needs a {kind}."
            )
    check_response(encoding.response if family else encoding.response.replace(weight=None), columns, family)
    if family and (target := encoding.response.target).classes is None and target.name is not None:
        check_numbers(columns[target.name], "The target", family.target)


def columns_of(dataset: Dataset) -> tuple[list[Column], int]:
    """Return the columns and the row count of a dataset that has been read. Raise if reading it failed."""
    if dataset.error:
        raise Invalid("dataset_failed", f"Dataset {dataset.id} could not be read. {dataset.error.message}")
    return dataset.columns, dataset.rows or 0
