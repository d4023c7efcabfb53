"""Stored models: names, lineage, serving, and moving them in and out."""

import io
import json
import sqlite3
from contextlib import closing

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import psycopg
import pytest
import scipy.sparse
from sklearn import datasets, linear_model, metrics, model_selection, pipeline, preprocessing

from tests.tables import AMOUNT, EVENT, fitted, mixed
from thalweg import Invalid, NotFound
from thalweg.sklearn import ThalwegClassifier, ThalwegRegressor

ODD = 'it\'s "x" -- ;'


def awkward(rows, seed=0, levels=4):
    frame = mixed(rows, seed, levels=levels).rename(columns={"x0": ODD})
    frame["group"] = frame["group"].replace({"g001": 'O\'Neil "?" \\'}).mask(frame.index % 13 == 0)
    frame["x1"] = frame["x1"].mask(frame.index % 7 == 0)
    frame["x2"] = frame["x2"].mask(frame.index % (17 if seed else 10**6) == 16)  # missing only after training
    return frame.assign(
        rank=frame.index % 3, years=1 + frame.index % 4 / 2, count=(frame["amount"] + 3).clip(0).round()
    )


COLUMNS = {"features": [ODD, "x1", "x2", "group", "rank"], "categorical": ["rank"]}
JOBS = {
    "squared": {"target": "amount", "bins": {"x1": [-5, 5]}, "offset": "years"},
    "logistic": {"target": "event", "interactions": [[ODD, "group"], ["x1", "x2"]]},
    "poisson": {"target": "count", "exposure": "years", "model": {"loss": "poisson"}},
    "softmax": {"target": "years", "model": {"loss": "softmax"}},
    **{
        kind: {
            "target": "event",
            "model": {"type": "mlp", "hidden": [6, 5], "activation": kind},
            "stop": {"max_epochs": 5},
        }
        for kind in ("relu", "tanh", "softplus")
    },
}


@pytest.fixture(scope="module")
def models(service):
    return {name: fitted(service.client, awkward(700), **COLUMNS, **job)[1] for name, job in JOBS.items()}


def exported(http, model, format):
    return http.get(f"/v1/models/{model.id}/export", params={"format": format}).raise_for_status().content


NEW_ROWS = awkward(120, seed=1, levels=6)


@pytest.mark.parametrize("name", JOBS)
def test_onnx_matches_predict(http, models, name):
    session, expected = (
        onnxruntime.InferenceSession(exported(http, models[name], "onnx")),
        models[name].predict(NEW_ROWS),
    )
    feed = {
        wanted.name: NEW_ROWS[wanted.name].to_numpy(float)
        if "double" in wanted.type
        else NEW_ROWS[wanted.name].astype(object).fillna("").map(str).to_numpy(object)
        for wanted in session.get_inputs()
    }
    prediction, *chances = session.run(None, feed)
    assert prediction.astype(float) == pytest.approx(expected.predictions, abs=1e-9)
    if expected.probabilities:
        assert chances[0] == pytest.approx(pd.DataFrame(expected.probabilities).to_numpy(), abs=1e-9)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
@pytest.mark.parametrize("name", ["squared", "logistic", "poisson"])
def test_sql_matches_predict(request, http, models, name, database):
    is_sqlite = database == "sqlite"
    kinds = {"f": "DOUBLE PRECISION", "i": "INTEGER"}
    columns = ", ".join(
        '"{}" {}'.format(column.replace('"', '""'), kinds.get(kind.kind, "TEXT"))
        for column, kind in NEW_ROWS.dtypes.items()
    )
    with closing(
        sqlite3.connect(":memory:") if is_sqlite else psycopg.connect(request.getfixturevalue(database).new_database())
    ) as db:
        db.execute(f"CREATE TABLE t ({columns})")
        places = ",".join(["?" if is_sqlite else "%s"] * NEW_ROWS.shape[1])
        db.cursor().executemany(
            f"INSERT INTO t VALUES ({places})", NEW_ROWS.astype(object).where(NEW_ROWS.notna(), None).values.tolist()
        )
        found = [
            float(value) for (value,) in db.execute(f"SELECT {exported(http, models[name], 'sql').decode()} FROM t")
        ]
    expected = models[name].predict(NEW_ROWS)
    assert found == pytest.approx(
        expected.probabilities["1"] if expected.probabilities else expected.predictions, abs=1e-9
    )


