"""The task that turns uploaded files into a table."""

import contextlib
from collections.abc import Iterator

from thalweg.shared.readers.sources import Source, sources_of
from thalweg.shared.spec.status import DatasetStatus, TaskKind
from thalweg.shared.store.blobs import local_uploads
from thalweg.shared.store.db import datasets
from thalweg.shared.store.scheduler import tasks
from thalweg.shared.tables.table import ingest
from thalweg.worker.rounds.lead import Coordinator


def ingest_dataset(coordinator: Coordinator) -> None:
    store, lease, claim = coordinator.store, coordinator.lease, coordinator.lease.claim
    options = datasets.get(store, claim.subject).read_as
    with store.database.reading() as connection:
        files = datasets.files_of(connection, claim.subject)
    reading = contextlib.ExitStack()  # It stays open until `ingest` returns, as parts are written from mapped files.

    def sources() -> Iterator[Source]:
        paths = [(place, store.blobs.path(f"{folder}/file")) for place, folder in files]
        for _, path in paths:
            reading.enter_context(local_uploads.unchanged(path))
        return sources_of(paths, options, store.settings.home, lease.check)

    with store.filling("table", claim.id) as folder:
        with reading:
            ingested = ingest(sources, store.blobs, folder, store.settings.threads, lease.check)
        with tasks.fenced(store, claim) as connection:
            tasks.end(connection, TaskKind.INGEST, claim.subject, DatasetStatus.READY, **ingested.fields())
            uploads = datasets.drop_uploads(connection, claim.subject)
    store.discard(uploads)
