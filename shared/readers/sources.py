"""Rows as users hand them over, as batches of named columns."""

import contextlib
import errno
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Protocol
from urllib.parse import unquote

import pyarrow as pa

from thalweg.shared.errors import Invalid
from thalweg.shared.limits import enforce
from thalweg.shared.readers import inline
from thalweg.shared.readers.csv_file import CsvFile
from thalweg.shared.readers.csv_reading import csv_batches
from thalweg.shared.readers.json_file import json_batches, json_lines_batches
from thalweg.shared.readers.libsvm import LIBSVM_ROW, libsvm_batches
from thalweg.shared.readers.unpacking import unpacked
from thalweg.shared.spec.dataset import ReadOptions

BYTES_A_PART = 72 * 2**20
_TEXT = rb"(\xef\xbb\xbf)?\s*"
_SIGNATURES = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "jsonl": _TEXT + rb'((#|//)[^\n]*\n)*\{ *"[^\n]*\}\s*\n\s*\{|' + _TEXT + rb'\{ *"[^\n\[{]*\}\s*$',
    "json": _TEXT + rb'(\[\s*)?\{\s*"',
    "libsvm": _TEXT + rb"(#[^\n]*\n\s*)*([+-]?[\d.]+[ \t\r]*\n\s*)*" + LIBSVM_ROW,
}
_OTHER_FORMATS = {
    rb"PK\x03\x04|\x1f\x8b|\x28\xb5\x2f\xfd": "an archive inside an archive",
    rb"BZh\d1AY|\xfd7zXZ|7z\xbc|Rar!": "an archive other than zip, gzip or zstd",
    rb"\xd0\xcf\x11\xe0": "an old or locked Excel workbook",
    _TEXT + rb"<(\?xml|!DOCTYPE|html)": "XML or HTML",
}


def rows_a_part(columns: int) -> int:
    """Enough that the work on a column outweighs the calls that it takes."""
    return max(8192, min(2**18, 2**21 // max(columns, 1)))


class Source(Protocol):
    options: ReadOptions

    def batches(self, as_typed: bool, threads: int) -> Iterable[pa.RecordBatch]:
        """May be read more than once. `options` are settled by the time that the first batch comes.

        Unless text must come `as_typed`, some may come as the numbers that it spells, or NotPlainError be raised.
        """


@dataclass
class MadeSource:
    """Rows that are at hand, or that a function makes."""

    make: Callable[[], Iterable[pa.RecordBatch]]
    options: ReadOptions = field(default_factory=ReadOptions)

    def batches(self, as_typed: bool, threads: int) -> Iterable[pa.RecordBatch]:
        return self.make()


@dataclass
class FileSource:
    """One file. In its `place` among a dataset's parts, folders named `key=value` add columns."""

    path: Path
    options: ReadOptions
    scratch: Path
    place: str = ""
    on_progress: Callable[[], None] = lambda: None

    def batches(self, as_typed: bool, threads: int) -> Iterator[pa.RecordBatch]:
        folders = (folder.partition("=") for folder in PurePosixPath(self.place).parent.parts)
        keys = {inline.column_names([unquote(key)])[0]: unquote(value) for key, equals, value in folders if equals}
        with (
            self._explaining_errors(),
            unpacked(self.path, self.options, self.scratch, self.on_progress) as (path, given),
        ):
            for batch in self._read(path, given, as_typed, threads):
                for key in [key for key in keys if key not in batch.schema.names]:
                    cell = pa.scalar(None if keys[key] == "__HIVE_DEFAULT_PARTITION__" else keys[key], pa.string())
                    batch = batch.append_column(key, pa.repeat(cell, len(batch)))
                yield batch

    def _read(self, path: Path, given: ReadOptions, as_typed: bool, threads: int) -> Iterator[pa.RecordBatch]:
        format = given.format or _format_of(path)
        if format in ("csv", "xlsx"):
            file = CsvFile.open(path, given)
            self.options = file.options.model_copy(update={"format": format})
            return csv_batches(file, as_typed, threads)
        self.options = given.model_copy(update={"format": format})
        readers: dict[str, Callable[[], Iterator[pa.RecordBatch]]] = {
            "parquet": lambda: _within_limits(_parquet_batches(path)),
            "arrow": lambda: _within_limits(_arrow_batches(path)),
            "libsvm": lambda: libsvm_batches(path, threads),
            "json": lambda: json_batches(path),
            "jsonl": lambda: json_lines_batches(path, threads),
        }
        return readers[format]()

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        where = f"{self.place}: " if self.place else ""
        try:
            yield
        except Invalid as error:
            raise Invalid(error.code, where + error.message) from None
        except UnicodeError:
            expected = f"{self.options.encoding} text" if self.options.encoding else "in a format that we know"
            message = f"{where}The file is not {expected}. For a CSV, set `encoding`, for example to 'cp1252'."
            raise Invalid("wrong_encoding", message) from None
        except (pa.ArrowException, OSError) as error:
            # EINVAL is a seek to where a damaged archive says that its contents are.
            if getattr(error, "errno", None) not in (None, errno.EINVAL) or isinstance(
                error, MemoryError
            ):  # the machine's trouble, not the file's
                raise
            reason = str(error).replace(str(self.path), "the file").strip()
            raise Invalid("damaged_file", f"{where}The file is damaged or cut short: {reason}") from None


def _format_of(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(2**16)
    for pattern, description in _OTHER_FORMATS.items():
        if re.match(pattern, head):
            raise Invalid("unknown_format", f"The file is {description}. Save it as CSV, xlsx or Parquet.")
    return next((format for format, signature in _SIGNATURES.items() if re.match(signature, head)), "csv")


def _within_limits(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    size, names = 0, None
    for batch in batches:
        enforce("unpacked_size", size := size + batch.get_total_buffer_size(), "The file unpacks to too much")
        names = names or inline.column_names(batch.schema.names)
        yield batch.rename_columns(names)


def _parquet_batches(path: Path) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet  # slow to import

    with pyarrow.parquet.ParquetFile(path, memory_map=True, pre_buffer=False) as file:
        kinds, about = file.schema_arrow.types, file.metadata
        rows = rows_a_part(len(inline.column_names(file.schema_arrow.names)))
        if not all(map(pa.types.is_primitive, kinds)):  # repeated text is far larger than it is stored
            stored = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
            rows = min(rows // 4, BYTES_A_PART * about.num_rows // max(4 * stored, 1))
        yield from file.iter_batches(max(rows, 256))


def _arrow_batches(path: Path) -> Iterator[pa.RecordBatch]:
    with pa.memory_map(str(path)) as file:
        file.seek(8 if file.read(6) == b"ARROW1" else 0)
        if file.tell():
            reader = pa.ipc.open_file(file)
            batches = (reader.get_batch(place) for place in range(reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(file)
        for batch in batches:
            batch.validate(full=True)  # Arrow trusts what it maps
            yield batch
