"""The servers that tests start end with the test run, however it is interrupted."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.deployments import answers, environment, is_alive, missing_programs, until
from tests.watchdog import start_watched

ROOT = Path(__file__).parents[2]
# It never closes its servers, as when a run is interrupted in the middle of a set-up.
ENDLESS_TEST = """
import json, pathlib, time
from concurrent.futures import ThreadPoolExecutor
from tests import deployments

def test_endless():
    here = pathlib.Path.cwd()
    with ThreadPoolExecutor(4) as pool:  # These threads end before the servers do.
        starting = [
            pool.submit(deployments.Service, here, workers=1),
            pool.submit(deployments.PostgreSQL),
            pool.submit(deployments.Redis, here),
            pool.submit(deployments.S3, here),
        ]
    service, *others = [started.result() for started in starting]
    pids = [service.api.pid, *(server.process.pid for server in others)]
    found = {"url": service.url, "pids": pids, "database": str(others[0].process.log.parent)}
    (here / "partial").write_text(json.dumps(found))
    (here / "partial").rename(here / "started.json")
    time.sleep(600)
"""


@pytest.mark.skipif(bool(missing_programs()), reason="needs the server programs of PostgreSQL and Redis")
@pytest.mark.parametrize("options", [[], ["--numprocesses", "1"]], ids=["alone", "xdist"])
@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda sent: sent.name)
def test_no_server_outlives_an_interrupted_run(tmp_path, interruption, options):
    (tmp_path / "test_endless.py").write_text(ENDLESS_TEST)
    started, log = tmp_path / "started.json", tmp_path / "pytest.log"
    with contextlib.ExitStack() as cleanup:
        run = start_watched(
            [sys.executable, "-m", "pytest", *options],
            cwd=tmp_path,
            env=environment(PYTHONPATH=ROOT),
            stdout=cleanup.enter_context(log.open("wb")),
            stderr=subprocess.STDOUT,
        )
        cleanup.callback(run.wait)
        cleanup.callback(run.kill)
        until(lambda: started.exists() or run.poll() is not None, 200)
        assert started.exists(), log.read_text()
        found = json.loads(started.read_text())
        cleanup.callback(shutil.rmtree, found["database"], ignore_errors=True)
        everyone = psutil.Process(run.pid).children(recursive=True)
        cleanup.callback(kill_all, everyone)
        servers = [psutil.Process(pid) for pid in found["pids"]]
        assert all(map(is_alive, servers)) and answers(f"{found['url']}/healthz")

        for frozen in [*servers[:3], servers[0].children()[0], servers[1].children()[0]]:
            frozen.suspend()
        # A terminal sends Ctrl-C to the whole process group.
        (os.killpg if interruption == signal.SIGINT else os.kill)(run.pid, interruption)
        until(lambda: not any(map(is_alive, everyone)), 90, "every process of the run to end")


def kill_all(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
