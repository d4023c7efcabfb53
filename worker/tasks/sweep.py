"""The task that advances a sweep whenever one of its trials has ended or paused.

It is one transaction, and decides only when every trial has got as far as it may. So timing never changes the winner.
"""

import math
import statistics

import sqlalchemy as sa

from thalweg.shared.spec.job import JobSpec, WarmStart
from thalweg.shared.spec.sweep import HIGHER_IS_BETTER, Best, Sweep, Trial, with_values
from thalweg.shared.store.db import jobs, models, schema
from thalweg.shared.store.db.database import row_of
from thalweg.shared.store.db.sweeps import Course, jobs_of
from thalweg.shared.store.scheduler import tasks
from thalweg.worker.rounds.lead import Coordinator


def advance_sweep(coordinator: Coordinator) -> None:
    with tasks.fenced(coordinator.store, coordinator.lease.claim) as connection:
        tasks.drop(connection, coordinator.lease.claim.subject)
        sweep = _Sweep(connection, coordinator.lease.claim.subject)
        sweep.advance()
    coordinator.store.queue.wake(min(sweep.started, 64))


class _Sweep:
    def __init__(self, connection: sa.Connection, id: str) -> None:
        row, columns = row_of(connection, schema.sweeps, id, lock="update"), schema.jobs.c
        self.connection, self.sweep, self.course = connection, Sweep.model_validate(row), Course(**row["course"])
        has_task = sa.exists().where(schema.tasks.c.subject == columns.id).label("has_task")
        known = [columns.status, columns.stop_reason, columns.paused_loss, columns.model, columns.error, has_task]
        self.jobs = jobs_of(connection, id, *known)
        self.idle = {id for id, job in self.jobs.items() if job["status"] == "queued" and not job["has_task"]}
        self.started = 0

    def advance(self) -> None:
        sweep = self.sweep
        if sweep.ended:
            for id in sorted(self.idle):
                tasks.cancel(self.connection, id)
            return
        self._follow_paths()
        for trial in sweep.trials:
            self._judge(trial)
        if not (self.started or any(job["has_task"] for job in self.jobs.values())):
            (self._prune if self.idle else self._conclude)()
        found = sweep.model_dump(include={"trials", "best"}) | {"course": self.course.model_dump()}
        self.connection.execute(sa.update(schema.sweeps).where(schema.sweeps.c.id == sweep.id).values(found))

    def _start(self, id: str, **changes: object) -> None:
        jobs.update(self.connection, id, paused_loss=None, **changes)
        jobs.enqueue(self.connection, row_of(self.connection, schema.jobs, id))
        self.idle.discard(id)
        self.started += 1

    def _follow_paths(self) -> None:
        for id, before in list(self.course.follows.items()):
            if self.jobs[before]["status"] in ("queued", "running"):
                continue
            del self.course.follows[id]
            if id in self.idle:
                spec = JobSpec.model_validate(row_of(self.connection, schema.jobs, id)["written"])
                parent = self.connection.scalar(
                    sa.select(schema.models.c.id).where(schema.models.c.id == self.jobs[before]["model"])
                )
                warm = {"warm_start": WarmStart(model=parent, pull=0)} if parent else {}
                self._start(id, **jobs.fields_of(spec.model_copy(update=warm)))

    def _scores(self, trial: Trial) -> list[float | None]:
        """Of a job that has paused, its validation loss so far."""
        rows = self.connection.execute(
            sa.select(schema.jobs.c.metrics, schema.jobs.c.paused_loss).where(schema.jobs.c.id.in_(trial.jobs))
        )
        return [
            metrics.get("validation", metrics).get(self.sweep.metric) if metrics else paused for metrics, paused in rows
        ]

    def _judge(self, trial: Trial) -> None:
        statuses = {self.jobs[id]["status"] for id in trial.jobs}
        if trial.status != "running" or statuses & {"queued", "running"}:
            return
        scores = [score for score in self._scores(trial) if score is not None] if statuses == {"succeeded"} else []
        trial.status, trial.score = (
            ("succeeded", statistics.fmean(scores)) if len(scores) == len(trial.jobs) else ("failed", None)
        )

    def _prune(self) -> None:
        rivals = [trial for trial in self.sweep.trials if trial.status in ("running", "succeeded")]
        losses = [
            statistics.fmean(math.inf if score is None else score for score in self._scores(trial)) for trial in rivals
        ]
        cut = sorted(losses)[min(max(math.ceil(len(rivals) / 2), 2), len(rivals)) - 1]
        self.course.rungs = self.course.rungs[1:]
        for trial, loss in zip(rivals, losses, strict=True):
            if loss > cut and trial.status == "running":
                trial.status, trial.score = "pruned", loss if math.isfinite(loss) else None
            for id in sorted(self.idle.intersection(trial.jobs)):
                if loss > cut:
                    tasks.end(self.connection, "fit", id, "cancelled", stop_reason="pruned")
                else:
                    self._start(id, pause_at=next(iter(self.course.rungs), None))

    def _conclude(self) -> None:
        sweep, sign = self.sweep, -1 if self.sweep.metric in HIGHER_IS_BETTER else 1
        sweep.trials.sort(
            key=lambda trial: (["succeeded", "pruned", "failed"].index(trial.status), sign * (trial.score or 0))
        )
        winner = sweep.trials[0]
        if winner.status != "succeeded":
            cause = next(
                (job["error"]["message"] for job in self.jobs.values() if job["error"]), f"They have no {sweep.metric}."
            )
            tasks.end(
                self.connection,
                "sweep",
                sweep.id,
                "failed",
                error={"code": "no_trial_succeeded", "message": f"No trial gave a score. {cause}"},
            )
            return
        spec = with_values(self.course.job, winner.values)
        if sweep.best is None and self.course.refit:
            on_all_rows = (
                {} if spec.stop.patience or not (spec.validation and spec.validation.fraction) else {"validation": None}
            )
            id = jobs.insert(self.connection, spec.model_copy(update=on_all_rows), sweep=sweep.id)["id"]
            sweep.best = Best(**winner.model_dump(), job=id)
            self._start(id)
            return
        sweep.best = sweep.best or Best(**winner.model_dump(), job=winner.jobs[0])
        final = self.jobs[sweep.best.job]
        sweep.best.model = final["model"]
        if final["model"] and spec.name and spec.promote and not self.course.refit:
            models.promote(self.connection, spec.name, final["model"])
        tasks.end(self.connection, "sweep", sweep.id, final["status"], error=final["error"])
