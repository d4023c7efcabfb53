"""Loss surfaces, kept as evaluations of a job. Until one is done, its row holds the axes that were asked for."""

import hashlib
import json

import sqlalchemy as sa

from thalweg.shared.spec.progress import Job
from thalweg.shared.spec.status import EvaluationStatus, TaskKind
from thalweg.shared.spec.views import Surface
from thalweg.shared.store.db.database import row_of, upsert
from thalweg.shared.store.db.schema import evaluations
from thalweg.shared.store.scheduler import tasks
from thalweg.shared.store.store import Store


def submit(store: Store, job: Job, x: str, y: str) -> str:
    """Return the surface's id. It is reused until the job has ended or its number of steps has doubled."""
    step = job.progress.step if job.progress else 0
    identity = json.dumps([job.id, x, y, job.ended, step if job.ended else step.bit_length()])
    id = f"surface_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    with store.database.writing() as connection:
        has_failed = evaluations.c.status == EvaluationStatus.FAILED
        connection.execute(sa.delete(evaluations).where(evaluations.c.id == id, has_failed))
        fresh = upsert(connection, evaluations).values(
            id=id, model=job.id, status=EvaluationStatus.RUNNING, metrics={"axes": [x, y]}
        )
        if connection.scalar(fresh.on_conflict_do_nothing().returning(evaluations.c.id)):
            parent = job.spec.warm_start.model if job.spec.warm_start else None
            tasks.add(connection, TaskKind.SURFACE, id, job.spec.datasets, parent)
    return id


def asked(store: Store, id: str) -> tuple[str, list[str]]:
    """Return the job's id, and the names of the two coefficients that were asked for."""
    with store.database.reading() as connection:
        row = row_of(connection, evaluations, id)
    return row["model"], row["metrics"]["axes"]


def get(store: Store, id: str) -> Surface:
    with store.database.reading() as connection:
        row = row_of(connection, evaluations, id)
    return Surface(status=row["status"], grid=row["metrics"].get("grid"), error=row["error"])
