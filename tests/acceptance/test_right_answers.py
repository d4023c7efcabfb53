import json

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, metrics

from tests.tables import AMOUNT, EVENT, codes, fitted, mixed, reference, refusal


def test_published_coefficients_with_no_settings(client, subtests):
    cases = json.loads(reference("expected.json").read_text())
    assert len(cases) >= 17
    for case in cases:
        with subtests.test(case["file"]):
            job, model = fitted(client, reference(case["file"]), **case["job"])
            found = model.coefficients
            assert job.stop_reason == "converged"
            assert found.keys() == case["coefficients"].keys()
            for name, value in case["coefficients"].items():
                assert abs(found[name] - value) <= case["atol"] + case["rtol"] * abs(value), name


@pytest.mark.parametrize(("rows", "numbers", "levels"), [(2000, 3, 4), (300_000, 20, 6), (60_000, 3, 700)])
@pytest.mark.parametrize("standardize", [True, False])
def test_a_ridge_fit_reaches_the_optimum_that_scikit_learn_finds(client, rows, numbers, levels, standardize):
    frame, l2 = mixed(rows, numbers=numbers, levels=levels), 1e-3
    job, model = fitted(client, frame, **EVENT, model={"l2": l2, "standardize": standardize})
    design = pd.get_dummies(frame.drop(columns=["amount", "event"]), prefix_sep="=", dtype=float)
    scales = np.where([standardize and name.startswith("x") for name in design], design.std(ddof=0), 1)
    x, y = design.to_numpy() / scales, frame["event"]

    def objective(intercept, weights):
        return np.logaddexp(0, (1 - 2 * y) * (x @ weights + intercept)).mean() + l2 / 2 * weights @ weights

    peer = linear_model.LogisticRegression(C=1 / (l2 * rows), solver="newton-cholesky", tol=1e-10).fit(x, y)
    named = model.coefficients
    ours = objective(named["(intercept)"], np.array([named[name] for name in design]) * scales)
    assert ours == pytest.approx(objective(peer.intercept_[0], peer.coef_[0]), rel=1e-6)
    assert job.progress.loss == pytest.approx(ours, rel=1e-7)


def test_large_data_starts_on_growing_batches_and_needs_few_passes(client):
    job, _ = fitted(client, mixed(400_000, numbers=12), **EVENT)
    history = job.history()
    assert history[0].estimated and not history[-1].estimated
    assert job.stop_reason == "converged" and job.progress.epoch < 4


def test_metrics_match_scikit_learn(client):
    frame = mixed(3000)
    job, model = fitted(client, frame, **EVENT)
    predicted = model.predict(frame)
    assert job.metrics["loss"] == pytest.approx(metrics.log_loss(frame["event"], predicted.probabilities["1"]))
    assert job.metrics["accuracy"] == pytest.approx(metrics.accuracy_score(frame["event"], predicted.predictions))
    assert job.metrics["auc"] == pytest.approx(
        metrics.roc_auc_score(frame["event"], predicted.probabilities["1"]), abs=1e-4
    )
    job, model = fitted(client, frame, **AMOUNT)
    values = model.predict(frame).predictions
    assert job.metrics["rmse"] == pytest.approx(metrics.root_mean_squared_error(frame["amount"], values))
    assert job.metrics["mae"] == pytest.approx(metrics.mean_absolute_error(frame["amount"], values))
    assert job.metrics["r2"] == pytest.approx(metrics.r2_score(frame["amount"], values))


def test_the_resolved_spec_gives_the_same_fit(client):
    job, model = fitted(client, mixed(3000, levels=80), **EVENT)
    assert (job.spec.model.loss, job.spec.model.penalize, job.spec.model.l2) == ("logistic", ["group"], 1 / 3000)
    assert fitted(client, None, **job.spec.model_dump())[1].coefficients == model.coefficients


def test_a_wide_range_needs_no_setting(client):
    x = np.arange(1001.0)
    assert fitted(client, {"x": x, "y": 3 * x + 5}, target="y")[1].coefficients == pytest.approx(
        {"(intercept)": 5, "x": 3}
    )


def test_milliseconds_since_1970_give_the_exact_slope(client):
    x = np.arange(20_001)
    job, model = fitted(client, {"x": 1.7e12 + x, "y": 0.25 * x + 7}, target="y")
    assert model.coefficients["x"] == pytest.approx(0.25, rel=1e-12)
    assert job.stop_reason == "converged"


def test_a_constant_column_gets_zero_and_a_tiny_one_is_fitted(client):
    tiny = np.random.default_rng(0).standard_normal(1000) * 1e-12
    job, model = fitted(client, {"same": [14.62] * 1000, "tiny": tiny, "y": 2e12 * tiny + 1}, target="y")
    assert model.coefficients == pytest.approx({"(intercept)": 1, "same": 0, "tiny": 2e12})
    assert codes(job) == ["constant_column"]


@pytest.mark.parametrize("rows", [500, 600_000])
@pytest.mark.parametrize("roles", [AMOUNT, EVENT])
def test_redundant_columns_change_no_prediction(client, rows, roles):
    frame = mixed(rows)
    padded = frame.assign(copy=frame["x0"], total=frame["x1"] + frame["x2"])
    job, model = fitted(client, padded, **roles)
    assert codes(job) == ["collinear"] and "'copy', 'total'" in job.warnings[0].message
    expected = fitted(client, frame, **roles)[1].coefficients | {"copy": 0, "total": 0}
    assert model.coefficients == pytest.approx(expected, abs=1e-9 if rows == 500 else 3e-3)


