"""Thalweg through HTTP on a running service, beside the fastest peer in memory."""

import statistics

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
import tabmat
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import data, peers
from benchmarks.peers import MOST_GAP, Problem, glum, scikit_learn, snap_ml
from benchmarks.timing import timed
from tests.deployments import Service

_TURNS = 5


def compare(title, goal, ours, theirs, gap_of):
    """Medians over turns taken in alternation."""
    our_seconds, their_seconds = [], []
    for _ in range(_TURNS):
        seconds, model = timed(ours)
        our_seconds.append(seconds)
        their_seconds.append(timed(theirs)[0])
    gap = gap_of(model.coefficients)
    assert gap <= MOST_GAP, f"Thalweg's gap is {gap}"
    mine, peer = statistics.median(our_seconds), statistics.median(their_seconds)
    print(
        f"{title}: Thalweg {mine:.3f} s (gap {gap:.0e}), peer {peer:.2f} s: {peer / mine:.1f}x (goal {goal}x)\n",
        flush=True,
    )


def dense(folder):
    x, y = data.dense(2_000_000, 100)
    problem = Problem(x, y, l2=1e-6)
    optimum = problem.optimum()
    by_row, by_column = np.ascontiguousarray(x, np.float32), np.asfortranarray(x, np.float32)
    forms = [("float32", by_row), ("float32 by column", by_column), ("float64", np.ascontiguousarray(x))]
    candidates = [
        (scikit_learn, solver, *form) for solver in ("newton-cholesky", "lbfgs", "newton-cg") for form in forms
    ]
    candidates += [(glum, "irls-ls", *form) for form in forms] + [(glum, "lbfgs", *forms[2])]
    candidates += [(snap_ml, "dual", *forms[0]), (snap_ml, "primal", *forms[1])]
    best = peers.tune(problem, optimum, candidates)
    print(f"  fastest: {best.name}")
    data.frame_of(x, y).write_parquet(folder / "dense.parquet", compression="uncompressed")
    with Service(folder) as service:
        job = {"target": "y", "model": {"l2": problem.l2}, "progress": False}
        seconds, dataset = timed(lambda: service.client.upload(folder / "dense.parquet"))
        seconds += timed(lambda: service.client.fit(dataset, **job))[0]
        print(f"  Thalweg's first fit, from the Parquet file: {seconds:.2f} s")

        def gap_of(named):
            return problem.value(named["(intercept)"], [named[f"x{place}"] for place in range(100)]) / optimum - 1

        compare(
            "Dense 2M x 100, shards built",
            10,
            lambda: service.client.fit(dataset, **job),
            lambda: best.make().fit(best.x, y),
            gap_of,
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
    counts = [len(known) for known in levels.values()]

    def split(numbers, codes):
        categories = [
            tabmat.CategoricalMatrix(column, categories=np.arange(count))
            for column, count in zip(codes, counts, strict=True)
        ]
        return tabmat.SplitMatrix([tabmat.DenseMatrix(numbers), *categories])

    encoders = {
        "CSR float32": lambda numbers, codes: peers.one_hot(numbers, codes, counts, np.float32),
        "CSR float64": lambda numbers, codes: peers.one_hot(numbers, codes, counts, np.float64),
        "CSC float32": lambda numbers, codes: peers.one_hot(numbers, codes, counts, np.float32).tocsc(),
        "categorical": split,
    }
    forms = {name: encode(numbers, codes) for name, encode in encoders.items()}
    problem = Problem(forms["CSR float64"], y, l2=1e-5)
    optimum = problem.optimum()
    tried = [(snap_ml, "dual", "CSR float32"), (snap_ml, "primal", "CSC float32"), (glum, "irls-ls", "categorical")]
    tried += [(glum, "lbfgs", "categorical")]
    tried += [
        (scikit_learn, solver, form) for solver in ("newton-cg", "lbfgs") for form in ("CSR float32", "CSR float64")
    ]
    tried += [(scikit_learn, "newton-cholesky", "CSR float64")]
    best = peers.tune(problem, optimum, [(library, solver, form, forms[form]) for library, solver, form in tried])
    print(f"  fastest: {best.name}")
    encode = next(encoders[name] for name, form in forms.items() if form is best.x)

    def peer_from_file():
        numbers, codes, _, y, _ = read_flights(path)
        return best.make().fit(encode(numbers, codes), y)

    def peer_as_usually_written():
        table = pd.read_csv(path, engine="pyarrow")
        blocks = [
            StandardScaler().fit_transform(table[data.FLIGHT_NUMBERS]),
            OneHotEncoder(dtype=best.x.dtype).fit_transform(table[data.FLIGHT_CATEGORIES]),
        ]
        return best.make().fit(scipy.sparse.hstack(blocks, "csr", best.x.dtype), table["late"].to_numpy())

    def gap_of(named):
        slopes = np.array([named[name] for name in data.FLIGHT_NUMBERS])
        weights = [*slopes * spreads, *(named[f"{name}={level}"] for name, known in levels.items() for level in known)]
        return problem.value(named["(intercept)"] + slopes @ means, weights) / optimum - 1

    with Service(folder) as service:
        job = {"target": "late", "categorical": ["month", "hour"], "model": {"l2": problem.l2}, "progress": False}
        readers = {
            "pandas and scikit-learn's encoders": peer_as_usually_written,
            "Polars and a hand-built matrix": peer_from_file,
        }
        for name, peer in readers.items():
            compare(f"Flights 3.3M from CSV, peer on {name}", 5, lambda: service.client.fit(path, **job), peer, gap_of)
        dataset = next(service.client.datasets())
        compare(
            "Flights 3.3M, shards built",
            3,
            lambda: service.client.fit(dataset, **job),
            lambda: best.make().fit(best.x, y),
            gap_of,
        )


def small(folder):
    with Service(folder) as service:
        tables = [data.frame_of(*data.dense(1000, 10, seed)).to_dict(as_series=False) for seed in range(51)]
        seconds = [timed(lambda rows=rows: service.client.submit(rows, target="y").result())[0] for rows in tables]
    print(
        f"1,000 rows inline, submit to result: median {statistics.median(seconds):.3f} s, "
 f"slowest {max(seconds):.3f} s (goal 0.1 s)\n"
    )
