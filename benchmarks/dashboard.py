"""How long the dashboard takes to draw a long job and a long list."""

import contextlib
import statistics

import sqlalchemy as sa

from benchmarks.timing import figure, timed
from tests.browsers import chromium
from tests.deployments import Service
from thalweg.shared.ids import new_id
from thalweg.shared.store.db.database import row_of
from thalweg.shared.store.db.schema import history, jobs
from thalweg.shared.store.store import Store

LINE = {"x": [0, 1, 2, 3, 4], "y": [1.1, 2.9, 5.2, 6.8, 9.1]}
TURNS = 5


def _copy_job(service, id, times):
    """Insert the copies straight into the database, because only the length of the list matters here."""
    database = Store(service.own_settings()).database
    with database.writing() as connection:
        job = {**row_of(connection, jobs, id), "idempotency_key": None}
        points = connection.execute(sa.select(history).where(history.c.job == id)).mappings().all()
        ids = [new_id("job") for _ in range(times)]
        connection.execute(sa.insert(jobs), [{**job, "id": id, "name": f"copy {n}"} for n, id in enumerate(ids)])
        connection.execute(sa.insert(history), [{**point, "job": id} for id in ids for point in points])
    database.engine.dispose()


def _seconds_to_draw(browser, address, drawn):
    """Time the first load, in a new profile with nothing cached, and then a reload."""
    with browser.new_context() as context:
        page = context.new_page()

        def after(load):
            load(wait_until="commit")
            page.locator(drawn).first.wait_for(state="attached")

        return timed(lambda: after(lambda **how: page.goto(address, **how)))[0], timed(lambda: after(page.reload))[0]


def drawing(folder):
    with contextlib.ExitStack() as stack:
        service, browser = stack.enter_context(Service(folder, workers=1)), stack.enter_context(chromium())
        slow = {"optimizer": {"name": "gd", "learning_rate": 5e-5}, "stop": {"tolerance": 0, "max_steps": 100_000}}
        long = service.client.submit(LINE, target="y", **slow).wait()
        _copy_job(service, service.client.submit(LINE, target="y").wait().id, 10_000)
        views = {
            f"A job of {long.reply.progress.step:,} steps": (f"jobs/{long.id}", "[aria-label=Loss] .js-line"),
            "A list of 10,000 jobs, with its curves": ("jobs", "tr:nth-child(25) .spark"),
            "A search that reads all 10,000": (f"jobs?search={long.id}", "tr .spark"),
        }
        for title, (route, drawn) in views.items():
            runs = [_seconds_to_draw(browser, f"{service.url}/#/{route}", drawn) for _ in range(TURNS)]
            cold, warm = map(statistics.median, zip(*runs, strict=True))
            yield {"View": title, "First visit": figure(cold), "Reload": figure(warm)}
