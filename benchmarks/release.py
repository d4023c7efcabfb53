"""The other benchmarks' work on this checkout and on the last release, which take turns in one run."""

import contextlib
import io
import statistics
import subprocess
import tarfile
import time
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import data
from benchmarks.cluster import steps
from benchmarks.files import FORMATS
from benchmarks.nonlinear import network_job
from benchmarks.objective import MEAN_LOSSES
from benchmarks.reuse import PENALTIES
from benchmarks.timing import figure, timed
from benchmarks.ways import Http
from tests.deployments import THALWEG, Cluster, PostgreSQL, Service, environment, until
from thalweg.client import tables
from thalweg.shared import home

RELEASE = "063e223"
_ROOT = Path(__file__).parents[1]
_SECONDS, _MIN_TURNS, _MAX_TURNS = 4, 6, 200  # of each case, for both sides together
_CATEGORIES = ["c0", "c1", "c2"]


def _sides(folder):
    """Return the settings that run the release, and those that run this checkout."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=_ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as source:
        source.extractall(folder / "release", filter="data")
    sides = [{"PYTHONPATH": root / "src", "PYTHONDONTWRITEBYTECODE": ""} for root in (folder / "release", _ROOT)]
    for side, name in zip(sides, ("release", "now"), strict=True):
        side["NUMBA_CACHE_DIR"] = folder / f"kernels-{name}"
        subprocess.run([*THALWEG, "compile"], env=environment(**side), check=True)
    return sides


def _compare(work, runs, after=lambda: None):
    """Time each side's run in turns, the order swapped each time. The first turn only warms up."""
    times, began = [], time.monotonic()
    while len(times) <= _MIN_TURNS or (time.monotonic() - began < _SECONDS and len(times) <= _MAX_TURNS):
        pair = [0, 0]
        for side in (0, 1) if len(times) % 2 else (1, 0):
            pair[side] = timed(runs[side])[0]
            after()
        times.append(pair)
    release, now = np.array(times[1:]).T
    # A 95% interval of the median ratio, by resampling the turns.
    medians = np.median(np.random.default_rng(0).choice(now / release, (2000, len(now))), axis=1)
    low, high = np.quantile(medians, [0.025, 0.975])
    ratio = f"{statistics.median(now / release):.2f} ({low:.2f} to {high:.2f})"
    return {
        "Work": work,
        "Release, ms": figure(1000 * np.median(release)),
        "Now, ms": figure(1000 * np.median(now)),
        "Ratio": f"**{ratio}**" if low > 1 else ratio,
    }


class _Pair:
    """A service of each side."""

    def __init__(self, services, folder):
        self.services, self.folder = services, folder

    def compare(self, work, run, prepare=lambda service: None):
        """`run` gets a service, and what `prepare` gave for it."""
        runs = [partial(run, service, prepare(service)) for service in self.services]
        kept = self._datasets()
        row = _compare(work, runs, lambda: self._delete(self._datasets() - kept))
        self._delete(kept)
        return row

    def _datasets(self):
        return {(service, dataset.id) for service in self.services for dataset in service.client.datasets()}

    def _delete(self, datasets):
        for service, id in datasets:
            service.client.delete_dataset(id)

    def from_file(self, work, path, job):
        return self.compare(work, lambda service, _: Http(service.http).fit(path, job))

    def encoded(self, work, rows, job):
        return self.compare(
            work,
            lambda service, dataset: service.client.submit(dataset, **job).result(),
            lambda s: s.client.upload(rows),
        )

    def both(self, work, frame, name, job):
        path = data.saved(frame, self.folder / name)
        return [self.from_file(f"{work}, from the file", path, job), self.encoded(f"{work}, once encoded", path, job)]


def _job(loss="logistic", l2=1e-4, categorical=(), **model):
    return {"target": "y", "categorical": list(categorical), "model": {"loss": loss, "l2": l2, **model}}


def _linear(pair):
    yield from pair.both("Flights, 3.3M", data.flights(10), "t.csv", _job(l2=1e-5, categorical=data.FLIGHT_CATEGORIES))
    tables_and_jobs = {
        "Dense, 2M x 100": (lambda: data.frame_of(*data.dense(2_000_000, 100)), _job(l2=1e-6)),
        "Softmax on Fashion-MNIST": (lambda: data.frame_of(*data.fashion("train")), _job("softmax", 1e-3)),
        "Rare positives": (data.rare_positives, _job(l2=1e-7)),
        "Heavy tails": (data.heavy_tails, _job(l2=1e-7)),
        "Near-collinear": (data.near_collinear, _job(l2=1e-9)),
        "2,000 columns": (data.many_columns, _job()),
        "100,000 levels": (data.many_levels, _job(l2=1e-6, categorical=["c0", "c1"])),
        "100 classes": (data.many_classes, _job("softmax", 1e-5)),
    }
    for work, (make, job) in tables_and_jobs.items():
        yield from pair.both(work, make(), "t.parquet", job)
    x, y = data.sparse()
    yield pair.encoded("Sparse, once encoded", tables.with_column(tables.as_arrow(x), "y", y), _job(l2=1e-5))
    yield from pair.both("Movie reviews", data.reviews().drop("source").rename({"label": "y"}), "t.parquet", _job())


