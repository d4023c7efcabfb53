"""Models with many outputs or hidden layers, whose products go to BLAS. Softmax is the case with no hidden layer.

Parameters are one vector: each layer's matrix [input, output] in turn, whose first row is its bias.
In the first layer, the rows of a category's levels are their embeddings.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from thalweg.shared.learn import kernels, losses
from thalweg.shared.learn.activations import ACTIVATIONS
from thalweg.shared.learn.shard import TILE, Shard
from thalweg.shared.records import Array, Record
from thalweg.shared.spec.losses import LOSSES, Loss

# Each activation's derivative, from its output.
_SLOPES: dict[str, Callable[[Array], Array]] = {
    "relu": lambda output: output > 0,
    "tanh": lambda output: 1 - output * output,
    "softplus": lambda output: -np.expm1(-output),
}


class Form(Record):
    """A model without its parameters, and its loss."""

    loss_name: str
    shape: float = 0.0
    smoothing: float = 0.0
    inputs: int  # with the constant
    hidden: list[int] = []
    outputs: int = 1
    activation: str = "relu"
    dropout: float = 0.0
    output_scale: float = 1.0  # of a network, so that its weights are near 1 whatever the target's units

    @property
    def loss(self) -> Loss:
        return LOSSES[self.loss_name]

    @property
    def is_plain(self) -> bool:
        """One margin that is linear in the parameters, which the fused kernels serve."""
        return self.outputs == 1 and not self.hidden

    @property
    def shapes(self) -> list[tuple[int, int]]:
        widths = [self.inputs - 1, *self.hidden, self.outputs]
        return [(1 + before, after) for before, after in pairwise(widths)]

    @property
    def size(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes)

    def layers(self, parameters: Array) -> list[Array]:
        """Views of the vector."""
        layers, start = [], 0
        for rows, columns in self.shapes:
            layers.append(parameters[start : (start := start + rows * columns)].reshape(rows, columns))
        return layers

    def constant(self) -> "Form":
        """The model that has only an intercept."""
        return self.but(inputs=1, hidden=[], output_scale=1.0)

    def derivatives(self, margin: Array, target: Array, smoothing: float) -> tuple[Array, Array, Array]:
        """Each row's loss, and its slope and curvature by each margin. For softmax, the last is the probability."""
        if self.loss.link == "softmax":
            value, (slope, probability) = np.empty(len(target)), np.empty((2, *margin.shape))
            losses.softmax(margin, target, value, slope, probability)
            return value, slope, probability
        out = np.empty((3, len(target)))
        kernels.apply_loss(losses.BLOCKS[self.loss_name], margin.ravel(), target, self.shape, smoothing, out)
        return out[0], out[1][:, None], out[2][:, None]


