"""Ends the servers that a test process started, however that process ends.

The watchdog is a separate process, in a session of its own so that Ctrl-C does not reach it. It reads a pipe whose
writing end belongs to the test process. The kernel closes that end even after SIGKILL, and the watchdog then kills
every server. PR_SET_PDEATHSIG would not do: it fires when the starting thread ends, and changing the user clears it.
"""

import contextlib
import functools
import os
import select
import signal
import subprocess
import sys

import psutil

_STOP_SECONDS = 3


def start_watched(command, stop_signal=signal.SIGKILL, **options):
    """Start a command in a new session. If this process ends first, the command gets `stop_signal`, then SIGKILL."""
    # The child registers itself, and holds the pipe open until it has. So it is never running but unknown.
    register = ["/bin/sh", "-c", f'echo "$$ {stop_signal:d}" >&0 && exec "$@" </dev/null', "sh"]
    return subprocess.Popen([*register, *command], stdin=_pipe_to_watchdog(), start_new_session=True, **options)


@functools.cache
def _pipe_to_watchdog():
    reading, writing = os.pipe()
    silenced = [(os.POSIX_SPAWN_OPEN, output, os.devnull, os.O_WRONLY, 0) for output in (1, 2)]
    actions = [(os.POSIX_SPAWN_DUP2, reading, 0), *silenced]
    os.posix_spawn(sys.executable, [sys.executable, "-P", __file__], os.environ, file_actions=actions, setsid=True)
    os.close(reading)
    return writing


def _signal_group(group, number):
    """Return whether the process group still exists."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _await_the_end():
    """Return each server's process group and stop signal, once the pipe has closed."""
    servers = {}
    with open(0, "rb", buffering=0) as pipe:
        while True:
            if select.select([pipe], [], [], 1)[0]:
                if not (line := pipe.readline()):
                    return servers
                group, stop_signal = map(int, line.split())
                servers[group] = stop_signal
            # Forget the groups that have ended, because their ids may be given to other processes.
            servers = {group: number for group, number in servers.items() if _signal_group(group, 0)}


def _stop(servers):
    families = []  # PostgreSQL's children leave its process group, so descendants are listed too.
    for group, stop_signal in servers.items():
        _signal_group(group, signal.SIGSTOP)  # so that it starts no more children
        with contextlib.suppress(psutil.NoSuchProcess):
            families += [(leader := psutil.Process(group)), *leader.children(recursive=True)]
        _signal_group(group, stop_signal)
        _signal_group(group, signal.SIGCONT)
    for survivor in psutil.wait_procs(families, _STOP_SECONDS)[1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            survivor.kill()


if __name__ == "__main__":
    _stop(_await_the_end())
