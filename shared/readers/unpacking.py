"""From an uploaded file to a plain one: out of its archive, and out of its workbook."""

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
from thalweg.shared.readers.workbook import sheet_as_csv
from thalweg.shared.spec.dataset import ReadOptions

_GZIP, _ZSTD, _ZIP = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PK\x03\x04"
_DAMAGE: tuple[Any, ...] = (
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
) -> Iterator[tuple[Path, ReadOptions]]:
    """The plain file, which may be a temporary one, and what is now known of how to read it."""
    with path.open("rb") as file:
        magic = file.read(4)
    if not magic.startswith((_GZIP, _ZSTD, _ZIP)):
        yield path, given
        return
    # It has no name, so not even a killed worker leaves it behind.
    with tempfile.TemporaryFile(dir=scratch) as plain:
        try:
            if magic == _ZIP:
                given = _unzip(path, given, plain, on_progress)
            else:
                with pa.input_stream(path, "zstd") if magic == _ZSTD else _gunzipped(path) as stream:
                    _copy(stream, plain, on_progress)
        except _DAMAGE as error:
            raise Invalid("damaged_file", f"The archive is damaged, cut short or locked: {error}") from None
        plain.flush()
        yield Path(f"/dev/fd/{plain.fileno()}"), given


def _gunzipped(path: Path) -> Any:
    from isal import igzip  # slow to import

    return igzip.open(path)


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
            return sheet_as_csv(path, given, plain, on_progress)
        if len(members) != 1:
            raise Invalid(
                "many_files",
                f"The zip archive must hold one file, but holds {listing(info.filename for info in members)}.",
            )
        enforce("unpacked_size", size, "The file unpacks to too much")
        with archive.open(members[0]) as stream:
            _copy(stream, plain, on_progress)
    return given
