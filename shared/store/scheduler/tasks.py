"""Who works on what. Every change of a task's state, and so of a running job's, is made here.

A worker claims a task and holds a lease and an attempt number. Each of its writes goes through
`fenced`, so a worker that froze past its lease changes nothing when it wakes.
Transactions lock a task before its job or dataset.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from thalweg.shared.ids import new_id
from thalweg.shared.store.db.database import Now, row_of, upsert
from thalweg.shared.store.db.schema import datasets, evaluations, jobs, models, sweeps, tasks, workers
from thalweg.shared.store.store import Store

Kind = Literal["ingest", "predict", "evaluate", "surface", "sweep", "fit"]
_SUBJECTS = {
    "ingest": datasets,
    "predict": datasets,
    "evaluate": evaluations,
    "surface": evaluations,
    "sweep": sweeps,
    "fit": jobs,
}
_MOST_DEATHS = 3


class LeaseLost(Exception):
    """The task has gone to another worker, or is gone."""


@dataclass(frozen=True)
class Claim:
    id: str
    attempt: int
    kind: Kind
    subject: str
    dataset: str
    model: str | None

    @property
    def name(self) -> str:
        return f"{self.id}-{self.attempt}"

    @property
    def holds(self) -> sa.ColumnElement[bool]:
        return (tasks.c.id == self.id) & (tasks.c.attempt == self.attempt) & tasks.c.worker.is_not(None)


_CLAIM = (tasks.c.id, tasks.c.attempt, tasks.c.kind, tasks.c.subject, tasks.c.dataset, tasks.c.model)
_RUNNABLE = (tasks.c.kind == "ingest") | ~sa.exists().where(
    datasets.c.id.in_([tasks.c.dataset, tasks.c.validation]), datasets.c.status.not_in(["ready", "failed"])
)


def add(connection: sa.Connection, kind: Kind, subject: str, reads: Sequence[str], model: str | None = None) -> None:
    """The task keeps the datasets that it `reads`, and its model, from being deleted. Wake a worker afterwards."""
    for table, id in [*((datasets, id) for id in reads), *[(models, model)] * bool(model)]:
        row_of(connection, table, str(id), lock="share")
    fresh = {"id": new_id("task"), "attempt": 0, "deaths": 0, "cancelling": False, "wants_help": False}
    needs = {"dataset": reads[0], "validation": reads[1] if len(reads) > 1 else None, "model": model}
    added = upsert(connection, tasks).values(kind=kind, subject=subject, priority=int(kind == "fit"), **fresh, **needs)
    # A sweep may have its task already. Touching that waits for a worker that is in the middle of it.
    connection.execute(added.on_conflict_do_update(index_elements=[tasks.c.subject], set_={"deaths": 0}))


def reading(dataset: str) -> sa.ColumnElement[bool]:
    return (tasks.c.dataset == dataset) | (tasks.c.validation == dataset)


def _waiting(worker: str) -> sa.Select[Any]:
    # A worker that asks holds nothing, so a task in its name is one that an outage made it drop.
    return sa.select(tasks.c.id).where(tasks.c.worker.is_(None) | (tasks.c.worker == worker), _RUNNABLE).limit(1)


def is_work_waiting(store: Store, worker: str) -> bool:
    with store.database.reading() as connection:
        return connection.scalar(_waiting(worker)) is not None


def claim(store: Store, worker: str) -> Claim | None:
    if not is_work_waiting(store, worker):  # looking takes no lock
        return None
    with store.database.writing() as connection:
        best = _waiting(worker).order_by(tasks.c.priority, tasks.c.id).with_for_update(skip_locked=True, of=tasks)
        if (id := connection.scalar(best)) is None:
            return None
        lease = {
            "worker": worker,
            "lease_until": Now() + store.settings.lease_seconds,
            "wants_help": False,
            "claimed_at": Now(),
        }
        taken = sa.update(tasks).where(tasks.c.id == id).values(lease | {"attempt": tasks.c.attempt + 1})
        claimed = Claim(*connection.execute(taken.returning(*_CLAIM)).one())
        started = {"status": "running", "started_at": sa.func.coalesce(jobs.c.started_at, Now())}
        connection.execute(sa.update(jobs).where(jobs.c.id == claimed.subject).values(started))
        return claimed


@contextlib.contextmanager
def fenced(store: Store, claim: Claim, **changes: Any) -> Iterator[sa.Connection]:
    """A transaction that only the holder of the claim can open. It renews the lease."""
    with store.database.writing() as connection:
        renewed = changes | {"lease_until": Now() + store.settings.lease_seconds}
        if not connection.execute(sa.update(tasks).where(claim.holds).values(renewed)).rowcount:
            raise LeaseLost
        yield connection


def renew(store: Store, claim: Claim, **changes: Any) -> None:
    with fenced(store, claim, **changes):
        pass


def is_cancelling(store: Store, claim: Claim) -> bool:
    with store.database.reading() as connection:
        cancelling = connection.scalar(sa.select(tasks.c.cancelling).where(claim.holds))
    if cancelling is None:
        raise LeaseLost
    return bool(cancelling)


def drop(connection: sa.Connection, subject: str) -> None:
    connection.execute(sa.delete(tasks).where(tasks.c.subject == subject))


def end(connection: sa.Connection, kind: Kind, subject: str, status: str, **results: Any) -> None:
    """Give the task's subject its final status; or, for a trial that waits for the others, `queued`."""
    drop(connection, subject)
    table = _SUBJECTS[kind]
    times = {"finished_at": Now()} if "finished_at" in table.c and status != "queued" else {}
    ended = sa.update(table).where(table.c.id == subject).values(status=status, **times, **results)
    if kind != "fit":
        connection.execute(ended)
    elif (job := connection.execute(ended.values(compiling=False).returning(jobs.c.sweep, jobs.c.dataset)).one()).sweep:
        add(connection, "sweep", job.sweep, [job.dataset])


