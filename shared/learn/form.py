"""The form of a model, linear or not.

Parameters are one vector: each layer's matrix [input, output] in turn, whose first row is its bias.
In the first layer, the rows of a category's levels are their embeddings.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from thalweg.shared.learn.activations import ACTIVATIONS
from thalweg.shared.learn.kernels import layers, linear
from thalweg.shared.learn.losses import BLOCKS
from thalweg.shared.learn.shard import Shard
from thalweg.shared.records import Array, Record
from thalweg.shared.spec.losses import LOSSES, Loss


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
    def widths(self) -> list[int]:
        return [self.inputs - 1, *self.hidden, self.outputs]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [(1 + before, after) for before, after in pairwise(self.widths)]

    @property
    def size(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes)

    def layers(self, parameters: Array) -> list[Array]:
        """Views of the vector."""
        views, start = [], 0
        for rows, columns in self.shapes:
            views.append(parameters[start : (start := start + rows * columns)].reshape(rows, columns))
        return views

    def constant(self) -> "Form":
        """The model that has only an intercept."""
        return self.replace(inputs=1, hidden=[], output_scale=1.0)

    @property
    def build(self) -> tuple[Array, int, float, float]:
        """As the kernels take it."""
        return np.array(self.widths), list(ACTIVATIONS).index(self.activation), self.dropout, self.output_scale

    @property
    def accumulate(self) -> Callable[..., None]:
        return linear.accumulate if self.is_plain else layers.accumulate

    def margins(self, shard: Shard, parameters: Array, start: int, stop: int) -> Array:
        """[output, row], from a tile's edge on."""
        margin = np.empty((self.outputs, stop - start))
        if self.inputs == 1 and not self.hidden:
            margin[:] = parameters[:, None]
        elif self.is_plain:
            linear.margins(shard.inputs, start, parameters, margin[0])
        else:
            layers.margins(shard.inputs, self.build, start, parameters, margin)
        return margin + shard.offset[start:stop] if len(shard.offset) else margin

    def derivatives(self, margin: Array, target: Array, smoothing: float) -> tuple[Array, Array, Array]:
        """Each row's loss, and its slope and curvature by each margin."""
        out = np.empty((3, margin.size))
        if margin.size:
            linear.apply_loss(margin.ravel(), target, BLOCKS[self.loss_name], self.shape, smoothing, out)
        return out[0, : len(target)], out[1].reshape(margin.shape), out[2].reshape(margin.shape)


def random_parameters(form: Form, seed: int, first_fan_in: float) -> Array:
    """Weights with a variance of 1 / the inputs that a row has, and biases of 0."""
    parameters, random = np.zeros(form.size), np.random.default_rng([seed, 3])
    for place, layer in enumerate(form.layers(parameters)):
        layer[1:] = random.standard_normal(layer[1:].shape) / np.sqrt(len(layer) - 1 if place else max(first_fan_in, 1))
    return parameters
