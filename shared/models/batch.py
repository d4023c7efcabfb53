"""Predicts a whole table, into a new one with its rows in the same order."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator

import pyarrow as pa

from thalweg.shared.errors import Invalid
from thalweg.shared.models.model import FittedModel
from thalweg.shared.models.predicting import Predicted, predict, unseen_warnings
from thalweg.shared.pipeline import in_order
from thalweg.shared.readers.inline import column_names
from thalweg.shared.readers.sources import MadeSource
from thalweg.shared.store.store import Store
from thalweg.shared.tables.cells import label_of
from thalweg.shared.tables.table import Ingested, Table, ingest


def predict_table(
    model: FittedModel,
    source: Table,
    first_column: str,
    keep: list[str],
    store: Store,
    folder: str,
    check: Callable[[], None],
) -> Ingested:
    """`first_column` is read to count the rows, in case the model reads none. `keep` names columns to copy."""
    unseen, threads = Counter[str](), store.settings.threads

    def of_part(part: int) -> tuple[pa.RecordBatch, Counter[str]]:
        columns = source.read(store.blobs, part, [first_column, *keep, *model.encoding.reads])
        try:
            predicted = predict(model, columns, len(columns[first_column]))
        except Invalid as error:
            raise Invalid(error.code, f"In part {part + 1} of {source.parts} of the table: {error.message}") from None
        made = _columns_of(model, predicted)
        batch = pa.record_batch([*(columns[name] for name in keep), *made.values()], column_names([*keep, *made]))
        return batch, predicted.unseen

    def batches() -> Iterator[pa.RecordBatch]:
        unseen.clear()  # ingestion may read its source twice
        for batch, counts in in_order(of_part, range(source.parts), threads):
            unseen.update(counts)
            yield batch

    made = ingest(lambda: [MadeSource(batches)], store.blobs, folder, threads, check)
    return dataclasses.replace(made, warnings=made.warnings + unseen_warnings(unseen))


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
