"""A kombu transport over a folder, for the embedded deployment.

kombu's own transport lets a reader take a message that is half written. Here a message is written, then
renamed into the queue, and belongs to the one reader that manages to unlink it.
"""

import contextlib
import os
import secrets
import time
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import virtual
from kombu.utils import json


class Channel(virtual.Channel):  # type: ignore[misc]
    def _folder(self, queue: str) -> Path:
        return Path(self.connection.client.transport_options["folder"], queue)

    def _messages(self, queue: str) -> list[str]:
        """List the queue's files, oldest first. Idle workers do this all the time, so it builds no paths."""
        return sorted(name for name in os.listdir(self._folder(queue)) if name.endswith(".json"))  # noqa: PTH208

    def _new_queue(self, queue: str, **_: Any) -> None:
        self._folder(queue).mkdir(parents=True, exist_ok=True)

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        partial = self._folder(queue) / f"{time.time_ns()}-{secrets.token_hex(4)}"
        partial.write_text(json.dumps(message))
        partial.rename(partial.with_suffix(".json"))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for name in self._messages(queue):
            path = self._folder(queue) / name
            # Messages are not synced, so a power cut can leave an empty one. A poll finds its task.
            with contextlib.suppress(FileNotFoundError, ValueError):
                text = path.read_text()
                path.unlink()
                return json.loads(text)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self._messages(queue))


class Transport(virtual.Transport):  # type: ignore[misc]
    Channel = Channel
    driver_type = driver_name = "folder"
    polling_interval = 0.008
