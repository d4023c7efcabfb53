"""How a client finds the service that runs on a home folder. File locks, so that kill -9 leaves no lie behind."""

import fcntl
import functools
import ipaddress
import os
from pathlib import Path
from typing import IO

SERVICE = "service"  # locked by the service, which writes its URL in it
CLIENTS = "clients.lock"  # shared by clients; a service that a client started stops when it can take it


@functools.lru_cache(64)  # it is asked of every request
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def folder(given: Path | str | None = None) -> Path:
    """Known without the other settings, which are slow to import."""
    return Path(given or os.environ.get("THALWEG_HOME") or "~/.thalweg").expanduser().absolute()


def inside(home: Path, name: str) -> Path:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home / name


def open_lock(home: Path, name: str) -> IO[str]:
    return inside(home, name).open("a+")


def try_lock(file: IO[str], mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def service_url(home: Path) -> str | None:
    """None if no service runs here, and empty while one is starting."""
    with open_lock(home, SERVICE) as file:
        if try_lock(file, fcntl.LOCK_SH):
            return None
        file.seek(0)
        url, line_end, _ = file.read().partition("\n")
        return url if line_end else ""
