"""What a transaction has to tell the broker. It is sent after the commit, and dropped after a rollback."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from thalweg.shared.spec.status import TaskKind

_KEY = "outbox"


class Message(NamedTuple):
    """A Celery message: it asks a worker to run a task of this kind on this subject."""

    kind: TaskKind
    subject: str


class MonitorEvent(NamedTuple):
    """An event for Celery's monitors, such as `task-started`."""

    type: str
    worker: str
    fields: dict[str, Any]


@dataclass
class Outbox:
    messages: list[Message] = field(default_factory=list)
    events: list[MonitorEvent] = field(default_factory=list)

    def attach(self, connection: sa.Connection) -> None:
        connection.info[_KEY] = self

    @staticmethod
    def of(connection: sa.Connection) -> "Outbox":
        """Return the outbox of a transaction that `Database.writing` opened."""
        outbox: Outbox = connection.info[_KEY]
        return outbox