def test_what_a_format_cannot_express_is_refused_by_name(client, http, models):
    text = fitted(client, {"note": ["a b", "b c", "c"], "y": [1, 2, 4]}, target="y", text=["note"])[1]
    for model, format, words in [
        (models["relu"], "sql", "network"),
        (models["softmax"], "sql", "softmax"),
        (text, "onnx", "'note'"),
        (models["relu"], "csv", "network"),
    ]:
        reply = http.get(f"/v1/models/{model.id}/export?format={format}")
        assert reply.json()["code"] == "unexportable" and words in reply.json()["detail"]


def test_the_coefficient_table_has_intervals_and_ratios_and_runs_no_formula(client, http):
    model = fitted(client, mixed(400).rename(columns={"x0": "=cmd()"}), **EVENT)[1]
    table, known = pd.read_csv(io.BytesIO(exported(http, model, "csv"))).set_index("name"), model.parameters()
    row, value, error = table.loc["'=cmd()"], known.coefficients["=cmd()"], known.std_errors["=cmd()"]
    assert [row["odds_ratio"], row["odds_ratio_high"], row["p_value"]] == pytest.approx(
        [np.exp(value), np.exp(value + 1.959964 * error), known.p_values["=cmd()"]]
    )


@pytest.mark.parametrize("format", ["json", "safetensors"])
@pytest.mark.parametrize("name", ["squared", "logistic", "softmax", "relu"])
def test_an_export_comes_back_as_the_same_model(client, models, tmp_path, name, format):
    models[name].export(tmp_path / f"model.{format}")
    copy = client.import_model(tmp_path / f"model.{format}")
    assert copy.predict(NEW_ROWS) == models[name].predict(NEW_ROWS) and copy.parameters() == models[name].parameters()
    assert fitted(client, awkward(500, seed=2), warm_start=copy, stop={"max_steps": 1})[0].transfer.dropped == []


def test_plain_coefficients_predict_and_start_a_fit(client):
    named = {"(intercept)": -1, "x0": 2, "x0:missing": 5, "group=g002": 0.5}
    model = client.import_model(
        {"coefficients": named, "target": "event", "loss": "logistic", "reference": {"group": "g000"}}
    )
    found = model.predict({"x0": [1, None], "group": ["g002", "g000"]})
    assert found.probabilities["1"] == pytest.approx(1 / (1 + np.exp([-1.5, -4]))) and not found.warnings
    assert model.coefficients == named and "auc" in client.evaluate(model, mixed(50))
    job, _ = fitted(client, mixed(300), warm_start=model, exclude=["amount"])
    assert set(named) == set(job.transfer.carried) and job.stop_reason == "converged"


def test_a_damaged_model_is_refused(http, models):
    whole = json.loads(exported(http, models["logistic"], "json"))
    short = whole | {"model": whole["model"] | {"layers": [{"dtype": "float64", "array": [[1.0]]}]}}
    bodies = [
        short,
        whole | {"version": 2},
        whole | {"model": whole["model"] | {"loss": "x"}},
        {"coefficients": {"a": "b"}},
        [],
        3,
    ]
    for body in [*map(json.dumps, bodies), exported(http, models["relu"], "safetensors")[:-9], b"\x80\x04K\x01.", b""]:
        assert http.post("/v1/models", content=body).status_code == 422


def test_a_nightly_refit_by_name(client, http):
    nightly = {**AMOUNT, "name": "nightly", "warm_start": {"model": "nightly", "if_missing": "cold"}}
    (first, old), (second, new) = (fitted(client, mixed(300, seed), **nightly) for seed in (0, 1))
    assert first.transfer is None and second.spec.warm_start.model == old.id
    assert second.metrics["loss"] < second.metrics["parent"]["loss"] < second.metrics["constant"]["loss"]
    trial = fitted(client, mixed(300, 2), **nightly, promote=False)[1]
    assert (client.model("nightly").id, trial.parent) == (new.id, new.id)
    old.promote("nightly")
    assert (
        http.post("/v1/models/nightly/predict", json={"data": mixed(2).to_dict("list")}).json()["predictions"]
        == old.predict(mixed(2)).predictions
    )
    assert [child.id for child in client.models(parent="nightly")] == [new.id]
    assert {"name": "nightly", "model": old.id} in http.get("/v1/names").json()["items"]
    assert http.delete("/v1/names/nightly").status_code == 204
    with pytest.raises(NotFound):
        client.model("nightly")


def test_models_are_listed_by_how_well_they_match_a_dataset(client):
    rows = {"m1": [1, 2, 4, 3], "m2": [0, 1, 1, 5], "m3": [7, 1, 2, 2], "y": [1, 2, 3, 5]}
    half, whole, _ = (
        fitted(client, rows, target="y", features=names)[1] for names in (["m1", "m3"], ["m1", "m2"], ["m3"])
    )
    dataset = client.upload(pd.DataFrame(rows)[["m1", "m2"]])
    assert [(model.id, model.match) for model in client.models(matching=dataset.id)] == [(whole.id, 1), (half.id, 0.5)]


