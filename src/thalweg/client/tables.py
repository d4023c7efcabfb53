"""The forms in which callers hold rows, as bytes to upload or as JSON."""

import contextlib
import datetime
import io
import json
import numbers
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from thalweg.shared.errors import Invalid
from thalweg.shared.readers import folders

_BYTES_PER_READ, _BYTES_PER_BATCH = 2**20, 2**26


def is_inline(rows: Any) -> bool:
    return isinstance(rows, dict | list)


def is_path(rows: Any) -> bool:
    return isinstance(rows, str | os.PathLike)


def chunks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_BYTES_PER_READ):
            yield chunk


def files_in(folder: Path) -> dict[str, Path]:
    """Return the files by relative path, without the markers and checksums that Spark and others leave.

    A Delta table's log is kept, because the service needs it to tell the current files from the replaced ones.
    """
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    folders.refuse_unreadable_tables(paths)
    logs = tuple(f"{root}_delta_log/" for root in folders.delta_roots(paths) if not _is_hidden(root))
    found = {
        place: path
        for place, path in paths.items()
        if not folders.is_marker(place) and (place.startswith(logs) or not _is_hidden(place))
    }
    if not found:
        raise Invalid("empty_folder", f"{folder} holds no files.")
    return found


def _is_hidden(place: str) -> bool:
    return any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in place.split("/"))


def as_arrow(frame: Any) -> Any:
    """Convert to an Arrow table. An array's columns are `x0`, `x1`, ...; a sparse matrix is the column `features`."""
    import pyarrow as pa

    try:
        if hasattr(frame, "tocsr"):
            matrix = frame.tocsr(copy=True)
            matrix.sum_duplicates()
            entries = pa.StructArray.from_arrays(
                [pa.array(matrix.indices, pa.int64()), pa.array(matrix.data.astype(float))], ["index", "value"]
            )
            return pa.table({"features": pa.ListArray.from_arrays(pa.array(matrix.indptr, pa.int32()), entries)})
        if type(frame).__module__ == "numpy" and frame.ndim == 2:
            frame = getattr(frame, "A", frame)  # np.matrix has no rows of one dimension
            columns = frame.T if frame.flags.f_contiguous else _transposed(frame)
            is_mixed = frame.dtype == object  # In an array of objects, NaN stands for a missing value.
            return pa.table({f"x{place}": pa.array(cells, from_pandas=is_mixed) for place, cells in enumerate(columns)})
        if type(frame).__module__.startswith("pandas"):  # an index is a column only if it has a name
            return _from_pandas(frame.reset_index(drop=not any(frame.index.names)).rename(columns=str))
        return pa.table(frame)
    except (TypeError, ValueError, AttributeError, pa.ArrowException) as error:
        kinds = "a path, a frame, a matrix, a dictionary of columns or a list of rows"
        raise Invalid("bad_table", f"Cannot read a {type(frame).__name__} as rows; give {kinds}. ({error})") from error


def _from_pandas(frame: Any) -> Any:
    """Convert a frame that the caller no longer needs. Intervals and periods become the text that a CSV would have."""
    import pyarrow as pa

    converted = {}
    for place, kind in enumerate(frame.dtypes):
        if kind.name == "category" and kind.categories.dtype.name.startswith(("interval", "period", "object")):
            cells = frame.iloc[:, place].cat
            labels = _from_objects(kind.categories.to_series().astype(object))
            converted[place] = pa.DictionaryArray.from_arrays(
                pa.array(cells.codes, mask=cells.codes.lt(0).to_numpy()), labels
            )
        elif kind.name.startswith(("interval", "period", "object")):
            converted[place] = _from_objects(frame.iloc[:, place].astype(object))
    for place in converted:
        frame.isetitem(place, False)
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    for place, cells in converted.items():
        table = table.set_column(place, table.field(place).name, cells)
    return table


def _from_objects(cells: Any) -> Any:
    """Convert a pandas column of Python objects. It keeps their type if they have one, and otherwise becomes text."""
    import pyarrow as pa

    present = cells.dropna()
    kinds = set(map(type, present))
    is_nested = any(issubclass(kind, list | tuple | dict) or kind.__name__ == "ndarray" for kind in kinds)
    # Arrow would convert some mixtures without a word: True to 1.0, a time to its day, one zone to another.
    if kinds and all(issubclass(kind, datetime.datetime) for kind in kinds):
        is_uniform = len({str(cell.tzinfo) for cell in present}) == 1
    else:
        is_uniform = len(kinds) < 2 or (bool not in kinds and all(issubclass(kind, numbers.Number) for kind in kinds))
    if is_uniform and not any(kind.__name__ in ("Interval", "Period") for kind in kinds):
        with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(cells, from_pandas=True)
    if not is_nested:
        return pa.array(cells.astype("string"), pa.string())
    texts = [
        None if absent else json.dumps(cell, default=plain) for cell, absent in zip(cells, cells.isna(), strict=True)
    ]
    with contextlib.suppress(pa.ArrowException, OverflowError):  # such as lists beside arrays, or arrays of two types
        return pa.array([text and json.loads(text) for text in texts])
    return pa.array([text and {"nested": text} for text in texts])


def _transposed(matrix: Any) -> Any:
    """Transpose a block of rows at a time, because a block stays in the cache and a whole column does not."""
    columns = matrix[:1].T.repeat(len(matrix), axis=1)  # room for them, without importing NumPy
    for start in range(0, len(matrix), 256):
        columns[:, start : start + 256] = matrix[start : start + 256].T
    return columns


def with_column(table: Any, name: str, values: Any) -> Any:
    import pyarrow as pa

    if len(values) != len(table):
        raise Invalid("bad_table", f"There are {len(table):,} rows, but {len(values):,} values for {name}.")
    return table.append_column(name, pa.array(values, from_pandas=True))


def arrow_stream(table: Any) -> Iterator[bytes]:
    import pyarrow as pa

    sink = io.BytesIO()

    def drained() -> Iterator[bytes]:
        """Yield the bytes in slices. Given one large body, httpx copies what is left of it after every send."""
        left = sink.tell()
        sink.seek(0)
        while left:
            yield (chunk := sink.read(min(left, _BYTES_PER_READ)))
            left -= len(chunk)
        sink.seek(0)

    with pa.ipc.new_stream(sink, table.schema) as writer:
        for batch in table.to_batches(max(1, _BYTES_PER_BATCH * len(table) // (table.nbytes or 1))):
            writer.write_batch(batch)
            yield from drained()
    yield from drained()


def plain(value: Any) -> Any:
    """Convert what `json.dumps` cannot: NumPy's and pandas' values, dates and decimals."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "to_list"):
        return value.to_list()
    if str(value) in ("<NA>", "NaT"):
        return None
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
