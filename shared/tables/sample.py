"""A uniform random sample of a table's rows."""

import math
from typing import Any

import numpy as np

from thalweg.shared.readers.libsvm import SPARSE
from thalweg.shared.spec.views import Sample
from thalweg.shared.store.blobs.base import Blobs
from thalweg.shared.tables.sparse import as_pairs
from thalweg.shared.tables.table import Table

_MAX_CELLS = 500_000


def sample_of(table: Table, blobs: Blobs, rows: int, names: list[str], wanted: int) -> Sample:
    """Return up to `wanted` random rows of the columns `names`, from a table that has `rows` rows.

    The choice depends only on the sizes of the table and of the sample. So a table and another that is derived from it
    row by row, such as its predictions, give the same rows.
    """
    count = min(wanted, rows, max(_MAX_CELLS // len(names), 1))
    indices = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
    data: dict[str, list[Any]] = {name: [] for name in names}
    start = 0
    for part in range(table.parts):
        columns = table.read(blobs, part, names)
        stop = start + len(columns[names[0]])
        in_part = indices[(start <= indices) & (indices < stop)] - start
        for name, cells in columns.items():
            taken = cells.take(in_part)
            data[name] += map(_as_json, (as_pairs(taken) if taken.type == SPARSE else taken).to_pylist())
        start = stop
    return Sample(rows=(indices + 1).tolist(), data=data)


def _as_json(cell: Any) -> Any:
    """Return the cell, or None for NaN and infinity, which JSON cannot represent."""
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
