"""Accepting a job: refuse now whatever can be known now."""

import hashlib

import sqlalchemy as sa

from thalweg.shared.data.model import load_model
from thalweg.shared.data.plan import columns_of, plan_job
from thalweg.shared.data.sources import InlineSource
from thalweg.shared.data.table import ingest
from thalweg.shared.errors import Conflict
from thalweg.shared.spec.job import JobRequest, JobSpec
from thalweg.shared.spec.progress import Job
from thalweg.shared.store import datasets, jobs
from thalweg.shared.store.stores import Store


def submit(store: Store, request: JobRequest, body: bytes, idempotency_key: str | None) -> Job:
    if idempotency_key is None:
        return _accept(store, request, None)
    idempotency = jobs.Idempotency(idempotency_key, hashlib.sha256(body).hexdigest())
    try:
        return jobs.submitted_before(store, idempotency) or _accept(store, request, idempotency)
    except sa.exc.IntegrityError:  # its twin arrived at the same moment
        if job := jobs.submitted_before(store, idempotency):
            return job
        raise


def _accept(store: Store, request: JobRequest, idempotency: jobs.Idempotency | None) -> Job:
    spec = JobSpec.model_validate(request.model_dump(exclude_unset=True, exclude={"data"}))
    parent = load_model(store, spec.warm_start.model) if spec.warm_start else None
    if (data := request.data) is None:
        dataset = datasets.get(store, str(spec.dataset))
        if dataset.status == "uploading":
            raise Conflict("dataset_incomplete", f"Dataset {dataset.id} is still open for parts. Complete it first.")
        if dataset.ended:
            plan_job(spec, *columns_of(dataset), parent)
        return jobs.submit(store, spec, dataset.id, idempotency)
    with store.filling("table") as folder:
        table = ingest(lambda: [InlineSource(data)], store.blobs, folder)
        plan_job(spec, table.columns, table.rows, parent)

        def add_dataset(connection: sa.Connection) -> str:
            return datasets.insert(connection, spec.name, status="ready", **table.fields()).id

        return jobs.submit(store, spec, add_dataset, idempotency)
