import numpy as np
import pytest

from thalweg.shared.learn.form import Form
from thalweg.shared.learn.losses import BLOCKS
from thalweg.shared.learn.rounds import Gradient
from thalweg.shared.learn.shard import TILE, Shard
from thalweg.shared.learn.solvers.rules import UPDATES
from thalweg.shared.spec.architecture import ModelSpec
from thalweg.shared.spec.losses import LOSSES
from thalweg.shared.spec.optimizer import RULES

ROWS = 300


def form_of(name, **more):
    return Form(loss_name=name, shape=ModelSpec().shape(name), inputs=11, outputs=3 if name == "softmax" else 1, **more)


def targets(name, random, rows):
    kind = LOSSES[name].target
    if kind.endswith("classes"):
        return random.integers(3 if kind == "classes" else 2, size=rows).astype(float)
    return random.poisson(2, rows) + (0.5 if kind == "positive" else 0.0)


def test_all_that_is_offered_is_defined():
    assert set(BLOCKS.sources) == set(LOSSES) and set(UPDATES.sources) == set(RULES)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(
    "layers",
    [{}, *({"hidden": [5, 4], "activation": kind, "output_scale": 0.7} for kind in ("relu", "tanh", "softplus"))],
)
def test_the_gradient_matches_finite_differences(name, layers):
    """Over numbers, levels and sparse inputs, with weights and offsets, across a tile's edge."""
    random, form = np.random.default_rng(0), form_of(name, **layers)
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
        return Gradient(form=form, parameters=parameters, start=0.1).answer(shard, 0)

    at = random.standard_normal(form.size) / 3
    slopes = [
        (answer(at + move)["totals"][0] - answer(at - move)["totals"][0]) / 2e-7 for move in 1e-7 * np.eye(form.size)
    ]
    assert answer(at)["gradient"] == pytest.approx(slopes, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "softmax"])
def test_the_smoothed_derivatives_match_finite_differences(name):
    random, form = np.random.default_rng(0), form_of(name)
    margin, target = random.standard_normal((1, 200)) * 2, targets(name, random, 200)
    below, (_, slope, curvature), above = (form.derivatives(margin + move, target, 1.5) for move in (-1e-6, 0, 1e-6))
    assert slope[0] == pytest.approx((above[0] - below[0]) / 2e-6, rel=1e-5, abs=1e-6)
    assert curvature == pytest.approx((above[1] - below[1]) / 2e-6, rel=1e-5, abs=1e-6)


def test_the_logistic_loss_keeps_its_digits_at_any_margin():
    margin = np.array([*np.linspace(-650, 650, 2001), -1e300, np.nan])
    value = form_of("logistic").derivatives(margin[None], np.ones(len(margin)), 0.0)[0]
    assert value[:-1] == pytest.approx(np.logaddexp(0, -margin[:-1]), rel=1e-12, abs=0) and np.isnan(value[-1])
