"""Checks a table's labels against a model's, and finds the row of one that does not belong."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from thalweg.shared.errors import Invalid, listing
from thalweg.shared.features.expressions import Columns
from thalweg.shared.features.response import Target
from thalweg.shared.features.targets import distinct_classes
from thalweg.shared.shards.cache import ShardCache
from thalweg.shared.spec.dataset import Column
from thalweg.shared.tables import cells


class Occurrence(NamedTuple):
    label: str
    first_row: int  # counted from 1
    rows: int


def parts_of(cache: ShardCache, names: Iterable[str]) -> Iterator[Columns]:
    table, blobs = cache.table, cache.runner.store.blobs
    return (table.read(blobs, part, list(names)) for part in range(table.parts))


def unknown_labels(cache: ShardCache, target: Target) -> list[Occurrence]:
    """Return the labels of the whole table that are neither the target's nor missing, in the order of their rows."""
    found: dict[str, Occurrence] = {}
    name, before = str(target.name), 0
    listed = next(column.values for column in cache.dataset.columns if column.name == name)
    if listed is not None and not any(map(target.is_unknown, listed)):  # which spares a pass over the rows
        return []
    for columns in parts_of(cache, [name]):
        labels, places = cells.as_labels(columns[name])
        used, firsts, counts = np.unique(places, return_index=True, return_counts=True)
        held = zip(firsts.tolist(), counts.tolist(), labels.take(used).to_pylist(), strict=True)
        for first, count, label in sorted(held):
            if target.is_unknown(label):
                seen = found.get(label.casefold(), Occurrence(label, before + first + 1, 0))
                found[label.casefold()] = seen._replace(rows=seen.rows + count)
        before += len(places)
    return list(found.values())


def refuse_labels(target: Target, strays: list[Occurrence], fix: str = "Fix the cell, or empty it.") -> None:
    if not strays:
        return
    first, *rest = strays
    cell = f"Column {target.name!r}, row {first.first_row}: {first.label[:80]!r}"
    more = f" Other unknown labels: {listing(stray.label[:80] for stray in rest)}." if rest else ""
    raise Invalid("unknown_class", f"{cell} is not one of the model's labels, {listing(target.labels)}.{more} {fix}")


def check_profile(target: Target, column: Column) -> None:
    """Refuse what no single label shows to be wrong."""
    if target.classes is None:
        return
    classes = distinct_classes(column.values or [], set(target.missing))
    if target.takes_any_label and len(classes) > 1 and not {*map(str.casefold, classes)} & {*target.labels}:
        message = f"The target {target.name!r} has the values {listing(classes)}, and none is the model's event"
        raise Invalid("unknown_class", f"{message}, {listing(target.labels)}. Use the labels that training had.")
