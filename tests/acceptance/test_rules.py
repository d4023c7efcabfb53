"""Every textbook rule and schedule, step for step against its published formula."""

import numpy as np
import pytest

from tests.tables import AMOUNT, EVENT, fitted, mixed
from thalweg.shared.spec.optimizer import RULES


def momentum(w, g, t, rate, memory, momentum, nesterov):
    memory["v"] = momentum * memory.get("v", 0) + g
    return w - rate * (g + momentum * memory["v"] if nesterov else memory["v"])


def adagrad(w, g, t, rate, memory, epsilon):
    memory["s"] = memory.get("s", 0) + g**2
    return w - rate * g / (np.sqrt(memory["s"]) + epsilon)


def rmsprop(w, g, t, rate, memory, decay, epsilon):
    memory["s"] = decay * memory.get("s", 0) + (1 - decay) * g**2
    return w - rate * g / (np.sqrt(memory["s"]) + epsilon)


def adam(w, g, t, rate, memory, beta1, beta2, epsilon, weight_decay):
    m = memory["m"] = beta1 * memory.get("m", 0) + (1 - beta1) * g
    v = memory["v"] = beta2 * memory.get("v", 0) + (1 - beta2) * g**2
    return w * (1 - rate * weight_decay * np.array([0, 1])) - rate * m / (1 - beta1**t) / (
        np.sqrt(v / (1 - beta2**t)) + epsilon
    )


def plain(w, g, t, rate, memory):
    return w - rate * g


FORMULAS = {"gd": plain, "sgd": plain, "momentum": momentum, "adagrad": adagrad, "rmsprop": rmsprop, "adam": adam}
OTHER_CONSTANTS = [
    ("momentum", {"momentum": 0.5, "nesterov": True}),
    ("adam", {"beta1": 0.7, "weight_decay": 0.3, "epsilon": 0.1}),
]
X, Y = np.array([0.5, 2.3, 2.9]), np.array([1.4, 1.9, 3.2])


def run(client, optimizer, steps=12):
    model = {"standardize": False, "l2": 0.2}
    return fitted(
        client,
        {"x": X, "y": Y},
        target="y",
        model=model,
        optimizer=optimizer,
        stop={"max_steps": steps, "tolerance": 0},
    )[0].history()


@pytest.mark.parametrize(("name", "constants"), [*((name, {}) for name in RULES), *OTHER_CONSTANTS])
def test_a_rule_follows_its_formula(client, name, constants):
    w, memory, design = np.zeros(2), {}, np.column_stack([np.ones(3), X])
    for t, point in enumerate(run(client, {"name": name, "learning_rate": 0.05, **constants}), 1):
        assert list(point.parameters.values()) == pytest.approx(w, rel=1e-10)
        w = FORMULAS[name](
            w, design.T @ (design @ w - Y) / 3 + 0.2 * w * [0, 1], t, 0.05, memory, **RULES[name] | constants
        )


@pytest.mark.parametrize(
    ("schedule", "share"),
    [
        ("constant", lambda done: 1),
        ({"name": "inverse_time", "decay": 0.5}, lambda done: 1 / (1 + 0.5 * done)),
        ({"name": "step", "factor": 0.1, "every": 5}, lambda done: 0.1 ** (done // 5)),
        (
            {"name": "cosine", "warmup": 4},
            lambda done: (done + 1) / 4 if done < 4 else (1 + np.cos(np.pi * (done - 4) / 8)) / 2,
        ),
    ],
)
def test_a_schedule_sets_each_steps_rate(client, schedule, share):
    history = run(client, {"name": "gd", "learning_rate": 0.05, "schedule": schedule})
    assert [point.learning_rate for point in history[1:]] == pytest.approx([0.05 * share(done) for done in range(12)])
    assert history[-1].step_size <= history[-1].learning_rate * history[-2].gradient_norm


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize(
    "job",
    [EVENT, AMOUNT | {"model": {"loss": "absolute"}}, {"target": "price", "exclude": ["amount"]}, {"target": "group"}],
    ids=["logistic", "absolute", "large units", "softmax"],
)
def test_with_no_rate_each_finds_a_good_one(client, name, job):
    dataset = client.upload(
        mixed(2000).pipe(
            lambda rows: rows.assign(price=3e5 + 1e5 * rows["amount"]) if job["target"] == "price" else rows
        )
    )
    optimum = fitted(client, dataset, **job)[0].progress.loss
    found, _ = fitted(client, dataset, **job, optimizer={"name": name})
    assert found.progress.loss == pytest.approx(optimum, rel=5e-3) and found.spec.optimizer.learning_rate > 0


def test_gd_with_l1_gives_exact_zeros(client):
    dataset, model = client.upload(mixed(500)), {"l1": 0.2}
    expected = fitted(client, dataset, **AMOUNT, model=model)[1].coefficients
    found = fitted(client, dataset, **AMOUNT, model=model, optimizer={"name": "gd"})[1].coefficients
    assert found == pytest.approx(expected, abs=5e-3)
    assert [value == 0 for value in found.values()] == [
        value == 0 for value in expected.values()
    ] and 0 in found.values()
