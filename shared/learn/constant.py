"""The best constant model: where a fit starts, and what it is measured against."""

import math

import numpy as np

from thalweg.shared.learn.form import Form
from thalweg.shared.learn.objective import Constant, mean_loss
from thalweg.shared.learn.rounds import Gradient, OneShard, Shards
from thalweg.shared.learn.shard import Shard
from thalweg.shared.records import Array


def shares_of_classes(means: Array) -> Array:
    """Of two classes, `means` has only the event's."""
    return means if len(means) > 1 else np.array([1 - means[0], means[0]])


def rows_for_constants(form: Form, shards: Shards, means: Array, has_offset: bool) -> Shards:
    """On which any constant scores as it does on all: for classes, one row of each, with the weight of them all."""
    if has_offset or form.loss.target not in ("two classes", "classes"):
        return shards
    shares = shares_of_classes(means)
    return OneShard(Shard.of_targets(np.arange(len(shares), dtype=float), shares * sum(shards.rows)))


def best_constant(form: Form, shards: Shards, means: Array, spread: float, has_offset: bool) -> Constant:
    """`means` is the target's mean, or the share of each class."""
    form, link = form.constant(), form.loss.link
    margins = np.log(np.maximum(means, 1e-12)) if link in ("log", "softmax") else means
    if link == "logit":
        margins = np.log(means / (1 - means))
    if has_offset or not form.loss.likelihood:  # otherwise the mean is it
        margins = np.array([_where_the_slope_is_zero(form, shards, margins[0], spread if link == "identity" else 1.0)])
    return Constant(margins=margins, loss=mean_loss(shards, form, margins))


def _where_the_slope_is_zero(form: Form, shards: Shards, guess: float, reach: float) -> float:
    from scipy.optimize import brentq  # slow to import

    def slope(margin: float) -> float:
        found = float(shards.ask(Gradient(form=form, parameters=np.array([margin])))["gradient"][0])
        return max(-1e300, min(found, 1e300))

    at_guess, reach = slope(guess), reach or 1.0
    for doubling in range(64):
        beyond = guess - math.copysign(reach * 2**doubling, at_guess)
        if not slope(beyond) * at_guess > 0:
            return float(brentq(slope, guess, beyond, xtol=1e-4 * reach, disp=False))
    return guess
