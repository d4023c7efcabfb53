"""The embedded deployment, with its processes killed."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.deployments import Service, is_alive, until
from tests.tables import EVENT, await_step, fitted, mixed, outcome, trace
from thalweg.shared.store.db import jobs
from thalweg.shared.store.store import Store

JOB = {**EVENT, "optimizer": {"name": "sgd"}, "stop": {"tolerance": 0, "max_epochs": 600}}


@pytest.fixture(scope="module")
def table():
    return mixed(200_000)


@pytest.fixture(scope="module")
def undisturbed(service, table):
    return outcome(service.client.submit(table, **JOB))


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("fragile"), lease_seconds=2, checkpoint_seconds=0.2) as running:
        yield running


def kill_worker(service, job):
    os.kill(until(lambda: service.pids("fit", job.id))[0], signal.SIGKILL)


def kill_everything(service, job):
    service.api.restart()


def kill_the_supervisor_alone(service, job):
    family = service.api.family()
    service.api.popen.kill()
    service.api.popen.wait()
    until(lambda: not any(map(is_alive, family)), what="the workers to leave")
    service.api.start()


def press_ctrl_c(service, job):
    family = service.api.family()
    os.killpg(service.api.pid, signal.SIGINT)
    assert service.api.popen.wait(30) == 0 and not any(map(is_alive, family))
    service.api.start()


def freeze_worker(service, job):
    frozen = psutil.Process(until(lambda: service.pids("fit", job.id))[0])
    frozen.suspend()
    until(lambda: not is_alive(frozen), what="the supervisor to kill it")


@pytest.mark.parametrize(
    "fault", [kill_worker, kill_everything, kill_the_supervisor_alone, press_ctrl_c, freeze_worker]
)
def test_a_job_goes_on_from_its_checkpoint_to_the_same_bits(fragile, table, undisturbed, fault):
    store = Store(fragile.own_settings())
    job = fragile.client.submit(table, **JOB)
    with ThreadPoolExecutor(1) as pool:
        polled = pool.submit(lambda: list(fragile.client.job(job.id).follow()))
        await_step(job, 50)
        until(lambda: jobs.row(store, job.id)["folder"])
        fault(fragile, job)
        assert outcome(job) == undisturbed
        assert trace(polled.result()) == undisturbed[1]
    assert '"attempt": 2, "event": "started"' in "".join(
        line for line in fragile.api.log.read_text().splitlines() if job.id in line
    )
    assert "Traceback" not in fragile.api.log.read_text()
    store.database.engine.dispose()


def test_shards_that_a_backup_left_out_are_made_again(fragile):
    dataset = fragile.client.upload(mixed(200))
    before = fitted(fragile.client, dataset, **EVENT)[1].coefficients
    for folder in [*fragile.home.glob("blobs/*.shards.*"), *fragile.home.glob("blobs/*.survey.*")]:
        shutil.rmtree(folder)
    assert fitted(fragile.client, dataset, **EVENT)[1].coefficients == before


def test_a_dataset_expires(fragile):
    kept, expiring = (fragile.client.upload(mixed(10), expires_in=3600), fragile.client.upload(mixed(10), expires_in=1))
    until(lambda: expiring.id not in {dataset.id for dataset in fragile.client.datasets()})
    assert fragile.client.dataset(kept.id).status == "ready"


def test_a_full_disk_fails_the_job_and_harms_nothing_stored(tmp_path, table):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=13m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        with Service(tmp_path, workers=1, storage_url=str(disk)) as service:
            dataset = service.client.upload(table.head(130_000))
            model = fitted(service.client, table.head(100), **EVENT)[1]
            until(lambda: not [*disk.glob("*.upload.*")])
            subprocess.run(["mount", "-o", f"remount,size={shutil.disk_usage(disk).used + 2**20}", disk], check=True)
            job = service.client.submit(dataset, **EVENT).wait()
            assert (job.status, job.error.code) == ("failed", "disk_full")
            assert service.http.post("/v1/datasets", content=b"1\n" * 10_000_000).status_code == 507
            assert len(model.predict(table.head(3)).predictions) == 3
            assert not [*disk.glob("*.pieces.*"), *disk.glob("*.upload.*"), *disk.glob("*/.*")]
            subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True)
            assert job.resume().wait().status == "succeeded"
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
