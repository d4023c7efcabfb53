"""The task that leads a fit: from its start or its checkpoint to a stored model."""

import contextlib
import math
import time
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_jsonable_python

from thalweg.shared.errors import Failed
from thalweg.shared.fitting.embedding import Embedding
from thalweg.shared.fitting.supervised import Supervised
from thalweg.shared.fitting.training import Outcome, Training, gather
from thalweg.shared.learn.solvers.descent import Position
from thalweg.shared.limits import limits
from thalweg.shared.records import Record
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.progress import Point, Progress
from thalweg.shared.store.blobs.base import read_packed
from thalweg.shared.store.db import datasets, jobs, models
from thalweg.shared.store.scheduler import tasks
from thalweg.shared.tables.table import ingest
from thalweg.worker.rounds.lead import Coordinator
from thalweg.worker.runtime.lease import Interrupted
from thalweg.worker.runtime.recorder import Recorder


class Checkpoint(Record):
    position: Position
    seconds: float
    separated: bool


def fit_job(coordinator: Coordinator) -> None:
    store, claim = coordinator.store, coordinator.lease.claim
    job = jobs.row(store, claim.subject)
    recorder = Recorder(store, coordinator.lease, job["folder"])
    try:
        with recorder:
            fit = _Fit(coordinator, job, recorder)
            stop_reason = fit.train()
            outcome = fit.training.finish(fit.position, stop_reason) if stop_reason else None
    except Interrupted:
        with recorder.committing(checkpoint=True) as connection:
            tasks.release(connection, claim.holds, died=False)
        return
    except Failed as error:  # the history shows how
        with recorder.committing(final=True) as connection:
            tasks.end(connection, "fit", claim.subject, "failed", error={"code": error.code, "message": error.message})
        return
    if outcome:
        fit.succeed(outcome, stop_reason)
        return
    with recorder.committing(checkpoint=True) as connection:
        tasks.end(connection, "fit", claim.subject, "queued", paused_loss=fit.position.best and fit.position.best.loss)


class _Fit:
    training: Training
    position: Position

    def __init__(self, coordinator: Coordinator, job: sa.RowMapping, recorder: Recorder) -> None:
        self.coordinator, self.store, self.job, self.recorder = coordinator, coordinator.store, job, recorder
        self.context, self.cache = gather(coordinator, JobSpec.model_validate(job["written"]))
        checkpoint = read_packed(self.store.blobs, f"{job['folder']}/state") if job["folder"] else None
        self._formulate(separated=bool(checkpoint and checkpoint["separated"]))
        self.began = time.monotonic() - (checkpoint["seconds"] if checkpoint else 0)
        if checkpoint:
            self.position = self.training.descent.restore(checkpoint["position"])
        else:
            self._reach(self.training.descent.start())
        self._describe()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    def _formulate(self, separated: bool) -> None:
        kind = Embedding if self.context.plan.spec.model.type == "tsne" else Supervised
        self.training, self.separated = kind(self.context, self.cache, separated), separated
        descent = self.training.descent
        most_seconds = min(descent.limits.max_seconds or math.inf, limits().job_seconds)
        descent.limits = descent.limits.model_copy(update={"max_seconds": most_seconds})

    def _resolved_spec(self) -> dict[str, Any]:
        descent = self.training.descent
        found = {"optimizer": descent.rule.settings(self.position.state), "stop": descent.limits}
        return self.training.spec.model_copy(update=found).model_dump()

    def _describe(self) -> None:
        known = {"spec": self._resolved_spec(), "warnings": self.training.warnings, "transfer": self.training.transfer}
        with tasks.fenced(self.store, self.coordinator.lease.claim) as connection:
            jobs.update(connection, self.job["id"], target=self.training.spec.target, **to_jsonable_python(known))

    def train(self) -> str | None:
        """Gives why it stopped, or None if it is a trial that is to wait for the others."""
        while True:
            if self.training.needs_a_ridge(self.position):
                self._formulate(separated=True)
                self._reach(self.training.descent.start(after=self.position))
                self._describe()
            position, descent = self.position, self.training.descent
            # A replay goes at least as far as pollers have seen, whatever the clock or a new limit says.
            caught_up = position.step >= self.job["last_step"] or position.state.verdict
            if caught_up and (reason := descent.stop_reason(position, self.seconds)):
                return reason
            if self.job["pause_at"] and position.epoch >= self.job["pause_at"] * (1 - 1e-9):
                return None
            self.coordinator.lease.check()
            self._reach(descent.advance(position))

    def _reach(self, position: Position) -> None:
        self.position, at, seconds = position, position.state.at, self.seconds
        reached = {"step": position.step, "epoch": position.epoch, "loss": at.value}
        point = Point(
            **reached,
            estimated=at.estimated,
            validation_loss=position.validation_loss,
            gradient_norm=at.gradient_norm,
            step_size=position.step_size,
            learning_rate=position.state.learning_rate,
            seconds=seconds,
            parameters=self.training.named(at.parameters),
        )
        progress = Progress(
            **reached,
            rows_per_second=position.epoch * self.context.survey.target.rows / seconds or None,
            eta_seconds=self.training.descent.remaining_seconds(position, seconds),
            workers=self.coordinator.size,
        )
        self.recorder.add(point, progress, Checkpoint(position=position, seconds=seconds, separated=self.separated))

    def succeed(self, outcome: Outcome, stop_reason: str | None) -> None:
        """The model, its name, the map, the last of the history and the status are one commit."""
        store, job, owner, model = self.store, self.job, self.coordinator.lease.claim.id, outcome.model
        with contextlib.ExitStack() as filling:
            folder = filling.enter_context(store.filling("model", owner))
            model.save(store.blobs, folder)
            rows = [outcome.map] if outcome.map else []
            table = (
                ingest(lambda: rows, store.blobs, filling.enter_context(store.filling("table", owner)))
                if rows
                else None
            )
            with self.recorder.committing(final=True) as connection:
                results = {"spec": self._resolved_spec(), "metrics": outcome.metrics}
                lineage = {"name": job["name"], "job": job["id"], "parent": job["parent"]}
                id = models.insert(connection, folder=folder, **model.fields(), **lineage, **results)
                if job["name"] and self.training.spec.promote:
                    models.promote(connection, job["name"], id)
                map = datasets.insert(connection, job["name"], status="ready", **table.fields()).id if table else None
                verdict = {"stop_reason": stop_reason, "warnings": to_jsonable_python(outcome.warnings)}
                tasks.end(connection, "fit", job["id"], "succeeded", model=id, map=map, **verdict, **results)