def test_a_dataset_is_predicted_and_scored_by_the_workers(client, models, tmp_path):
    frame, model = (
        awkward(450_000, seed=3, levels=5).assign(key=lambda rows: "=k" + rows.index.astype(str)),
        models["logistic"],
    )
    dataset = client.upload(frame)
    made = client.predict(model, dataset, keep=["key"], to=tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert list(found) == ["key", "prediction", "probability=0", "probability=1"] and found["key"].equals(frame["key"])
    assert found["probability=1"].iloc[::997].tolist() == pytest.approx(
        model.predict(frame.iloc[::997]).probabilities["1"]
    )
    assert [warning.code for warning in made.warnings] == ["unseen_level"]
    assert client.evaluate(model, dataset)["loss"] == pytest.approx(
        metrics.log_loss(frame["event"], found["probability=1"])
    )
    client.predict(model, frame.head(2), keep=["key"], to=tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["key"].tolist() == ["'=k0", "'=k1"]
    with pytest.raises(Invalid, match="'event'"):
        client.evaluate(model, frame.head(5).drop(columns="event").to_dict("list"))


def test_frames_arrays_and_sparse_matrices_give_one_model(client):
    x, y = np.random.default_rng(0).standard_normal((80, 3)), np.arange(80) % 5 * 0.5
    forms = [x, pd.DataFrame(x), pl.DataFrame(x), scipy.sparse.csc_matrix(x)]
    found = [client.fit(form, target=y, model={"l2": 0}).predict(form).predictions for form in forms]
    assert np.array(found) == pytest.approx(np.tile(linear_model.LinearRegression().fit(x, y).predict(x), (4, 1)))


def test_the_estimators_work_in_pipelines_and_cross_validation(service):
    x, y = datasets.load_wine(return_X_y=True)
    names = np.array(["c", "b", "a"])[y]
    ours = pipeline.make_pipeline(preprocessing.StandardScaler(), ThalwegClassifier(l2=0.1, url=service.url)).fit(
        x, names
    )
    theirs = pipeline.make_pipeline(
        preprocessing.StandardScaler(), linear_model.LogisticRegression(C=10 / len(y), tol=1e-12)
    ).fit(x, names)
    assert (
        ours.predict_proba(x) == pytest.approx(theirs.predict_proba(x), abs=1e-6)
        and (ours.predict(x) == theirs.predict(x)).all()
    )
    x, y = datasets.load_diabetes(return_X_y=True, as_frame=True)
    search = model_selection.GridSearchCV(ThalwegRegressor(url=service.url), {"l2": [0, 100]}, cv=3).fit(x, y)
    assert search.best_score_ == pytest.approx(
        model_selection.cross_val_score(linear_model.LinearRegression(), x, y, cv=3).mean()
    )


def test_a_model_that_was_just_used_is_gone_once_deleted_and_a_name_follows_at_once(client, http):
    first, second = (fitted(client, {"x": [0, 1, 2], "y": [0, slope, 2 * slope]}, target="y")[1] for slope in (1, 5))
    for model, expected in [(first, 1), (second, 5)]:
        model.promote("quick")
        for key in ("quick", model.id) * 2:
            reply = http.post(f"/v1/models/{key}/predict", json={"data": [{"x": 1}]}).json()
            assert reply["predictions"] == [pytest.approx(expected)]
    second.delete()
    assert http.post(f"/v1/models/{second.id}/predict", json={"data": [{"x": 1}]}).status_code == 404


def test_mapped_arrays_and_categorical_frames_upload_as_they_are(client, tmp_path):
    np.save(tmp_path / "x.npy", np.array([[0, 1.5], [1, np.nan], [2, 4]] * 200))
    columns = client.upload(np.load(tmp_path / "x.npy", mmap_mode="r")).columns
    assert [(column.missing, column.max) for column in columns] == [(0, 2), (200, 4)]
    cells = ["a", "b", None] * 9
    for frame in (pl.DataFrame({"c": cells}, {"c": pl.Categorical}), pd.DataFrame({"c": pd.Categorical(cells)})):
        (column,) = client.upload(frame).columns
        assert (column.values, column.missing) == (["a", "b"], 9)
    assert client.upload(pd.DataFrame({"c": pd.cut(range(30), 3)})).columns[0].distinct == 3
