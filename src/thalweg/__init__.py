"""Thalweg's Python client."""

from typing import TYPE_CHECKING

from thalweg.shared.errors import Conflict, Failed, Invalid, NotFound, ThalwegError, Unavailable

if TYPE_CHECKING:
    from thalweg.client import Client, Job, Model

__all__ = ["Client", "Conflict", "Failed", "Invalid", "Job", "Model", "NotFound", "ThalwegError", "Unavailable"]


def __getattr__(name: str) -> object:
    # On first use, so that the CLI and the workers start without the client.
    if name not in __all__:
        raise AttributeError(name)
    from thalweg import client

    return getattr(client, name)
