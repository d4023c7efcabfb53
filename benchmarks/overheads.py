"""What is not in proportion to the rows: starting, and a request. And whether the kernels use the machine."""

import re
import statistics
import subprocess
import sys
import time
from functools import partial
from importlib.resources import files

import numba
import numpy as np

from benchmarks import data
from benchmarks.timing import figure, median_seconds, ratio, timed
from benchmarks.ways import warm_service
from tests.deployments import THALWEG, environment, until
from thalweg.shared import home
from thalweg.shared.learn.kernels import compiling, linear
from thalweg.shared.learn.kernels.losses import COMPILED_LOSSES
from thalweg.shared.learn.loss import Loss
from thalweg.shared.learn.rounds import Gradient
from thalweg.shared.learn.shard import TILE, Shard
from thalweg.shared.learn.solvers.rules import UPDATES
from thalweg.shared.learn.topology import Topology

_SCRIPT = """
import sys, pandas
from sklearn.linear_model import LinearRegression
table = pandas.read_csv(sys.argv[1]).dropna()
print(LinearRegression().fit(pandas.get_dummies(table.drop(columns="body_mass_g")), table["body_mass_g"]).coef_)
"""


def start(folder):
    penguins = str(files("thalweg.demo") / "penguins.csv")
    fit = [*THALWEG, "fit", penguins, "--target", "body_mass_g"]

    def seconds(command, **settings):
        variables = environment(home=folder / "home", PYTHONDONTWRITEBYTECODE="", **settings)
        spent = timed(partial(subprocess.run, command, env=variables, capture_output=True, check=True))[0]
        until(lambda: home.service_url(folder / "home") is None)
        time.sleep(0.2)
        return spent

    first = seconds(fit, NUMBA_CACHE_DIR=folder / "kernels")
    commands = [fit, [sys.executable, "-c", _SCRIPT, penguins], [*THALWEG, "--help"]]
    ours, script, help = map(statistics.median, zip(*([*map(seconds, commands)] for _ in range(9)), strict=True))
    yield {"Work": "`thalweg --help`", "Seconds": figure(help)}
    beside = {"Beside": f"{figure(script)}, a script with pandas and scikit-learn", "Ratio": ratio(script / ours, 1)}
    yield {"Work": "`thalweg fit` of 344 rows, with no service running", "Seconds": figure(ours), **beside}
    yield {"Work": "The same for the first time after an install", "Seconds": figure(first)}
    yield {
        "Work": "`thalweg compile`",
        "Seconds": figure(seconds([*THALWEG, "compile"], NUMBA_CACHE_DIR=folder / "all")),
    }


def requests(folder):
    with warm_service(folder) as service:
        client, flights = service.client, data.flights()
        tables = [data.frame_of(*data.dense(1000, 10, seed)).to_dict(as_series=False) for seed in range(100)]
        fit = statistics.median(timed(lambda rows=rows: client.submit(rows, target="y").result())[0] for rows in tables)
        yield {"Work": "1,000 rows inline, from submitting to the model", "ms": figure(1000 * fit), "Goal": "100 ms"}
        model = client.submit(flights, target="y", categorical=["month", "hour"], name="late").result()
        for by, key in {"id": model.id, "name": "late"}.items():
            one = partial(service.http.post, f"/v1/models/{key}/predict", json={"data": flights.head(1).to_dicts()})
            assert one().is_success
            turns = [
                [median_seconds(call, 200) for call in (one, partial(service.http.get, "/healthz"))] for _ in range(7)
            ]
            row, health = (1000 * statistics.median(times) for times in zip(*turns, strict=True))
            times = f"{row / health:.2f}x" if row <= 2 * health else f"**{row / health:.2f}x**"
            yield {
                "Work": f"Predicting one flight, by the model's {by}",
                "ms": f"{figure(row)}; {times} `/healthz`",
                "Goal": "2x",
            }


def _share_in_vectors(function, signature):
    """Of the instructions that multiply or add floats. Loops also have ends that go one value at a time."""
    assembly = numba.njit([signature], **compiling.OPTIONS)(function).inspect_asm(signature)
    arithmetic = re.findall(r"\tv(?:fn?m(?:add|sub)\d+|mul|add|sub|div)([ps])[sd]\t.*%([xyz])mm", assembly)
    widest = max((register for kind, register in arithmetic if kind == "p"), default=None)
    share = sum(kind == "p" for kind, _ in arithmetic) / max(len(arithmetic), 1)
    return f"{share:.0%} packed, { {'x': 128, 'y': 256, 'z': 512}[widest] } bits" if widest else "**not vectorised**"


def loops(folder):
    random, tiles, none = np.random.default_rng(0), 8000, np.empty(0)
    numbers = random.standard_normal((tiles, 100, TILE), np.float32)
    inputs = numbers, np.empty((tiles, 0, TILE), np.uint32), np.empty(0, int), np.empty(0, np.uint32), numbers[0, 0, :0]
    shard = Shard(*inputs, random.integers(2, size=tiles * TILE).astype(float), none, none)
    question = Gradient(
        topology=Topology(inputs=101), loss=Loss.of("logistic"), parameters=random.standard_normal(101) / 10
    )
    calls = partial(question.answer, shard, 0), numbers.view(np.uint64).max
    one_pass, read = map(statistics.median, zip(*([timed(call)[0] for call in calls] for _ in range(9)), strict=True))
    result = f"{figure(1000 * one_pass)} ms; {one_pass / read:.2f}x a plain read of its memory (goal: at most 2x)"
    yield {"Loop": "A logistic pass over 2M x 100, on one core", "Result": result}
    yield {
        "Loop": "Its margins and gradient",
        "Result": _share_in_vectors(linear.accumulate.function, linear.ACCUMULATING[0]),
    }
    for name, formulas in {"Losses": COMPILED_LOSSES, "Update rules": UPDATES}.items():
        found = {
            key: _share_in_vectors(compiling.with_calls_inlined(source), formulas.signature.args)
            for key, source in formulas.sources.items()
        }
        scalar = [key for key, result in found.items() if "not" in result]
        yield {
            "Loop": name,
            "Result": f"{len(found) - len(scalar)} of {len(found)} vectorised {', '.join(scalar)}".strip(),
        }
