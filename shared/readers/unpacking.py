"""Unpacking an uploaded file: an archive is decompressed, and a workbook's sheet is converted to CSV."""

import contextlib
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from isal import isal_zlib

from thalweg.shared.errors import Invalid, listing
from thalweg.shared.limits import enforce
from thalweg.shared.readers.workbook import SheetColumns, sheet_as_csv
from thalweg.shared.spec.dataset import ReadOptions

_GZIP, _ZSTD, _ZIP = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PK\x03\x04"
_BYTES_PER_READ = 2**22
_ARCHIVE_ERRORS: tuple[Any, ...] = (
    zipfile.BadZipFile,
    zlib.error,
    isal_zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
)


@contextlib.contextmanager
def unpacked(
    path: Path, given: ReadOptions, scratch: Path, on_progress: Callable[[], None]
) -> Iterator[tuple[Path, ReadOptions, SheetColumns | None]]:
    """Yield the path of the unpacked file, and the read options with anything that unpacking has determined.

    For a workbook, the third value tells which columns hold numbers.
    The path may be a temporary file, which is valid only inside the `with` block.
    """
    with path.open("rb") as file:
        magic = file.read(4)
    if not magic.startswith((_GZIP, _ZSTD, _ZIP)):
        yield path, given, None
        return
    sheet = None
    # The temporary file has no name on disk, so it disappears even if the worker is killed.
    with tempfile.TemporaryFile(dir=scratch) as plain:
        try:
            if magic == _ZIP:
                given, sheet = _unzip(path, given, plain, on_progress)
            else:
                with pa.input_stream(path, "zstd") if magic == _ZSTD else _open_gzip(path) as stream:
                    _copy(stream, plain, on_progress)
        except _ARCHIVE_ERRORS as error:
            raise Invalid("damaged_file", f"The archive is damaged, cut short or locked: {error}") from None
        plain.flush()
        yield Path(f"/dev/fd/{plain.fileno()}"), given, sheet


def _open_gzip(path: Path) -> Any:
    from isal import igzip  # slow to import

    return igzip.open(path)


def _copy(stream: IO[bytes], plain: IO[bytes], on_progress: Callable[[], None]) -> None:
    while block := stream.read(_BYTES_PER_READ):
        plain.write(block)
        enforce("unpacked_size", plain.tell(), "The unpacked file is too large")
        on_progress()


def _unzip(
    path: Path, given: ReadOptions, plain: IO[bytes], on_progress: Callable[[], None]
) -> tuple[ReadOptions, SheetColumns | None]:
    """Write the archive's only file to `plain`, and return the read options. An xlsx workbook is a zip file too."""
    with zipfile.ZipFile(path) as archive:
        members = [
            info
            for info in archive.infolist()
            if not info.is_dir() and not info.filename.startswith(("__MACOSX/", "."))
        ]
        size = sum(info.file_size for info in members)
        if "xl/workbook.xml" in archive.namelist():
            enforce("document_size", size, "The unpacked workbook is too large", "Save it as CSV.")
            return sheet_as_csv(path, given, plain, on_progress)
        if len(members) != 1:
            raise Invalid(
                "many_files",
                f"The zip archive must hold one file, but holds {listing(info.filename for info in members)}.",
            )
        enforce("unpacked_size", size, "The unpacked file is too large")
        with archive.open(members[0]) as stream:
            _copy(stream, plain, on_progress)
    return given, None
