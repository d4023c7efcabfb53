"""Rows as users hand them over (files, or JSON in a request), as batches of named columns."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Protocol
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from thalweg.shared.data.csv_file import CsvFile
from thalweg.shared.data.sparse import LABEL_COLUMN, LIBSVM_ROW, SPARSE_COLUMN, libsvm_batches
from thalweg.shared.errors import Invalid, listing
from thalweg.shared.spec.base import InlineData
from thalweg.shared.spec.dataset import ReadOptions

MOST_COLUMNS = 10_000
_CELLS_A_BATCH = 2**19
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive or an Excel workbook",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb'\s*\[?\s*\{\s*"': "JSON",
    rb"\s*<(\?xml|!DOCTYPE|html)": "XML or HTML",
}


class Source(Protocol):
    options: ReadOptions

    @property
    def batches(self) -> Callable[[], Iterable[pa.RecordBatch]]:
        """May be read more than once."""


class FileSource:
    """One file. In its `place` among a dataset's parts, folders named `key=value` add columns."""

    def __init__(self, path: Path, given: ReadOptions, place: str = "") -> None:
        self.path, self.place, self.options = path, place, given
        with path.open("rb") as file:
            magic = file.read(64)
        self.csv: CsvFile | None = None
        self.compression = next((name for mark, name in _COMPRESSIONS.items() if magic.startswith(mark)), None)
        with self._explaining_errors():
            if given.format == "parquet" or (given.format is None and magic.startswith(b"PAR1")):
                self.options = ReadOptions(format="parquet")
                self.names = pyarrow.parquet.read_schema(path).names
            elif given.format == "libsvm" or (given.format is None and self._looks_like_libsvm()):
                self.options, self.names = ReadOptions(format="libsvm"), [LABEL_COLUMN, SPARSE_COLUMN]
            else:
                _refuse_other_formats(magic)
                self.csv = CsvFile.open(path, self.compression, given)
                self.options, self.names = self.csv.options, self.csv.names

    def batches(self) -> Iterator[pa.RecordBatch]:
        names = column_names(self.names)
        folders = (folder.partition("=") for folder in PurePosixPath(self.place).parent.parts)
        keys = {unquote(key): unquote(value) for key, equals, value in folders if equals and key not in names}
        with self._explaining_errors():
            for batch in self._csv_batches(self.csv) if self.csv else self._other_batches():
                batch = batch.rename_columns(names)
                for key, value in keys.items():
                    cell = pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pa.string())
                    batch = batch.append_column(key, pa.repeat(cell, len(batch)))
                yield batch

    @staticmethod
    def _csv_batches(file: CsvFile) -> Iterator[pa.RecordBatch]:
        for batch in file.batches():
            if all(column.null_count for column in batch.columns):  # a row of separators alone is no row
                filled = pa.repeat(False, len(batch))
                for column in batch.columns:
                    filled = pc.or_(filled, column.is_valid())
                batch = batch.filter(filled)
            yield batch

    def _looks_like_libsvm(self) -> bool:
        with pa.input_stream(self.path, self.compression) as stream:
            lines = [line for line in stream.read(2**14).splitlines() if line.strip() and not line.startswith(b"#")]
        return any(re.match(LIBSVM_ROW, line) for line in lines[:5]) and not re.match(rb"[^\d+.-]", lines[0])

    def _other_batches(self) -> Iterator[pa.RecordBatch]:
        if self.options.format == "libsvm":
            with pa.input_stream(self.path, self.compression) as stream:
                yield from libsvm_batches(stream)
            return
        with pyarrow.parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
            yield from file.iter_batches(max(1024, _CELLS_A_BATCH // max(len(self.names), 1)))

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        where = f"{self.place}: " if self.place else ""
        try:
            yield
        except Invalid as error:
            raise Invalid(error.code, where + error.message) from None
        except UnicodeError:
            expected = f"{self.options.encoding} text" if self.options.encoding else "Parquet, or text that we know"
            message = f"{where}The file is not {expected}. For a CSV, set `encoding`, for example to 'cp1252'."
            raise Invalid("wrong_encoding", message) from None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            if getattr(error, "errno", None):  # the disk's trouble, not the file's
                raise
            reason = str(error).replace(str(self.path), "the file").strip()
            raise Invalid("damaged_file", f"{where}The file is damaged or cut short: {reason}") from None


@dataclass
class MadeSource:
    """Rows that are at hand, or that a function makes."""

    batches: Callable[[], Iterable[pa.RecordBatch]]
    options: ReadOptions = field(default_factory=ReadOptions)


def inline_batch(data: InlineData) -> pa.RecordBatch:
    if isinstance(data, list):
        data = {name: [row.get(name) for row in data] for name in _keys_of(data)}
    lengths = {len(values): name for name, values in data.items()}
    if len(lengths) > 1:
        counts = listing(f"{name}: {length}" for length, name in lengths.items())
        raise Invalid("unequal_columns", f"The columns of `data` must be equally long, but have {counts} values.")
    try:
        return pa.record_batch([_inline_column(values) for values in data.values()], column_names(list(data)))
    except UnicodeError:
        raise Invalid("wrong_encoding", "`data` holds text that is not valid Unicode.") from None


def _keys_of(rows: list[dict[str, Any]]) -> list[str]:
    names = list({name: None for row in rows for name in row})
    if len(rows) * len(names) > 100 * sum(map(len, rows)) + 10**6:
        raise Invalid("unequal_columns", "The rows of `data` have hardly any keys in common.")
    return names or [""] * bool(rows)  # rows without a key are still rows


def _inline_column(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array(values, from_pandas=True)
    # Mixed cells are read as they would be from a CSV file.
    cells = [None if value != value else value for value in values]
    return pa.array([cell if isinstance(cell, str | None) else json.dumps(cell) for cell in cells], pa.string())


def column_names(written: list[str]) -> list[str]:
    """Each name once: an empty one becomes `column_3`, and a repeated one `name_2`."""
    if len(written) > MOST_COLUMNS:
        raise Invalid("too_many_columns", f"The table has {len(written):,} columns; the limit is {MOST_COLUMNS:,}.")
    stripped = [name.replace("\0", "").strip()[:480] for name in written]
    reserved = set(stripped)
    names: dict[str, None] = {}
    for place, name in enumerate(stripped, 1):
        unique, copy = name or f"column_{place}", 1
        while unique in names or (unique != name and unique in reserved):
            copy += 1
            unique = f"{name or f'column_{place}'}_{copy}"
        names[unique] = None
    return list(names)


def _refuse_other_formats(magic: bytes) -> None:
    for pattern, description in _OTHER_FORMATS.items():
        if re.match(pattern, magic):
            raise Invalid("unknown_format", f"The file is {description}. Save it as CSV or Parquet.")
