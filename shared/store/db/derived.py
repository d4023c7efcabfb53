"""A bounded cache of what can be computed again from a dataset: statistics and shards."""

import sqlalchemy as sa

from thalweg.shared.store.db.database import Now, upsert
from thalweg.shared.store.db.schema import derived
from thalweg.shared.store.db.schema import tasks as task_rows
from thalweg.shared.store.scheduler import tasks
from thalweg.shared.store.store import Store

_RECENT_SECONDS = 1


def find(store: Store, key: str) -> str | None:
    """Return the cached folder, if there is one. It is not evicted while the caller holds its task."""
    with store.database.reading() as connection:
        query = sa.select(derived.c.folder, Now() - derived.c.used_at).where(derived.c.key == key)
        folder, age = connection.execute(query).first() or (None, 0)
    if age > _RECENT_SECONDS:
        with store.database.writing() as connection:
            touched = sa.update(derived).where(derived.c.key == key).values(used_at=Now())
            folder = connection.scalar(touched.returning(derived.c.folder))
    return folder


def keep(store: Store, claim: tasks.Claim, key: str, dataset: str, folder: str, size: int) -> str:
    """Add a folder to the cache. Return the folder to use, which is another worker's if that was added first."""
    with tasks.fenced(store, claim) as connection:
        values = {"key": key, "dataset": dataset, "folder": folder, "size": size, "used_at": Now()}
        connection.execute(upsert(connection, derived).values(values).on_conflict_do_nothing())
        kept: str = connection.execute(sa.select(derived.c.folder).where(derived.c.key == key)).scalar_one()
    store.discard([folder] if kept != folder else [])
    if size > store.settings.cache_size / 1000:  # small ones can wait for the janitor
        trim(store)
    return kept


def forget(store: Store, folder: str) -> None:
    with store.database.writing() as connection:
        connection.execute(sa.delete(derived).where(derived.c.folder == folder))


def trim(store: Store) -> None:
    """Evict what was used longest ago, sparing all that a running job may be reading."""
    in_use: sa.ColumnElement[bool] = sa.exists().where(
        derived.c.dataset.in_([task_rows.c.dataset, task_rows.c.validation]),
        task_rows.c.worker.is_not(None),
        task_rows.c.claimed_at < derived.c.used_at + 2 * _RECENT_SECONDS,
    )
    in_use |= derived.c.used_at > Now() - 2 * _RECENT_SECONDS  # by a claim too new for this statement to see
    newer_too = sa.func.sum(derived.c.size).over(order_by=(derived.c.used_at.desc(), derived.c.key))
    totals = sa.select(derived.c.key, newer_too.label("total")).subquery()
    excess = sa.select(totals.c.key).where(totals.c.total > int(store.settings.cache_size))
    with store.database.writing() as connection:
        evicted = sa.delete(derived).where(derived.c.key.in_(excess), ~in_use).returning(derived.c.folder)
        folders = connection.scalars(evicted).all()
    store.discard(folders)
