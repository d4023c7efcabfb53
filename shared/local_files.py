"""How a client lets the embedded service read a large file in place, instead of uploading it.

The client puts a symbolic link in the home folder, and sends the link's name as the `loan` query parameter. The name
holds the file's stamp: its inode, size and time of change. Only the folder's owner can make such a link, so a request
alone cannot point the service at a file.
"""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from thalweg.shared.home import inside

PATTERN = r"^[0-9a-f]{32}(_-?[0-9]{1,30}){3}$"
_FOLDER = "loans"  # Released clients write their links here.


@contextlib.contextmanager
def linking(home: Path, file: Path) -> Iterator[str]:
    """Link to the file for the duration of the block, and yield the link's name."""
    link = inside(inside(home, _FOLDER), f"{secrets.token_hex(16)}_{stamp_of(file)}")
    link.symlink_to(file.resolve())
    try:
        yield link.name
    finally:
        link.unlink(missing_ok=True)


def linked_file(home: Path, link: str) -> tuple[Path, str] | None:
    """Return the file and its stamp. Return None if the link is missing or leads to another file, as in a container."""
    with contextlib.suppress(OSError):
        file = (home / _FOLDER / link).readlink()
        if (stamp := stamp_of(file)) == link.partition("_")[2]:
            return file, stamp
    return None


def stamp_of(file: Path) -> str:
    """Return a text that changes when the file does. Raise `OSError` if the file cannot be read."""
    with file.open("rb") as opened:
        status = os.fstat(opened.fileno())
    return f"{status.st_ino}_{status.st_size}_{status.st_mtime_ns}"
