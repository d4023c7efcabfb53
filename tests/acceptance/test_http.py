import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.deployments import until
from tests.tables import AMOUNT, await_step, fitted, mixed, outcome
from thalweg import Conflict, NotFound

DATA = {"x": [1, 2, 3, 4], "g": ["a", "b", "a", "b"], "y": [2.0, 4.5, 6.0, 8.5]}
JOB = {"data": DATA, "target": "y"}
SLOW = {**AMOUNT, "optimizer": {"name": "gd", "learning_rate": 1e-4}}
ENDLESS = {**SLOW, "stop": {"tolerance": 0, "max_steps": 10**9}}


def test_curl_alone_goes_from_a_file_to_a_prediction(service, tmp_path):
    def curl(path, *options):
        command = ["curl", "-sS", "--noproxy", "*", "--fail-with-body", service.url + path, *options]
        return json.loads(subprocess.run(command, capture_output=True, check=True, cwd=tmp_path).stdout)

    (tmp_path / "line.csv").write_text("x,y\n1,3\n2,5\n4,9\n")
    for upload in (["--data-binary", "@line.csv"], ["-F", "file=@line.csv"]):
        dataset = curl("/v1/datasets", *upload)
        job = curl("/v1/jobs", "-d", json.dumps({"dataset": dataset["id"], "target": "y"}))
        model = curl(f"/v1/jobs/{job['id']}?wait=60")["model"]
        assert curl(f"/v1/models/{model}/parameters")["coefficients"] == pytest.approx({"(intercept)": 1, "x": 2})
        assert curl(f"/v1/models/{model}/predict", "-d", '{"data": [{"x": 10}]}')["predictions"] == pytest.approx([21])
    assert dataset["name"] == "line.csv"


