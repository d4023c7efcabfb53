import numpy as np
import pytest

from tests.tables import AMOUNT, EVENT, codes, fitted, mixed, refusal

UNMOVED = {"stop": {"max_steps": 0}}


@pytest.fixture
def parent(client):
    frame = mixed(800)
    frame.loc[::9, "x1"] = None
    return fitted(client, frame, **AMOUNT)[1]


CHANGES = {
    "other means and scales": lambda frame: frame.assign(x0=frame["x0"] * 50 + 1000),
    "other missing rows": lambda frame: frame.assign(
        x1=frame["x1"].where(frame["x1"] > 0), x0=frame["x0"].where(frame["x0"] < 1)
    ),
    "a column now constant": lambda frame: frame.assign(x2=3.0),
    "a column now empty": lambda frame: frame.assign(x1=None),
    "reordered and added": lambda frame: frame.assign(new=frame["x0"] ** 2).iloc[:, ::-1],
    "a level added before the reference": lambda frame: frame.replace({"group": {"g001": "a"}}),
    "the reference absent": lambda frame: frame[frame["group"] != "g000"],
    "a column now wide": lambda frame: frame.assign(group=[f"g{row % 70:03d}" for row in range(len(frame))]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_step_zero_predicts_what_the_parent_does(client, parent, change):
    frame = CHANGES[change](mixed(600, seed=1))
    job, child = fitted(client, frame, warm_start=parent, **UNMOVED)
    expected = np.array(parent.predict(frame).predictions)
    assert child.predict(frame).predictions == pytest.approx(expected, abs=1e-9)
    assert job.metrics["parent"]["rmse"] == pytest.approx(np.sqrt(np.mean((expected - frame["amount"]) ** 2)))
    assert child.parent == parent.id


@pytest.mark.parametrize("change", CHANGES)
def test_a_refit_ends_where_a_cold_fit_does(client, parent, change):
    frame = CHANGES[change](mixed(600, seed=1))
    warm, cold = fitted(client, frame, warm_start=parent)[1], fitted(client, frame, **AMOUNT)[1]
    assert warm.predict(frame).predictions == pytest.approx(cold.predict(frame).predictions, abs=1e-5)


def test_a_wide_parent_starts_a_narrow_child(client):
    parent = fitted(client, mixed(3000, levels=60), **AMOUNT, model={"l2": 0.01})[1]
    frame = mixed(300, seed=2)
    child = fitted(client, frame, warm_start=parent, model={"l2": 0}, **UNMOVED)[1]
    assert child.predict(frame).predictions == pytest.approx(parent.predict(frame).predictions)


def test_the_job_says_what_it_carried(client, parent):
    frame = mixed(600, seed=1)
    frame = frame[frame["group"] != "g003"].drop(columns="x2").assign(new=lambda rows: rows["x0"] ** 2)
    job, child = fitted(client, frame, warm_start=parent)
    assert (job.transfer.added, job.transfer.dropped) == (["new"], ["x2"])
    assert "group=g003" in job.transfer.carried and "column_dropped" in codes(job)
    for silent in ("group=g003", "x1:missing"):
        assert child.coefficients[silent] == parent.coefficients[silent]


def test_a_dropped_column_counts_at_the_parents_mean(client, parent):
    frame = mixed(100, seed=1)
    child = fitted(client, frame.drop(columns="x2"), warm_start=parent, **UNMOVED)[1]
    at_mean = frame.assign(x2=mixed(800)["x2"].mean())
    assert child.predict(frame).predictions == pytest.approx(parent.predict(at_mean).predictions)


def test_a_child_has_a_fresh_budget_and_outlives_its_parent(client):
    dataset = client.upload(mixed(500))
    first, parent = fitted(client, dataset, **EVENT, stop={"max_steps": 1})
    job, child = fitted(client, dataset, warm_start=parent)
    assert (first.stop_reason, job.stop_reason) == ("max_steps", "converged")
    assert job.history()[0].loss == pytest.approx(first.progress.loss)
    before = child.predict(mixed(5))
    parent.delete()
    client.delete_dataset(dataset.id)
    assert child.predict(mixed(5)) == before


def test_the_other_class_as_the_event_turns_the_signs(client):
    frame = mixed(300)
    parent = fitted(client, frame, **EVENT)[1]
    child = fitted(client, frame, warm_start=parent, positive=0, **UNMOVED)[1]
    assert child.predict(frame).probabilities["1"] == pytest.approx(parent.predict(frame).probabilities["1"])


def test_a_parent_that_cannot_serve_is_refused(client, parent):
    assert refusal(client, mixed(50), warm_start="model_0").code == "model_not_found"
    assert refusal(client, mixed(50).assign(x0=["a", "b"] * 25), warm_start=parent).code == "column_changed_type"


def test_rows_with_gaps_are_scored_with_each_models_own_fill_values(client):
    """A child and a cold fit of the same rows differ in nothing else that shapes their shards."""
    table = mixed(200)
    parent = fitted(client, table.assign(x0=table["x0"] + 5), **AMOUNT)[1]
    dataset, gappy = client.upload(table), table.assign(x0=table["x0"].where(table.index % 2 == 0))
    held = client.upload(gappy)
    for start in ({}, {"warm_start": parent}):
        model = fitted(client, dataset, **AMOUNT, **start)[1]
        errors = gappy["amount"] - model.predict(gappy).predictions
        assert client.evaluate(model, held)["loss"] == pytest.approx((errors**2).mean() / 2)
