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

from thalweg.shared.data import kernels
from thalweg.shared.errors import StorageFull, Unavailable
from thalweg.shared.learn.compiling import compiled
from thalweg.shared.logs import log
from thalweg.shared.store import tasks
from thalweg.shared.store.queue import WAKE
from thalweg.shared.store.reconciler import beat_seconds, reconcile
from thalweg.shared.store.stores import Store
from thalweg.worker.memory import keep_freed_memory
from thalweg.worker.slot import Slot

_HAND_BACK_SECONDS = 8


def run_worker(store: Store, id: str, on_beat: Callable[[], object], on_ready: Callable[[], None]) -> None:
    slot = Slot(store, id)
    threadpool_limits(1)  # BLAS rounds differently on more threads, and ours already fill the cores
    keep_freed_memory()
    app = store.queue.app

    def wake() -> None:
        slot.work()

    app.task(wake, name=WAKE, shared=False)
    warnings.filterwarnings("ignore", category=SecurityWarning)  # about root and pickle, and we accept only JSON
    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.worker_shutting_down.connect(lambda **_: slot.stop(), weak=False)
    threading.Thread(target=reconcile, args=(store, slot.stopping), daemon=True).start()
    beating = threading.Thread(target=_keep_beating, args=(slot, on_beat), daemon=True)
    beating.start()
    log.info("worker_started", worker=id, threads=store.settings.threads)
    quiet = {"quiet": True, "without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    try:
        worker = app.Worker(pool_cls="solo", concurrency=1, hostname=id, **quiet)
        threading.Thread(target=_warm_up, args=(on_ready,), daemon=True).start()
        worker.start()
    except Exception:
        log.exception("celery_failed")
    slot.has_failed = not slot.stopping.is_set()
    slot.stop()
    beating.join()  # it ends the process


def _warm_up(on_ready: Callable[[], None]) -> None:
    """The first kernel takes numba long to load, and every fit begins with this one."""
    try:
        compiled(kernels.measure, np.dtype(float))
    finally:
        on_ready()


def _keep_beating(slot: Slot, on_beat: Callable[[], object]) -> None:
    while not slot.stopping.is_set():
        on_beat()
        try:
            slot.beat()
        except (Unavailable, StorageFull) as error:
            log.warning("outage", cause=repr(error.__cause__))
        except Exception:
            log.exception("beat_failed")
        slot.stopping.wait(beat_seconds(slot.store))
    # Celery would take seconds more to notice, or for ever while its broker is down.
    slot.busy.acquire(timeout=_HAND_BACK_SECONDS)
    with contextlib.suppress(Exception):
        tasks.release_worker(slot.store, slot.id, died=False)
    os._exit(slot.has_failed)
