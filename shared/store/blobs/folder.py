"""Blobs in a local or shared folder."""

import contextlib
import errno
import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from cachetools import LRUCache

from thalweg.shared.errors import StorageFull
from thalweg.shared.store.blobs.base import Sync

_syncing = ThreadPoolExecutor(2)


class FolderBlobs:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._pending: LRUCache[str, list[Future[None]]] = LRUCache(64)  # by folder; a helper never asks for its own
        self._lock = threading.Lock()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextlib.contextmanager
    def writing(self, name: str, *, sync: Sync = "now") -> Iterator[BinaryIO]:
        path = self.root / name
        partial = path.with_name(f".{secrets.token_hex(8)}")
        try:
            with _reporting_a_full_disk():
                path.parent.mkdir(exist_ok=True)
                with partial.open("wb") as file:
                    yield file
                if sync == "now":
                    _sync(partial)
                partial.rename(path)
                if sync == "now":
                    _sync(path.parent, self.root)
        finally:
            partial.unlink(missing_ok=True)
        if sync == "soon":  # so that the disk works while the caller does
            with self._lock:
                self._pending.setdefault(path.parent.name, []).append(_syncing.submit(_sync, path))

    def sync(self, folder: str) -> None:
        path = self.root / folder
        with self._lock:
            pending = self._pending.pop(folder, [])
        with _reporting_a_full_disk():
            for syncing in pending:
                syncing.result()  # only the first to sync a file learns that it could not be written
            if path.exists():
                _sync(*path.glob("[!.]*"), path, self.root)  # helpers may have written some, or replaced ours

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


@contextlib.contextmanager
def _reporting_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StorageFull("disk_full", "The disk is full. Free some space, then try again.") from error
        raise


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
