"""Linear models through HTTP on a running service, beside the fastest peer in memory."""

import statistics
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import data, peers
from benchmarks.peers import MOST_GAP, Problem, glum, scikit_learn, snap_ml
from benchmarks.timing import side_by_side, timed
from tests.deployments import Service

# Peers are stopped as soon as they are within MOST_GAP, so Thalweg is asked for the same.
STOP = {"tolerance": MOST_GAP}


def quality_by(problem, names, scales=1.0, means=0.0):
    """The peers' columns are standardised by `scales` and `means`."""

    def quality(model, _):
        named = model.coefficients
        table = pd.DataFrame(named if problem.loss == "softmax" else {"": named})
        weights = table.reindex(names, fill_value=0.0).to_numpy().T
        gap = problem.gap(table.loc["(intercept)"].to_numpy() + (weights * means).sum(axis=1), weights * scales)
        assert gap <= MOST_GAP, f"Thalweg's gap is {gap}"
        return f"gap {gap:.0e}"

    return quality


def with_shards_built(client, title, goal, rows, job, problem, forms, candidates, quality, turns=5):
    best = peers.tune(problem, forms, candidates)
    seconds, first = timed(lambda: client.submit(rows, **job, model=problem.model, stop=STOP).wait())
    print(f"  Thalweg's first fit, with the upload and the encoding: {seconds:.2f} s")
    job = job | {"dataset": first.spec.dataset, "target": first.spec.target, "model": problem.model, "stop": STOP}
    side_by_side(
        title,
        goal,
        lambda: client.submit(**job).result(),
        lambda: best.make().fit(forms[best.form], problem.y),
        quality,
        turns,
    )
    return best


def small(folder):
    with Service(folder) as service:
        tables = [data.frame_of(*data.dense(1000, 10, seed)).to_dict(as_series=False) for seed in range(102)]
        seconds = [timed(lambda rows=rows: service.client.submit(rows, target="y").result())[0] for rows in tables]
    print(f"1,000 rows inline, submit to result: median {statistics.median(seconds):.3f} s (goal 0.1 s)\n")


def dense(folder):
    x, y = data.dense(2_000_000, 100)
    problem = Problem(x, y, l2=1e-6)
    problem.solve(scikit_learn(problem, "newton-cholesky", 1e-9))
    forms = {
        "float32": np.ascontiguousarray(x, np.float32),
        "float32 by column": np.asfortranarray(x, np.float32),
        "float64": x,
    }
    candidates = [(scikit_learn, "newton-cholesky", form) for form in forms] + [
        (glum, "irls-ls", form) for form in forms
    ]
    candidates += [
        (scikit_learn, "lbfgs", "float32"),
        (snap_ml, "dual", "float32"),
        (snap_ml, "primal", "float32 by column"),
    ]
    data.frame_of(x, y).write_parquet(folder / "dense.parquet", compression="uncompressed")
    quality = quality_by(problem, [f"x{place}" for place in range(100)])
    with Service(folder) as service:
        with_shards_built(
            service.client,
            "Dense 2M x 100",
            10,
            folder / "dense.parquet",
            {"target": "y"},
            problem,
            forms,
            candidates,
            quality,
        )


def read_flights(path):
    table = pl.read_csv(path, schema_overrides=dict.fromkeys(data.FLIGHT_CATEGORIES[2:], pl.Categorical))
    numbers = table.select(data.FLIGHT_NUMBERS).to_numpy().astype(np.float64)
    means, spreads = numbers.mean(axis=0), numbers.std(axis=0)
    levels = {name: table[name].unique().sort() for name in data.FLIGHT_CATEGORIES}
    codes = []
    for name, known in levels.items():
        physical = known.to_physical().to_numpy()
        places = np.zeros(physical.max() + 1, np.int32)
        places[physical] = np.arange(len(known))
        codes.append(places[table[name].to_physical().to_numpy()])
    return (numbers - means) / spreads, codes, levels, table["late"].to_numpy(), (means, spreads)


