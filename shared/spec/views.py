"""Replies for plots: a sample of a dataset's rows, and a slice through a job's objective."""

from typing import Any

from pydantic import Field

from thalweg.shared.spec.base import Notice, Reply
from thalweg.shared.spec.status import EvaluationStatus


class Sample(Reply):
    rows: list[int] = Field(description="Which rows these are, counted from 1, ascending.")
    data: dict[str, list[Any]] = Field(description="By column, as `predict` takes it.")


class Axis(Reply):
    name: str
    values: list[float]
    lowest: float | None = Field(description="Where the plane's lowest point lies; null if the classes separate.")


class Grid(Reply):
    x: Axis
    y: Axis
    loss: list[list[float | None]] = Field(description="The objective, as [y][x]; null where it overflows.")
    rows: int = Field(description="The size of the sample.")


class Surface(Reply):
    status: EvaluationStatus
    grid: Grid | None
    error: Notice | None
