"""Tables for tests, and what several tests do with them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from thalweg import ThalwegError

_REFERENCE = Path(__file__).parents[2] / "shared" / "data"


def reference(name):
    if not (_REFERENCE / name).exists():
        pytest.skip("needs the public reference data in ../shared/data")
    return _REFERENCE / name


def mixed(rows, seed=0, numbers=3, levels=4):
    """Numbers on different scales, a category, and a target of each kind."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, numbers))
    group = random.integers(levels, size=rows)
    margin = x @ np.linspace(1, -0.5, numbers) + np.sin(group)
    frame = pd.DataFrame({f"x{j}": x[:, j] * 10 ** (j % 3) + j for j in range(numbers)})
    frame["group"] = np.array([f"g{level:03d}" for level in range(levels)])[group]
    frame["amount"] = margin + random.standard_normal(rows)
    frame["event"] = (random.random(rows) < 1 / (1 + np.exp(-margin))).astype(int)
    return frame


EVENT = {"target": "event", "exclude": ["amount"]}
AMOUNT = {"target": "amount", "exclude": ["event"]}


def fitted(client, rows, **fields):
    """The job that has succeeded, and its model."""
    job = client.submit(rows, **fields)
    return job, job.result(timeout=120)


def codes(job):
    return [warning.code for warning in job.warnings]


def refusal(client, rows, **fields):
    """The error, whether it comes at submission or from the job."""
    with pytest.raises(ThalwegError) as raised:
        fitted(client, rows, **fields)
    assert raised.value.code != "internal_error"
    return raised.value


def trace(points):
    """All of a history but its times."""
    return [point.model_dump(exclude={"seconds"}) for point in points]


def outcome(job):
    return job.result(timeout=200).coefficients, trace(job.history())


def await_step(job, step=0):
    while not (job.progress and job.progress.step >= step):
        assert not job.ended, job.reply
        job.refresh(0.02)
    return job.progress.step