def flights(folder):
    path = folder / "flights.csv"
    data.flights(times=10).write_csv(path)
    numbers, codes, levels, y, (means, spreads) = read_flights(path)
    encoders = {
        "CSR float32": partial(peers.one_hot, dtype=np.float32),
        "CSR float64": partial(peers.one_hot, dtype=np.float64),
        "CSC float32": lambda numbers, codes: peers.one_hot(numbers, codes, np.float32).tocsc(),
        "categorical": peers.split_matrix,
    }
    forms = {name: encode(numbers, codes) for name, encode in encoders.items()}
    problem = Problem(forms["CSR float64"], y, l2=1e-5)
    problem.solve(scikit_learn(problem, "newton-cg", 1e-8))
    candidates = [
        (snap_ml, "dual", "CSR float32"),
        (snap_ml, "primal", "CSC float32"),
        (glum, "irls-ls", "categorical"),
    ]
    candidates += [(scikit_learn, solver, "CSR float64") for solver in ("newton-cg", "lbfgs", "newton-cholesky")]
    names = [*data.FLIGHT_NUMBERS, *(f"{name}={level}" for name, known in levels.items() for level in known)]
    rest = len(names) - len(means)
    quality = quality_by(problem, names, np.append(spreads, np.ones(rest)), np.append(means, np.zeros(rest)))
    job = {"target": "late", "categorical": ["month", "hour"]}
    with Service(folder) as service:
        best = with_shards_built(service.client, "Flights 3.3M", 3, path, job, problem, forms, candidates, quality)

        def as_usually_written():
            table, kind = pd.read_csv(path, engine="pyarrow"), forms[best.form].dtype
            blocks = [
                StandardScaler().fit_transform(table[data.FLIGHT_NUMBERS]),
                OneHotEncoder(dtype=kind).fit_transform(table[data.FLIGHT_CATEGORIES]),
            ]
            return best.make().fit(scipy.sparse.hstack(blocks, "csr", kind), table["late"].to_numpy())

        def tuned_by_hand():
            numbers, codes, _, y, _ = read_flights(path)
            return best.make().fit(encoders[best.form](numbers, codes), y)

        for name, peer in [
            ("pandas and scikit-learn's encoders", as_usually_written),
            ("Polars and its own CSR", tuned_by_hand),
        ]:
            ours = partial(service.client.fit, path, **job, model=problem.model, stop=STOP, progress=False)
            side_by_side(f"Flights 3.3M from the CSV file, peer on {name}", 5, ours, peer, quality)


def _sparse_logistic(folder, title, goal, x, y, l2):
    problem = Problem(x.astype(np.float64), y, l2)
    problem.solve(scikit_learn(problem, "newton-cg", 1e-9))
    forms = {"CSR float32": x, "CSC float32": x.tocsc(), "CSR float64": problem.x}
    candidates = [(snap_ml, "dual", "CSR float32"), (snap_ml, "primal", "CSC float32")]
    candidates += [
        (scikit_learn, solver, "CSR float64") for solver in ("newton-cg", "lbfgs", "liblinear dual", "liblinear")
    ]
    with Service(folder) as service:
        quality = quality_by(problem, list(map(str, range(x.shape[1]))))
        with_shards_built(service.client, title, goal, x, {"target": y}, problem, forms, candidates, quality, turns=3)


def sparse(folder):
    _sparse_logistic(folder, "Sparse 1M x 500k", 4, *data.sparse(), l2=1e-5)


def text(folder):
    reviews = data.reviews()
    x = CountVectorizer(binary=True, dtype=np.float32).fit_transform(reviews["text"])
    _sparse_logistic(
        folder, f"Movie reviews, {x.shape[0]:,} x {x.shape[1]:,}", 2, x, reviews["label"].to_numpy(), l2=1e-4
    )


def glms(folder):
    x, codes, targets = data.policies()
    categories = {f"c{place}": column for place, column in enumerate(codes)}
    forms = {
        name: peers.split_matrix(x, codes, kind) for name, kind in [("float64", np.float64), ("float32", np.float32)]
    }
    matrix = peers.one_hot(x, codes, np.float64)
    names = [
        *(f"x{place}" for place in range(10)),
        *(f"{name}={level}" for name, column in categories.items() for level in range(column.max() + 1)),
    ]
    cases = {
        "count": {"loss": "poisson", "l2": 1e-5},
        "cost": {"loss": "tweedie", "l2": 1e-5},
        "amount": {"loss": "squared", "l2": 1e-4, "l1": 1e-4},
    }
    with Service(folder) as service:
        for target, objective in cases.items():
            problem, solver = (
                Problem(matrix, targets[target], **objective),
                "irls-cd" if "l1" in objective else "irls-ls",
            )
            problem.solve(glum(problem, solver, 1e-8), forms["float64"])
            rows, job = (
                data.frame_of(x, problem.y).with_columns(**categories),
                {"target": "y", "categorical": list(categories)},
            )
            candidates = [(glum, solver, form) for form in forms]
            with_shards_built(
                service.client,
                f"2M mixed rows, {objective}",
                3,
                rows,
                job,
                problem,
                forms,
                candidates,
                quality_by(problem, names),
                turns=3,
            )


def softmax(folder):
    pixels, y = data.fashion("train")
    means, spreads = pixels.mean(axis=0), pixels.std(axis=0)
    problem = Problem((pixels - means) / spreads, y, l2=1e-3, loss="softmax")
    forms = {"float32": problem.x.astype(np.float32)}
    problem.solve(scikit_learn(problem, "newton-cg", 3e-6), forms["float32"])
    candidates = [(scikit_learn, solver, "float32") for solver in ("newton-cg", "lbfgs")]
    quality = quality_by(problem, [f"x{place}" for place in range(784)], spreads, means)
    with Service(folder) as service:
        with_shards_built(
            service.client,
            "Softmax on Fashion-MNIST",
            3,
            pixels,
            {"target": y},
            problem,
            forms,
            candidates,
            quality,
            turns=1,
        )