def make_way_for_sweep(connection: sa.Connection, trial: sa.RowMapping) -> None:
    """Before a trial's job is locked. A sweep's worker holds the sweep's task while it starts and ends its trials."""
    connection.execute(sa.select(tasks.c.id).where(tasks.c.subject == trial["id"]).with_for_update())
    add(connection, "sweep", trial["sweep"], [trial["dataset"]])


def cancel(connection: sa.Connection, subject: str) -> None:
    """End a job that waits; ask the worker of one that runs to end it."""
    connection.execute(sa.update(tasks).where(tasks.c.subject == subject).values(cancelling=True))
    if row_of(connection, jobs, subject, lock="update")["status"] == "queued":
        end(connection, "fit", subject, "cancelled")


def release(connection: sa.Connection, which: sa.ColumnElement[bool], *, died: bool) -> list[str]:
    """Put tasks back for any worker to claim. Gives their subjects."""
    released = connection.execute(sa.select(tasks).where(which).with_for_update(skip_locked=True)).all()
    for task in released:
        if task.cancelling:
            end(connection, task.kind, task.subject, "cancelled")
        elif task.deaths + died >= _MOST_DEATHS:
            message = f"Its worker died {_MOST_DEATHS} times without progress. Most often, memory has run out."
            end(connection, task.kind, task.subject, "failed", error={"code": "worker_died", "message": message})
        else:
            freed = {"worker": None, "lease_until": None, "wants_help": False, "deaths": task.deaths + died}
            connection.execute(sa.update(tasks).where(tasks.c.id == task.id).values(freed))
            connection.execute(
                sa.update(jobs).where(jobs.c.id == task.subject).values(status="queued", compiling=False)
            )
    return [task.subject for task in released]


def release_expired(store: Store) -> list[str]:
    expired = tasks.c.lease_until < Now()
    with store.database.reading() as connection:
        if connection.scalar(sa.select(tasks.c.id).where(expired).limit(1)) is None:
            return []
    with store.database.writing() as connection:
        return release(connection, expired, died=True)


def release_worker(store: Store, worker: str, *, died: bool) -> None:
    """For a worker that is known to have stopped: no need to wait for its lease."""
    with store.database.writing() as connection:
        released = release(connection, tasks.c.worker == worker, died=died)
        connection.execute(sa.delete(workers).where(workers.c.id == worker))
    store.queue.wake(len(released))


def find_lead(store: Store) -> Claim | None:
    """The fit that wants help and has the least of it."""
    helpers = sa.select(sa.func.count()).where(workers.c.subject == tasks.c.subject).scalar_subquery()
    query = sa.select(*_CLAIM).where(tasks.c.wants_help, tasks.c.lease_until > Now()).order_by(helpers, tasks.c.id)
    with store.database.reading() as connection:
        row = connection.execute(query.limit(1)).first()
    return Claim(*row) if row else None
