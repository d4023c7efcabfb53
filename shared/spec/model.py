"""A stored model, and predictions from it."""

from datetime import datetime

from pydantic import BaseModel, Field

from thalweg.shared.spec.base import InlineData, Label, Notice, Request
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.progress import Metrics


class Model(BaseModel):
    id: str
    name: str | None
    job: str
    parent: str | None
    spec: JobSpec
    classes: list[Label] | None = Field(description="The negative class, then the positive one.")
    rows: int
    metrics: Metrics
    created_at: datetime


class Parameters(BaseModel):
    coefficients: dict[str, float] = Field(description="In the units of the data.")
    scales: dict[str, float] = Field(
        description="The standard deviation of what each coefficient multiplies, in the training rows."
    )
    positive: Label | None


class PredictRequest(Request):
    data: InlineData


class Predictions(BaseModel):
    predictions: list[Label]
    probabilities: dict[str, list[float]] | None
    warnings: list[Notice]
