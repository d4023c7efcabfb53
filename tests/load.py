"""Many clients at once, none of which may see an error or try anything again."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from thalweg import Client


class Load(NamedTuple):
    jobs: int
    polls: int
    seconds: float


def run_load(service, jobs, submitters, pollers):
    submitted, finished = [], threading.Event()

    def submit(first):
        with Client(service.url, retry_seconds=0) as client:
            for slope in range(first, jobs, submitters):
                job = client.submit({"x": list(range(200)), "y": [slope * x + 0.5 for x in range(200)]}, target="y")
                submitted.append(job.id)
                assert job.result(timeout=200).coefficients["x"] == pytest.approx(slope)

    def poll(seed):
        choices, polls = random.Random(seed), 0
        with Client(service.url, retry_seconds=0) as client:
            while not finished.wait(0.25):
                if submitted:
                    steps = [point.step for point in client.job(choices.choice(submitted[-40:])).history()]
                    assert steps == list(range(len(steps)))
                    polls += 2
        return polls

    began = time.monotonic()
    with ThreadPoolExecutor(submitters + pollers) as pool:
        polling = [pool.submit(poll, seed) for seed in range(pollers)]
        try:
            list(pool.map(submit, range(submitters)))
        finally:
            finished.set()
        seconds, polls = time.monotonic() - began, sum(poller.result() for poller in polling)
    stored = {job.id for job in service.client.jobs("succeeded")}
    return Load(len(stored & set(submitted)), polls, seconds)
