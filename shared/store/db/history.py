"""A job's loss history: appended in batches, read by step."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from thalweg.shared.spec.progress import History, Job, Point, Progress
from thalweg.shared.store.db.database import row_of
from thalweg.shared.store.db.schema import history, jobs, spans
from thalweg.shared.store.store import Store

_FAN = 4  # a span of one level covers this many of the level below; level 0 is the points


class _Span(NamedTuple):
    low: float
    low_step: int
    high: float
    high_step: int


def append(connection: sa.Connection, job: str, points: Sequence[Point], progress: Progress) -> None:
    """Add points, in a fenced transaction. Steps that are stored already, as after a restart, are skipped."""
    last = connection.execute(sa.select(jobs.c.last_step).where(jobs.c.id == job)).scalar_one()
    if not (fresh := [point for point in points if point.step > last]):
        return
    rows = [{"job": job, "step": point.step, "loss": point.loss, "point": point.model_dump()} for point in fresh]
    connection.execute(sa.insert(history), rows)
    connection.execute(
        sa.update(jobs).where(jobs.c.id == job).values(last_step=fresh[-1].step, progress=progress.model_dump())
    )
    level, before, after = 1, (last + 1) // _FAN, (fresh[-1].step + 1) // _FAN
    while before < after:
        below = _spans(connection, job, [(level - 1, before * _FAN, after * _FAN)])
        joined = (_joined(below[start : start + _FAN]) for start in range(0, len(below), _FAN))
        rows = [
            {"job": job, "level": level, "place": place, **span._asdict()} for place, span in enumerate(joined, before)
        ]
        connection.execute(sa.insert(spans), rows)
        level, before, after = level + 1, before // _FAN, after // _FAN


def following(store: Store, job: str, after: int, limit: int) -> History:
    """Return up to `limit` points that follow the step `after`."""
    with store.database.reading() as connection:
        row = row_of(connection, jobs, job)  # first, so that `done` never runs ahead of the points
        points = _points(connection, job, history.c.step.between(after + 1, min(after + limit, row["last_step"])))
    reached = points[-1].step if points else after
    return History(points=points, next=reached, done=Job.model_validate(row).ended and reached >= row["last_step"])


def overview(store: Store, job: str, most: int) -> History:
    """Return at most `most` points: the first, the last, and the lowest and highest of each stretch between."""
    with store.database.reading() as connection:
        row = row_of(connection, jobs, job)
        if (count := row["last_step"] + 1) <= most:
            points = _points(connection, job, history.c.step < count)
        else:
            points = _points_at(
                connection, job, sorted({0, count - 1, *_extremes(connection, job, count, (most - 2) // 2)})
            )
    return History(points=points, next=count - 1, done=Job.model_validate(row).ended)


def _extremes(connection: sa.Connection, job: str, count: int, stretches: int) -> list[int]:
    top = int(math.log(count / stretches, _FAN))
    # Whole spans of the top level, then those of each lower one that cover the rest.
    ranges = [(level, count // _FAN ** (level + 1) * _FAN, count // _FAN**level) for level in range(top)]
    found = _spans(connection, job, [(top, 0, count // _FAN**top), *reversed(ranges)])
    cuts = [len(found) * stretch // stretches for stretch in range(stretches + 1)]
    joined = [_joined(found[start:stop]) for start, stop in itertools.pairwise(cuts) if start < stop]
    return [step for span in joined for step in (span.low_step, span.high_step)]


def _points_at(connection: sa.Connection, job: str, steps: list[int]) -> list[Point]:
    """Look each step up by itself. With `IN`, PostgreSQL may read the job's whole history."""
    listed = ",".join(f"({step:d})" for step in steps)
    look_up = "SELECT CAST(point AS TEXT) FROM history WHERE job = :job AND step = wanted.column1"
    query = sa.text(f"SELECT ({look_up}) FROM (VALUES {listed}) AS wanted ORDER BY wanted.column1")
    return [Point.model_validate_json(text) for text in connection.scalars(query, {"job": job}) if text]


def _points(connection: sa.Connection, job: str, which: sa.ColumnElement[bool]) -> list[Point]:
    query = sa.select(sa.cast(history.c.point, sa.Text)).where(history.c.job == job, which).order_by(history.c.step)
    return [Point.model_validate_json(text) for text in connection.scalars(query)]


def _spans(connection: sa.Connection, job: str, ranges: list[tuple[int, int, int]]) -> list[_Span]:
    found: list[_Span] = []
    where: sa.ColumnElement[bool]
    for level, start, stop in ranges:
        if start == stop:
            continue
        if level:
            place, where = spans.c.place, (spans.c.job == job) & (spans.c.level == level)
            columns = [spans.c.low, spans.c.low_step, spans.c.high, spans.c.high_step]
        else:
            place, where = history.c.step, history.c.job == job
            columns = [history.c.loss, history.c.step] * 2
        query = sa.select(*columns).where(where, place.between(start, stop - 1)).order_by(place)
        found += map(_Span._make, connection.execute(query))
    return found


def _joined(parts: Sequence[_Span]) -> _Span:
    lowest, highest = min(parts), max(parts, key=lambda span: span.high)
    return _Span(lowest.low, lowest.low_step, highest.high, highest.high_step)
