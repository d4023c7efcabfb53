import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from tests.tables import codes, fitted

FAMILIES = {
    "squared": ("amount", sm.families.Gaussian()),
    "logistic": ("share", sm.families.Binomial()),
    "poisson": ("count", sm.families.Poisson()),
    "gamma": ("amount", sm.families.Gamma(sm.families.links.Log())),
}
POISSON = {"target": "count", "features": ["a", "b"], "model": {"loss": "poisson"}}


def table(rows=400, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": random.normal(50, 10, rows), "b": random.standard_normal(rows)})
    mean, trials = np.exp(0.03 * frame["a"] + 0.5 * frame["b"]), random.integers(5, 30, rows)
    chance = random.beta(mean, 4)
    return frame.assign(
        mean=mean,
        trials=trials,
        amount=random.gamma(2, mean),
        count=random.poisson(random.gamma(mean / 3, 3)),  # its variance is 4 times its mean
        share=random.binomial(trials, chance) / trials,
    )


def values(named):
    return list(named.values())


@pytest.mark.parametrize("loss", FAMILIES)
def test_each_kind_is_that_of_statsmodels(client, loss):
    (target, family), frame = FAMILIES[loss], table()
    peer = sm.GLM(frame[target], sm.add_constant(frame[["a", "b"]]), family, var_weights=frame["trials"])
    plain = peer.fit(tol=1e-13)
    dispersion = plain.pearson_chi2 / plain.df_resid
    expected = {
        "model": plain.bse,
        "quasi": plain.bse * np.sqrt(dispersion / plain.scale),
        "robust": peer.fit(tol=1e-13, cov_type="HC0").bse * np.sqrt(400 / 397),
    }
    for kind, errors in expected.items():
        model = {"loss": loss, "errors": kind}
        job, found = fitted(client, frame, target=target, features=["a", "b"], weight="trials", model=model)
        ours = found.parameters()
        assert values(ours.std_errors) == pytest.approx(errors, rel=1e-5)
        assert (ours.errors, ours.dispersion, codes(job)) == (kind, pytest.approx(dispersion), [])


def test_robust_errors_of_a_softmax(client):
    frame = table().assign(grade=lambda rows: pd.qcut(rows["amount"], 3, list("abc")).astype(str))
    ours = fitted(client, frame, target="grade", features=["a", "b"], model={"errors": "robust"})[1].parameters()
    peer = sm.MNLogit(frame["grade"], sm.add_constant(frame[["a", "b"]])).fit(disp=0, cov_type="HC0")
    for place, grade in enumerate("bc"):
        assert values(ours.std_errors[grade]) == pytest.approx(peer.bse.iloc[:, place] * np.sqrt(400 / 394), rel=1e-5)


def test_auto_corrects_overdispersed_counts_and_says_so(client):
    job, model = fitted(client, frame := table(), **POISSON)
    peer = sm.GLM(frame["count"], sm.add_constant(frame[["a", "b"]]), sm.families.Poisson())
    peer, ours = peer.fit(scale="X2", use_t=True, tol=1e-13), model.parameters()
    assert (codes(job), ours.errors) == (["overdispersion"], "quasi")
    assert ours.dispersion == pytest.approx(peer.scale) and values(ours.std_errors) == pytest.approx(peer.bse)
    assert values(ours.p_values) == pytest.approx(peer.pvalues, rel=1e-3)


def test_auto_is_robust_where_the_variance_outgrows_the_mean(client):
    frame, random = table(3000), np.random.default_rng(1)
    frame["count"] = random.poisson(random.gamma(1, frame["mean"]))
    assert fitted(client, frame, **POISSON)[1].parameters().errors == "robust"


def test_auto_corrects_overdispersed_proportions_but_not_binomial_ones(client):
    frame, job = table(), {"target": "share", "features": ["a", "b"], "weight": "trials", "model": {"loss": "logistic"}}
    assert codes(fitted(client, frame, **job)[0]) == ["overdispersion"]
    frame["share"] = np.random.default_rng(1).binomial(frame["trials"], 1 - 1 / (1 + frame["mean"])) / frame["trials"]
    assert codes(fitted(client, frame, **job)[0]) == []


@pytest.mark.parametrize("weight", [None, "trials"])
def test_auto_leaves_poisson_counts_alone_even_if_rows_are_repeated(client, weight):
    frame = table()
    frame["count"] = np.random.default_rng(1).poisson(frame["mean"])
    job, model = fitted(client, frame, **POISSON, weight=weight)
    assert (codes(job), model.parameters().errors) == ([], "model")


def test_asking_for_errors_that_a_fit_cannot_have_is_answered(client):
    job, model = fitted(client, table(), **POISSON | {"model": {"loss": "poisson", "errors": "robust", "l2": 1}})
    assert codes(job) == ["no_std_errors"] and model.parameters().errors is None
