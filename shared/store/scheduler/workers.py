"""Which workers are alive, and what each is doing."""

import os
import socket

import sqlalchemy as sa

from thalweg.shared.spec.base import Page
from thalweg.shared.spec.progress import Worker
from thalweg.shared.spec.status import QueueName, WorkerActivity
from thalweg.shared.store.db.database import Now, page_of, upsert
from thalweg.shared.store.db.schema import workers
from thalweg.shared.store.store import Store


def is_alive(store: Store) -> sa.ColumnElement[bool]:
    return workers.c.seen_at > Now() - store.settings.lease_seconds


def report(store: Store, id: str, queues: tuple[QueueName, ...], activity: WorkerActivity, subject: str | None) -> None:
    changing = {"activity": activity, "subject": subject, "seen_at": Now()}
    fixed = {"id": id, "host": socket.gethostname(), "pid": os.getpid(), "threads": store.settings.threads}
    with store.database.writing() as connection:
        added = upsert(connection, workers).values(**fixed, **changing, queues=queues, created_at=Now())
        connection.execute(added.on_conflict_do_update(index_elements=[workers.c.id], set_=changing))


def page(store: Store, cursor: str | None, limit: int) -> Page[Worker]:
    with store.database.reading() as connection:
        return Page[Worker].model_validate(page_of(connection, workers, cursor, limit, is_alive(store)))


def count(store: Store) -> int:
    with store.database.reading() as connection:
        return connection.execute(sa.select(sa.func.count()).where(is_alive(store))).scalar_one()


def forget_silent(store: Store) -> None:
    with store.database.writing() as connection:
        connection.execute(sa.delete(workers).where(~is_alive(store)))
