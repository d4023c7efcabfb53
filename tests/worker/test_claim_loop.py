"""What a worker does with a message that is early, stale, or arrives while it is busy."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.deployments import until
from tests.tables import AMOUNT, mixed
from thalweg.api.submission import submit
from thalweg.shared.settings import Settings
from thalweg.shared.spec.job import JobRequest
from thalweg.shared.spec.status import ALL_QUEUES, TaskKind
from thalweg.shared.store.db import evaluations, job_events, jobs, schema
from thalweg.shared.store.db.database import row_of
from thalweg.shared.store.db.outbox import Message
from thalweg.shared.store.store import Store
from thalweg.worker.runtime.claim_loop import ClaimLoop


@pytest.fixture
def loop(tmp_path):
    store = Store(Settings(home=tmp_path, database_url=None, broker_url=None, storage_url=None, threads=1))
    store.database.migrate()
    with store.queue.app:
        yield ClaimLoop(store, "worker", ALL_QUEUES)
    store.database.engine.dispose()


def new_job(store):
    return submit(store, JobRequest(data=mixed(30).to_dict("list"), **AMOUNT), b"", None).id


def messages_for(store, job):
    paths = store.settings.home.glob("queue/fit/*.json")
    return sum(job in json.loads(path.read_text())["headers"]["argsrepr"] for path in paths)


def test_jobs_start_once_and_in_order_of_arrival_whichever_message_comes(loop):
    store = loop.store
    submitted = [new_job(store) for _ in range(3)]
    for job in reversed(submitted * 2):
        loop.receive(Message(TaskKind.FIT, job))
    assert sorted(submitted, key=lambda job: jobs.get(store, job).started_at) == submitted
    for job in submitted:
        kinds = [event.kind for event in job_events.page(store, job, 0, 10).items]
        assert kinds == ["submitted", "started", "succeeded"]


def test_quick_work_goes_first_and_the_fits_message_is_put_back_for_another_worker(loop):
    store = loop.store
    loop.receive(Message(TaskKind.FIT, first := new_job(store)))
    assert messages_for(store, first) == 1
    ended, second = jobs.get(store, first), new_job(store)
    evaluation = evaluations.submit(store, ended.model, lambda _: ended.spec.dataset)
    loop.receive(Message(TaskKind.FIT, second))
    assert evaluations.get(store, evaluation).status == jobs.get(store, second).status == "succeeded"
    with store.database.reading() as connection:
        evaluated_at = row_of(connection, schema.evaluations, evaluation)["finished_at"]
    assert evaluated_at <= jobs.row(store, second)["started_at"]
    assert messages_for(store, second) == 2


def test_a_busy_worker_puts_a_message_back_without_waiting_to_be_free(loop):
    job = new_job(loop.store)
    with ThreadPoolExecutor(1) as pool, loop.busy:
        pool.submit(loop.receive, Message(TaskKind.FIT, job))
        until(lambda: messages_for(loop.store, job) == 2)
