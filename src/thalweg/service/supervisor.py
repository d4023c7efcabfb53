"""Keeps a number of worker processes alive."""

import contextlib
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field

from thalweg.shared.ids import new_id

_START_SECONDS = 120
_STOP_SECONDS = 10
_HEAD_START_SECONDS = 2


@dataclass
class _Child:
    """A worker writes to its standard output at every beat, and stops when that pipe breaks."""

    id: str
    process: subprocess.Popen[bytes]
    started_at: float = field(default_factory=time.monotonic)
    heard_at: float | None = None


class Supervisor:
    def __init__(self, count: int, transient: bool) -> None:
        """A client waits for a `transient` service, so at first it starts only the one worker that is needed."""
        self.count, self.transient = count, transient
        self._children = [self._spawn() for _ in range(min(count, 1) if transient else count)]
        self._all_at = time.monotonic() + _HEAD_START_SECONDS

    def _spawn(self) -> _Child:
        id = new_id("worker")
        command = [sys.executable, "-P", "-m", "thalweg.service", "worker", id, *["quiet"] * self.transient]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        assert process.stdout is not None
        os.set_blocking(process.stdout.fileno(), False)
        return _Child(id, process)

    def let_work(self) -> None:
        """Tell new workers that the database is ready. They wait for this byte after their imports."""
        for child in self._children:
            if (go := child.process.stdin) and not go.closed:
                with go, contextlib.suppress(BrokenPipeError):
                    go.write(b".")

    def replace_dead(self, silent_seconds: float) -> dict[str, int]:
        """Replace the workers that have exited or gone silent. Return their ids and exit statuses."""
        dead = {}
        for place, child in enumerate(self._children):
            assert child.process.stdout is not None
            if child.process.stdout.read(4096):
                child.heard_at = time.monotonic()
            patience = _START_SECONDS if child.heard_at is None else silent_seconds
            if time.monotonic() > (child.heard_at or child.started_at) + patience:
                child.process.kill()  # It is frozen, and may hold the database's lock.
            if child.process.poll() is not None and time.monotonic() > child.started_at + 1:
                child.process.stdout.close()
                dead[child.id] = child.process.returncode
                self._children[place] = self._spawn()
        while len(self._children) < self.count and time.monotonic() > self._all_at:
            self._children.append(self._spawn())
        self.let_work()
        return dead

    def close(self) -> None:
        for child in self._children:
            child.process.terminate()
        for child in self._children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(_STOP_SECONDS)
            child.process.kill()
