"""`thalweg serve`: the API in this process, and supervised workers beside it."""

import contextlib

from thalweg.service import process
from thalweg.service.supervisor import Supervisor


def serve(host: str, port: int, workers: int, *, transient: bool = False, **settings: object) -> None:
    """A `transient` service was started by a client, and stops when no client is left."""
    process.prepare(**settings)
    with contextlib.closing(Supervisor(workers, transient)) as supervisor:
        from thalweg.service.listening import listen  # while the workers import what they need

        listen(host, port, supervisor, transient)
