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
from thalweg.shared.store.scheduler.queue import Queue


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.queue = Queue(settings)
        self.blobs = _open_blobs(settings)

    @cached_property
    def installation(self) -> str:
        """Starts each folder's name, so that a database never collects the blobs of another."""
        with self.database.reading() as connection:
            return str(connection.execute(sa.select(schema.installation.c.id)).scalar_one())

    def new_folder(self, kind: str, owner: str = "") -> str:
        """A name that no other attempt uses. While the task that is its `owner` lasts, it is not collected."""
        return f"{self.installation}.{kind}.{owner}.{secrets.token_hex(8)}"

    @contextlib.contextmanager
    def filling(self, kind: str, owner: str = "") -> Iterator[str]:
        """A new folder, which is removed if the block fails.

        After an outage it stays for the janitor, since the commit that names it may have gone through.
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
        """Remove folders that no row names any more. What an outage leaves, the janitor collects."""
        with contextlib.suppress(Unavailable):
            for folder in filter(None, folders):
                self.blobs.remove(folder)


def _open_blobs(settings: Settings) -> Blobs:
    url = settings.storage_url
    if url and url.startswith("s3://"):
        from thalweg.shared.store.blobs.bucket import BucketBlobs

        return BucketBlobs(url, settings.in_home("cache"), settings.cache_size)
    return FolderBlobs(Path(url.removeprefix("file://")) if url else settings.in_home("blobs"))
