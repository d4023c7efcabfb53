"""Every row weighs the same, whatever the sizes of the batches and of the shards."""

import numpy as np
import pytest

from tests.tables import fitted
from thalweg.shared.spec.optimizer import RULES

RATES = {"sgd": 0.1, "momentum": 0.02, "adagrad": 0.5, "rmsprop": 0.02, "adam": 0.03}


def settled(client, data, name, batch_size, **fields):
    optimizer = {"name": name, "batch_size": batch_size, "learning_rate": RATES[name], "schedule": "cosine"}
    return fitted(client, data, target="y", optimizer=optimizer, stop={"max_epochs": 400, "tolerance": 0}, **fields)[1]


def skewed(rows):
    random = np.random.default_rng(rows)
    x = random.standard_normal(rows)
    return {"x": x.tolist(), "y": (x + random.exponential(1, rows)).tolist()}


@pytest.mark.parametrize("name", sorted(RULES.keys() - {"gd"}))
def test_one_row_left_over_does_not_move_the_optimum(client, name):
    model = settled(client, {"y": [0] * 16 + [17]}, name, 16, model={"loss": "squared"})
    assert model.coefficients == pytest.approx({"(intercept)": 1}, abs=0.02)


@pytest.mark.parametrize("name", sorted(RULES.keys() - {"gd"}))
@pytest.mark.parametrize(("rows", "batch_size", "shards"), [(33, 32, 1), (50, 16, 1), (70, 8, 3)])
def test_each_rule_settles_on_the_penalised_optimum(client, name, rows, batch_size, shards):
    data, model = skewed(rows), {"l2": 0.5}
    expected = fitted(client, data, target="y", model=model)[1].coefficients
    found = settled(client, data, name, batch_size, model=model, shards=shards).coefficients
    assert found == pytest.approx(expected, abs=0.03 if name == "rmsprop" else 0.005)


@pytest.mark.parametrize("model", [{"l1": 0.3}, {"reduction": "sum", "l2": 20}])
def test_a_short_batch_takes_its_share_of_the_penalty(client, model):
    data, rate = skewed(33), 0.1 if "l1" in model else 0.002
    optimizer = {"name": "sgd", "batch_size": 32, "learning_rate": rate, "schedule": "cosine"}
    found = fitted(client, data, target="y", model=model, optimizer=optimizer, stop={"max_epochs": 400})[1]
    assert found.coefficients == pytest.approx(fitted(client, data, target="y", model=model)[1].coefficients, abs=0.005)


def test_a_network_weighs_its_rows_the_same(client):
    data = {"x": [1.0] * 17, "y": [0] * 16 + [17]}
    model = settled(client, data, "adam", 16, model={"type": "mlp", "hidden": [3], "loss": "squared"})
    assert model.predict({"x": [1]}).predictions == pytest.approx([1], abs=0.02)
