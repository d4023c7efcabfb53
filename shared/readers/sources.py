"""Sources of rows. Each turns a file or in-memory data into batches of named columns."""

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

# A table is stored in parts, each a range of rows. These values set the size of a part.
BYTES_PER_PART = 72 * 2**20
_CELLS_PER_PART = 2**21
_MIN_ROWS_PER_PART = 8192
_MAX_ROWS_PER_PART = 2**18

_MIN_PARQUET_BATCH_ROWS = 256
_HEAD_BYTES = 2**16  # The format is detected from this many bytes at the start of the file.
_TEXT_START = rb"(\xef\xbb\xbf)?\s*"  # an optional UTF-8 byte-order mark, then any white space
# The first pattern that matches the start of a file gives its format. A file that matches none is read as CSV.
_SIGNATURES = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "jsonl": _TEXT_START + rb'((#|//)[^\n]*\n)*\{ *"[^\n]*\}\s*\n\s*\{|' + _TEXT_START + rb'\{ *"[^\n\[{]*\}\s*$',
    "json": _TEXT_START + rb'(\[\s*)?\{\s*"',
    "libsvm": _TEXT_START + rb"(#[^\n]*\n\s*)*([+-]?[\d.]+[ \t\r]*\n\s*)*" + LIBSVM_ROW,
}
_UNSUPPORTED_FORMATS = {
    rb"PK\x03\x04|\x1f\x8b|\x28\xb5\x2f\xfd": "an archive inside an archive",
    rb"BZh\d1AY|\xfd7zXZ|7z\xbc|Rar!": "an archive other than zip, gzip or zstd",
    rb"\xd0\xcf\x11\xe0": "an old or locked Excel workbook",
    _TEXT_START + rb"<(\?xml|!DOCTYPE|html)": "XML or HTML",
}


def rows_per_part(columns: int) -> int:
    """Return the number of rows in one stored part of a table with this many columns.

    A part has enough rows that the work on each column outweighs the overhead of the calls.
    """
    return max(_MIN_ROWS_PER_PART, min(_MAX_ROWS_PER_PART, _CELLS_PER_PART // max(columns, 1)))


class Source(Protocol):
    """Anything that a table can be read from."""

    options: ReadOptions

    def batches(self, raw_text: bool, threads: int) -> Iterable[pa.RecordBatch]:
        """Yield the rows in batches. This may be called more than once, and `options` is final by the first batch.

        With `raw_text`, text cells come exactly as they were written. Without it, a source may parse some columns as
        numbers, and raise NotPlainNumberError if such a column turns out to hold something else.
        """


@dataclass
class MadeSource:
    """A source whose batches come from the function `make`, such as inline rows or predictions."""

    make: Callable[[], Iterable[pa.RecordBatch]]
    options: ReadOptions = field(default_factory=ReadOptions)

    def batches(self, raw_text: bool, threads: int) -> Iterable[pa.RecordBatch]:
        return self.make()


@dataclass
class FileSource:
    """A source that reads one file, in any supported format.

    `place` is the file's path within a dataset of several files. Each folder in it named `key=value` adds a column.
    `scratch` is the folder for the temporary unpacked copy.
    """

    path: Path
    options: ReadOptions
    scratch: Path
    place: str = ""
    on_progress: Callable[[], None] = lambda: None

    def batches(self, raw_text: bool, threads: int) -> Iterator[pa.RecordBatch]:
        folders = (folder.partition("=") for folder in PurePosixPath(self.place).parent.parts)
        keys = {inline.column_names([unquote(key)])[0]: unquote(value) for key, equals, value in folders if equals}
        with (
            self._explaining_errors(),
            unpacked(self.path, self.options, self.scratch, self.on_progress) as (path, given),
        ):
            for batch in self._read(path, given, raw_text, threads):
                for key in [key for key in keys if key not in batch.schema.names]:
                    cell = pa.scalar(None if keys[key] == "__HIVE_DEFAULT_PARTITION__" else keys[key], pa.string())
                    batch = batch.append_column(key, pa.repeat(cell, len(batch)))
                yield batch

    def _read(self, path: Path, given: ReadOptions, raw_text: bool, threads: int) -> Iterator[pa.RecordBatch]:
        format = given.format or _detect_format(path)
        if format in ("csv", "xlsx"):
            file = CsvFile.open(path, given)
            self.options = file.options.model_copy(update={"format": format})
            return csv_batches(file, raw_text, threads)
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
        """Turn errors from reading into `Invalid` errors, which name the file if the dataset has several."""
        where = f"{self.place}: " if self.place else ""
        try:
            yield
        except Invalid as error:
            raise Invalid(error.code, where + error.message) from None
        except UnicodeError:
            expected = f"{self.options.encoding} text" if self.options.encoding else "in a recognized format"
            message = f"{where}The file is not {expected}. For a CSV, set `encoding`, for example to 'cp1252'."
            raise Invalid("wrong_encoding", message) from None
        except (pa.ArrowException, OSError) as error:
            # System errors and lack of memory are not the file's fault, so they pass through. EINVAL is the exception:
            # it comes from seeking to a wrong offset that a damaged archive gave.
            if getattr(error, "errno", None) not in (None, errno.EINVAL) or isinstance(error, MemoryError):
                raise
            reason = str(error).replace(str(self.path), "the file").strip()
            raise Invalid("damaged_file", f"{where}The file is damaged or cut short: {reason}") from None


def _detect_format(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    for pattern, description in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, head):
            raise Invalid("unknown_format", f"The file is {description}. Save it as CSV, xlsx or Parquet.")
    return next((format for format, signature in _SIGNATURES.items() if re.match(signature, head)), "csv")


def _within_limits(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the batches with unique column names, and enforce the `unpacked_size` limit on their total size."""
    size, names = 0, None
    for batch in batches:
        enforce("unpacked_size", size := size + batch.get_total_buffer_size(), "The unpacked file is too large")
        names = names or inline.column_names(batch.schema.names)
        yield batch.rename_columns(names)


def _parquet_batches(path: Path) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet  # slow to import

    with pyarrow.parquet.ParquetFile(path, memory_map=True, pre_buffer=False) as file:
        types, metadata = file.schema_arrow.types, file.metadata
        rows = rows_per_part(len(inline.column_names(file.schema_arrow.names)))
        # Repeated text takes far more space in memory than in the file, so read it in smaller batches.
        if not all(map(pa.types.is_primitive, types)):
            stored = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
            rows = min(rows // 4, BYTES_PER_PART * metadata.num_rows // max(4 * stored, 1))
        yield from file.iter_batches(max(rows, _MIN_PARQUET_BATCH_ROWS))


def _arrow_batches(path: Path) -> Iterator[pa.RecordBatch]:
    with pa.memory_map(str(path)) as file:
        file.seek(8 if file.read(6) == b"ARROW1" else 0)
        if file.tell():
            reader = pa.ipc.open_file(file)
            batches = (reader.get_batch(index) for index in range(reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(file)
        for batch in batches:
            batch.validate(full=True)  # Arrow does not check the contents of a memory-mapped file by itself.
            yield batch
