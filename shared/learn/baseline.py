"""The best constant model. A cold fit starts there, and every fit is measured against it."""

import math

import numpy as np

from thalweg.shared.learn.family import Family
from thalweg.shared.learn.links import IDENTITY
from thalweg.shared.learn.loss import Loss
from thalweg.shared.learn.objective import mean_loss
from thalweg.shared.learn.problem import Baseline
from thalweg.shared.learn.rounds import Gradient, OneShard, Shards
from thalweg.shared.learn.shard import Shard
from thalweg.shared.learn.topology import Topology
from thalweg.shared.records import Array


def shares_of_classes(means: Array) -> Array:
    """Return every class's share. For two classes, `means` holds only the event's."""
    return means if len(means) > 1 else np.array([1 - means[0], means[0]])


class ConstantModels:
    """Fits and scores models that have only an intercept."""

    def __init__(self, shards: Shards, family: Family, means: Array, spread: float, has_offset: bool) -> None:
        """`means` holds the target's mean, or the share of each class."""
        self.means, self.spread, self.has_offset = means, spread, has_offset
        self.topology, self.shards = Topology(inputs=1, outputs=len(means)), shards
        if family.classifies and not has_offset:
            # One row of each class, with the weight of all its rows, scores the same and needs no pass.
            shares = shares_of_classes(means)
            self.shards = OneShard(Shard.of_targets(np.arange(len(shares), dtype=float), shares * sum(shards.rows)))

    def best_margins(self, loss: Loss) -> Array:
        family = loss.family
        margins = family.link.forward(self.means)
        if family.likelihood and not self.has_offset:  # then the best constant predicts the mean
            return margins
        step = self.spread if family.link is IDENTITY else 1.0
        return np.array([self._zero_of_slope(loss, margins[0], step or 1.0)])

    def baseline(self, loss: Loss, margins: Array) -> Baseline:
        return Baseline(margins, mean_loss(self.shards, self.topology, loss, margins))

    def _zero_of_slope(self, loss: Loss, guess: float, step: float) -> float:
        """Bracket the optimum by doubling steps away from the guess, and then close in on it."""
        from scipy.optimize import brentq  # slow to import

        def slope(margin: float) -> float:
            question = Gradient(topology=self.topology, loss=loss, parameters=np.array([margin]))
            return max(-1e300, min(float(self.shards.ask(question)["gradient"][0]), 1e300))

        at_guess = slope(guess)
        for doubling in range(64):
            beyond = guess - math.copysign(step * 2**doubling, at_guess)
            if not slope(beyond) * at_guess > 0:
                return float(brentq(slope, guess, beyond, xtol=1e-4 * step, disp=False))
        return guess
