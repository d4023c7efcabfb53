"""The contract of a family, run over the registry."""

import numpy as np
import pytest

from thalweg.shared.learn.expressions import apply_to
from thalweg.shared.learn.families import FAMILIES
from thalweg.shared.learn.kernels.calls import loss_by_row
from thalweg.shared.learn.kernels.losses import COMPILED_LOSSES
from thalweg.shared.learn.loss import Loss
from thalweg.shared.learn.rounds import Gradient
from thalweg.shared.learn.shard import TILE, Shard
from thalweg.shared.learn.solvers.rules import UPDATES
from thalweg.shared.learn.topology import Topology
from thalweg.shared.spec.architecture import ModelSpec
from thalweg.shared.spec.losses import LOSSES
from thalweg.shared.spec.optimizer import RULES

ROWS = 300


def topology_of(name, **more):
    return Topology(inputs=11, outputs=3 if FAMILIES[name].target == "classes" else 1, **more)


def targets(name, random, rows):
    kind = FAMILIES[name].target
    if kind.endswith("classes"):
        return random.integers(3 if kind == "classes" else 2, size=rows).astype(float)
    return random.poisson(2, rows) + (0.5 if kind == "positive" else 0.0)


def margins_and_targets(name, rows=200):
    random = np.random.default_rng(0)
    return random.standard_normal((topology_of(name).outputs, rows)) * 2, targets(name, random, rows)


def test_all_that_is_offered_is_defined():
    assert set(COMPILED_LOSSES.sources) == set(LOSSES) and set(UPDATES.sources) == set(RULES)


@pytest.mark.parametrize("name", LOSSES)
def test_a_setting_is_a_field_of_the_spec_that_reaches_the_loss(name):
    if setting := LOSSES[name]:
        value = FAMILIES[name].default_shape * 1.1
        assert Loss.of(name, ModelSpec(loss=name, **{setting: value})).shape == value > 0
    assert Loss.of(name, ModelSpec(loss=name)).shape == FAMILIES[name].default_shape


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(
    "layers",
    [{}, *({"hidden": [5, 4], "activation": kind, "output_scale": 0.7} for kind in ("relu", "tanh", "softplus"))],
)
def test_the_gradient_matches_finite_differences(name, layers):
    """Over numbers, levels and sparse inputs, with weights and offsets, across a tile's edge."""
    random, topology = np.random.default_rng(0), topology_of(name, **layers)
    shard = Shard(
        numbers=random.standard_normal((2, 3, TILE)),
        codes=random.integers(4, 7, (2, 1, TILE)).astype(np.uint32),
        pointers=np.arange(ROWS + 1) * 2,
        indices=(random.integers(7, 9, 2 * ROWS) + np.tile([0, 2], ROWS)).astype(np.uint32),
        values=random.standard_normal(2 * ROWS),
        target=targets(name, random, ROWS),
        weight=random.random(ROWS),
        offset=random.standard_normal(ROWS) / 3,
    )

    def answer(parameters):
        return Gradient(topology=topology, loss=Loss.of(name), parameters=parameters, start=0.1).answer(shard, 0)

    at, moves = random.standard_normal(topology.size) / 3, 1e-7 * np.eye(topology.size)
    slopes = [(answer(at + move)["totals"][0] - answer(at - move)["totals"][0]) / 2e-7 for move in moves]
    assert answer(at)["gradient"] == pytest.approx(slopes, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "softmax"])
def test_the_smoothed_derivatives_match_finite_differences(name):
    (margin, target), loss = margins_and_targets(name), Loss.of(name).replace(smoothing=1.5)
    below, (_, slope, curvature), above = (loss_by_row(loss, margin + move, target) for move in (-1e-6, 0, 1e-6))
    assert slope[0] == pytest.approx((above[0] - below[0]) / 2e-6, rel=1e-5, abs=1e-6)
    assert curvature == pytest.approx((above[1] - below[1]) / 2e-6, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_the_loss_is_convex_and_never_negative_and_says_so_if_quadratic(name):
    value, _, curvature = loss_by_row(Loss.of(name), *margins_and_targets(name))
    assert value.min() >= 0 and curvature.min() >= 0
    assert FAMILIES[name].quadratic == (0 < curvature.min() == curvature.max())


@pytest.mark.parametrize("name", [name for name in LOSSES if FAMILIES[name].likelihood])
def test_the_compiled_likelihood_agrees_with_the_link_and_the_variance(name):
    """In an exponential family, the slope by the margin is (mean - y) / variance, times the slope of the mean."""
    family, loss, (margin, target) = FAMILIES[name], Loss.of(name), margins_and_targets(name)
    step = np.eye(len(margin), 1) * 1e-6  # of the first output alone
    below, mean, above = (apply_to(family.link.inverse, (margin + move).T)[:, 0] for move in (-step, 0, step))
    observed = target == 0 if family.target == "classes" else target
    expected = (mean - observed) / family.variance(mean, loss.shape) * (above - below) / 2e-6
    assert loss_by_row(loss, margin, target)[1][0] == pytest.approx(expected, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("name", LOSSES)
def test_the_link_undoes_its_inverse_and_probabilities_add_up(name):
    link, means = FAMILIES[name].link, np.array([[0.2, 0.3, 0.5]])[:, : topology_of(name).outputs]
    assert apply_to(link.inverse, link.forward(means)) == pytest.approx(means)
    if link.probabilities:
        probabilities = apply_to(link.probabilities, link.forward(means))
        assert probabilities.sum() == pytest.approx(1) and probabilities[0, -1] == pytest.approx(means[0, -1])


def test_the_logistic_loss_keeps_its_digits_at_any_margin():
    margin = np.array([*np.linspace(-650, 650, 2001), -1e300, np.nan])
    value = loss_by_row(Loss.of("logistic"), margin[None], np.ones(len(margin)))[0]
    assert value[:-1] == pytest.approx(np.logaddexp(0, -margin[:-1]), rel=1e-12, abs=0) and np.isnan(value[-1])
