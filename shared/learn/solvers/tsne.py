"""t-SNE's descent. Blocks of rows compute attraction, and the lead the field of repulsion.

With q = 1 / (1 + distance^2) and Z its sum over all pairs, the KL divergence is
sum(p log(p / q)) + log Z, and a quarter of its gradient is sum((p q - q^2 / Z) (y_i - y_j)).
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Literal

import numpy as np
import scipy  # which imports its parts on first use
from numba import types

from thalweg.shared.learn.kernels.compiling import INTEGER, MATRIX, REAL, given, helper, kernel
from thalweg.shared.learn.objective import Evaluation
from thalweg.shared.learn.rounds import Sums, stacked
from thalweg.shared.learn.solvers.solver import State, with_default_limit
from thalweg.shared.records import Array, Record
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.optimizer import Optimizer, Stop

_EARLY_UPDATES, _LATER_UPDATES, _UPDATES_PER_STEP = 250, 500, 10
_EXAGGERATION = 12.0
_MAX_ROWS_PAIR_BY_PAIR = 1500
_WIDEST_CELL = 0.35  # at 0.5 the KL divergence ends 2% higher
_SINGLE = types.float32


@kernel((given(INTEGER), given(types.int32), given(_SINGLE), given(_SINGLE, 2), INTEGER, types.boolean, MATRIX))
def _attract(pointers: Array, others: Array, p: Array, y: Array, first: int, with_loss: bool, out: Array) -> None:
    """Each row's sum(p q (y_i - y_j)), and sum(p log(p / q))."""
    for row in range(first, first + len(out)):
        along = across = np.float32(0)
        entries = range(np.uint64(pointers[row]), np.uint64(pointers[row + 1]))
        for entry in entries:
            other = np.uint32(others[entry])
            dx, dy = y[row, 0] - y[other, 0], y[row, 1] - y[other, 1]
            pull = p[entry] / (np.float32(1) + dx * dx + dy * dy)
            along, across = along + pull * dx, across + pull * dy
        loss = 0.0
        for entry in entries if with_loss else range(np.uint64(0), np.uint64(0)):
            dx, dy = y[row, 0] - y[others[entry], 0], y[row, 1] - y[others[entry], 1]
            loss += p[entry] * math.log(p[entry] * (np.float32(1) + dx * dx + dy * dy) + np.float32(1e-37))
        out[row - first, 0], out[row - first, 1], out[row - first, 2] = along, across, loss


