"""A small logistic problem on arrays, for the solvers."""

import math

import numpy as np

from thalweg.shared.learn.architectures import ARCHITECTURES
from thalweg.shared.learn.loss import Loss
from thalweg.shared.learn.problem import Baseline, Design, Problem
from thalweg.shared.learn.rounds import OneShard
from thalweg.shared.learn.shard import TILE, Shard
from thalweg.shared.learn.solvers.descent import Descent
from thalweg.shared.learn.solvers.solver import WarmState
from thalweg.shared.learn.topology import Topology
from thalweg.shared.spec.job import JobSpec

SIZE, ROWS = 9, 2 * TILE
LEVELS = 4  # the last inputs, which may be the tail


def problem_of(penalty, has_tail):
    """Return the problem, its shards, and its risk as a plain function."""
    random, dense = np.random.default_rng(0), SIZE - LEVELS
    numbers = random.standard_normal((ROWS, dense - 1)) + random.standard_normal((ROWS, 1)) / 2
    level = random.integers(LEVELS + 1, size=ROWS)  # the last level has no input
    x = np.column_stack([np.ones(ROWS), numbers, np.eye(LEVELS + 1)[level, :LEVELS]])
    y = (random.random(ROWS) < 1 / (1 + np.exp(-x @ np.linspace(1.5, -1.5, SIZE)))).astype(float)
    none, has_input = np.empty(0), level < LEVELS
    shard = Shard(
        np.ascontiguousarray(numbers.reshape(-1, TILE, dense - 1).transpose(0, 2, 1)),
        np.empty((ROWS // TILE, 0, TILE), np.uint32),
        np.append(0, has_input.cumsum()),
        (dense + level[has_input]).astype(np.uint32),
        *(none, y, none, none),
    )
    design = Design(
        topology=Topology(inputs=SIZE),
        rows=ROWS,
        dense=dense,
        head=dense if has_tail else SIZE,
        has_tail=has_tail,
        small=True,
        scattered=False,
        entries=dense + 1,
        means=x.mean(axis=0),
        mean_squares=(x**2).mean(axis=0),
        target_mean=y.mean(),
        target_spread=y.std(),
    )
    baseline = Baseline(np.zeros(1), np.log(2))
    problem = Problem(design, Loss.of("logistic"), 1.0, penalty, np.zeros(SIZE), True, baseline)
    return problem, OneShard(shard), lambda w: np.logaddexp(0, (1 - 2 * y) * (x @ w)).mean()


def solve(problem, shards, optimizer):
    spec = JobSpec(
        optimizer={"name": optimizer}, stop={"tolerance": 1e-9, "max_epochs": 300 if optimizer == "sgd" else 3000}
    )
    descent = Descent(ARCHITECTURES["linear"].solver(problem, shards, spec, WarmState(), False), math.inf)
    position = descent.start()
    while not descent.stop_reason(position, 0):
        position = descent.advance(position)
    return position.state.at.parameters
