"""The routes that plots are drawn from."""

import numpy as np
import pyarrow as pa
import pytest

from thalweg.shared.spec.views import Grid

X, Z, NOISE = np.random.default_rng(0).normal(size=(3, 60))
Y = 1 + 2 * (X + 5) - Z + NOISE


def surface(http, job, **axes):
    return Grid.model_validate(http.get(f"/v1/jobs/{job.id}/surface", params=axes).json()["grid"])


@pytest.mark.parametrize("rate", [1e-4, 0.5, 2.5])
def test_a_surface_is_the_objective_and_holds_the_optimum_whatever_the_rate(client, http, rate):
    settings = {"optimizer": {"name": "gd", "learning_rate": rate}, "stop": {"max_steps": 50}}
    job = client.submit({"x": (X + 5).tolist(), "y": Y.tolist()}, target="y", **settings).wait()
    assert (job.reply.status == "failed") == (rate > 2)
    grid = surface(http, job, x="x")
    slopes, intercepts = np.meshgrid(grid.x.values, grid.y.values)
    errors = intercepts[..., None] + slopes[..., None] * (X + 5) - Y
    np.testing.assert_allclose(grid.loss, np.mean(errors**2, axis=2) / 2)
    for axis, best in zip((grid.x, grid.y), np.polyfit(X + 5, Y, 1), strict=True):
        assert axis.lowest == pytest.approx(best, abs=1e-3) and axis.values[0] < best < axis.values[-1]


def test_over_two_slopes_the_intercept_follows(client, http):
    job = client.submit({"x": (X + 5).tolist(), "z": Z.tolist(), "y": Y.tolist()}, target="y").wait()
    grid = surface(http, job, x="x", y="z")
    assert grid.loss[3][7] == pytest.approx(np.var(grid.x.values[7] * X + grid.y.values[3] * Z - Y) / 2)


def test_where_the_classes_separate_the_surface_stays_near_the_path(client, http):
    settings = {"model": {"l2": 0}, "optimizer": {"name": "gd", "learning_rate": 0.5}, "stop": {"max_steps": 20}}
    job = client.submit({"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}, target="y", **settings).wait()
    grid = surface(http, job, x="x")
    assert grid.x.lowest is None and 1 < grid.x.values[-1] < 5


def test_a_surface_that_cannot_be_is_refused(client, http):
    rows = {"x": X.tolist(), "y": Y.tolist()}
    line = client.submit(rows, target="y").wait()
    network = client.submit(rows, target="y", model={"type": "mlp", "hidden": [2]}, stop={"max_epochs": 1}).wait()
    asked = {
        f"{line.id}/surface?x=w": "unknown_coefficient",
        f"{line.id}/surface?x=x&y=x": "same_coefficient",
        f"{network.id}/surface": "no_surface",
        "job_none/surface": "job_not_found",
    }
    assert {path: http.get(f"/v1/jobs/{path}").json()["code"] for path in asked} == asked
    client.delete_dataset(line.reply.spec.dataset)
    assert http.get(f"/v1/jobs/{line.id}/surface").json()["code"] == "dataset_not_found"


def test_a_sample_is_spread_over_all_parts_and_names_its_rows(client, http):
    address = f"/v1/datasets/{client.upload(pa.table({'row': np.arange(1, 600_001), 'one': np.ones(600_000)})).id}"
    sample = http.get(f"{address}/sample", params={"rows": 500, "column": "row"}).json()
    assert sample["data"] == {"row": sample["rows"]} and len(set(sample["rows"])) == 500
    assert np.histogram(sample["rows"], 3, (0, 600_000))[0].min() > 120
    assert http.get(f"{address}/sample?rows=500").json()["rows"] == sample["rows"]
    assert "Did you mean 'row'" in http.get(f"{address}/sample?column=rows").json()["detail"]


def test_a_search_takes_its_text_literally(client, http):
    rows = {"x": [1, 2, 3], "Searched": [2, 4, 7]}
    ids = [client.submit(rows, target="Searched", name=name).id for name in ("Top 5% of", "top 50 of")]

    def found(text):
        return [job["id"] for job in http.get("/v1/jobs", params={"search": text}).json()["items"]]

    assert (found("top 5%"), found("searched"), found(ids[1][-8:])) == (ids[:1], ids[::-1], ids[1:])


def test_the_demo_shows_what_it_says(client, http):
    demo = http.post("/v1/demo").json()
    (_, warm), (low, good, high), seeds = ([client.job(id).wait().reply for id in ids] for ids in demo.values())
    assert warm.transfer.counts["added"] == 2
    assert "rate_too_low" in [warning.code for warning in low.warnings]
    assert (good.stop_reason, high.error.code) == ("converged", "diverged")
    assert seeds[0].metrics["loss"] < 0.02 and seeds[1].metrics["loss"] > 0.3


def test_the_dashboard_may_load_only_its_own_scripts(http):
    assert "default-src 'none'; script-src 'self';" in http.get("/").headers["content-security-policy"]
    assert http.get("/static/%2e%2e/__init__.py").status_code == 404


def test_the_surface_of_a_sorted_table_is_drawn_from_all_of_it(client, http):
    x = np.linspace(-1, 1, 200_000)
    job = client.submit(pa.table({"x": x, "y": x**2}), target="y", shards=8).wait()
    grid = surface(http, job, x="x")
    assert (grid.x.lowest, grid.y.lowest) == pytest.approx((0, 1 / 3), abs=0.03)
