"""Some rows of a table, drawn evenly."""

import math
from typing import Any

import numpy as np

from thalweg.shared.readers.libsvm import SPARSE
from thalweg.shared.spec.views import Sample
from thalweg.shared.store.blobs.base import Blobs
from thalweg.shared.tables.sparse import as_pairs
from thalweg.shared.tables.table import Table

_MOST_CELLS = 500_000


def sample_of(table: Table, blobs: Blobs, rows: int, names: list[str], wanted: int) -> Sample:
    """The draw depends on the counts alone, so a table and one made from it row by row give the same rows."""
    count = min(wanted, rows, max(_MOST_CELLS // len(names), 1))
    places = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
    data: dict[str, list[Any]] = {name: [] for name in names}
    start = 0
    for part in range(table.parts):
        columns = table.read(blobs, part, names)
        stop = start + len(columns[names[0]])
        here = places[(start <= places) & (places < stop)] - start
        for name, cells in columns.items():
            taken = cells.take(here)
            data[name] += map(_as_json, (as_pairs(taken) if taken.type == SPARSE else taken).to_pylist())
        start = stop
    return Sample(rows=(places + 1).tolist(), data=data)


def _as_json(cell: Any) -> Any:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
