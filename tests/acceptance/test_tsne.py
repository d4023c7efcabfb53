import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, manifold, neighbors

from tests.tables import fitted, refusal
from thalweg.shared.learn.solvers import tsne

TSNE = {"type": "tsne", "standardize": False}
X, Y = datasets.load_digits(return_X_y=True)


def map_of(client, job, folder):
    client.download(job.map, folder / "map.parquet")
    return pd.read_parquet(folder / "map.parquet")


@pytest.fixture(scope="module")
def digits(service):
    return fitted(service.client, X[:1600], target=Y[:1600], model=TSNE)


def test_the_map_is_a_dataset_in_the_rows_order_and_as_good_as_scikit_learns(client, digits, tmp_path):
    job, _ = digits
    found, peer = map_of(client, job, tmp_path), manifold.TSNE(random_state=0).fit(X[:1600])
    assert list(found) == ["x", "y", "target"] and found["target"].tolist() == Y[:1600].tolist()
    assert manifold.trustworthiness(X[:1600], found[["x", "y"]]) > 0.995 * manifold.trustworthiness(
        X[:1600], peer.embedding_
    )
    assert job.metrics["kl_divergence"] == job.history()[-1].loss == pytest.approx(peer.kl_divergence_, rel=0.05)


def test_predict_places_new_rows_among_their_kind(client, digits, tmp_path):
    job, model = digits
    places = map_of(client, job, tmp_path)[["x", "y"]].to_numpy()
    assert np.array(model.predict(X[:20]).predictions) == pytest.approx(places[:20])
    assert (
        neighbors.KNeighborsClassifier().fit(places, Y[:1600]).score(model.predict(X[1600:]).predictions, Y[1600:])
        > 0.9
    )


def test_a_warm_start_refines_the_map(client, digits, tmp_path):
    before = map_of(client, digits[0], tmp_path)[["x", "y"]].to_numpy()
    job, _ = fitted(client, X, target=Y, warm_start=digits[1])
    after = map_of(client, job, tmp_path)[["x", "y"]].to_numpy()[:1600]
    assert job.progress.epoch == 250 and job.progress.loss < 1.1 * digits[0].progress.loss
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.95


@pytest.mark.parametrize("rows", [{"x": [1, 2]}, {"x": [5] * 30}, {"g": list("abcabcabc"), "x": [1, 2, None] * 3}])
def test_tiny_and_degenerate_tables_get_a_map(client, rows, tmp_path):
    assert np.isfinite(map_of(client, fitted(client, rows, model={"type": "tsne"})[0], tmp_path).to_numpy()).all()


def test_one_row_is_no_map(client):
    assert refusal(client, {"x": [1]}, model={"type": "tsne"}).code == "no_target_values"


@pytest.mark.parametrize("spread", [1e-4, 1, 20])
def test_repulsion_on_a_grid_is_that_of_all_pairs(spread):
    positions = np.random.default_rng(0).standard_normal((4000, 2)) * spread
    exact, gridded = np.empty((2, 4000, 2))
    assert tsne.repel_on_a_grid(positions, gridded) == pytest.approx(
        tsne.repel_pair_by_pair(positions, exact), rel=2e-3
    )
    assert np.linalg.norm(gridded - exact) < 0.06 * np.linalg.norm(exact)
