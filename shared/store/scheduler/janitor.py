"""Removes what has expired, and blobs that nothing names. Safe to run in many processes."""

import contextlib
import time

import sqlalchemy as sa

from thalweg.shared.errors import Conflict, NotFound
from thalweg.shared.store.db import datasets, derived, schema
from thalweg.shared.store.db.database import Now
from thalweg.shared.store.scheduler import workers
from thalweg.shared.store.store import Store

UNNAMED_SECONDS = 24 * 3600


def expire_datasets(store: Store) -> None:
    """One that is in use goes when its jobs have ended."""
    rows = schema.datasets.c
    abandoned = (rows.status == "uploading") & (rows.created_at < Now() - 7 * 24 * 3600)
    with store.database.reading() as connection:
        expired = connection.scalars(sa.select(rows.id).where((rows.expires_at < Now()) | abandoned)).all()
    for id in expired:
        with contextlib.suppress(Conflict, NotFound):
            datasets.delete(store, id)


def collect(store: Store, unnamed_seconds: float = UNNAMED_SECONDS) -> None:
    workers.forget_silent(store)
    derived.trim(store)
    with store.database.writing() as connection:
        connection.execute(sa.delete(schema.evaluations).where(schema.evaluations.c.finished_at < Now() - 24 * 3600))
    written = store.blobs.folders()
    with store.database.reading() as connection:
        # Tasks first: when one ends, the rows read after it name what it made.
        owners = set(connection.scalars(sa.select(schema.tasks.c.id)))
        named = {
            folder
            for table in schema.metadata.tables.values()
            if "folder" in table.c
            for folder in connection.scalars(sa.select(table.c.folder))
        }
    store.discard(
        folder
        for folder, at in written.items()
        if folder.startswith(f"{store.installation}.")
        and folder not in named
        and folder.split(".")[2] not in owners
        and at < time.time() - unnamed_seconds
    )
