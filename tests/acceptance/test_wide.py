"""Sparse input and text."""

import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import datasets, feature_extraction, linear_model, metrics

from tests.tables import fitted, reference
from thalweg import Failed


def ridge_objective(x, y, l2, intercept, weights):
    return np.logaddexp(0, -np.where(y > 0, 1, -1) * (x @ weights + intercept)).mean() + l2 / 2 * weights @ weights


def assert_optimal(x, y, named, names, l2):
    peer = linear_model.LogisticRegression(C=1 / (l2 * len(y)), solver="newton-cg", tol=1e-10).fit(x, y)
    ours = ridge_objective(x, y, l2, named["(intercept)"], np.array([named.get(name, 0) for name in names]))
    assert ours == pytest.approx(ridge_objective(x, y, l2, peer.intercept_[0], peer.coef_[0]), rel=1e-6)


def test_a_libsvm_file_needs_only_its_target_named(client):
    with gzip.open(reference("files/a9a.gz")) as file:
        x, y = datasets.load_svmlight_file(file, zero_based=True)
    job, model = fitted(client, reference("files/a9a.gz"), target="label")
    assert_optimal(x, y, model.coefficients, map(str, range(x.shape[1])), 1 / len(y))
    assert client.evaluate(model, reference("files/a9a.gz"))["accuracy"] == job.metrics["accuracy"]


@pytest.fixture(scope="module")
def wide():
    """Two million possible features."""
    random = np.random.default_rng(0)
    indices = np.unique(random.integers(2_000_000, size=20_000))[random.zipf(1.3, (6000, 15)) % 19_000]
    x = scipy.sparse.csr_array(
        (random.random(indices.size) + 0.5, indices.ravel(), np.arange(6001) * 15), (6000, 2_000_000)
    )
    x.sum_duplicates()
    return x, (x @ random.standard_normal(2_000_000) + random.logistic(size=6000) > 0) * 1


def test_a_sparse_matrix_is_never_made_dense(client, wide):
    x, y = wide
    _, model = fitted(client, x, target=y, shards=3)
    used, named = np.unique(x.indices), model.coefficients
    assert_optimal(x[:, used], y, named, map(str, used), 1 / len(y))
    assert len(named) == 1 + len(used)
    expected = 1 / (1 + np.exp(-named["(intercept)"] - 2 * named[str(used[0])]))
    for rows in ([{str(used[0]): 2, "1999999": 5}], {"features": [f"{used[0]}:2"]}):
        assert model.predict(rows).probabilities["1"] == pytest.approx([expected])


def test_a_wide_lasso_reaches_the_optimum_with_exact_zeros(client, wide):
    x, y = wide[0][:, np.unique(wide[0].indices)], wide[1] * 1.0
    x = scipy.sparse.csr_array((x.data, x.indices.astype(np.int32), x.indptr.astype(np.int32)), x.shape)
    job, model = fitted(client, x, target=y, model={"loss": "squared", "l1": 2e-4})
    peer = linear_model.Lasso(2e-4, tol=1e-12, max_iter=10**5).fit(x, y)
    assert job.progress.loss == pytest.approx(
        np.mean((peer.predict(x) - y) ** 2) / 2 + 2e-4 * np.abs(peer.coef_).sum(), rel=1e-6
    )
    assert np.count_nonzero(list(model.coefficients.values())) == pytest.approx(np.count_nonzero(peer.coef_), rel=0.05)


def test_sentences_become_words(client):
    lines = reference("files/SMSSpamCollection").read_text().splitlines()
    frame = pd.DataFrame([line.split("\t") for line in lines], columns=["kind", "message"])
    frame["message"] = frame["message"].str.encode("ascii", "replace").str.decode("ascii")
    job, model = fitted(client, frame, target="kind")
    words = feature_extraction.text.CountVectorizer(binary=True, token_pattern="[a-z0-9]+", dtype=float)
    x = words.fit_transform(frame["message"])
    assert job.spec.text == ["message"]
    assert_optimal(
        x,
        frame["kind"] == "spam",
        model.coefficients,
        [f"message[{word}]" for word in words.get_feature_names_out()],
        1 / len(frame),
    )
    assert metrics.accuracy_score(frame["kind"], model.predict(frame).predictions) == job.metrics["accuracy"]
    assert model.predict({"message": ["FREE prize! Txt WIN to claim now", "see you at home", None]}).predictions == [
        "spam",
        "ham",
        "ham",
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [("1 2:x", "Line 5: '2:x'"), ("1 7", "Line 5: '7'"), ("1 2:inf", "Line 5"), ("1 2:1 2:3", "index 2 twice")],
)
def test_a_broken_libsvm_row_is_named(client, tmp_path, line, words):
    (tmp_path / "rows").write_text(f"# a comment\n1 qid:3 1:1 4:2 # another\n\n-1\n{line}\n")
    with pytest.raises(Failed, match=words):
        client.upload(tmp_path / "rows")
