"""The loops over rows of a linear model. They work a tile at a time, while it is in cache."""

from typing import Any

import numpy as np
from numba import types

from thalweg.shared.learn.compiling import INTEGER, MATRIX, REAL, VECTOR, given, helper, kernel
from thalweg.shared.learn.losses import BLOCK_LOSS
from thalweg.shared.learn.shard import TILE
from thalweg.shared.records import Array

_LOSS = types.FunctionType(BLOCK_LOSS)
_CODES = given(types.uint32, 3)


def _over_shards(*rest: Any) -> list[tuple[Any, ...]]:
    return [(given(real, 3), _CODES, *rest) for real in (types.float32, types.float64)]


@helper
def _tile_margins(numbers: Array, codes: Array, first: int, parameters: Array, margin: Array) -> None:
    """margin = intercept + x . w + the parameters of the row's levels"""
    rows = len(margin)
    offset = np.uint64(first)  # unsigned, so that no check for a negative index blocks vectorising
    for i in range(rows):
        margin[i] = parameters[0]
    for column in range(len(numbers)):
        weight = parameters[1 + column]
        for i in range(rows):
            margin[i] += weight * numbers[column, offset + np.uint64(i)]
    for column in range(len(codes)):
        for i in range(rows):
            margin[i] += parameters[codes[column, offset + np.uint64(i)]]


@helper
def _tile_spread(numbers: Array, codes: Array, first: int, by_row: Array, sums: Array, square: bool) -> None:
    """sums += X' by_row, or the same with each entry of X squared"""
    rows = len(by_row)
    offset = np.uint64(first)
    total = 0.0
    for i in range(rows):
        total += by_row[i]
    sums[0] += total
    for column in range(len(numbers)):
        total = 0.0
        for i in range(rows):
            value = np.float64(numbers[column, offset + np.uint64(i)])
            total += by_row[i] * (value * value if square else value)
        sums[1 + column] += total
    for column in range(len(codes)):
        for i in range(rows):
            sums[codes[column, offset + np.uint64(i)]] += by_row[i]


@kernel(*_over_shards(INTEGER, INTEGER, given(REAL), VECTOR))
def margins(numbers: Array, codes: Array, start: int, stop: int, parameters: Array, out: Array) -> None:
    row = start
    while row < stop:
        tile, first = divmod(row, TILE)
        rows = min(TILE - first, stop - row)
        _tile_margins(numbers[tile], codes[tile], first, parameters, out[row - start : row - start + rows])
        row += rows


@kernel(*_over_shards(given(REAL), _LOSS, INTEGER, INTEGER, given(REAL), VECTOR, VECTOR, VECTOR))
def accumulate(
    numbers: Array,
    codes: Array,
    target: Array,
    loss: Any,
    start: int,
    stop: int,
    parameters: Array,
    gradient: Array,
    diagonal: Array,
    totals: Array,
) -> None:
    """Add the rows' gradient, and the curvature's diagonal unless `diagonal` is empty.

    `totals` gains the loss, the curvature, its square, and the rows on the wrong side of margin 0.
    """
    scratch = np.empty((3, TILE))
    row = start
    while row < stop:
        tile, first = divmod(row, TILE)
        rows = min(TILE - first, stop - row)
        margin, slope, curvature = scratch[0, :rows], scratch[1, :rows], scratch[2, :rows]
        labels = target[row : row + rows]
        _tile_margins(numbers[tile], codes[tile], first, parameters, margin)
        totals[0] += loss(margin, labels, slope, curvature)
        _tile_spread(numbers[tile], codes[tile], first, slope, gradient, False)
        if len(diagonal):
            _tile_spread(numbers[tile], codes[tile], first, curvature, diagonal, True)
        bend = bend_squared = mistakes = 0.0
        for i in range(rows):
            bend += curvature[i]
            bend_squared += curvature[i] * curvature[i]
            mistakes += 0.0 if margin[i] * (labels[i] - 0.5) > 0 else 1.0
        totals[1] += bend
        totals[2] += bend_squared
        totals[3] += mistakes
        row += rows


@kernel(*_over_shards(given(REAL), _LOSS, given(INTEGER), INTEGER, given(REAL), given(REAL), VECTOR))
def descend(
    numbers: Array,
    codes: Array,
    target: Array,
    loss: Any,
    batch_starts: Array,
    batch_size: int,
    rate: Array,
    penalty: Array,
    parameters: Array,
) -> None:
    """For each batch: w -= rate * (the batch's mean gradient + penalty * w)"""
    gradient, no_diagonal, totals = np.zeros(len(parameters)), np.empty(0), np.zeros(4)
    for start in batch_starts:
        stop = min(start + batch_size, len(target))
        accumulate(numbers, codes, target, loss, start, stop, parameters, gradient, no_diagonal, totals)
        share = 1.0 / (stop - start)
        for j in range(len(parameters)):
            parameters[j] -= rate[j] * (gradient[j] * share + penalty[j] * parameters[j])
            gradient[j] = 0.0


@kernel((_LOSS, given(REAL), given(REAL), VECTOR, VECTOR))
def apply_loss(loss: Any, margin: Array, target: Array, slope: Array, curvature: Array) -> float:
    return float(loss(margin, target, slope, curvature))


@kernel(*_over_shards(INTEGER, given(REAL), MATRIX))
def weighted_numbers(numbers: Array, codes: Array, first_tile: int, weight: Array, out: Array) -> None:
    """out[:, row] = weight[row] * (1, the row's numbers), for BLAS to multiply"""
    for row in range(0, len(weight), TILE):
        tile, weights = numbers[first_tile + row // TILE], weight[row : row + TILE]
        for column in range(1 + len(tile)):
            into = out[column, row : row + TILE]
            for i in range(len(weights)):
                into[i] = weights[i] * tile[column - 1, i] if column else weights[i]


@kernel(*_over_shards(given(REAL), INTEGER, MATRIX, MATRIX))
def level_products(
    numbers: Array, codes: Array, curvature: Array, head_columns: int, head: Array, cross: Array
) -> None:
    """Add curvature * x x' for the pairs that hold a level, over the shard's first rows.

    `head` gains its lower triangle. `cross` pairs each later level with the head's first parameters.
    """
    dense = np.empty(1 + numbers.shape[1])
    for row in range(len(curvature)):
        tile, i = divmod(row, TILE)
        dense[0] = curvature[row]
        for column in range(numbers.shape[1]):
            dense[1 + column] = curvature[row] * numbers[tile, column, i]
        for column in range(codes.shape[1] if len(cross) else head_columns):
            level = codes[tile, column, i]
            sums = head[level] if column < head_columns else cross[level - len(head)]
            for j in range(min(len(dense), len(sums))):
                sums[j] += dense[j]
            for other in range(min(column + 1, head_columns)):
                if codes[tile, other, i] < len(sums):
                    sums[codes[tile, other, i]] += curvature[row]
