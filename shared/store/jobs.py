"""Jobs, as their users see and steer them. What workers do to them is in tasks.py."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from thalweg.shared.errors import Conflict
from thalweg.shared.spec.base import Page
from thalweg.shared.spec.job import JobSpec, Stop
from thalweg.shared.spec.progress import Job, JobStatus
from thalweg.shared.store import tasks
from thalweg.shared.store.database import Now, new_id, page_of, row_of
from thalweg.shared.store.stores import Store
from thalweg.shared.store.tables import datasets, jobs, models


@dataclass(frozen=True)
class Idempotency:
    key: str
    fingerprint: str  # of the request


def submit(
    store: Store, spec: JobSpec, dataset: str | Callable[[sa.Connection], str], idempotency: Idempotency | None
) -> Job:
    """`dataset` is an id, or a function that adds the dataset in the job's own transaction."""
    with store.database.writing() as connection:
        spec = spec.model_copy(update={"dataset": dataset if isinstance(dataset, str) else dataset(connection)})
        values: dict[str, Any] = {
            "id": new_id("job"),
            "name": spec.name,
            "status": "queued",
            "dataset": spec.dataset,
            "parent": spec.warm_start and spec.warm_start.model,
            "written": spec.model_dump(exclude_unset=True),
            "spec": spec.model_dump(),
            "idempotency_key": idempotency and idempotency.key,
            "fingerprint": idempotency and idempotency.fingerprint,
            "last_step": -1,
            "warnings": [],
            "created_at": Now(),
        }
        job = connection.execute(sa.insert(jobs).values(values).returning(jobs)).mappings().one()
        _enqueue(connection, job)
    store.queue.wake()
    return Job.model_validate(job)


def _enqueue(connection: sa.Connection, job: sa.RowMapping) -> None:
    # The locks keep the dataset and the parent from being deleted before the task is there to hold them.
    row_of(connection, datasets, job["dataset"], lock=True)
    if job["parent"]:
        row_of(connection, models, job["parent"], lock=True)
    tasks.add(connection, "fit", job["id"], job["dataset"])


def submitted_before(store: Store, idempotency: Idempotency) -> Job | None:
    with store.database.reading() as connection:
        job = connection.execute(sa.select(jobs).where(jobs.c.idempotency_key == idempotency.key)).mappings().first()
    if job and job["fingerprint"] != idempotency.fingerprint:
        raise Conflict("key_reused", f"This `Idempotency-Key` was used for another request, job {job['id']}.")
    return Job.model_validate(job) if job else None


def row(store: Store, id: str) -> sa.RowMapping:
    with store.database.reading() as connection:
        return row_of(connection, jobs, id)


def get(store: Store, id: str) -> Job:
    return Job.model_validate(row(store, id))


def page(store: Store, cursor: str | None, limit: int, status: JobStatus | None) -> Page[Job]:
    with store.database.reading() as connection:
        return Page[Job].model_validate(
            page_of(connection, jobs, cursor, limit, *[jobs.c.status == status] if status else [])
        )


def update(connection: sa.Connection, id: str, **values: Any) -> None:
    connection.execute(sa.update(jobs).where(jobs.c.id == id).values(values))


def cancel(store: Store, id: str) -> None:
    with store.database.writing() as connection:
        row_of(connection, jobs, id)
        tasks.cancel(connection, id)


def resume(store: Store, id: str, stop: Stop | None) -> Job:
    with store.database.writing() as connection:
        job = row_of(connection, jobs, id, lock=True)
        if job["status"] != "cancelled" and (job["error"] or {}).get("code") not in ("disk_full", "worker_died"):
            raise Conflict(
                "not_resumable",
                f"Job {id} is {job['status']}. Only a cancelled job, or one that failed for lack of disk or "
                "a worker, can be resumed. To train a model further, warm-start from it.",
            )
        limits = job["written"].get("stop", {}) | (stop.model_dump(exclude_unset=True) if stop else {})
        specs = {"written": job["written"] | {"stop": limits}, "spec": job["spec"] | {"stop": limits}}
        update(connection, id, status="queued", finished_at=None, error=None, **specs)
        _enqueue(connection, job)
        resumed = Job.model_validate(row_of(connection, jobs, id))
    store.queue.wake()
    return resumed


def delete(store: Store, id: str) -> None:
    with store.database.writing() as connection:
        job = row_of(connection, jobs, id, lock=True)
        if not Job.model_validate(job).ended:
            raise Conflict("job_active", f"Job {id} is {job['status']}. Cancel it first.")
        connection.execute(sa.delete(jobs).where(jobs.c.id == id))
    store.discard([job["folder"]])
