"""One worker process: when woken, it claims work until none is left, and all the while it shows that it lives."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

import structlog

from thalweg.shared.errors import StorageFull, ThalwegError, Unavailable
from thalweg.shared.logs import log
from thalweg.shared.shards.rounds import mapped
from thalweg.shared.store.db import datasets
from thalweg.shared.store.scheduler import tasks, workers
from thalweg.shared.store.scheduler.reconciler import beat_seconds
from thalweg.shared.store.store import Store
from thalweg.worker.rounds.exchange import LEAD, Exchange, connect
from thalweg.worker.rounds.helper import assist
from thalweg.worker.rounds.lead import Coordinator
from thalweg.worker.rounds.threads import Threads
from thalweg.worker.runtime.lease import Interrupted, Lease
from thalweg.worker.runtime.memory import return_freed_memory
from thalweg.worker.tasks.evaluate import evaluate_model
from thalweg.worker.tasks.fit import fit_job
from thalweg.worker.tasks.ingest import ingest_dataset
from thalweg.worker.tasks.predict import predict_dataset
from thalweg.worker.tasks.surface import map_surface
from thalweg.worker.tasks.sweep import advance_sweep

_TASKS = {
    "ingest": ingest_dataset,
    "predict": predict_dataset,
    "evaluate": evaluate_model,
    "surface": map_surface,
    "sweep": advance_sweep,
    "fit": fit_job,
}
_FREED_IDLE_SECONDS = 2
_MAPPED_IDLE_SECONDS = 60  # a mapped shard keeps its disk space, even once it is deleted


class ClaimLoop:
    def __init__(self, store: Store, id: str) -> None:
        self.store, self.id = store, id
        self.stopping = threading.Event()
        self.has_failed = False  # it stops, and was not asked to
        self.busy = threading.Lock()
        self._threads = Threads(store.settings.threads, store.blobs)
        self._server = connect(store.settings.broker_url) if store.settings.broker_url else None
        self._doing: tuple[str, Lease] | None = None
        self._idle_since = time.monotonic()

    def work(self) -> None:
        with self.busy:
            try:
                while not self.stopping.is_set() and (self._lead() or self._help()):
                    pass
            except (Unavailable, StorageFull) as error:
                # Not the job's fault. Its task stays in our name, and we claim it again when we can.
                log.warning("outage", cause=repr(error.__cause__ or error))
                self.stopping.wait(beat_seconds(self.store))
            self._idle_since = time.monotonic()

    def stop(self) -> None:
        self.stopping.set()
        if doing := self._doing:
            doing[1].interrupted = True

    def _lead(self) -> bool:
        if not (claim := tasks.claim(self.store, self.id)):
            return False
        with self._holding(claim.kind, claim) as lease, contextlib.suppress(tasks.LeaseLost):
            log.info("started", attempt=claim.attempt)
            coordinator = Coordinator(
                self.store, lease, self._threads, Exchange(self._server, claim, LEAD) if self._server else None
            )
            try:
                with contextlib.closing(coordinator):
                    _TASKS[claim.kind](coordinator)
            except (Unavailable, tasks.LeaseLost):
                raise
            except Interrupted:
                with tasks.fenced(self.store, claim) as connection:
                    tasks.release(connection, claim.holds, died=False)
            except Exception as error:
                self._fail(claim, error)
            log.info("ended")
        return True

    def _fail(self, claim: tasks.Claim, error: Exception) -> None:
        if isinstance(error, ThalwegError):
            cause = {"code": error.code, "message": error.message}
        elif isinstance(error, MemoryError):
            cause = {"code": "out_of_memory", "message": "The worker ran out of memory. Use fewer features."}
        else:
            cause = {
                "code": "internal_error",
                "message": f"A fault in Thalweg ({type(error).__name__}); the worker's log has more.",
            }
        with tasks.fenced(self.store, claim) as connection:
            tasks.end(connection, claim.kind, claim.subject, "failed", error=cause)
            uploads = datasets.drop_uploads(connection, claim.subject)
        self.store.discard(uploads)
        log.warning("failed", code=cause["code"], exc_info=None if isinstance(error, ThalwegError) else error)

    def _help(self) -> bool:
        if not (self._server and (lead := tasks.find_lead(self.store))):
            return False
        with self._holding("assist", lead) as lease:
            try:
                assist(self.store, lease, self._threads, Exchange(self._server, lead, self.id))
            except Unavailable:
                raise
            except Exception as error:  # the lead does the same units, and reports what is wrong with them
                log.warning("assist_failed", cause=repr(error))
                self.stopping.wait(beat_seconds(self.store))
        return True

    @contextlib.contextmanager
    def _holding(self, activity: str, claim: tasks.Claim) -> Iterator[Lease]:
        lease = Lease(claim)
        self._doing = activity, lease
        lease.interrupted = self.stopping.is_set()
        subject = {"job" if claim.kind == "fit" else "subject": claim.subject}
        try:
            with structlog.contextvars.bound_contextvars(worker=self.id, activity=activity, **subject):
                yield lease
        finally:
            self._doing = None

    def beat(self) -> None:
        """Renew the lease, report, and send the message that a waiting task may have lost."""
        activity, lease = self._doing or ("idle", None)
        if lease and time.monotonic() > lease.moved_at + self.store.settings.stall_seconds:
            log.error("stalled", subject=lease.claim.subject)
            os._exit(1)  # a thread that is stuck cannot be stopped in any other way
        if lease and activity != "assist":
            try:
                tasks.renew(self.store, lease.claim)
            except tasks.LeaseLost:
                lease.lost = True
        workers.report(self.store, self.id, activity, lease.claim.subject if lease else None)
        if self.busy.locked():
            return
        if tasks.is_work_waiting(self.store, self.id) or (self._server and tasks.find_lead(self.store)):
            self.store.queue.wake()
        elif (idle := time.monotonic() - self._idle_since) > _MAPPED_IDLE_SECONDS and self.busy.acquire(blocking=False):
            mapped.clear()
            self.busy.release()
        elif idle > _FREED_IDLE_SECONDS:
            return_freed_memory()
