"""Resuming from any step gives the bits of a run that never stopped."""

import pandas as pd
import pytest

from tests.tables import AMOUNT, EVENT, mixed, trace
from thalweg.api.submission import submit
from thalweg.shared.models.model import load_model
from thalweg.shared.settings import Settings
from thalweg.shared.spec.job import JobRequest
from thalweg.shared.spec.optimizer import RULES
from thalweg.shared.store.db import history, jobs
from thalweg.shared.store.scheduler import tasks
from thalweg.shared.store.store import Store
from thalweg.worker.rounds.lead import Coordinator
from thalweg.worker.rounds.threads import Threads
from thalweg.worker.runtime.lease import Lease
from thalweg.worker.runtime.recorder import Recorder
from thalweg.worker.tasks.fit import fit_job

TABLES = {
    "large and wide": lambda: mixed(250_000, numbers=16, levels=700),
    "small": lambda: mixed(300),
    "separated": lambda: mixed(300).assign(event=lambda rows: rows["x0"] * 10 > rows["x1"]),
}


@pytest.fixture
def store(tmp_path):
    store = Store(Settings(home=tmp_path, database_url=None, broker_url=None, storage_url=None, lease_seconds=600))
    store.database.migrate()
    yield store
    store.database.engine.dispose()


def run(store, request):
    job, attempts = submit(store, request, b"", None), 0
    while claim := tasks.claim(store, "worker"):
        fit_job(Coordinator(store, Lease(claim), Threads(1, store.blobs), None))
        attempts += 1
    job = jobs.get(store, job.id)
    model = load_model(store, job.model)
    return (
        attempts,
        job,
        (
            [layer.tolist() for layer in model.layers],
            trace(history.following(store, job.id, -1, 1000).points),
            job.warnings,
        ),
    )


JOBS = {
    **{name: {**EVENT, "optimizer": {"name": name}, "stop": {"max_steps": 8}} for name in RULES},
    "auto": EVENT,
    "lasso": {**EVENT, "model": {"l1": 1e-3}, "stop": {"max_steps": 12}},
    "quantile": {**AMOUNT, "model": {"loss": "quantile"}, "stop": {"max_steps": 12}},
    "softmax": {"target": "third", "stop": {"max_steps": 8}},
    "network": {**EVENT, "model": {"type": "mlp", "hidden": [8, 4], "dropout": 0.1}, "stop": {"max_steps": 8}},
    "tsne": {"model": {"type": "tsne"}, "stop": {"max_steps": 30}},
}
CASES = [("small", job) for job in JOBS] + [("separated", "auto")]
CASES += [("large and wide", job) for job in ("auto", "gd", "adam", "lasso", "softmax", "network")]


@pytest.mark.parametrize(("table", "job"), CASES)
def test_stopping_after_every_step_changes_nothing(store, monkeypatch, table, job):
    fields, frame = JOBS[job], TABLES[table]()
    frame = frame.assign(third=pd.qcut(frame["amount"], 3, list("abc"))) if job == "softmax" else frame
    _, job, expected = run(store, JobRequest(data=frame.to_dict("list"), **fields))
    add = Recorder.add

    def add_then_stop(recorder, *step):
        add(recorder, *step)
        recorder.lease.interrupted = True

    monkeypatch.setattr(Recorder, "add", add_then_stop)
    attempts, _, resumed = run(store, JobRequest(dataset=job.spec.dataset, **fields))
    assert resumed == expected and attempts > job.progress.step
