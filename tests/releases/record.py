"""Writes a release's home folder, and what it should give: `python -m tests.releases.record`, once for each release."""

import contextlib
import json
import shutil
import sqlite3
import tempfile
import zipfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

from tests.deployments import Service
from tests.shared.fits import coordinator_of
from tests.tables import AMOUNT, EVENT, mixed
from thalweg.api.submission import submit
from thalweg.shared.settings import Settings
from thalweg.shared.spec.job import JobRequest
from thalweg.shared.store.db import tokens
from thalweg.shared.store.scheduler import tasks
from thalweg.shared.store.store import Store
from thalweg.worker.runtime.recorder import Recorder
from thalweg.worker.tasks.fit import fit_job

HERE = Path(__file__).parent
PLAIN = {"features": ["x0", "x1", "group"]}
MODELS = {
    "linear": AMOUNT | PLAIN | {"bins": {"x1": [0, 5]}, "interactions": [["x0", "group"]]},
    "every column": EVENT,
    "softmax": {"target": "group", "features": ["x0", "amount"]},
    "network": AMOUNT | PLAIN | {"model": {"type": "mlp", "hidden": [4]}, "stop": {"max_epochs": 3}},
    "map": PLAIN | {"model": {"type": "tsne"}, "stop": {"max_steps": 3}},
}
UNFINISHED = {
    "auto": EVENT,
    "adam": AMOUNT | PLAIN | {"optimizer": {"name": "adam", "learning_rate": 0.01}, "stop": {"max_steps": 9}},
    "network": MODELS["network"] | {"stop": {"max_epochs": 6}},
    "map": MODELS["map"] | {"stop": {"max_steps": 4}},
}


def _table():
    random, table = np.random.default_rng(0), mixed(120).round(3)
    table.loc[::9, "x0"] = None
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(400, size=120), "D")
    return table.assign(
        note=[" ".join(random.choice(["red", "slow", "new", "café", "far", "odd"], 5)) for _ in table.index]
    )


def _fill(service):
    client = service.client
    dataset = client.upload(_table(), name="table")
    for name, job in MODELS.items():
        client.submit(dataset, name=name, **job).result()
    client.submit(dataset, name="child", warm_start="linear").result()
    sparse = scipy.sparse.random(60, 20, 0.2, random_state=0)
    client.submit(sparse, target=np.arange(60) % 2, name="sparse").result()
    client.sweep(dataset, name="swept", grid={"model.l2": [0.1, 1]}, **AMOUNT, **PLAIN)
    open_upload = service.http.post("/v1/datasets?parts=true&name=open").json()["id"]
    service.http.put(f"/v1/datasets/{open_upload}/parts/a.csv", content=b"x,y\n1,2\n3,5\n").raise_for_status()
    return dataset


def _leave_unfinished(home, dataset):
    """As if the service had been stopped at each job's second step. Gives a token."""
    add, store = Recorder.add, Store(Settings(home=home))

    def add_then_stop(recorder, point, *rest):
        add(recorder, point, *rest)
        recorder.lease.interrupted = point.step == 2

    Recorder.add = add_then_stop
    ids = [
        submit(store, JobRequest(dataset=dataset.id, name=f"resumed {name}", **job), b"", None).id
        for name, job in UNFINISHED.items()
    ]
    for claim in [tasks.claim(store, id) for id in ids]:
        fit_job(coordinator_of(store, claim))
    token = tokens.create(store, "viewer", read_only=True)
    store.database.engine.dispose()
    return token


def observed(service):
    """All that a user can see of the folder before any worker has run."""
    http, seen = service.http, {}

    def look(path):
        seen[path] = http.get(f"/v1/{path}").raise_for_status().json()
        return seen[path]

    for dataset in look("datasets")["items"]:
        if dataset["status"] == "ready":
            seen[f"{dataset['id']} as CSV"] = http.get(f"/v1/datasets/{dataset['id']}/download").text
    for job in look("jobs")["items"]:
        look(f"jobs/{job['id']}/history")
    for model in look("models")["items"]:
        look(f"models/{model['id']}/parameters")
        seen[f"{model['id']} predicts"] = predictions(service, model["id"])
    look("names"), look("sweeps")
    return seen


def predictions(service, model):
    sample = service.http.get(f"/v1/datasets/{service.client.model(model).spec.dataset}/sample?rows=5").json()
    return service.http.post(f"/v1/models/{model}/predict", json={"data": sample["data"]}).raise_for_status().json()


def finished(service):
    """What the jobs that were under way come to."""
    service.add_workers(1)
    for job in service.client.jobs():
        job.result(timeout=200)
    return {name: predictions(service, f"resumed {name}") for name in UNFINISHED if name != "map"}  # t-SNE is chaotic


def record():
    with tempfile.TemporaryDirectory() as folder:
        with Service(folder) as service:
            dataset = _fill(service)
            service.api.popen.terminate()
            service.api.popen.wait()
        token = _leave_unfinished(service.home, dataset)
        with contextlib.closing(sqlite3.connect(service.home / "thalweg.db")) as database:
            database.execute("VACUUM")  # of deleted rows, which name this host
        shutil.rmtree(service.home / "queue")
        shutil.make_archive(str(HERE / version("thalweg")), "zip", service.home)
        with Service(folder, workers=0) as service:
            expected = {"stored": observed(service), "finished": finished(service), "token": token}
    with zipfile.ZipFile(HERE / f"{version('thalweg')}.zip", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("expected.json", json.dumps(expected))


if __name__ == "__main__":
    record()
