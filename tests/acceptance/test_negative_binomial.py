"""A loss that estimates its own dispersion, against statsmodels."""

import io
import sqlite3
import warnings
from contextlib import closing

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm

from tests.tables import codes, fitted

NB = {"loss": "negative_binomial"}


def counts(rows, dispersion, mean=3.0, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": random.normal(10, 2, rows), "b": random.random(rows), "t": random.uniform(0.5, 2, rows)})
    means = mean * frame["t"] * np.exp(0.2 * (frame["a"] - 10) - frame["b"])
    return frame.assign(y=random.poisson(means * random.gamma(1 / dispersion, dispersion, rows)))


def by_statsmodels(x, y, **options):
    with warnings.catch_warnings(action="ignore"):
        peer = sm.NegativeBinomial(y, sm.add_constant(x).rename(columns={"const": "(intercept)"}), **options)
        return peer.fit(peer.fit(disp=0, maxiter=500).params, method="newton", disp=0)


def assert_equal(model, peer, rel):
    ours = model.parameters()
    assert ours.loss_parameters == {"dispersion": pytest.approx(peer.params["alpha"], rel=rel)}
    assert ours.coefficients == pytest.approx(peer.params.drop("alpha").to_dict(), rel=rel)
    assert ours.std_errors == pytest.approx(peer.bse.drop("alpha").to_dict(), rel=rel)


def test_doctor_visits_match_statsmodels(client):
    visits = sm.datasets.randhie.load_pandas()
    job, model = fitted(client, visits.data, target="mdvis", model=NB)
    assert_equal(model, peer := by_statsmodels(visits.exog, visits.endog), rel=1e-5)
    assert job.stop_reason == "converged" and job.metrics["loss"] == pytest.approx(-peer.llf / len(visits.data))
    family = sm.families.NegativeBinomial(alpha=peer.params["alpha"])
    assert job.metrics["deviance"] == pytest.approx(family.deviance(visits.endog, peer.predict()))
    assert client.evaluate(model, visits.data)["loss"] == pytest.approx(job.metrics["loss"])


@pytest.mark.parametrize(("rows", "dispersion", "mean"), [(40, 0.5, 3), (2000, 20, 0.3), (2000, 0.01, 1e5)])
def test_exposure_and_any_size_of_count_match_statsmodels(client, rows, dispersion, mean):
    frame = counts(rows, dispersion, mean)
    model = fitted(client, frame, target="y", exposure="t", model=NB)[1]
    assert_equal(model, by_statsmodels(frame[["a", "b"]], frame["y"], exposure=frame["t"]), rel=1e-5)


def test_huge_counts_give_the_gamma_fit(client):
    """Their Poisson noise is nothing, and what is left is gamma noise, whose shape is 1 / dispersion."""
    frame = counts(500, 0.3, mean=1e15)
    ours, gamma = (fitted(client, frame, target="y", model=loss)[1] for loss in (NB, {"loss": "gamma"}))
    assert ours.coefficients == pytest.approx(gamma.coefficients, rel=1e-6)
    shape = scipy.stats.gamma.fit(frame["y"] / gamma.predict(frame).predictions, floc=0)[0]
    assert ours.parameters().loss_parameters["dispersion"] == pytest.approx(1 / shape, rel=1e-5)


def test_weights_count_as_repeated_rows(client):
    frame = counts(300, 0.7).assign(w=np.arange(300) % 3)
    repeated = frame.loc[frame.index.repeat(frame["w"])]
    model = fitted(client, frame, target="y", features=["a", "b"], weight="w", model=NB)[1]
    assert_equal(model, by_statsmodels(repeated[["a", "b"]], repeated["y"]), rel=1e-5)


def test_counts_that_are_not_overdispersed_give_the_poisson_fit(client):
    frame = counts(500, 1).assign(y=lambda rows: np.round(np.exp(rows["b"] + 1)))
    ours, poisson = (
        fitted(client, frame, target="y", model=loss)[1].parameters() for loss in (NB, {"loss": "poisson"})
    )
    assert ours.loss_parameters == {"dispersion": 1e-8}
    assert ours.coefficients == pytest.approx(poisson.coefficients, rel=1e-5)
    assert ours.std_errors == pytest.approx(poisson.std_errors, rel=1e-5)


@pytest.mark.parametrize(
    ("rows", "fields"),
    [(1_200_000, {}), *((3000, {"optimizer": {"name": name}}) for name in ("gd", "sgd", "adam"))],
    ids=["large", "gd", "sgd", "adam"],
)
def test_every_solver_reaches_the_joint_optimum(client, rows, fields):
    frame = counts(rows, 0.05, mean=40)
    job, model = fitted(client, frame, target="y", exposure="t", model=NB, **fields)
    named, dispersion = model.coefficients, model.parameters().loss_parameters["dispersion"]
    means = frame["t"] * np.exp(named["(intercept)"] + frame[["a", "b"]] @ [named["a"], named["b"]])
    ours = -scipy.stats.nbinom.logpmf(frame["y"], 1 / dispersion, 1 / (1 + dispersion * means)).mean()
    assert job.metrics["loss"] == pytest.approx(ours)
    peer = sm.NegativeBinomial(frame["y"], sm.add_constant(frame[["a", "b"]]), exposure=frame["t"])
    best = peer.fit([*named.values(), dispersion], method="newton", maxiter=5, disp=0)
    assert ours == pytest.approx(-best.llf / rows, rel=1e-4 if fields else 1e-6)


def test_a_warm_start_begins_at_its_parents_dispersion(client):
    frame = counts(2000, 0.3)
    first, parent = fitted(client, frame, target="y", model=NB)
    job, child = fitted(client, frame, warm_start=parent)
    assert job.history()[0].loss == pytest.approx(first.metrics["loss"], rel=1e-12)
    assert job.progress.step < first.progress.step and codes(job) == []
    assert child.parameters().loss_parameters == pytest.approx(parent.parameters().loss_parameters)


def test_exports_and_the_surface_follow(client, http):
    frame = counts(500, 0.5)
    job, model = fitted(client, frame, target="y", exposure="t", model=NB)
    expected = model.predict(frame).predictions

    def exported(format):
        return http.get(f"/v1/models/{model.id}/export?format={format}").raise_for_status().content

    feed = {name: frame[name].to_numpy() for name in "abt"}
    assert onnxruntime.InferenceSession(exported("onnx")).run(None, feed)[0] == pytest.approx(expected)
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("t", database)
        assert [value for (value,) in database.execute(f"SELECT {exported('sql').decode()} FROM t")] == pytest.approx(
            expected
        )
    assert {"rate_ratio", "std_error"} <= set(pd.read_csv(io.BytesIO(exported("csv"))))
    copy = http.post("/v1/models", content=exported("json")).json()["id"]
    assert client.model(copy).parameters() == model.parameters()
    lowest = np.min(http.get(f"/v1/jobs/{job.id}/surface").json()["grid"]["loss"])
    assert job.metrics["loss"] <= lowest < 1.01 * job.metrics["loss"]


def test_a_fit_that_stops_early_stores_the_dispersion_of_its_own_coefficients(client):
    rows = counts(4000, 0.05, mean=30)
    job, model = fitted(client, rows, target="y", model=NB, features=["a", "b"], stop={"max_steps": 1})
    means, stored = np.array(model.predict(rows).predictions), model.parameters().loss_parameters["dispersion"]

    def likelihood(dispersion):
        return scipy.stats.nbinom.logpmf(rows["y"], 1 / dispersion, 1 / (1 + dispersion * means)).sum()

    assert "not_converged" in codes(job)
    assert likelihood(stored) > max(likelihood(0.99 * stored), likelihood(1.01 * stored))