@pytest.mark.parametrize(
    ("body", "status", "code", "words"),
    [
        (JOB | {"target": "Y"}, 422, "unknown_column", "Did you mean 'y'?"),
        (JOB | {"taget": "y"}, 422, "invalid_request", "`taget`: unknown field; the nearest is `target`"),
        (JOB | {"model": {"loss": "sqared"}}, 422, "invalid_request", "`model.loss`"),
        (JOB | {"model": {"l2": -1}}, 422, "invalid_request", "`model.l2`: should be greater than or equal to 0"),
        (JOB | {"model": {"l2": float("nan")}}, 422, "invalid_request", "`model.l2`"),
        (JOB | {"optimizer": {"learning_rate": 0.1}}, 422, "invalid_request", "`auto` takes no `learning_rate`"),
        (JOB | {"features": ["y"]}, 422, "target_as_feature", "'y'"),
        (JOB | {"init": {"z": 1}}, 422, "unknown_coefficient", "'z'"),
        (JOB | {"model": {"loss": "logistic"}}, 422, "bad_target", "two classes"),
        (JOB | {"target": "g", "model": {"loss": "squared"}}, 422, "bad_target", "'g'"),
        (JOB | {"name": "a\0b"}, 422, "invalid_request", "`name`"),
        (JOB | {"\ud800": 1}, 422, "invalid_request", "string"),
        (JOB | {"dataset": "ds_0"}, 422, "invalid_request", "exactly one"),
        ({"data": DATA}, 422, "invalid_request", "`target` is required"),
        ({"data": {"x": [1], "y": [1, 2]}, "target": "y"}, 422, "unequal_columns", "x: 1"),
        ({"data": {"x": ["\ud800"], "y": [1]}, "target": "y"}, 422, "wrong_encoding", "Unicode"),
        ({"data": [], "target": "y"}, 422, "empty_file", "no rows"),
        ({"data": {"x": 1}, "target": "y"}, 422, "invalid_request", "`data.x`"),
        ({"dataset": "ds_0", "target": "y"}, 404, "dataset_not_found", "'ds_0'"),
        ('{"target": ', 422, "invalid_request", "not valid JSON"),
        ("[" * 100_000, 422, "over_max_json_depth", "THALWEG_MAX_JSON_DEPTH"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_job_is_refused_at_submission_and_leaves_nothing(service, http, body, status, code, words):
    def tables():
        return set((service.home / "blobs").glob("*.table.*"))

    before = tables()
    reply = http.post("/v1/jobs", content=body if isinstance(body, str) else json.dumps(body))
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
    assert reply.json()["code"] == code and words in reply.json()["detail"]
    assert tables() <= before


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v1/jobs/nothing", 404),
        ("GET", "/v1/jobs/%00/history", 404),
        ("DELETE", "/v1/models/nothing", 404),
        ("GET", "/v2", 404),
        ("PUT", "/v1/jobs", 405),
        ("GET", "/v1/jobs/any?wait=61", 422),
        ("GET", "/v1/jobs?limt=1", 422),
        ("POST", "/v1/datasets", 422),
        ("POST", "/v1/datasets?encoding=rot13", 422),
    ],
)
def test_every_error_is_a_problem(http, method, path, status):
    reply = http.request(method, path)
    assert reply.status_code == reply.json()["status"] == status


def test_a_job_on_a_file_that_cannot_be_read_ends_with_the_cause(client, http):
    dataset = http.post("/v1/datasets", content=b"a,b\n" + b"1,2\n" * 3_000_000 + b"3\n").json()
    job = client.submit(dataset=dataset["id"], target="b").wait(60)
    assert (job.status, job.error.code) == ("failed", "dataset_failed") and "Row 3000002" in job.error.message


def test_one_key_makes_one_job(http):
    def submit(body):
        return http.post("/v1/jobs", json=body, headers={"Idempotency-Key": "nightly-7"})

    with ThreadPoolExecutor(6) as pool:
        assert len({reply.json()["id"] for reply in pool.map(submit, [JOB] * 6)}) == 1
    assert submit(JOB | {"seed": 1}).json()["code"] == "key_reused"


def test_history_pages_by_step(client, http):
    job, _ = fitted(client, mixed(50), **SLOW, stop={"max_steps": 24})
    pages, after = [], -1
    while not pages or not pages[-1]["done"]:
        pages.append(http.get(f"/v1/jobs/{job.id}/history", params={"after": after, "limit": 10}).json())
        after = pages[-1]["next"]
    assert [point["step"] for page in pages for point in page["points"]] == list(range(25)) and len(pages) == 3
    overview = [point.step for point in job.history(points=8)]
    assert len(overview) <= 8 and (overview[0], overview[-1]) == (0, 24)


def test_wait_holds_a_reply_until_there_is_news(client, http):
    job = client.submit(mixed(50), **ENDLESS)
    assert http.get(f"/v1/jobs/{job.id}/history?wait=60").json()["points"]
    began = time.monotonic()
    assert job.refresh(0.3).status == "running" and time.monotonic() - began >= 0.3
    assert job.cancel().wait(30).status == "cancelled"


def test_cancel_keeps_every_step_and_resume_goes_on_as_if_never_stopped(client):
    dataset = client.upload(mixed(5000))
    job = client.submit(dataset, **ENDLESS)
    await_step(job, 10)
    for blocked in (job.delete, job.resume, lambda: client.delete_dataset(dataset.id)):
        with pytest.raises(Conflict):
            blocked()
    job.cancel().wait(30)
    assert (job.status, job.model, job.history()[-1].step) == ("cancelled", None, job.progress.step)
    stop = {"tolerance": 0, "max_steps": job.progress.step + 50}
    assert outcome(job.resume(stop)) == outcome(client.submit(dataset, **SLOW, stop=stop))
    assert job.cancel().status == "succeeded"


def test_a_limit_on_time_ends_a_job_with_a_model(client):
    assert fitted(client, mixed(50), **SLOW, stop={"tolerance": 0, "max_seconds": 0.2})[0].stop_reason == "max_seconds"


def test_listings_are_newest_first_and_members_can_be_deleted(client, http, service):
    jobs = [fitted(client, DATA, target="y", name=f"n{number}")[0] for number in range(3)]
    for collection in ("jobs", "models", "datasets"):
        first = http.get(f"/v1/{collection}?limit=2").json()
        second = http.get(f"/v1/{collection}", params={"limit": 1, "cursor": first["next"]}).json()
        assert [item["name"] for item in first["items"] + second["items"]] == ["n2", "n1", "n0"]
    folders = len(list((service.home / "blobs").iterdir()))
    jobs[0].delete()
    client.model(jobs[0].model).delete()
    client.delete_dataset(jobs[0].spec.dataset)
    for lookup in (jobs[0].refresh, jobs[0].history, lambda: client.model(jobs[0].model)):
        with pytest.raises(NotFound):
            lookup()
    assert len(list((service.home / "blobs").iterdir())) == folders - 4  # table, survey, shards, model


def test_a_broken_off_upload_leaves_nothing(service, client):
    datasets, kept = len(list(client.datasets())), set((service.home / "blobs").glob("*.upload.*"))
    with socket.create_connection(("127.0.0.1", int(service.url.rpartition(":")[2]))) as connection:
        connection.sendall(b"POST /v1/datasets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\na,b\n1,2\n")
        until(lambda: set((service.home / "blobs").glob("*.upload.*")) - kept)
    until(lambda: not set((service.home / "blobs").glob("*.upload.*")) - kept)
    assert len(list(client.datasets())) == datasets


def test_a_web_page_cannot_drive_it(http, service):
    assert http.get("/v1/jobs", headers={"Host": "rebound.example"}).json()["code"] == "foreign_host"
    assert http.post("/v1/datasets", content=b"a\n1", headers={"Origin": "http://other.example"}).status_code == 403
    assert http.get("/v1/jobs", headers={"Origin": service.url}).is_success


def test_the_reference_loads_nothing_from_another_host(http):
    page = http.get("/docs")
    assert "swagger" in page.text and "https://" not in page.text
