"""How a client lends a large file to the embedded service, which then reads it where it is.

A loan is a link in the home folder, under a name that says how the file stood. Only the folder's
owner can make one, so a request alone cannot point the service at a file.
"""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from thalweg.shared.home import inside

PATTERN = r"^[0-9a-f]{32}(_-?[0-9]{1,30}){3}$"
_FOLDER = "loans"


@contextlib.contextmanager
def lending(home: Path, file: Path) -> Iterator[str]:
    """The loan's name, which holds within the block."""
    link = inside(inside(home, _FOLDER), f"{secrets.token_hex(16)}_{stamp_of(file)}")
    link.symlink_to(file.resolve())
    try:
        yield link.name
    finally:
        link.unlink(missing_ok=True)


def lent_file(home: Path, loan: str) -> tuple[Path, str] | None:
    """With its stamp. None if there is no such loan, or if we see another file there, as from a container."""
    with contextlib.suppress(OSError):
        file = (home / _FOLDER / loan).readlink()
        if (stamp := stamp_of(file)) == loan.partition("_")[2]:
            return file, stamp
    return None


def stamp_of(file: Path) -> str:
    """Opens it, so that a file that we may not read has none."""
    with file.open("rb") as opened:
        status = os.fstat(opened.fileno())
    return f"{status.st_ino}_{status.st_size}_{status.st_mtime_ns}"
