"""Linear models, beside the fastest peer that reaches the same optimum."""

import pandas as pd
import scipy.sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import data, peers
from benchmarks.objective import MEAN_LOSSES, Design, Objective, SparseDesign, described
from benchmarks.timing import Contender, race
from benchmarks.ways import warm_service
from thalweg.client import tables

FORMATS = {".csv": "CSV", ".parquet": "Parquet"}


class Match:
    """An objective, with its optimum found and its peers tuned."""

    def __init__(self, service, work, objective, rows, candidates=None):
        service.forget_datasets()
        self.service, self.work, self.objective, self.rows = service, work, objective, rows
        self.dataset = objective.solve(service.client, rows)
        self.peers = peers.tuned(objective, candidates or peers.candidates(objective))
        self.quality = objective.judge(service.client)

    def peer(self, name, run):
        return Contender(name, run, lambda fitted: described(self.objective.gap(fitted.intercept_, fitted.coef_)))

    def once_encoded(self, goal=2):
        objective, best = self.objective, peers.fastest(self.objective, self.peers)
        matrix, client = objective.design.matrix(best.form), self.service.client
        ours = self.service.contender(lambda: client.submit(self.dataset, **objective.job()).result().id, self.quality)
        return race(self.work, "shards", [ours], self.peer(best.name, lambda: best.fit(objective, matrix)), goal)

    def from_the_file(self, goal=2, peer=None, turns=3):
        objective, path = self.objective, self.rows
        best = peers.fastest(objective, self.peers, with_encoding=True)

        def theirs():
            return best.fit(objective, Design.read(path, objective.design.categories).matrix(best.form))

        self.service.forget_datasets()
        ours = self.service.every_way("fit", path, objective.job(), quality=self.quality)
        return race(self.work, FORMATS[path.suffix], ours, peer or self.peer(best.name, theirs), goal, turns)


def match(service, work, frame, name, categories=(), loss="logistic", candidates=None, **penalty):
    path = data.saved(frame, service.folder / name)
    return Match(service, work, Objective(Design.read(path, categories), loss, **penalty), path, candidates)


def categories_of(frame):
    return [name for name in frame.columns if name.startswith("c")]


def both(case, goal=2, turns=3):
    encoded = case.once_encoded(goal)  # first, as the other deletes the shards
    return case.from_the_file(turns=turns), encoded


def _flights(service):
    flights = match(service, "Flights, 3.3M rows", data.flights(10), "t.csv", data.FLIGHT_CATEGORIES, l2=1e-5)
    best = peers.fastest(flights.objective, flights.peers)

    def as_usually_written():
        table, kind = pd.read_csv(flights.rows, engine="pyarrow"), f"float{best.form[-2:]}"
        blocks = [
            StandardScaler().fit_transform(table[data.FLIGHT_NUMBERS]),
            OneHotEncoder(dtype=kind).fit_transform(table[data.FLIGHT_CATEGORIES]),
        ]
        return best.fit(flights.objective, scipy.sparse.hstack(blocks, "csr", kind))

    yield from both(flights, 3)
    flights.work += ", peer on pandas"
    yield flights.from_the_file(5, flights.peer(best.name, as_usually_written))


def headline(folder):
    with warm_service(folder) as service:
        yield from _flights(service)
        yield from both(
            match(service, "Dense, 2M x 100", data.frame_of(*data.dense(2_000_000, 100)), "t.parquet", l2=1e-6), 10
        )
        pixels = data.frame_of(*data.fashion("train"))
        yield from both(match(service, "Softmax on Fashion-MNIST", pixels, "t.parquet", loss="softmax", l2=1e-3), 3)


def wide(folder):
    reviews = data.reviews()
    words = CountVectorizer(binary=True, dtype="float32").fit_transform(reviews["text"])
    cases = [
        ("Sparse, 1M x 500k", *data.sparse(), 1e-5, 4),
        ("Movie reviews, 34k x 76k", words, reviews["label"].to_numpy(), 1e-4, 2),
    ]
    with warm_service(folder) as service:
        for work, x, y, l2, goal in cases:
            rows = tables.with_column(tables.as_arrow(x), "y", y)
            yield Match(service, work, Objective(SparseDesign(x, y), "logistic", l2), rows).once_encoded(goal)


def losses(folder):
    """At the largest size, only the peers that were near the best at the size before."""
    cases = {loss: {"loss": loss} for loss in MEAN_LOSSES} | {"elastic net": {"loss": "squared", "l1": 1e-4}}
    with warm_service(folder) as service:
        for name, penalty in cases.items():
            shortlist = None
            for size, rows in data.SIZES.items():
                frame = data.mixed(rows, penalty["loss"], levels=(3, 12, 40))
                case = match(
                    service,
                    f"{name}, {size}",
                    frame,
                    "t.csv",
                    categories_of(frame),
                    candidates=shortlist,
                    l2=1e-4,
                    **penalty,
                )
                goal = 3 if name in ("poisson", "tweedie", "elastic net") else 2
                yield from both(case, goal, turns=2) if rows > 10**6 else [case.from_the_file(None)]
                shortlist = peers.shortlist(case.objective, case.peers) if rows == 100_000 else None


def untuned(folder):
    cases = {
        "Rare positives, 3M x 20": (data.rare_positives, {"l2": 1e-7}),
        "Heavy tails, 3M x 20": (data.heavy_tails, {"l2": 1e-7}),
        "Near-collinear, 2M x 40": (data.near_collinear, {"l2": 1e-9}),
        "2,000 columns, 100k rows": (data.many_columns, {"l2": 1e-4}),
        "100,000 levels, 3M rows": (data.many_levels, {"l2": 1e-6}),
        "100 classes, 300k x 50": (data.many_classes, {"l2": 1e-5, "loss": "softmax"}),
    }
    with warm_service(folder) as service:
        for work, (make, objective) in cases.items():
            categories = ["c0", "c1"] * (make is data.many_levels)
            yield from both(match(service, work, make(), "t.parquet", categories, **objective), turns=2)
