"""How much there is of everything, for metrics."""

from typing import get_args

import sqlalchemy as sa

from thalweg.shared.spec.dataset import Dataset
from thalweg.shared.spec.progress import Job, Worker
from thalweg.shared.store.db.database import Now
from thalweg.shared.store.db.schema import datasets, jobs, workers
from thalweg.shared.store.scheduler.workers import is_alive
from thalweg.shared.store.store import Store


def counts(store: Store) -> dict[str, tuple[str, dict[str, int]]]:
    """By table: the column that its rows are counted by, and the count for each of its values."""
    found = {}
    groups = [
        (jobs.c.status, Job, sa.true()),
        (datasets.c.status, Dataset, sa.true()),
        (workers.c.activity, Worker, is_alive(store)),
    ]
    with store.database.reading() as connection:
        for column, reply, condition in groups:
            zeros = dict.fromkeys(get_args(reply.model_fields[column.name].annotation), 0)  # type: ignore[attr-defined]
            counted = connection.execute(sa.select(column, sa.func.count()).where(condition).group_by(column))
            found[column.table.name] = column.name, zeros | {value: count for value, count in counted}  # noqa: C416
    return found


def queued_jobs(store: Store) -> int:
    with store.database.reading() as connection:
        return connection.execute(sa.select(sa.func.count()).where(jobs.c.status == "queued")).scalar_one()


def longest_wait(store: Store) -> float:
    with store.database.reading() as connection:
        return (
            connection.scalar(sa.select(Now() - sa.func.min(jobs.c.created_at)).where(jobs.c.status == "queued")) or 0.0
        )
