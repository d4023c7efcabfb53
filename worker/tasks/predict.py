"""The task that predicts a whole dataset, into a new one."""

from thalweg.shared.features.compatibility import check_table, columns_of
from thalweg.shared.models.batch import predict_table
from thalweg.shared.models.storage import load_model
from thalweg.shared.shards.cache import ShardCache
from thalweg.shared.spec.status import DatasetStatus
from thalweg.shared.store.db import datasets
from thalweg.shared.store.scheduler import tasks
from thalweg.worker.rounds.lead import Coordinator


def predict_dataset(coordinator: Coordinator) -> None:
    store, claim = coordinator.store, coordinator.claim
    model, source = load_model(store, str(claim.model)), ShardCache.of(coordinator, claim.dataset)
    keep, (columns, rows) = datasets.row(store, claim.subject)["made_from"]["keep"], columns_of(source.dataset)
    check_table(model.encoding, columns, rows, None, keep)
    with store.filling("table", claim.id) as folder:
        made = predict_table(model, source.table, columns[0].name, keep, store, folder, coordinator.lease.check)
        with tasks.fenced(store, claim) as connection:
            tasks.end(connection, claim.kind, claim.subject, DatasetStatus.READY, **made.fields())
