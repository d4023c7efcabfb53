"""How a client finds the service that runs on a home folder. File locks, so that kill -9 leaves no lie behind."""

import fcntl
import ipaddress
from typing import IO

from thalweg.shared.settings import Settings

SERVICE = "service"  # locked by the service, which writes its URL in it
CLIENTS = "clients.lock"  # shared by clients; a service that a client started stops when it can take it


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def open_lock(settings: Settings, name: str) -> IO[str]:
    return settings.in_home(name).open("a+")


def try_lock(file: IO[str], mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def service_url(settings: Settings) -> str | None:
    """None if no service runs here, and empty while one is starting."""
    with open_lock(settings, SERVICE) as file:
        if try_lock(file, fcntl.LOCK_SH):
            return None
        file.seek(0)
        url, line_end, _ = file.read().partition("\n")
        return url if line_end else ""