@pytest.mark.parametrize(
    "data",
    [
        {"x": [0, 1, 2, 3], "y": [0, 0, 1, 1]},
        {"a": [0, 1, 2, 3, 1, 2, 3, 4], "b": [3, 2, 1, 0, 4, 3, 2, 1], "y": [0, 0, 0, 0, 1, 1, 1, 1]},
        {
            "a": [0, 1, 2, 3, 1, 2, 3, 4, 2, 2, 1, 1],
            "b": [3, 2, 1, 0, 4, 3, 2, 1, 2, 2, 3, 3],
            "y": [0] * 4 + [1] * 4 + [0, 1] * 2,
        },
    ],
    ids=["on one column", "on a sum", "but for ties"],
)
def test_separated_classes_get_finite_coefficients(client, data):
    job, model = fitted(client, data, target="y")
    assert codes(job) == ["separation"] and job.stop_reason == "converged"
    assert model.coefficients == pytest.approx(
        fitted(client, data, target="y", model={"l2": 1 / len(data["y"])})[1].coefficients
    )


def test_a_level_with_one_class_gets_a_ridge_on_its_column_alone(client):
    frame = mixed(500)
    frame.loc[frame["group"] == "g002", "event"] = 1
    job, model = fitted(client, frame, **EVENT)
    assert job.spec.model.penalize == ["group"] and 1 < model.coefficients["group=g002"] < 6


def test_more_columns_than_rows(client):
    job, _ = fitted(client, mixed(10, numbers=30), **AMOUNT)
    assert codes(job) == ["few_rows"] and job.stop_reason == "converged"


@pytest.mark.parametrize("kind", ["one positive in 20,000", "heavy tails", "three in a million, sorted"])
def test_auto_converges_on_hard_data(client, kind):
    random = np.random.default_rng(1)
    x = random.standard_t(1.5 if kind == "heavy tails" else 30, (1_000_000, 4))
    y = random.random(len(x)) < 1 / (1 + np.exp(-np.clip(x[:, 0] - (0 if kind == "heavy tails" else 10.4), -50, 50)))
    if kind.startswith("three"):
        y = np.arange(len(x)) >= len(x) - 3
    job, model = fitted(client, pd.DataFrame(x, columns=list("abcd")).assign(y=y), target="y")
    intercept, *weights = model.coefficients.values()
    design = np.column_stack([np.ones(len(x)), x])
    p = np.exp(-np.logaddexp(0, -(x @ weights + intercept)))
    gradient, hessian = design.T @ (p - y), (design.T * (p * (1 - p))) @ design
    assert job.stop_reason == "converged" and codes(job) == []
    assert gradient @ np.linalg.solve(hessian, gradient) / 2 < 1e-6 * job.progress.loss * len(x)


def test_sorted_rows_and_more_shards_than_rows_give_the_same_optimum(client):
    frame = mixed(60)
    expected = fitted(client, frame, **AMOUNT, shards=1)[1].coefficients
    assert fitted(client, frame.sort_values("amount"), **AMOUNT, shards=100)[1].coefficients == pytest.approx(expected)


def test_a_bad_start_does_not_stop_auto(client):
    frame = mixed(500)
    expected = fitted(client, frame, **EVENT)[1].coefficients
    assert fitted(client, frame, **EVENT, init={"x2": 1e4})[1].coefficients == pytest.approx(expected)


def test_without_an_intercept_the_first_category_keeps_all_levels(client):
    data = {"g": list("aabbcc"), "y": [1, 3, 4, 6, 9, 11]}
    model = fitted(client, data, target="y", model={"intercept": False})[1]
    assert model.coefficients == pytest.approx({"g=a": 2, "g=b": 5, "g=c": 10})
    model = fitted(client, data, target="y", reference={"g": "b"})[1]
    assert model.coefficients == pytest.approx({"(intercept)": 5, "g=a": -3, "g=c": 5})


def test_a_frozen_intercept_holds_in_the_units_of_the_data(client):
    model = fitted(
        client, {"x": [1, 2, 3], "y": [3, 5, 8]}, target="y", init={"(intercept)": 1}, freeze=["(intercept)"]
    )[1]
    assert model.coefficients == pytest.approx({"(intercept)": 1, "x": (2 + 8 + 21) / 14})


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        ({"x": [1, 2, 3], "y": ["no"] * 3}, "one_class", "'y'"),
        ({"x": [1, 2, 3], "y": [1, 1, 1]}, "one_class", "'y'"),
        ({"x": [1, float("inf"), 3], "y": [1, 2, 4]}, "bad_cell", "'x', row 2"),
        ({"x": [1, 2, 3], "y": [1, 2, "-inf"]}, "bad_cell", "'y', row 3"),
        ({"x": [1, 2, 1e300], "y": [1, 2, 4]}, "bad_cell", "'x'"),
        ({"x": [1, 2], "y": [None, "NA"]}, "no_target_values", "'y'"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(client, data, code, words):
    error = refusal(client, data, target="y")
    assert error.code == code and words in error.message
