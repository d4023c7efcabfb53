"""The database, the blobs and the queue of one deployment."""

import contextlib
import secrets
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa

from thalweg.shared.errors import Unavailable
from thalweg.shared.settings import Settings
from thalweg.shared.store.blobs.base import Blobs
from thalweg.shared.store.blobs.folder import FolderBlobs
from thalweg.shared.store.db import schema
from thalweg.shared.store.db.database import Database
from thalweg.shared.store.db.outbox import Outbox
from thalweg.shared.store.scheduler.monitoring import Monitoring
from thalweg.shared.store.scheduler.queue import Queue


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings, self._deliver)
        self.queue = Queue(settings)
        # No monitor can connect to the embedded service's folder of messages, so it gets no events.
        self.monitoring = Monitoring(self.queue.app, enabled=bool(settings.broker_url))
        self.blobs = _open_blobs(settings)

    def _deliver(self, outbox: Outbox) -> None:
        self.queue.send(outbox.messages)
        self.monitoring.publish(outbox.events)

    @cached_property
    def installation(self) -> str:
        """This database's id. Every folder's name begins with it, so that the janitor spares other databases' blobs."""
        with self.database.reading() as connection:
            return str(connection.execute(sa.select(schema.installation.c.id)).scalar_one())

    def new_folder(self, kind: str, owner: str = "") -> str:
        """Return a unique name for a folder. The janitor spares it for as long as the task `owner` exists."""
        return f"{self.installation}.{kind}.{owner}.{secrets.token_hex(8)}"

    @contextlib.contextmanager
    def filling(self, kind: str, owner: str = "") -> Iterator[str]:
        """Yield a new folder, and remove it if the block fails.

        After an outage it is left to the janitor, because the commit that refers to it may have gone through.
        """
        folder = self.new_folder(kind, owner)
        try:
            yield folder
        except Unavailable:
            raise
        except BaseException:
            self.discard([folder])
            raise

    def discard(self, folders: Iterable[str | None]) -> None:
        """Remove folders that no row refers to any more. After an outage, the janitor removes what is left."""
        with contextlib.suppress(Unavailable):
            for folder in filter(None, folders):
                self.blobs.remove(folder)


def _open_blobs(settings: Settings) -> Blobs:
    url = settings.storage_url
    if url and url.startswith("s3://"):
        from thalweg.shared.store.blobs.bucket import BucketBlobs

        return BucketBlobs(url, settings.in_home("cache"), settings.cache_size)
    return FolderBlobs(Path(url.removeprefix("file://")) if url else settings.in_home("blobs"))
