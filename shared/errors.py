"""Errors that users see. The API sends them as problems, and the client raises them again."""

import difflib
from collections.abc import Iterable


class ThalwegError(Exception):
    """A stable `code` for programs, and a `message` that names the cause and the mend."""

    status = 500

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class NotFound(ThalwegError):
    status = 404


class Conflict(ThalwegError):
    """The request is sound, but not in the state that the thing is in."""

    status = 409


class TooLarge(ThalwegError):
    status = 413


class Invalid(ThalwegError):
    """The request or its data cannot be used."""

    status = 422


class Busy(ThalwegError):
    status = 429


class Unavailable(ThalwegError):
    """The service, its database or its storage did not answer; trying again is safe."""

    status = 503


class StorageFull(ThalwegError):
    status = 507


class Failed(ThalwegError):
    """A job or a dataset ended without a result."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest right name, or else lists the right ones."""
    by_folded = {other.casefold(): other for other in known}
    if nearest := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"There are: {listing(by_folded.values())}."


def listing(names: Iterable[object], most: int = 10) -> str:
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return (", ".join(shown[:most]) or "none") + rest
