"""The service on a home folder: found, or else started for as long as any client needs it."""

import fcntl
import subprocess
import sys
import threading
import time

from thalweg.shared import home
from thalweg.shared.errors import Unavailable
from thalweg.shared.settings import Settings

_START_SECONDS = 120


class Embedded:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._presence = home.open_lock(settings, home.CLIENTS)
        fcntl.flock(self._presence, fcntl.LOCK_SH)

    def url(self, port: int = 0) -> str:
        deadline, started = time.monotonic() + _START_SECONDS, None
        while not (url := home.service_url(self.settings)):
            if url is None and started is None:
                started = self._start(port)
            elif (url is None and started and started.poll() is not None) or time.monotonic() > deadline:
                log = self.settings.in_home("service.log")
                cause = log.read_text(errors="replace").strip().rpartition("\n")[2] if log.exists() else ""
                raise Unavailable("no_service", f"The service did not start; see {log}. {cause}")
            time.sleep(0.02)
        return url

    def _start(self, port: int) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", "thalweg", "serve", "--transient", "--port", str(port)]
        with self.settings.in_home("service.log").open("wb") as log:
            # In a session of its own: Ctrl-C on this client must not take it from the others.
            process = subprocess.Popen(
                [*command, "--home", str(self.settings.home)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        threading.Thread(target=process.wait, daemon=True).start()
        return process

    def close(self) -> None:
        self._presence.close()
