"""The sizes of a model's layers, and how its parameters are laid out.

The parameters are one vector: each layer's matrix [input, output] in turn, whose first row is its bias.
In the first layer, the rows of a category's levels are their embeddings. A linear model has only that layer.
"""

from itertools import pairwise

import numpy as np

from thalweg.shared.records import Array, Record
from thalweg.shared.spec.architecture import Activation


class Topology(Record):
    inputs: int  # including the constant
    hidden: list[int] = []
    outputs: int = 1
    activation: Activation = "relu"
    dropout: float = 0.0
    output_scale: float = 1.0  # keeps a network's weights near 1, whatever the target's units

    @property
    def is_linear(self) -> bool:
        return not self.hidden

    @property
    def is_single_margin(self) -> bool:
        """Whether it is linear with one output, which the fastest kernels need."""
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
        """Return each layer's matrix, as a view of the vector."""
        views, start = [], 0
        for rows, columns in self.shapes:
            views.append(parameters[start : (start := start + rows * columns)].reshape(rows, columns))
        return views

    def by_parameter(self, by_input: Array, later_weights: float) -> Array:
        """Return a vector with a value for each input of the first layer, `later_weights`, and 0 for later biases."""
        vector = np.zeros(self.size)
        first, *later = self.layers(vector)
        first[:] = by_input[:, None]
        for layer in later:
            layer[1:] = later_weights
        return vector

    def random_parameters(self, seed: int, first_fan_in: float) -> Array:
        """Return biases of 0, and weights whose variance is 1 over the layer's fan-in."""
        parameters, random = np.zeros(self.size), np.random.default_rng([seed, 3])
        for place, layer in enumerate(self.layers(parameters)):
            fan_in = len(layer) - 1 if place else max(first_fan_in, 1)
            layer[1:] = random.standard_normal(layer[1:].shape) / np.sqrt(fan_in)
        return parameters
