"""Predicts rows that come in a request, whose cells have yet to be given their types."""

import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.errors import Invalid, listing
from thalweg.shared.features.expressions import Columns
from thalweg.shared.models.model import FittedModel
from thalweg.shared.models.predicting import predict, unseen_warnings
from thalweg.shared.readers import arrays
from thalweg.shared.readers.libsvm import SPARSE, parse_pairs
from thalweg.shared.spec.dataset import ColumnType
from thalweg.shared.spec.model import Predictions
from thalweg.shared.tables import cells, dates


def predict_inline(model: FittedModel, batch: pa.RecordBatch) -> Predictions:
    columns, reads = dict(zip(batch.schema.names, batch.columns, strict=True)), model.encoding.reads
    for name, kind in reads.items():
        if not len(batch):
            columns[name] = pa.nulls(0)
        elif kind == "sparse" and name not in columns:
            columns[name] = _from_index_columns(columns, name)
    if absent := [name for name in reads if name not in columns]:
        raise Invalid("missing_column", f"The model needs columns that `data` lacks: {listing(absent)}.")
    formats = model.encoding.date_formats
    values, chances, unseen = predict(
        model, {name: _typed(name, columns[name], kind, formats.get(name)) for name, kind in reads.items()}, len(batch)
    )
    return Predictions.model_construct(
        predictions=[model.classes[place] for place in values.tolist()] if model.classes else values.tolist(),
        probabilities={label: chance.tolist() for label, chance in chances.items()} if chances else None,
        warnings=unseen_warnings(unseen),
    )


def _from_index_columns(columns: Columns, name: str) -> pa.Array:
    """Return a sparse column from rows such as {"3": 0.5, "17": 1}."""
    pairs = [
        pc.binary_join_element_wise(index, column.cast(pa.string()), ":").fill_null("")
        for index, column in columns.items()
        if index.isdigit()
    ]
    if not pairs:
        raise Invalid(
            "missing_column", f'The model needs columns named by index, or {name!r} as text such as "3:0.5 17:1".'
        )
    return pc.binary_join_element_wise(*pairs, " ")


def _typed(name: str, column: pa.Array, kind: ColumnType, date_format: str | None) -> pa.Array:
    if kind == "sparse":
        return column if column.type == SPARSE else parse_pairs(column)
    if (
        kind in ("category", "text")
        or column.null_count == len(column)
        or (kind == "number" and not arrays.is_text(column))
    ):
        return column
    parse = cells.parse_numbers if kind == "number" else cells.parse_times
    text = column.cast(pa.string())
    if (parsed := parse(text)) is not None:
        return parsed
    fitting = dates.formats_that_fit(text, None) if kind == "datetime" else []
    for format in (
        fitting if len(fitting) == 1 else [date_format] if date_format else []
    ):  # where they do not settle it, use the training file's
        if (parsed := dates.parse_dates(text, format)) is not None:
            return parsed
    low, high = 0, len(text)  # halve the rows until the first one that cannot be read is found
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if parse(text[:middle]) is None else (middle, high)
    expected = "a number" if kind == "number" else "a date such as 2024-01-31"
    raise Invalid("bad_cell", f"Column {name!r}, row {low + 1}: {text[low].as_py()[:80]!r} is not {expected}.")