class Network:
    """A model at given parameters, on one shard, in that shard's precision."""

    def __init__(self, form: Form, parameters: Array, shard: Shard) -> None:
        self.form, self.shard, self.real = form, shard, shard.numbers.dtype
        self.layers = form.layers(parameters.astype(self.real))
        self._dense = 1 + shard.numbers.shape[1]

    def blocks(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Ranges of whole tiles, or of part of one, small enough to stay in cache."""
        most = TILE * max(1, 2**18 // (TILE * (self._dense + 4 * sum(self.form.hidden) + 8 * self.form.outputs)))
        while start < stop:
            whole = 0 if start % TILE else min(most, (stop - start) // TILE * TILE)
            yield start, (start := start + whole if whole else min(stop, start - start % TILE + TILE))

    def _numbers(self, start: int, stop: int) -> Array:
        first = start % TILE
        return self.shard.numbers[start // TILE : -(-stop // TILE), :, first : first + stop - start]

    def forward(
        self, start: int, stop: int, random: np.random.Generator | None = None
    ) -> tuple[Array, list[tuple[Array, Array]]]:
        """A block's margins, and each hidden layer's output with its slope. `random` turns dropout on."""
        form, first = self.form, self.layers[0]
        signal = (self._numbers(start, stop).transpose(0, 2, 1) @ first[1 : self._dense]).reshape(stop - start, -1)
        signal += first[0]
        if len(first) > self._dense:
            kernels.look_up(self.shard.inputs, start, first, signal, False, False)
        hidden = []
        for layer in self.layers[1:]:
            output = ACTIVATIONS[form.activation](signal)
            slope = _SLOPES[form.activation](output)
            if random and form.dropout:
                kept = (random.random(output.shape, np.float32) >= form.dropout) * self.real.type(
                    1 / (1 - form.dropout)
                )
                output, slope = output * kept, slope * kept
            hidden.append((output, slope))
            signal = output @ layer[1:] + layer[0]
        margin = np.multiply(signal, form.output_scale, dtype=np.float64)
        if len(self.shard.offset):
            margin += self.shard.offset[start:stop, None]
        return margin, hidden

    def margins(self, rows: int) -> Array:
        blocks = [self.forward(*block)[0] for block in self.blocks(0, rows)]
        return np.concatenate([np.empty((0, self.form.outputs)), *blocks])

    def spread(self, start: int, stop: int, by_row: Array, sums: Array, square: bool = False) -> None:
        """sums += X' by_row, or the same with each entry of X squared"""
        numbers, by_row = self._numbers(start, stop), by_row.astype(self.real, copy=False)
        sums[0] += by_row.sum(axis=0)
        products = (numbers * numbers if square else numbers) @ by_row.reshape(len(numbers), numbers.shape[2], -1)
        sums[1 : self._dense] += products[0] if len(products) == 1 else products.sum(axis=0)
        if len(sums) > self._dense:
            kernels.look_up(self.shard.inputs, start, sums, by_row, True, square)

    def accumulate(
        self, start: int, stop: int, with_diagonal: bool = False, random: np.random.Generator | None = None
    ) -> tuple[Array, Array, Array]:
        """The rows' gradient, the diagonal of a linear model's curvature, and the kernels' TOTALS."""
        form, shard = self.form, self.shard
        gradient, diagonal = np.zeros(form.size, self.real), np.zeros(form.size * with_diagonal, self.real)
        sums, totals = form.layers(gradient), np.zeros(len(kernels.TOTALS))
        for block in self.blocks(start, stop):
            margin, hidden = self.forward(*block, random)
            target = shard.target[slice(*block)]
            weight = shard.weight[slice(*block)] if len(shard.weight) else np.ones(len(target))
            value, slope, probability = form.derivatives(margin, target, 0.0)
            totals[:2] += weight @ value
            if not form.hidden:  # so this is softmax
                curve = probability * (1 - probability) * weight[:, None]
                totals[2:] += (
                    curve.sum() / form.outputs,
                    np.square(curve.mean(axis=1)).sum(),
                    weight @ (value >= np.log(2)),
                )
                if with_diagonal:
                    self.spread(*block, curve, form.layers(diagonal)[0], square=True)
            slope = (slope * (form.output_scale * weight[:, None])).astype(self.real)
            for layer, into, (output, output_slope) in zip(self.layers[:0:-1], sums[:0:-1], hidden[::-1], strict=True):
                into[0] += slope.sum(axis=0)
                into[1:] += output.T @ slope
                slope = slope @ layer[1:].T
                slope *= output_slope
            self.spread(*block, slope, sums[0])
        return gradient.astype(np.float64, copy=False), diagonal.astype(np.float64, copy=False), totals


def random_parameters(form: Form, seed: int, first_fan_in: float) -> Array:
    """Weights with a variance of 1 / the inputs that a row has, and biases of 0."""
    parameters, random = np.zeros(form.size), np.random.default_rng([seed, 3])
    for place, layer in enumerate(form.layers(parameters)):
        layer[1:] = random.standard_normal(layer[1:].shape) / np.sqrt(len(layer) - 1 if place else max(first_fan_in, 1))
    return parameters
