"""The loops over cells that collect a table's statistics."""

from typing import Any

import numpy as np
from numba import types

from thalweg.shared.learn.kernels.compiling import INTEGER, MATRIX, REAL, given, helper, kernel
from thalweg.shared.records import Array

_IN, _PLACES = given(REAL), given(types.int32)
_ALL_BUT_THE_SIGN, _INFINITY = 2**63 - 1, 2047 << 52


@helper
def _ordered(bits: Any) -> Any:
    """Map a float's bits to an integer of the same order, or back. min and max vectorise only on integers."""
    return bits ^ (bits >> 63 & _ALL_BUT_THE_SIGN)


@kernel((given(REAL, 2), _IN, _IN, MATRIX))
def measure(columns: Array, target: Array, weight: Array, out: Array) -> None:
    """Fill in the fields of each column's `Moments`, over the rows that have a value and a weight."""
    for column in range(len(columns)):
        values, count, events, whole, total, target_total = columns[column], 0, 0, 0.0, 0.0, 0.0
        low = event_low = _INFINITY
        high = event_high = least = ~_INFINITY
        for i in range(len(values)):
            counts, size = (values[i] == values[i]) & (weight[i] > 0), _ordered(np.float64(values[i]).view(np.int64))
            is_event, is_other = counts & (target[i] > 0), counts & (target[i] <= 0)
            share = weight[i] if counts else 0.0
            count, events, whole = count + counts, events + is_event, whole + share
            total, target_total = total + share * (values[i] if counts else 0.0), target_total + share * target[i]
            low, high = min(low, size if is_other else _INFINITY), max(high, size if is_other else least)
            event_low = min(event_low, size if is_event else _INFINITY)
            event_high = max(event_high, size if is_event else least)
        mean, squares, products = total / whole if count else 0.0, 0.0, 0.0
        for i in range(len(values)):
            deviation = values[i] - mean if (values[i] == values[i]) & (weight[i] > 0) else 0.0
            squares += weight[i] * deviation * deviation
            products += weight[i] * deviation * target[i]
        found = 1.0 * count, 1.0 * events, whole, mean, squares, target_total / whole if count else 0.0, products
        for place, value in enumerate(found):
            out[column, place] = value
        for place, end in enumerate((low, event_low, high, event_high)):
            out[column, len(found) + place] = np.int64(_ordered(end)).view(np.float64)


@kernel((_PLACES, _PLACES, _IN, MATRIX))
def count_levels(places: Array, group: Array, weight: Array, sums: Array) -> None:
    """Add up each level's weight, and then its rows in each group."""
    for i in range(len(places)):
        level = np.uint32(places[i])
        sums[level, 0] += weight[i]
        sums[level, np.uint32(1 + group[i])] += weight[i] > 0


@kernel((given(INTEGER), _PLACES, _IN, _IN, MATRIX))
def count_entries(pointers: Array, places: Array, values: Array, weight: Array, sums: Array) -> None:
    """Add up each key's rows, and the weighted sums of its value and of that squared."""
    for row in range(len(weight)):
        for entry in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
            key, weighted = np.uint32(places[entry]), weight[row] * values[entry]
            sums[key, 0] += weighted != 0
            sums[key, 1] += weighted
            sums[key, 2] += weighted * values[entry]


@kernel((MATRIX, _PLACES, given(REAL, 2)))
def add_rows(sums: Array, places: Array, rows: Array) -> None:
    for i in range(len(places)):
        for j in range(rows.shape[1]):
            sums[np.uint32(places[i]), j] += rows[i, j]
