"""A job's events and statuses, as a user sees them."""

import json

from tests.tables import AMOUNT, fitted, mixed


def test_a_job_tells_where_it_ran_and_how_it_ended(client):
    job, _ = fitted(client, mixed(50), **AMOUNT)
    submitted, started, ended = job.events()
    assert [submitted.kind, started.kind, ended.kind] == ["submitted", "started", "succeeded"]
    assert started.worker == ended.worker and started.worker in {worker.id for worker in client.workers()}
    assert (started.attempt, ended.code) == (1, "converged")
    assert job.created_at <= submitted.at <= started.at <= job.finished_at <= ended.at
    failed = client.submit(mixed(50), **AMOUNT, optimizer={"name": "gd", "learning_rate": 50}).wait()
    assert [(event.kind, event.code) for event in failed.events()][-1] == ("failed", "diverged")


def test_events_are_paged(client, http):
    job, _ = fitted(client, mixed(50), **AMOUNT)
    path = f"/v1/jobs/{job.id}/events"
    first = http.get(path, params={"limit": 2}).json()
    second = http.get(path, params={"limit": 2, "cursor": first["next"]}).json()
    assert [[event["number"] for event in page["items"]] for page in (first, second)] == [[1, 2], [3]]
    assert second["next"] is None
    assert http.get(path, params={"cursor": "x"}).json()["code"] == "invalid_request"
    job.delete()
    assert http.get(path).json()["code"] == "job_not_found"


def test_trials_pause_and_are_then_pruned_or_resumed(client):
    rates = {"optimizer.learning_rate": [1e-5, 1e-4, 1e-3, 1e-2]}
    sweep = client.sweep(mixed(500), **AMOUNT, optimizer={"name": "sgd"}, stop={"max_epochs": 24}, grid=rates)
    best, worst = (client.job(sweep.trials[place].jobs[0]).events() for place in (0, -1))
    assert [event.kind for event in best] == [
        "submitted",
        *["started", "paused", "resumed"] * 2,
        "started",
        "succeeded",
    ]
    assert [event.kind for event in worst] == ["submitted", "started", "paused", "cancelled"]
    assert worst[-1].code == "pruned"


def test_a_status_prints_as_a_plain_string(client):
    status = fitted(client, mixed(50), **AMOUNT)[0].status
    assert (f"{status}", str([status]), json.dumps(status)) == ("succeeded", "['succeeded']", '"succeeded"')
