"""The task that predicts a whole dataset, into a new one with its rows in the same order."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from thalweg.shared.errors import Invalid
from thalweg.shared.features.compatibility import check_table, columns_of
from thalweg.shared.models.model import FittedModel, load_model
from thalweg.shared.models.predicting import Predicted, predict, unseen_warnings
from thalweg.shared.pipeline import in_order
from thalweg.shared.readers.inline import column_names
from thalweg.shared.readers.sources import MadeSource
from thalweg.shared.shards.cache import ShardCache
from thalweg.shared.store.db import datasets
from thalweg.shared.store.scheduler import tasks
from thalweg.shared.tables.cells import label_of
from thalweg.shared.tables.table import ingest
from thalweg.worker.rounds.lead import Coordinator


def predict_dataset(coordinator: Coordinator) -> None:
    store, claim, threads = coordinator.store, coordinator.lease.claim, coordinator.threads.count
    model, source = load_model(store, str(claim.model)), ShardCache.of(coordinator, claim.dataset)
    keep, unseen = datasets.row(store, claim.subject)["made_from"]["keep"], Counter[str]()
    check_table(model.encoding, *columns_of(source.dataset), None, keep)
    table, first = source.table, source.dataset.columns[0].name

    def of_part(part: int) -> tuple[pa.RecordBatch, Counter[str]]:
        columns = table.read(store.blobs, part, [first, *keep, *model.encoding.reads])
        try:
            predicted = predict(model, columns, len(columns[first]))
        except Invalid as error:
            raise Invalid(error.code, f"In part {part + 1} of {table.parts} of the table: {error.message}") from None
        made = _columns_of(model, predicted)
        return pa.record_batch(
            [*(columns[name] for name in keep), *made.values()], column_names([*keep, *made])
        ), predicted.unseen

    def batches() -> Iterator[pa.RecordBatch]:
        unseen.clear()
        for batch, counts in in_order(of_part, range(table.parts), threads):
            unseen.update(counts)
            yield batch

    with store.filling("table", claim.id) as folder:
        made = ingest(lambda: [MadeSource(batches)], store.blobs, folder, threads, coordinator.lease.check)
        made.warnings.extend(unseen_warnings(unseen))
        with tasks.fenced(store, claim) as connection:
            tasks.end(connection, "predict", claim.subject, "ready", **made.fields())


def _columns_of(model: FittedModel, predicted: Predicted) -> dict[str, pa.Array]:
    if model.map:
        return {"x": pa.array(predicted.values[:, 0]), "y": pa.array(predicted.values[:, 1])}
    values = pa.array(predicted.values)
    if model.classes:
        are_numbers = all(type(label) in (int, float) for label in model.classes)
        labels = pa.array(model.classes if are_numbers else map(label_of, model.classes))
        values = labels.take(values) if are_numbers else pa.DictionaryArray.from_arrays(values, labels)
    return {"prediction": values} | {
        f"probability={label}": pa.array(chance) for label, chance in (predicted.probabilities or {}).items()
    }
