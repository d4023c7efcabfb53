"""The embedded service reads a client's large file where it is."""

import os
import threading

import pytest

from tests.deployments import Service, until
from thalweg import Client, Failed
from thalweg.shared import local_files

ROWS = 1_200_000


def large(path):
    path.write_bytes(b"x,y\n" + b"1.5,4.5\n2.5,7.5\n0.5,1.5\n" * (ROWS // 3))
    return path


def links(service):
    return [path for path in service.home.rglob("*") if path.is_symlink()]


@pytest.fixture
def idle(tmp_path):
    with Service(tmp_path / "idle", workers=0) as service, Client(home=service.home) as client:
        yield service, client


def test_a_linked_file_or_folder_is_stored_whole_and_left_alone(service, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    path, _ = large(folder / "a.csv"), (folder / "b.csv").write_text("x,y\n1,3\n")
    with Client(home=service.home) as client:
        assert client.upload(folder).rows == ROWS + 1
        dataset = client.upload(path)
        until(lambda: not links(service))
        assert path.read_bytes().count(b"\n") == ROWS + 1
        path.unlink()
        assert client.fit(dataset, target="y").coefficients["x"] == pytest.approx(3)


@pytest.mark.parametrize("change", [os.unlink, lambda path: os.truncate(path, 4 + 8 * 1000)])
def test_a_file_that_changes_before_it_is_read_gives_no_table(idle, tmp_path, change):
    (service, client), path = idle, large(tmp_path / "t.csv")

    def meddle():
        until(lambda: list(service.client.datasets()))
        change(path)
        service.add_workers(1)

    (meddler := threading.Thread(target=meddle)).start()
    with pytest.raises(Failed) as raised:
        client.upload(path)
    meddler.join()
    assert raised.value.code == "file_changed"


def test_a_job_that_is_not_waited_for_has_its_own_copy(idle, tmp_path):
    (service, client), path = idle, large(tmp_path / "t.csv")
    job = client.submit(path, target="y")
    path.unlink()
    service.add_workers(1)
    assert job.result().coefficients["x"] == pytest.approx(3)


def test_a_request_alone_reaches_no_local_file(http, tmp_path):
    path = large(tmp_path / "t.csv")
    with local_files.linking(tmp_path / "another home", path) as link:
        assert http.post("/v1/datasets", params={"loan": link}).json()["code"] == "cannot_borrow"
        for name in (str(path), str(tmp_path / "another home" / "loans" / link)):
            assert http.post("/v1/datasets", params={"loan": name}).status_code == 422


def test_a_service_whose_workers_may_be_elsewhere_is_sent_the_file(tmp_path):
    with Service(tmp_path, 1, storage_url=str(tmp_path / "volume")) as service, Client(home=service.home) as client:
        with local_files.linking(service.home, path := large(tmp_path / "t.csv")) as link:
            assert service.http.post("/v1/datasets", params={"loan": link}).json()["code"] == "cannot_borrow"
        assert client.upload(path).rows == ROWS


def test_a_linked_file_that_is_wrong_fails_its_job(service, tmp_path):
    (path := large(tmp_path / "t.csv")).write_bytes(path.read_bytes() + b"1\n")
    with Client(home=service.home) as client, pytest.raises(Failed, match=f"Row {ROWS + 2} of the file"):
        client.fit(path, target="y")
