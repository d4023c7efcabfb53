"""Files that never change, named `folder/file`.

A row names a whole folder, and only after its blobs are written whole and synced. So a crash
leaves at worst a folder that nothing names, which the janitor collects.
"""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

from thalweg.shared.errors import StorageFull


class Blobs(Protocol):
    def writing(self, name: str, *, durable: bool = True) -> contextlib.AbstractContextManager[BinaryIO]:
        """The blob appears, whole, when the block ends without an error."""

    def read_into(self, buffer: memoryview, name: str, start: int) -> None:
        """A stretch of the blob, without fetching the rest."""

    def path(self, name: str) -> Path:
        """A local file with the blob's bytes, to open at once."""

    def remove(self, folder: str) -> None: ...

    def folders(self) -> dict[str, float]:
        """Each folder, with the time that it was last written to."""

    def check(self) -> None:
        """Raise if the storage cannot be reached."""


class FolderBlobs:
    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextlib.contextmanager
    def writing(self, name: str, *, durable: bool = True) -> Iterator[BinaryIO]:
        path = self.root / name
        partial = path.with_name(f".{secrets.token_hex(8)}")
        try:
            path.parent.mkdir(exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            partial.rename(path)
            if durable:
                _sync_folder(path.parent)
                _sync_folder(self.root)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StorageFull("disk_full", "The disk is full. Free some space, then try again.") from error
            raise
        finally:
            partial.unlink(missing_ok=True)

    def read_into(self, buffer: memoryview, name: str, start: int) -> None:
        with open(f"{self.root}/{name}", "rb") as file:  # noqa: PTH123 (called often enough for a Path to cost)
            file.seek(start)
            if file.readinto(buffer) < len(buffer):
                raise EOFError(name)

    def path(self, name: str) -> Path:
        return self.root / name

    def remove(self, folder: str) -> None:
        shutil.rmtree(self.root / folder, ignore_errors=True)

    def folders(self) -> dict[str, float]:
        found = {}
        for folder in self.root.iterdir():
            with contextlib.suppress(FileNotFoundError):
                found[folder.name] = folder.stat().st_mtime
        return found

    def check(self) -> None:
        self.root.stat()


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
