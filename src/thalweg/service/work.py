"""`thalweg worker`."""

import os
import signal
import sys
import time

from thalweg.service.opening import open_store
from thalweg.shared.errors import Unavailable
from thalweg.shared.logs import configure_logs, log
from thalweg.shared.settings import Settings
from thalweg.shared.store.database import new_id
from thalweg.shared.store.stores import Store
from thalweg.worker.main import run_worker


def work(settings: Settings, supervised_as: str | None, quiet: bool) -> None:
    configure_logs(quiet)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # as a container's first process, it would be ignored
    store, alive = open_store(settings), settings.in_home("worker.alive")
    if not supervised_as:
        _migrate_patiently(store)
        run_worker(store, new_id("worker"), alive.touch)
        return
    supervisor = os.dup(sys.stdout.fileno())
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), sys.stdout.fileno())

    def tell_supervisor() -> None:
        try:
            os.write(supervisor, b".")
        except BrokenPipeError:  # it was killed, and leaves no orphans
            os.kill(os.getpid(), signal.SIGTERM)

    run_worker(store, supervised_as, tell_supervisor)


def _migrate_patiently(store: Store) -> None:
    while True:
        try:
            store.database.migrate()
            return
        except Unavailable as error:
            log.warning("outage", cause=repr(error.__cause__))
            time.sleep(1)
