"""What a hidden layer does to its input, in training and in prediction."""

from collections.abc import Callable

import numpy as np

from thalweg.shared.records import Array

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda signal: np.maximum(signal, 0),
    "tanh": np.tanh,
    "softplus": lambda signal: np.maximum(signal, 0) + np.log1p(np.exp(-np.abs(signal))),
}
