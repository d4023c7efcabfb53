"""Small pictures of large things: some of a dataset's rows, and a slice through a job's objective."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from thalweg.shared.spec.base import Notice


class Sample(BaseModel):
    rows: list[int] = Field(description="Which rows these are, counted from 1, ascending.")
    data: dict[str, list[Any]] = Field(description="By column, as `predict` takes it.")


class Axis(BaseModel):
    name: str
    values: list[float]
    lowest: float | None = Field(description="Where the plane's lowest point lies; null if the classes separate.")


class Grid(BaseModel):
    x: Axis
    y: Axis
    loss: list[list[float | None]] = Field(description="The objective, as [y][x]; null where it overflows.")
    rows: int = Field(description="The size of the sample.")


class Surface(BaseModel):
    status: Literal["running", "succeeded", "failed"]
    grid: Grid | None
    error: Notice | None
