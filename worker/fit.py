"""The task that leads a fit: from its start or its checkpoint to a stored model."""

import time

import numpy as np
from pydantic_core import to_jsonable_python

from thalweg.shared.data.formulation import Formulation
from thalweg.shared.errors import Failed
from thalweg.shared.learn.curvature import dependent_parameters
from thalweg.shared.learn.descent import Descent, Position
from thalweg.shared.learn.objective import Objective
from thalweg.shared.records import Record, unpack
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.progress import Metrics, Point, Progress
from thalweg.shared.store import jobs, models, tasks
from thalweg.worker.crew import Crew, CrewShards
from thalweg.worker.lease import Interrupted
from thalweg.worker.prepare import prepare
from thalweg.worker.recorder import Recorder

_MOST_PARAMETERS_IN_HISTORY = 16


class Checkpoint(Record):
    position: Position
    seconds: float
    separated: bool


def fit_job(crew: Crew) -> None:
    store, claim = crew.store, crew.lease.claim
    job = jobs.row(store, claim.subject)
    recorder = Recorder(store, crew.lease, job["folder"])
    try:
        with recorder:
            fit = _Fit(crew, JobSpec.model_validate(job["written"]), recorder)
            fit.begin(unpack(store.blobs.read(f"{job['folder']}/state")) if job["folder"] else None)
            stop_reason = fit.train(published_step=job["last_step"])
            warnings = fit.review(stop_reason)
            metrics = fit.metrics()
    except Interrupted:
        with recorder.committing(checkpoint=True) as connection:
            tasks.release(connection, claim.holds, died=False)
        return
    except Failed as error:  # the history shows how
        with recorder.committing(final=True) as connection:
            tasks.end(connection, "fit", claim.subject, "failed", error={"code": error.code, "message": error.message})
        return
    finally:
        crew.dismiss()
    formulation = fit.formulation
    model = formulation.model(fit.position.state.at.parameters)
    spec = fit.resolved_spec()
    with store.filling("model", claim.id) as folder:
        model.save(store.blobs, folder)
        with recorder.committing(final=True) as connection:
            results = {"spec": spec, "metrics": metrics}
            about = {"name": job["name"], "job": job["id"], "parent": job["parent"], "rows": formulation.rows}
            id = models.insert(connection, folder=folder, classes=model.encoding.target.classes, **about, **results)
            verdict = {"stop_reason": stop_reason, "warnings": to_jsonable_python(warnings)}
            tasks.end(connection, "fit", claim.subject, "succeeded", model=id, **verdict, **results)


class _Fit:
    formulation: Formulation
    descent: Descent
    position: Position

    def __init__(self, crew: Crew, spec: JobSpec, recorder: Recorder) -> None:
        self.crew, self.recorder = crew, recorder
        self.ingredients, shards = prepare(crew, spec)
        self.shards = CrewShards(crew, shards)
        self.separated = False
        self.began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    def begin(self, checkpoint: dict[str, object] | None) -> None:
        if checkpoint is None:
            self._formulate()
            self._reach(self.descent.start())
            return
        assert isinstance(checkpoint["position"], dict) and isinstance(checkpoint["seconds"], float)
        self.separated = bool(checkpoint["separated"])
        self._formulate()
        self.position = self.descent.restore(checkpoint["position"])
        self.began = time.monotonic() - checkpoint["seconds"]

    def _formulate(self) -> None:
        self.formulation = formulation = Formulation(self.ingredients, self.separated)
        formulation.hold_dependent(dependent_parameters(Objective(formulation.problem, self.shards)).tolist())
        self.descent = Descent(Objective(formulation.problem, self.shards), formulation.spec)
        known = {"spec": self.resolved_spec(), "warnings": formulation.warnings, "transfer": formulation.transfer()}
        with tasks.fenced(self.crew.store, self.crew.lease.claim) as connection:
            jobs.update(connection, self.crew.lease.claim.subject, **to_jsonable_python(known))

    def resolved_spec(self) -> dict[str, object]:
        return self.formulation.resolved_spec().model_copy(update={"stop": self.descent.limits}).model_dump()

    def train(self, published_step: int) -> str:
        while True:
            if (
                self._runs_away()
                and self.formulation.spec.model.l2 == "auto"
                and self.formulation.spec.optimizer.name == "auto"
            ):
                self.separated = True
                self._formulate()
                self._reach(self.descent.start(after=self.position))
            # A replay goes at least as far as pollers have seen, whatever the clock or a new limit says.
            caught_up = self.position.step >= published_step or self.position.state.verdict
            if caught_up and (reason := self.descent.stop_reason(self.position, self.seconds)):
                return reason
            self.crew.lease.check()
            self._reach(self.descent.advance(self.position))

    def _runs_away(self) -> bool:
        state = self.position.state
        return (state.runs_away or state.at.separates) and self.formulation.could_run_away

    def _reach(self, position: Position) -> None:
        self.position, at, seconds = position, position.state.at, self.seconds
        formulation, parameters = self.formulation, None
        if formulation.shown.sum() <= _MOST_PARAMETERS_IN_HISTORY:
            named = zip(
                formulation.encoding.names,
                formulation.coefficients(at.parameters).tolist(),
                formulation.shown,
                strict=True,
            )
            parameters = {name: value for name, value, shown in named if shown}
        reached = {"step": position.step, "epoch": position.epoch, "loss": at.value}
        point = Point(
            **reached,
            estimated=at.estimated,
            gradient_norm=float(np.hypot.reduce(at.gradient)),
            step_size=position.step_size,
            learning_rate=position.state.learning_rate,
            seconds=seconds,
            parameters=parameters,
        )
        progress = Progress(
            **reached,
            rows_per_second=position.epoch * formulation.rows / seconds or None,
            eta_seconds=self.descent.remaining_seconds(position, seconds),
            workers=self.crew.size,
        )
        self.recorder.add(point, progress, Checkpoint(position=position, seconds=seconds, separated=self.separated))

    def review(self, stop_reason: str) -> list[Notice]:
        warnings = self.formulation.warnings + self.descent.review(self.position, stop_reason)
        if self._runs_away():
            message = "The classes separate, so some coefficients grow without end. Give `model.l2` a positive value."
            warnings.append(Notice(code="separation", message=message))
        return warnings

    def metrics(self) -> Metrics:
        metrics: Metrics = {"rows": self.formulation.rows, **self.descent.metrics(self.position.state.at.parameters)}
        if self.ingredients.parent and not self.formulation.spec.init:
            metrics["parent"] = self.descent.metrics(self.formulation.problem.start)
        return metrics
