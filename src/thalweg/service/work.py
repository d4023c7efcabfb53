"""`thalweg worker`, and the workers of `thalweg serve`."""

import os
import signal
import sys
import time
from collections.abc import Callable

from thalweg.service import process
from thalweg.shared.errors import Unavailable
from thalweg.shared.ids import new_id
from thalweg.shared.spec.status import ALL_QUEUES, QueueName


def work(queues: tuple[QueueName, ...], **settings: object) -> None:
    process.prepare(**settings)
    _run(new_id("worker"), queues, quiet=False, tell_supervisor=None)


def work_supervised(id: str, quiet: bool) -> None:
    process.prepare()
    supervisor = os.dup(sys.stdout.fileno())
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), sys.stdout.fileno())

    def tell_supervisor() -> None:
        try:
            os.write(supervisor, b".")
        except BrokenPipeError:  # The supervisor was killed, and its workers must not outlive it.
            os.kill(os.getpid(), signal.SIGTERM)

    _run(id, ALL_QUEUES, quiet, tell_supervisor)


def _run(id: str, queues: tuple[QueueName, ...], quiet: bool, tell_supervisor: Callable[[], None] | None) -> None:
    process.keep_kernels_outside_the_package()
    from thalweg.shared.logs import configure_logs, log
    from thalweg.shared.settings import Settings
    from thalweg.shared.store.store import Store
    from thalweg.worker.runtime.main import run_worker

    if tell_supervisor and not sys.stdin.read(1):  # the supervisor gave up before its database was ready
        return
    configure_logs(quiet)
    store = Store(Settings.load())
    while not tell_supervisor:
        try:
            store.database.migrate()
            break
        except Unavailable as error:
            log.warning("outage", cause=repr(error.__cause__))
            time.sleep(1)
    run_worker(
        store,
        id,
        queues,
        tell_supervisor or store.settings.in_home("worker.alive").touch,
        on_ready=process.finish_starting,
    )


def compile_kernels() -> None:
    process.keep_kernels_outside_the_package()
    import thalweg.worker.runtime.claim_loop  # noqa: F401 (it imports every kernel)
    from thalweg.shared.learn.kernels.compiling import compile_all

    compile_all()
