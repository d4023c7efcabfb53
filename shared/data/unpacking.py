"""From an uploaded file to a plain one: out of its archive, and out of its workbook."""

import contextlib
import csv
import datetime
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from thalweg.shared.errors import Invalid, listing, suggest
from thalweg.shared.limits import enforce
from thalweg.shared.spec.dataset import ReadOptions

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


@contextlib.contextmanager
def unpacked(
    path: Path, given: ReadOptions, scratch: Path, on_progress: Callable[[], None]
) -> Iterator[tuple[Path, ReadOptions]]:
    """The plain file, which may be a temporary one, and what is now known of how to read it."""
    with path.open("rb") as file:
        magic = file.read(4)
    compression = next((name for mark, name in _COMPRESSIONS.items() if magic.startswith(mark)), None)
    if not compression and magic != b"PK\x03\x04":
        yield path, given
        return
    # It has no name, so not even a killed worker leaves it behind.
    with tempfile.TemporaryFile(dir=scratch) as plain:
        try:
            if compression:
                with pa.input_stream(path, compression) as stream:
                    _copy(stream, plain, on_progress)
            else:
                given = _unzip(path, given, plain, on_progress)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
            raise Invalid("damaged_file", f"The archive is damaged, cut short or locked: {error}") from None
        plain.flush()
        yield Path(f"/dev/fd/{plain.fileno()}"), given


def _copy(stream: IO[bytes], plain: IO[bytes], on_progress: Callable[[], None]) -> None:
    while block := stream.read(2**22):
        plain.write(block)
        enforce("unpacked_size", plain.tell(), "The file unpacks to too much")
        on_progress()


def _unzip(path: Path, given: ReadOptions, plain: IO[bytes], on_progress: Callable[[], None]) -> ReadOptions:
    with zipfile.ZipFile(path) as archive:
        members = [
            info
            for info in archive.infolist()
            if not info.is_dir() and not info.filename.startswith(("__MACOSX/", "."))
        ]
        size = sum(info.file_size for info in members)
        if "xl/workbook.xml" in archive.namelist():
            enforce("document_size", size, "The workbook unpacks to too much", "Save it as CSV.")
            return _sheet_as_csv(path, given, plain, on_progress)
        if len(members) != 1:
            raise Invalid(
                "many_files",
                f"The zip archive must hold one file, but holds {listing(info.filename for info in members)}.",
            )
        enforce("unpacked_size", size, "The file unpacks to too much")
        with archive.open(members[0]) as stream:
            _copy(stream, plain, on_progress)
    return given


def _sheet_as_csv(path: Path, given: ReadOptions, plain: IO[bytes], on_progress: Callable[[], None]) -> ReadOptions:
    """So that titles, headers and cells are found as in any other table."""
    import openpyxl  # slow to import

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets if given.sheet or sheet.sheet_state == "visible"}
            filled = [title for title, sheet in sheets.items() if next(_rows_of(sheet), None)]
            if given.sheet is None and len(filled) > 1:
                raise Invalid("ambiguous_sheet", f"The workbook has the sheets {listing(filled)}. Set `sheet` to one.")
            if (title := given.sheet or next(iter(filled), "")) not in sheets:
                raise Invalid(
                    "unknown_sheet", f"The workbook has no sheet {title!r} with rows. {suggest(title, filled)}"
                )
            rows = []
            for row in _rows_of(sheets[title]):
                enforce("columns", len(row), f"The sheet has {len(row):,} columns")
                rows.append(row)
                on_progress()
    except (KeyError, ValueError, TypeError, SyntaxError, AttributeError, IndexError) as error:
        raise Invalid("damaged_file", f"The workbook is damaged: {error}") from None
    width = max(map(len, rows), default=0)
    enforce("document_size", len(rows) * width, "The sheet has too many cells", "Save it as CSV.")
    with open(plain.fileno(), "w", encoding="utf-8", newline="", closefd=False) as text:
        csv.writer(text).writerows(row + [""] * (width - len(row)) for row in rows)
    return given.model_copy(update={"format": "xlsx", "sheet": title, "delimiter": ",", "encoding": "utf-8"})


def _rows_of(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs write a wrong size
    for cells in sheet.iter_rows():
        row = list(map(_text_of, cells))
        while row and not row[-1]:
            row.pop()
        if row:
            yield row


def _text_of(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if type(value) is int and set(cell.number_format) == {"0"}:  # as postcodes are shown
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value)
