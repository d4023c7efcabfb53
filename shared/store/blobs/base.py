"""Files that never change, named `folder/file`.

A row refers to a whole folder, and only after its blobs are complete and synced. So a crash
leaves at worst a folder that no row refers to, which the janitor collects.
"""

import contextlib
from pathlib import Path
from typing import Any, BinaryIO, Literal, Protocol

from thalweg.shared.records import unpack

Sync = Literal["now", "soon", "never"]


class Blobs(Protocol):
    def writing(self, name: str, *, sync: Sync = "now") -> contextlib.AbstractContextManager[BinaryIO]:
        """The blob appears, whole, when the block ends without an error."""

    def sync(self, folder: str) -> None:
        """Wait until the blobs that were to be synced soon are."""

    def read_into(self, buffer: memoryview, name: str, start: int) -> None:
        """Read a range of the blob, without fetching the rest."""

    def path(self, name: str) -> Path:
        """Return a local file with the blob's bytes, to open at once."""

    def remove(self, folder: str) -> None: ...

    def folders(self) -> dict[str, float]:
        """Return each folder, with the time that it was last written to."""

    def check(self) -> None:
        """Raise if the storage cannot be reached."""


def read_packed(blobs: Blobs, name: str) -> Any:
    return unpack(blobs.path(name).read_bytes())
