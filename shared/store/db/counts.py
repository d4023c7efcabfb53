"""Counts of jobs, datasets and workers, for metrics and limits."""

import sqlalchemy as sa

from thalweg.shared.spec.status import DatasetStatus, JobStatus, WorkerActivity
from thalweg.shared.store.db.database import Now
from thalweg.shared.store.db.schema import datasets, jobs, workers
from thalweg.shared.store.scheduler.workers import is_alive
from thalweg.shared.store.store import Store

_IS_QUEUED = jobs.c.status == JobStatus.QUEUED


def by_status(store: Store) -> dict[str, tuple[str, dict[str, int]]]:
    """Return, for each table, the column that its rows are counted by and the count for each of its values."""
    found = {}
    groups: list[tuple[sa.Column[str], list[str], sa.ColumnElement[bool]]] = [
        (jobs.c.status, list(JobStatus), sa.true()),
        (datasets.c.status, list(DatasetStatus), sa.true()),
        (workers.c.activity, list(WorkerActivity), is_alive(store)),
    ]
    with store.database.reading() as connection:
        for column, values, condition in groups:
            zeros = dict.fromkeys(values, 0)
            counted = connection.execute(sa.select(column, sa.func.count()).where(condition).group_by(column))
            found[column.table.name] = column.name, zeros | {value: count for value, count in counted}  # noqa: C416
    return found


def queued_jobs(store: Store) -> int:
    with store.database.reading() as connection:
        return connection.execute(sa.select(sa.func.count()).where(_IS_QUEUED)).scalar_one()


def longest_wait(store: Store) -> float:
    """Return the age in seconds of the oldest queued job, or 0 if there is none."""
    with store.database.reading() as connection:
        return connection.scalar(sa.select(Now() - sa.func.min(jobs.c.created_at)).where(_IS_QUEUED)) or 0.0
