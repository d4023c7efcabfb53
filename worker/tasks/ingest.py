"""The task that turns uploaded files into a table."""

from thalweg.shared.features.compatibility import columns_of
from thalweg.shared.spec.dataset import Dataset
from thalweg.shared.spec.status import DatasetStatus, TaskKind
from thalweg.shared.store.blobs import local_uploads
from thalweg.shared.store.db import datasets
from thalweg.shared.store.scheduler import tasks
from thalweg.shared.store.store import Store
from thalweg.shared.tables.ingesting import Ingested, ingest
from thalweg.shared.tables.origin import Origin, Sources, from_table, uploaded
from thalweg.shared.tables.table import Table
from thalweg.worker.rounds.lead import Coordinator


def ingest_dataset(coordinator: Coordinator) -> None:
    store, check, claim = coordinator.store, coordinator.check, coordinator.claim
    row = datasets.row(store, claim.subject)
    origin = Origin.of(row).replace(options=Dataset.model_validate(row).read_as)
    with store.filling("table", claim.id) as folder:
        with uploaded(store, claim.subject, origin.options, check) as files:
            sources = files or _table_sources(store, origin)
            ingested = ingest(sources, store.blobs, folder, store.settings.threads, check, origin)
        keeps_upload = files is not None and (origin.stays_lent or _secure_upload(coordinator, ingested))
        with tasks.fenced(store, claim) as connection:
            fields = ingested.fields(is_exact=not keeps_upload) | {
                "made_from": origin.model_dump(exclude_defaults=True)
            }
            tasks.end(connection, TaskKind.INGEST, claim.subject, DatasetStatus.READY, **fields)
            uploads = [] if keeps_upload else datasets.drop_uploads(connection, claim.subject)
    store.discard(uploads)


def _table_sources(store: Store, origin: Origin) -> Sources:
    row = datasets.row(store, str(origin.source))
    source = from_table(
        store.blobs, Table.model_validate(row), columns_of(Dataset.model_validate(row))[0], origin.options
    )
    return lambda: iter([source])


def _secure_upload(coordinator: Coordinator, ingested: Ingested) -> bool:
    """Return whether the upload is to be kept. If the table needs it, copy any file that it only links to."""
    store = coordinator.store
    with store.database.reading() as connection:
        linked = local_uploads.linked(store, connection, coordinator.claim.subject)
    if ingested.is_exact:
        return ingested.read_as.format in ("csv", "xlsx") and not linked  # which other options would lay out otherwise
    for folder in linked:
        local_uploads.replace_with_copy(store, folder, coordinator.check)
    return True