def _losses(pair):
    jobs = {loss: _job(loss, categorical=_CATEGORIES) for loss in MEAN_LOSSES}
    for name, job in (jobs | {"elastic net": _job("squared", categorical=_CATEGORIES, l1=1e-4)}).items():
        for size, rows in data.SIZES.items():
            path = data.saved(data.mixed(rows, job["model"]["loss"], levels=(3, 12, 40)), pair.folder / "t.csv")
            yield pair.from_file(f"{name}, {size}", path, job)


def _nonlinear(pair):
    pixels, labels = data.fashion("train")
    yield pair.encoded("Network on Fashion-MNIST", data.frame_of(pixels, labels), network_job(3, 256, 5e-3))
    path = data.saved(data.mixed(3_000_000, "softmax", levels=(3, 12, 40)), pair.folder / "t.csv")
    yield pair.from_file("Network on mixed rows, 3M", path, network_job(1, 1024, 1e-2) | {"categorical": _CATEGORIES})
    for count in (1000, 20_000):
        path = data.saved(pl.DataFrame(pixels[:count]), pair.folder / "t.parquet")
        yield pair.from_file(f"t-SNE of {count:,} images", path, {"model": {"type": "tsne", "standardize": False}})


def _reuse(pair, size, rows):
    frame, job = data.mixed(rows, "logistic", levels=(3, 12, 40)), _job(categorical=_CATEGORIES)
    path = data.saved(frame, pair.folder / "t.csv")
    yield pair.compare(
        f"Refit, {size}",
        lambda service, parent: Http(service.http).fit(path, {"warm_start": {"model": parent.id}}),
        lambda service: service.client.submit(frame.head(round(rows / 1.05)), **job).result(),
    )
    yield pair.compare(
        f"Sweep, {size}", lambda service, _: Http(service.http).sweep(path, job, {"model.l2": PENALTIES})
    )


def _files(pair):
    for format, (write, _, rows) in FORMATS.items():
        write(data.mixed(rows, "logistic", levels=(3, 12, 40)), path := pair.folder / f"t.{format}")
        yield pair.compare(f"Reading {format}", lambda service, _, path=path: Http(service.http).upload(path))
    flights, out = data.flights(), pair.folder / "out"
    models = {
        s: s.client.submit(flights, target="y", categorical=["month", "hour"], name="late").result().id
        for s in pair.services
    }
    for size, rows in {"1k": flights.head(1000), "3.3M": data.flights(10)}.items():
        path = data.saved(rows, pair.folder / "t.csv")
        yield pair.compare(
            f"Predicting {size} flights", lambda s, id, path=path: Http(s.http).predict(id, path, out), models.get
        )
    row = {"data": flights.head(1).to_dicts()}
    yield pair.compare(
        "Predicting one flight 100 times",
        lambda s, _: [s.http.post("/v1/models/late/predict", json=row).raise_for_status() for _ in range(100)],
    )
    wide = data.mixed(2_000_000, "logistic", levels=(24, 100_000))
    models = {s: s.client.submit(wide, target="y", categorical=["c0", "c1"]).result().id for s in pair.services}
    for format in ("json", "safetensors", "onnx", "sql", "csv"):
        to = pair.folder / f"model.{format}"
        yield pair.compare(f"Exporting {format}", lambda s, id, to=to: Http(s.http).export(id, to), models.get)


def _small_jobs(pair, where):
    rows = data.frame_of(*data.dense(1000, 10)).to_dict(as_series=False)
    yield pair.compare(f"1,000 rows inline{where}", lambda service, _: service.client.submit(rows, target="y").result())


def _starting(folder, sides):
    def fit(side, name, is_first):
        settings = side | ({"NUMBA_CACHE_DIR": folder / f"fresh-{time.time_ns()}"} if is_first else {})
        command = [*THALWEG, "fit", str(files("thalweg.demo") / "penguins.csv"), "--target", "body_mass_g"]
        subprocess.run(command, env=environment(home=folder / name, **settings), capture_output=True, check=True)

    def await_exit():
        until(lambda: all(home.service_url(folder / name) is None for name in "ab"))

    for work, is_first in {"`thalweg fit` with no service": False, "The same, first after an install": True}.items():
        yield _compare(
            work, [partial(fit, side, name, is_first) for side, name in zip(sides, "ab", strict=True)], await_exit
        )


def _cluster(folder, sides):
    with contextlib.ExitStack() as stack:
        postgresql = stack.enter_context(PostgreSQL())
        clusters = [
            stack.enter_context(Cluster(folder / f"cluster-{n}", postgresql, **side)) for n, side in enumerate(sides)
        ]
        for cluster in clusters:
            cluster.add_workers(2)
        pair = _Pair(clusters, folder)
        yield from _small_jobs(pair, ", on a cluster")
        yield from _reuse(pair, "1k, on a cluster", 1000)
        dense = data.frame_of(*data.dense(2_000_000, 100))
        yield pair.encoded("100 rounds on two workers", dense, {"target": "y", **steps(100)})


def _embedded(folder, groups):
    sides = _sides(folder)
    with Service(folder / "a", **sides[0]) as release, Service(folder / "b", **sides[1]) as now:
        for group in groups:
            yield from group(_Pair([release, now], folder))


def fits(folder):
    return _embedded(folder, [_linear, _losses, _nonlinear])


def others(folder):
    reuse = [partial(_reuse, size=size, rows=rows) for size, rows in data.SIZES.items()]
    return _embedded(folder, [partial(_small_jobs, where=""), *reuse, _files])


def processes(folder):
    sides = _sides(folder)
    yield from _starting(folder, sides)
    yield from _cluster(folder, sides)
