import numpy as np
import pytest

from thalweg.shared.spec.progress import Point, Progress
from thalweg.shared.store.db import history

PROGRESS = Progress(step=0, epoch=0, loss=0, rows_per_second=None, eta_seconds=None, workers=1)


def append(store, job, losses, first=0):
    rest = {
        "estimated": False,
        "gradient_norm": 0,
        "step_size": 0,
        "learning_rate": None,
        "seconds": 0,
        "parameters": None,
    }
    points = [Point(step=step, epoch=step, loss=loss, **rest) for step, loss in enumerate(losses, first)]
    with store.database.writing() as connection:
        history.append(connection, job.id, points, PROGRESS)


def test_the_first_write_of_a_step_wins(store, submit):
    job = submit()
    append(store, job, [5, 4, 3])
    append(store, job, [40, 30, 2], first=1)
    assert [point.loss for point in history.following(store, job.id, -1, 100).points] == [5, 4, 3, 2]


@pytest.mark.parametrize("count", [0, 1, 20, 21, 255, 1024, 3001])
def test_an_overview_keeps_the_ends_and_the_spikes(store, submit, count):
    job, random = submit(), np.random.default_rng(count)
    losses = np.linspace(2, 1, count)
    spikes = {count // 3: 9.0, count - 2: 0.0} if count > 5 else {}
    losses[list(spikes)] = list(spikes.values())
    written = 0
    while written < count:
        batch = losses[written : written + random.integers(1, 200)]
        append(store, job, batch, written)
        written += len(batch)
    steps = [point.step for point in history.overview(store, job.id, 20).points]
    assert steps == sorted(set(steps)) and min(count, 10) <= len(steps) <= 20
    assert {*spikes, *range(count)[:1], *range(count)[-1:]} <= set(steps)
