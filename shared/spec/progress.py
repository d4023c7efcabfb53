"""What the service says of a job while it runs and after."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from thalweg.shared.spec.base import UNDER_WAY, Label, Notice, Reply
from thalweg.shared.spec.job import JobSpec

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Metrics = dict[str, Any]


class Point(Reply):
    step: int = Field(description="A round; 0 is before any update.")
    epoch: float = Field(description="Passes over the rows.")
    loss: float = Field(description="The objective.")
    estimated: bool = Field(description="Whether `loss` comes from a batch of the rows.")
    validation_loss: float | None = None
    gradient_norm: float
    step_size: float = Field(description="How far the parameter that moved most moved.")
    learning_rate: float | None
    seconds: float
    parameters: dict[str, float] | None = Field(description="For a model of up to 16 coefficients.")


class History(Reply):
    points: list[Point]
    next: int = Field(description="Pass as `after` to get the points that follow.")
    done: bool = Field(description="The job has ended, and no point follows.")


class Progress(Reply):
    step: int
    epoch: float
    loss: float
    rows_per_second: float | None
    eta_seconds: float | None
    workers: int


class Transfer(Reply):
    """What a warm start did with each coefficient, by name. Each list holds the first 1,000."""

    parent: str
    carried: list[str]
    added: list[str]
    dropped: list[str]
    counts: dict[str, int]
    head: str | None = Field(description="Whether the last layer was `carried`, or is `new`.")
    classes_added: list[Label]
    classes_kept: list[Label] = Field(description="The parent's classes that no row has; they stay as they were.")


class Job(Reply):
    id: str
    name: str | None
    status: JobStatus
    spec: JobSpec = Field(description="With every `auto` resolved, once the job has run.")
    progress: Progress | None
    compiling: bool = Field(description="Its worker is compiling kernels, as it does once after an install.")
    stop_reason: str | None
    warnings: list[Notice]
    error: Notice | None
    model: str | None
    map: str | None = Field(description="t-SNE: the dataset that holds each row's place.")
    sweep: str | None
    metrics: Metrics | None
    transfer: Transfer | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def ended(self) -> bool:
        return self.status not in UNDER_WAY


class Worker(Reply):
    id: str
    host: str
    pid: int
    threads: int
    activity: Literal["idle", "ingest", "predict", "evaluate", "surface", "sweep", "fit", "assist"]
    subject: str | None = Field(description="The dataset or job that it works on.")
    created_at: datetime
    seen_at: datetime
