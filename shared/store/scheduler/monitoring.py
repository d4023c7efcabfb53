"""Events for Celery's monitors, such as Flower and `celery events`. Each attempt at a task is one Celery task there.

Celery's built-in events describe messages, and would mislead: a stale message would show as work that succeeded, and
work that was claimed from the database would not show. They would also be late, because the solo pool sends none
while a task runs. So these events follow the claims in the database, and a thread of their own sends them.
"""

import contextlib
import queue
import threading
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from celery import Celery

from thalweg.shared.spec.status import TaskKind
from thalweg.shared.store.db.outbox import MonitorEvent

_MAX_UNSENT = 1000
_RETRY_SECONDS = 1


class Attempt(NamedTuple):
    """One worker's attempt at a task. The methods build the events that tell its story."""

    id: str
    worker: str

    def started(self, kind: TaskKind, subject: str) -> list[MonitorEvent]:
        received = self._event("received", name=kind.celery_name, args=repr([subject]), kwargs="{}")
        return [received, self._event("started")]

    def succeeded(self, result: str, seconds: float) -> MonitorEvent:
        return self._event("succeeded", result=result, runtime=seconds)

    def failed(self, code: str) -> MonitorEvent:
        return self._event("failed", exception=code)

    def handed_back(self, reason: str) -> MonitorEvent:
        return self._event("retried", exception=reason)

    def cancelled(self) -> MonitorEvent:
        return self._event("revoked")

    def _event(self, what: str, **fields: Any) -> MonitorEvent:
        return MonitorEvent(f"task-{what}", self.worker, {"uuid": self.id, "timestamp": time.time(), **fields})


class Monitoring:
    """Publishes events without ever making the caller wait. Redis stores none: a monitor sees them live or never."""

    def __init__(self, app: Celery, *, enabled: bool) -> None:
        self._app, self._enabled = app, enabled
        self._unsent: queue.Queue[MonitorEvent | threading.Event] = queue.Queue(_MAX_UNSENT)
        self._first_use = threading.Lock()

    def publish(self, events: Iterable[MonitorEvent]) -> None:
        for event in events:
            self._enqueue(event)

    def flush(self, seconds: float) -> None:
        """Wait up to `seconds` for the events so far to be sent. Call it before the process exits."""
        if self._enabled:
            self._enqueue(sent := threading.Event())
            sent.wait(seconds)

    def _enqueue(self, item: MonitorEvent | threading.Event) -> None:
        if not self._enabled:
            return
        if self._first_use.acquire(blocking=False):
            threading.Thread(target=self._keep_sending, daemon=True).start()
        with contextlib.suppress(queue.Full):
            self._unsent.put_nowait(item)

    def _keep_sending(self) -> None:
        while True:
            # An event that fails is dropped. An outage is not logged here, because Celery's consumer logs it.
            with contextlib.suppress(Exception), self._app.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
                self._send_over(connection)
            time.sleep(_RETRY_SECONDS)

    def _send_over(self, connection: Any) -> None:
        dispatcher = self._app.events.Dispatcher(connection, buffer_while_offline=False)
        while True:
            if isinstance(item := self._unsent.get(), threading.Event):
                item.set()
            else:
                dispatcher.hostname = item.worker  # The end of a dead worker's attempt is sent by another process.
                dispatcher.send(item.type, **item.fields)
