"""The textbook update rules, and the schedules of their learning rate.

A rule moves the parameters `w` by one gradient `g`. `first` and `second` are its own memory of
past gradients and their squares, `t` counts updates from 1, and `constants` are in spec/optimizer.py.
"""

import math

import numba
import numpy as np

from thalweg.shared.learn.kernels.compiling import REAL, VECTOR, Formulas, given
from thalweg.shared.records import Array
from thalweg.shared.spec.optimizer import Schedule

RULE = numba.void(VECTOR, given(REAL), VECTOR, VECTOR, REAL, REAL, given(REAL), given(REAL))
UPDATES = Formulas(RULE)
rule = UPDATES.register


@rule
def sgd(
    w: Array, g: Array, first: Array, second: Array, t: float, rate: float, constants: Array, decays: Array
) -> None:
    """w -= rate g"""
    for j in range(len(w)):
        w[j] -= rate * g[j]


@rule
def momentum(w: Array, g: Array, v: Array, _: Array, t: float, rate: float, constants: Array, decays: Array) -> None:
    """v = momentum v + g; w -= rate v, or with Nesterov's look ahead, w -= rate (g + momentum v)"""
    kept, nesterov = constants[0], constants[1]
    for j in range(len(w)):
        v[j] = kept * v[j] + g[j]
        w[j] -= rate * (g[j] + kept * v[j] if nesterov else v[j])


@rule
def adagrad(w: Array, g: Array, _: Array, s: Array, t: float, rate: float, constants: Array, decays: Array) -> None:
    """s += g^2; w -= rate g / (sqrt(s) + epsilon)"""
    epsilon = constants[0]
    for j in range(len(w)):
        s[j] += g[j] * g[j]
        w[j] -= rate * g[j] / (math.sqrt(s[j]) + epsilon)


@rule
def rmsprop(w: Array, g: Array, _: Array, s: Array, t: float, rate: float, constants: Array, decays: Array) -> None:
    """s = decay s + (1 - decay) g^2; w -= rate g / (sqrt(s) + epsilon)"""
    decay, epsilon = constants[0], constants[1]
    for j in range(len(w)):
        s[j] = decay * s[j] + (1 - decay) * g[j] * g[j]
        w[j] -= rate * g[j] / (math.sqrt(s[j]) + epsilon)


@rule
def adam(w: Array, g: Array, m: Array, s: Array, t: float, rate: float, constants: Array, decays: Array) -> None:
    """m and s are running means of g and g^2; without their bias, w -= rate (m / (sqrt(s) + epsilon) + decay w)"""
    beta1, beta2, epsilon, weight_decay = constants[0], constants[1], constants[2], constants[3]
    unbias1, unbias2 = 1 / (1 - beta1**t), 1 / (1 - beta2**t)
    for j in range(len(w)):
        m[j] = beta1 * m[j] + (1 - beta1) * g[j]
        s[j] = beta2 * s[j] + (1 - beta2) * g[j] * g[j]
        w[j] -= rate * (unbias1 * m[j] / (math.sqrt(unbias2 * s[j]) + epsilon) + weight_decay * decays[j] * w[j])


UPDATES.sources["gd"] = sgd  # on a batch of all rows


def scheduled(schedule: Schedule, done: Array, per_epoch: int, horizon: float) -> Array:
    """Return the share of the learning rate that an update gets, after `done` earlier ones."""
    epochs = done / per_epoch
    past_warmup = np.clip((done - schedule.warmup) / max(horizon - schedule.warmup, 1), 0, 1)
    shares = {
        "constant": lambda: 1.0,
        "inverse_time": lambda: 1 / (1 + schedule.decay * epochs),
        "step": lambda: schedule.factor ** np.floor(epochs / schedule.every),
        "cosine": lambda: (1 + np.cos(np.pi * past_warmup)) / 2,
    }
    return np.asarray(np.minimum((done + 1) / max(schedule.warmup, 1), 1) * shares[schedule.name]())  # type: ignore[no-untyped-call]
