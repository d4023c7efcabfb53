"""Each change of a job is in its log, on SQLite and on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import pytest
import sqlalchemy as sa
from alembic import command, config

from thalweg.shared.spec.status import JobEventKind, JobStatus, TaskKind
from thalweg.shared.store.db import job_events, jobs, schema
from thalweg.shared.store.scheduler import tasks


def logged(store, job):
    """Return each event as a tuple of its fields that are set."""
    events = job_events.page(store, job, 0, 1000).items
    assert [event.number for event in events] == list(range(1, len(events) + 1))
    return [tuple(filter(None, (event.kind, event.worker, event.attempt, event.code))) for event in events]


def test_every_way_to_lose_a_worker_is_told_apart(store, submit):
    job = submit()
    tasks.claim(store, "a")
    tasks.claim(store, "a")  # again, as after an outage
    tasks.release_worker(store, "a", died=False)
    tasks.claim(store, "b")
    with store.database.writing() as connection:
        connection.execute(sa.update(schema.tasks).values(lease_until=0))
    tasks.release_expired(store)
    for worker in "cd":
        tasks.claim(store, worker)
        tasks.release_worker(store, worker, died=True)
    assert logged(store, job.id) == [
        ("submitted",),
        ("started", "a", 1),
        ("handed_back", "a", 1, "outage"),
        ("started", "a", 2),
        ("handed_back", "a", 2),
        ("started", "b", 3),
        ("lease_expired", "b", 3),
        ("started", "c", 4),
        ("worker_died", "c", 4),
        ("started", "d", 5),
        ("worker_died", "d", 5),
        ("failed", "worker_died"),
    ]


def test_a_cancel_is_logged_once_however_often_it_is_asked_for(store, submit):
    job = submit()
    for _ in range(2):
        jobs.cancel(store, job.id)
    jobs.resume(store, job.id, None)
    tasks.claim(store, "a")
    for _ in range(2):
        jobs.cancel(store, job.id)
    tasks.release_worker(store, "a", died=False)
    assert logged(store, job.id) == [
        ("submitted",),
        ("cancel_requested",),
        ("cancelled",),
        ("resumed",),
        ("started", "a", 1),
        ("cancel_requested",),
        ("cancelled", "a", 1),
    ]


def test_a_trial_that_pauses_just_after_a_cancel_is_cancelled(store, submit):
    job = submit()
    claim = tasks.claim(store, "a")
    jobs.cancel(store, job.id)
    with tasks.fenced(store, claim) as connection:
        tasks.end(connection, TaskKind.FIT, job.id, JobStatus.QUEUED)
    assert jobs.get(store, job.id).status == "cancelled"


def test_a_change_that_is_rolled_back_leaves_no_event(store, submit):
    job = submit()
    with pytest.raises(ZeroDivisionError), tasks.fenced(store, tasks.claim(store, "a")) as connection:
        tasks.end(connection, TaskKind.FIT, job.id, JobStatus.SUCCEEDED)
        raise ZeroDivisionError
    assert logged(store, job.id) == [("submitted",), ("started", "a", 1)]


def test_a_reader_misses_no_event_while_many_are_written(store, submit):
    job, seen = submit(), []

    def write():
        with store.database.writing() as connection:
            job_events.record(connection, job.id, JobEventKind.CANCEL_REQUESTED)

    def read():
        seen.extend(event.number for event in job_events.page(store, job.id, max(seen, default=0), 1000).items)

    with ThreadPoolExecutor(6) as pool:
        writes = [pool.submit(write) for _ in range(120)]
        while not all(written.done() for written in writes):
            read()
    read()
    assert seen == list(range(1, 122))


def test_events_go_with_their_job(store, submit):
    kept, deleted = submit(), submit()
    jobs.cancel(store, deleted.id)
    jobs.delete(store, deleted.id)
    with store.database.reading() as connection:
        assert connection.scalars(sa.select(schema.job_events.c.job)).all() == [kept.id]


def test_jobs_of_the_first_release_get_the_events_that_their_times_prove(unmigrated_store):
    store, settings = unmigrated_store, config.Config()
    settings.set_main_option("script_location", str(files("thalweg.migrations")))
    ran = {"started_at": 2, "finished_at": 3}
    stored = {
        "waiting": {"status": "queued"},
        "running": {"status": "running", "started_at": 2},
        "withdrawn": {"status": "cancelled", "finished_at": 3},
        "good": {"status": "succeeded", "stop_reason": "converged", **ran},
        "bad": {"status": "failed", "error": {"code": "diverged", "message": "a\0b"}, **ran},
    }
    common = {"dataset": "ds", "written": {}, "spec": {}, "last_step": -1, "warnings": [], "created_at": 1}
    with store.database.writing() as connection:
        settings.attributes["connection"] = connection
        command.upgrade(settings, "0001")
        for id, values in stored.items():
            connection.execute(sa.insert(schema.jobs).values(id=id, **common, **values))
    store.database.migrate()
    assert {id: logged(store, id) for id in stored} == {
        "waiting": [("submitted",)],
        "running": [("submitted",), ("started",)],
        "withdrawn": [("submitted",), ("cancelled",)],
        "good": [("submitted",), ("started",), ("succeeded", "converged")],
        "bad": [("submitted",), ("started",), ("failed", "diverged")],
    }
    assert [event.at.timestamp() for event in job_events.page(store, "good", 0, 10).items] == [1, 2, 3]
    jobs.cancel(store, "waiting")
    assert logged(store, "waiting") == [("submitted",), ("cancel_requested",), ("cancelled",)]
