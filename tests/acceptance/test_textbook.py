import re

import numpy as np
import pytest

from tests.tables import AMOUNT, EVENT, codes, fitted, mixed

PEOPLE = {"weight": [0.5, 2.3, 2.9], "height": [1.4, 1.9, 3.2]}
PLAIN = {"target": "height", "model": {"reduction": "sum", "standardize": False}}


def test_the_intercept_descends_step_for_step(client):
    job, model = fitted(
        client,
        PEOPLE,
        **PLAIN,
        optimizer={"name": "gd", "learning_rate": 0.1},
        init={"weight": 0.64, "(intercept)": 0},
        freeze=["weight"],
        stop={"min_step": 0.001},
    )
    intercepts = [round(point.parameters["(intercept)"], 3) for point in job.history()]
    assert intercepts[:6] == [0, 0.570, 0.799, 0.890, 0.926, 0.941]
    assert job.stop_reason == "min_step"
    assert model.coefficients == {"(intercept)": pytest.approx(0.95, abs=5e-4), "weight": 0.64}


def test_gd_follows_its_formula_with_a_penalty_on_standardised_columns(client):
    frame = mixed(200)[["x0", "x1", "event"]]
    job, _ = fitted(
        client,
        frame,
        target="event",
        model={"l2": 0.1},
        optimizer={"name": "gd", "learning_rate": 0.7},
        stop={"max_steps": 6},
    )
    x = frame[["x0", "x1"]].to_numpy()
    design, w = np.column_stack([np.ones(200), (x - x.mean(0)) / x.std(0)]), np.zeros(3)
    for point in job.history():
        assert [point.parameters["x0"], point.parameters["x1"]] == pytest.approx(w[1:] / x.std(0), rel=1e-10)
        w -= 0.7 * (design.T @ (1 / (1 + np.exp(-design @ w)) - frame["event"]) / 200 + 0.1 * w * [0, 1, 1])
    assert (job.progress.step, job.stop_reason) == (6, "max_steps")


def test_sgd_updates_on_each_row_once_an_epoch(client):
    optimizer = {"name": "sgd", "learning_rate": 0.02, "batch_size": 1}
    history = fitted(client, PEOPLE, **PLAIN, optimizer=optimizer, stop={"max_epochs": 4})[0].history()
    path = [np.array(list(point.parameters.values())) for point in history]
    rows = []
    for before, after in zip(path, path[1:], strict=False):  # noqa: RUF007
        moves = [-0.02 * 2 * (before @ [1, x] - y) * np.array([1, x]) for x, y in zip(*PEOPLE.values(), strict=True)]
        rows += [row for row, move in enumerate(moves) if np.allclose(before + move, after, rtol=1e-12, atol=0)]
    assert [sorted(rows[start : start + 3]) for start in range(0, 12, 3)] == [[0, 1, 2]] * 4
    assert history[-1].epoch == pytest.approx(4)


@pytest.mark.parametrize("name", ["gd", "sgd"])
@pytest.mark.parametrize("roles", [AMOUNT, EVENT])
def test_with_no_rate_given_they_come_near_the_optimum_on_many_shards(client, name, roles):
    dataset = client.upload(mixed(40_000))
    optimum = fitted(client, dataset, **roles)[0].progress.loss
    job, _ = fitted(client, dataset, **roles, optimizer={"name": name}, shards=4)
    assert job.progress.loss == pytest.approx(optimum, rel=2e-6 if name == "gd" else 1e-2)


@pytest.mark.parametrize(("roles", "rate"), [(AMOUNT, 20), (AMOUNT, 1e300), (EVENT, 500)])
def test_too_high_a_rate_diverges_and_names_one_that_works(client, roles, rate):
    dataset, models = client.upload(mixed(300)), len(list(client.models()))
    job = client.submit(dataset, **roles, optimizer={"name": "gd", "learning_rate": rate}).wait()
    assert (job.status, job.error.code, job.model) == ("failed", "diverged", None)
    assert len(list(client.models())) == models and job.history()
    better = float(re.search(r"Try ([\d.e-]+),", job.error.message)[1])
    assert (
        fitted(client, dataset, **roles, optimizer={"name": "gd", "learning_rate": better})[0].stop_reason
        == "converged"
    )


def test_too_low_a_rate_stops_at_the_limit_and_says_so(client):
    job, _ = fitted(client, mixed(300), **AMOUNT, optimizer={"name": "gd", "learning_rate": 5e-4})
    assert job.stop_reason == "max_epochs" and codes(job) == ["not_converged", "rate_too_low"]
