"""Starts a worker: Celery's solo pool, since the kernels' threads and Arrow do not survive a fork."""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable

import numpy as np
from celery import signals
from celery.exceptions import SecurityWarning
from threadpoolctl import threadpool_limits

from thalweg.shared.errors import StorageFull, Unavailable
from thalweg.shared.features import kernels
from thalweg.shared.learn.kernels.compiling import compiled
from thalweg.shared.logs import log
from thalweg.shared.store.scheduler import tasks
from thalweg.shared.store.scheduler.queue import WAKE
from thalweg.shared.store.scheduler.reconciler import beat_seconds, reconcile
from thalweg.shared.store.store import Store
from thalweg.worker.runtime.claim_loop import ClaimLoop
from thalweg.worker.runtime.memory import keep_freed_memory

_HAND_BACK_SECONDS = 8


def run_worker(store: Store, id: str, on_beat: Callable[[], object], on_ready: Callable[[], None]) -> None:
    loop = ClaimLoop(store, id)
    threadpool_limits(1)  # BLAS rounds differently on more threads, and ours already fill the cores
    keep_freed_memory()
    app = store.queue.app

    def wake() -> None:
        loop.work()

    app.task(wake, name=WAKE, shared=False)
    warnings.filterwarnings("ignore", category=SecurityWarning)  # about root and pickle, and we accept only JSON
    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.worker_shutting_down.connect(lambda **_: loop.stop(), weak=False)
    threading.Thread(target=reconcile, args=(store, loop.stopping), daemon=True).start()
    beating = threading.Thread(target=_keep_beating, args=(loop, on_beat), daemon=True)
    beating.start()
    log.info("worker_started", worker=id, threads=store.settings.threads)
    quiet = {"quiet": True, "without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    try:
        worker = app.Worker(pool_cls="solo", concurrency=1, hostname=id, **quiet)
        threading.Thread(target=_warm_up, args=(on_ready,), daemon=True).start()
        worker.start()
    except Exception:
        log.exception("celery_failed")
    loop.has_failed = not loop.stopping.is_set()
    loop.stop()
    beating.join()  # it ends the process


def _warm_up(on_ready: Callable[[], None]) -> None:
    """The first kernel takes numba long to load, and every fit begins with this one."""
    try:
        compiled(kernels.measure, np.dtype(float))
    finally:
        on_ready()


def _keep_beating(loop: ClaimLoop, on_beat: Callable[[], object]) -> None:
    while not loop.stopping.is_set():
        on_beat()
        try:
            loop.beat()
        except (Unavailable, StorageFull) as error:
            log.warning("outage", cause=repr(error.__cause__))
        except Exception:
            log.exception("beat_failed")
        loop.stopping.wait(beat_seconds(loop.store))
    # Celery would take seconds more to notice, or for ever while its broker is down.
    loop.busy.acquire(timeout=_HAND_BACK_SECONDS)
    with contextlib.suppress(Exception):
        tasks.release_worker(loop.store, loop.id, died=False)
    os._exit(loop.has_failed)
