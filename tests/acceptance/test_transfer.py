"""What a warm start carries when the data has changed, and what `pull` gains."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from tests.tables import AMOUNT, fitted, mixed, reference, refusal

UNMOVED = {"stop": {"max_steps": 0}}


def with_classes(frame, classes="abc"):
    noisy = frame.pop("amount") + 3 * frame.pop("event")
    return frame.assign(kind=pd.qcut(noisy, len(classes), list(classes)).astype(str))


@pytest.fixture(scope="module")
def parents(service):
    frame = with_classes(mixed(900))
    frame.loc[::11, "x1"] = None
    models = {"linear": {}, "mlp": {"type": "mlp", "hidden": [12, 6]}}
    return {
        kind: fitted(service.client, frame, target="kind", model=model, stop={"max_epochs": 20})[1]
        for kind, model in models.items()
    }


@pytest.mark.parametrize("kind", ["linear", "mlp"])
@settings(derandomize=True, max_examples=20, deadline=None)
@given(
    scale=st.sampled_from([0, 1e-3, 1, 8]),
    shift=st.sampled_from([0, -5]),
    order=st.permutations(range(5)),
    levels=st.sampled_from([2, 4, 7]),
    classes=st.sampled_from(["abc", "ac", "abcd", "bcd"]),
    added=st.booleans(),
)
def test_margins_before_the_first_step_are_the_parents(
    service, parents, kind, scale, shift, order, levels, classes, added
):
    frame = with_classes(mixed(200, seed=3, levels=levels), classes).iloc[:, order]
    frame = frame.assign(x0=frame["x0"] * scale + shift, **({"new": np.arange(200) % 7 * 0.5} if added else {}))
    job, child = fitted(service.client, frame, warm_start={"model": parents[kind], "pull": 0}, **UNMOVED)
    # Margins show as the logarithms of the ratios of probabilities.
    theirs, ours = (
        np.log(pd.DataFrame(model.predict(frame).probabilities)[list("abc")]) for model in (parents[kind], child)
    )
    assert ours.diff(axis=1).iloc[:, 1:].to_numpy() == pytest.approx(
        theirs.diff(axis=1).iloc[:, 1:].to_numpy(), abs=1e-5
    )
    assert child.classes == sorted({*"abc", *classes})
    assert (job.transfer.classes_added, job.transfer.classes_kept) == (
        sorted(set(classes) - set("abc")),
        sorted(set("abc") - set(classes)),
    )


def test_an_absent_class_is_kept_as_it_was(client, parents):
    frame = with_classes(mixed(900, seed=2)).query("kind != 'b'")
    job, child = fitted(client, frame, warm_start=parents["linear"])
    assert job.stop_reason == "converged" and child.coefficients["b"] == parents["linear"].coefficients["b"]
    ours, cold = (
        child.predict(frame).probabilities,
        fitted(client, frame, target="kind")[1].predict(frame).probabilities,
    )
    assert np.divide(ours["c"], np.add(ours["a"], ours["c"])) == pytest.approx(cold["c"], abs=1e-6)


def test_two_classes_then_three(client):
    frame = with_classes(mixed(900))
    parent = fitted(client, frame.query("kind != 'a'"), target="kind")[1]
    ours = fitted(client, frame, warm_start=parent, **UNMOVED)[1].predict(frame).probabilities
    assert np.divide(ours["c"], np.add(ours["b"], ours["c"])) == pytest.approx(parent.predict(frame).probabilities["c"])


def test_a_changed_loss_or_target_ends_where_a_cold_fit_does(client):
    frame = mixed(600).assign(count=lambda rows: (rows["amount"].clip(0) * 400).round())
    parent = fitted(client, frame, target="count", features=["x0", "x1", "group"])[1]
    for change in ({"model": {"loss": "poisson"}, "target": "count"}, {"target": "event"}):
        cold = fitted(client, frame, features=["x0", "x1", "group"], **change)[1]
        assert fitted(client, frame, warm_start=parent, **change)[1].coefficients == pytest.approx(cold.coefficients)


def test_a_parent_with_nothing_to_give_is_refused(client, parents):
    frame = mixed(100)
    assert "classes" in refusal(client, frame, warm_start=parents["linear"], **AMOUNT).message
    assert (
        "none of the parent's columns"
        in refusal(client, {"z": [1, 2, 3], "kind": list("abc")}, warm_start=parents["linear"]).message
    )


def test_pull_is_a_spring_to_the_parent_in_its_scaling(client):
    before, frame = mixed(500), mixed(40, seed=1).assign(x0=lambda rows: rows["x0"] * 3)
    names = ["x0", "x1"]
    parent = fitted(client, before, target="amount", features=names)[1]
    job, child = fitted(client, frame, warm_start={"model": parent, "pull": 0.7})
    design, spring = np.column_stack([np.ones(40), frame[names]]), np.diag([0, *0.7 * before[names].var(ddof=0)])
    anchor = np.array(list(parent.coefficients.values()))
    expected = np.linalg.solve(design.T @ design / 40 + spring, design.T @ frame["amount"] / 40 + spring @ anchor)
    assert list(child.coefficients.values()) == pytest.approx(expected)
    assert job.spec.warm_start.pull == 0.7


def test_pull_is_automatic_for_a_transfer_and_off_for_a_refit(client):
    parent = fitted(client, mixed(1000), **AMOUNT)[1]
    assert [
        fitted(client, mixed(rows, seed=1), warm_start=parent)[0].spec.warm_start.pull > 0 for rows in (499, 500)
    ] == [True, False]


def held_out_scores(client, parent, frame, rows, seeds, score, **job):
    for seed in range(seeds):
        some = frame.sample(rows, random_state=seed)
        model = fitted(client, some, **({"warm_start": {"model": parent, "pull": "auto"}} if parent else job))[1]
        yield score(rest := frame.drop(some.index), model.predict(rest))


def heart(name):
    frame = pd.read_csv(reference(f"heart/heart_{name}.csv"), na_values="?")
    return frame[["age", "sex", "cp", "trestbps", "thalach", "exang", "oldpeak"]].assign(sick=(frame["target"] > 0) * 1)


@pytest.mark.parametrize(("hospital", "most"), [("hungarian", 0.45), ("va", 0.57)])
def test_thirty_patients_and_another_hospitals_model(client, hospital, most):
    parent = fitted(client, heart("cleveland"), target="sick", categorical=["cp"])[1]
    losses = held_out_scores(
        client, parent, heart(hospital), 30, 30, lambda rest, found: log_loss(rest["sick"], found.probabilities["1"])
    )
    mean = np.mean(list(losses))
    print(f"{hospital}: mean log loss {mean:.3f}")
    assert mean <= most


def test_white_wine_to_red(client):
    def error(rest, found):
        return np.mean((rest["quality"] - found.predictions) ** 2)

    parent = fitted(client, reference("files/winequality-white.csv"), target="quality")[1]
    red = pd.read_csv(reference("files/winequality-red.csv"), sep=";")
    few, many = (
        np.mean(list(held_out_scores(client, parent, red, rows, seeds, error)))
        for rows, seeds in [(30, 30), (1000, 10)]
    )
    cold = np.mean(list(held_out_scores(client, None, red, 1000, 10, error, target="quality")))
    print(f"red wine: {few:.3f} from 30 rows; {many:.4f} from 1,000, and cold {cold:.4f}")
    assert few <= 0.60 and many <= 1.01 * cold