class Attract(Record):
    kind: Literal["attract"] = "attract"
    positions: Array
    blocks: int
    with_loss: bool

    def answer(self, arrays: dict[str, Array], block: int) -> Sums:
        start, stop = (len(self.positions) * edge // self.blocks for edge in (block, block + 1))
        out = np.empty((stop - start, 3))
        _attract(arrays["pointers"], arrays["others"], arrays["p"], self.positions, start, self.with_loss, out)
        return {f"{block:08d}": out}


@kernel((given(REAL, 2), MATRIX))
def repel_pair_by_pair(y: Array, out: Array) -> float:
    """Each row's sum(q^2 (y_i - y_j)). Return Z."""
    xs, ys, total = y[:, 0].copy(), y[:, 1].copy(), 0.0
    for i in range(len(y)):
        along = across = 0.0
        for j in range(len(y)):
            dx, dy = xs[i] - xs[j], ys[i] - ys[j]
            q = 1 / (1 + dx * dx + dy * dy)
            total, along, across = total + q, along + q * q * dx, across + q * q * dy
        out[i, 0], out[i, 1] = along, across
    return total - len(y)


@helper
def _spline(t: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """A cubic B-spline's weights on the four nodes around a point, and their derivatives."""
    s = 1 - t
    weights = s * s * s / 6, 2 / 3 - t * t + t * t * t / 2, 2 / 3 - s * s + s * s * s / 2, t * t * t / 6
    return weights, (-s * s / 2, t * (1.5 * t - 2), s * (2 - 1.5 * s), t * t / 2)


@kernel((given(REAL, 2), _SINGLE[:, ::1]))
def _deposit(places: Array, grid: Array) -> None:
    for point in range(len(places)):
        i, j = int(places[point, 0]), int(places[point, 1])
        down, right = _spline(places[point, 0] - i)[0], _spline(places[point, 1] - j)[0]
        for a in range(4):
            for b in range(4):
                grid[np.uint64(i + a), np.uint64(j + b)] += down[a] * right[b]


@kernel((given(REAL, 2), given(_SINGLE, 2), MATRIX))
def _read_field(places: Array, potential: Array, out: Array) -> float:
    """The potential's gradient at each point. Return the sum of its values."""
    total = 0.0
    for point in range(len(places)):
        i, j = int(places[point, 0]), int(places[point, 1])
        (down, down_slope), (right, right_slope) = _spline(places[point, 0] - i), _spline(places[point, 1] - j)
        along = across = 0.0
        for a in range(4):
            for b in range(4):
                node = potential[np.uint64(i + a), np.uint64(j + b)]
                total += down[a] * right[b] * node
                along, across = along + down_slope[a] * right[b] * node, across + down[a] * right_slope[b] * node
        out[point, 0], out[point, 1] = along, across
    return total


@lru_cache(4)
def _spectrum(size: int, cell: float, level: int) -> Array:
    """Return the spectrum of q - level on a periodic grid, corrected for the blur of depositing and reading."""
    offsets, blur = (
        scipy.fft.fftfreq(size, 1 / (size * cell)) ** 2,
        (2 + np.cos(2 * np.pi * np.arange(size) / size)) / 3,
    )
    spectrum = scipy.fft.rfft2(1 / (1 + offsets[:, None] + offsets) - level).real
    return np.asarray(spectrum / np.outer(blur, blur[: size // 2 + 1]) ** 2, np.float32)


def repel_on_a_grid(y: Array, out: Array) -> float:
    """Like `repel_pair_by_pair`, as one convolution: sum(q^2 (y_i - y_j)) is minus half the gradient of sum(q)."""
    low = np.array([y[:, 0].min(), y[:, 1].min()])
    span = float((y - low).max()) + 1e-12
    cell = max(min(_WIDEST_CELL, 2 ** math.floor(math.log2(span / 32))), span / 2000)
    nodes = 16 * math.ceil((span / cell + 5) / 16)  # rounded up, so that the cached spectrum usually fits
    places, grid, size = (
        (y - low) / cell,
        np.zeros((nodes, nodes), np.float32),
        scipy.fft.next_fast_len(2 * nodes, True),
    )
    _deposit(places, grid)
    level = int(span < 2)  # on a small map q is nearly 1, so take the 1 out or float32 loses the rest
    # Axis by axis, to skip the rows that are only padding.
    waves = scipy.fft.fft(scipy.fft.rfft(grid, size), size, axis=0) * _spectrum(size, cell, level)
    potential = scipy.fft.irfft(scipy.fft.ifft(waves, axis=0, overwrite_x=True)[:nodes], size)
    total = _read_field(places, np.ascontiguousarray(potential), out)
    out *= -0.5 / cell
    return total + level * len(y) ** 2 - len(y)


class TsneState(State):
    velocity: Array
    gains: Array
    updates: int


class TsneSolver:
    """Momentum with a gain for each coordinate. A step is ten updates, and an update is an epoch."""

    state_type = TsneState

    def __init__(self, attract: Callable[[Attract], Sums], start: Array, is_warm: bool, stop: Stop) -> None:
        self.attract, self.positions, self.early = attract, start, 0 if is_warm else _EARLY_UPDATES
        self.limits = with_default_limit(stop, _EARLY_UPDATES if is_warm else _EARLY_UPDATES + _LATER_UPDATES)

    def settings(self, state: TsneState) -> Optimizer:
        return Optimizer()

    def review(self, state: TsneState, stop_reason: str) -> list[Notice]:
        return []

    def start(self) -> TsneState:
        still = np.zeros_like(self.positions)
        return TsneState(at=self._evaluate(self.positions, 0, True), velocity=still, gains=still + 1, updates=0)

    def advance(self, state: TsneState) -> TsneState:
        at, velocity, gains = state.at, state.velocity, state.gains
        for done in range(state.updates, last := state.updates + _UPDATES_PER_STEP):
            rate = len(velocity) / (_EXAGGERATION if done < self.early else 1.0)
            gradient = at.gradient.reshape(-1, 2)
            if done == self.early:
                velocity, gains = 0 * velocity, 0 * gains + 1
            gains = np.where(velocity * gradient <= 0, gains + 0.2, gains * 0.8 + 0.01)
            velocity = 0.8 * velocity - rate * gains * gradient
            velocity /= np.maximum(np.sqrt(velocity[:, :1] ** 2 + velocity[:, 1:] ** 2) / 5, 1)
            at = self._evaluate(at.parameters.reshape(-1, 2) + velocity, done + 1, with_loss=done + 1 == last)
        return TsneState(
            at=at, velocity=velocity, gains=gains, updates=last, passes=_UPDATES_PER_STEP, learning_rate=rate
        )

    def _evaluate(self, y: Array, done: int, with_loss: bool) -> Evaluation:
        blocks = min(max(len(y) // 2000, 1), 16)
        attraction = stacked(self.attract(Attract(positions=y.astype(np.float32), blocks=blocks, with_loss=with_loss)))
        repulsion = np.empty_like(y)
        total = (repel_pair_by_pair if len(y) <= _MAX_ROWS_PAIR_BY_PAIR else repel_on_a_grid)(y, repulsion)
        gradient = ((_EXAGGERATION if done < self.early else 1.0) * attraction[:, :2] - repulsion / total).ravel()
        value = float(attraction[:, 2].sum()) + math.log(total)
        return Evaluation(
            parameters=y.ravel(), value=value, gradient=gradient, gradient_norm=4 * math.sqrt(gradient @ gradient)
        )
