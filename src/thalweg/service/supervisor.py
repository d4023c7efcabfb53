"""Keeps a number of worker processes alive."""

import contextlib
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field

from thalweg.shared.logs import log
from thalweg.shared.settings import Settings
from thalweg.shared.store.database import new_id

_START_SECONDS = 120
_STOP_SECONDS = 10


@dataclass
class _Child:
    """A worker writes to its standard output at every beat, and stops when that pipe breaks."""

    id: str
    process: subprocess.Popen[bytes]
    started_at: float = field(default_factory=time.monotonic)
    heard_at: float | None = None


class Supervisor:
    def __init__(self, settings: Settings, count: int, quiet: bool) -> None:
        self.settings, self.quiet = settings, quiet
        self._children = [self._spawn() for _ in range(count)]

    def _spawn(self) -> _Child:
        id = new_id("worker")
        options = ["--home", str(self.settings.home), "--threads", str(self.settings.threads), "--supervised-as", id]
        command = [sys.executable, "-P", "-m", "thalweg", "worker", *options, *["--quiet"] * self.quiet]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, bufsize=0)
        assert process.stdout is not None
        os.set_blocking(process.stdout.fileno(), False)
        return _Child(id, process)

    def replace_dead(self) -> list[str]:
        """Gives the ids of the workers that were replaced."""
        dead = []
        for place, child in enumerate(self._children):
            assert child.process.stdout is not None
            if child.process.stdout.read(4096):
                child.heard_at = time.monotonic()
            patience = _START_SECONDS if child.heard_at is None else 3 * self.settings.lease_seconds
            if time.monotonic() > (child.heard_at or child.started_at) + patience:
                child.process.kill()  # frozen, perhaps with the database locked
            if child.process.poll() is not None and time.monotonic() > child.started_at + 1:
                log.warning("worker_died", worker=child.id, exit_status=child.process.returncode)
                child.process.stdout.close()
                dead.append(child.id)
                self._children[place] = self._spawn()
        return dead

    def stop(self) -> None:
        for child in self._children:
            child.process.terminate()
        for child in self._children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(_STOP_SECONDS)
            child.process.kill()
