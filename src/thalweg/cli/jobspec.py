"""The options that describe a job, which `fit` and `sweep` share."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from thalweg.cli.options import MaxEpochs, MaxSeconds, MaxSteps, Table, Tolerance, given, locate
from thalweg.cli.reading import FileOptions

if TYPE_CHECKING:
    from thalweg.client import Client
    from thalweg.shared.spec.dataset import Dataset

_COLUMNS, _MODEL = "Columns", "Model and optimizer"
_Columns = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Repeat it, or use commas.", rich_help_panel=_COLUMNS)
]
_Column = Annotated[str | None, Option(metavar="COLUMN", rich_help_panel=_COLUMNS)]
_Name = Annotated[str | None, Option(rich_help_panel=_MODEL)]
_Real = Annotated[float | None, Option(rich_help_panel=_MODEL)]
_Whole = Annotated[int | None, Option(rich_help_panel=_MODEL)]


@dataclass
class JobOptions(FileOptions):
    file: Table
    target: Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")] = None
    warm_start: Annotated[str | None, Option(metavar="MODEL", help="Start from this model.")] = None
    spec: Annotated[Path | None, Option(exists=True, dir_okay=False, help="A job as JSON; options override it.")] = None
    set: Annotated[list[str] | None, Option(metavar="PATH=VALUE", help="Any field, as in model.quantile=0.9.")] = None
    name: Annotated[str | None, Option(help="A name that then means the model.")] = None
    validation: Annotated[float | None, Option(metavar="SHARE", help="Hold out this share of the rows.")] = None
    features: _Columns = None
    exclude: _Columns = None
    categorical: _Columns = None
    text: _Columns = None
    weight: _Column = None
    offset: _Column = None
    exposure: _Column = None
    positive: Annotated[
        list[str] | None, Option(help="A target value that is the event.", rich_help_panel=_COLUMNS)
    ] = None
    type: Annotated[str | None, Option(help="linear, mlp or tsne.", rich_help_panel=_MODEL)] = None
    loss: _Name = None
    l2: _Real = None
    l1: _Real = None
    errors: Annotated[
        str | None, Option(help="Standard errors: auto, model, quasi or robust.", rich_help_panel=_MODEL)
    ] = None
    optimizer: _Name = None
    learning_rate: _Real = None
    batch_size: _Whole = None
    seed: _Whole = None
    tolerance: Tolerance = None
    max_epochs: MaxEpochs = None
    max_steps: MaxSteps = None
    max_seconds: MaxSeconds = None

    def checked(self) -> dict[str, Any]:
        """The job, but for its lists of columns. It is checked before a long upload, not after."""
        from thalweg.shared.spec.job import JobRequest
        from thalweg.shared.spec.sweep import with_values

        locate(self.file)
        paths = {
            "": ["target", "name", "seed", "positive", "weight", "offset", "exposure"],
            "model.": ["type", "loss", "l2", "l1", "errors"],
            "optimizer.": ["learning_rate", "batch_size"],
            "stop.": ["tolerance", "max_epochs", "max_steps", "max_seconds"],
        }
        values = {section + name: getattr(self, name) for section, names in paths.items() for name in names}
        values |= {
            "optimizer.name": self.optimizer,
            "warm_start.model": self.warm_start,
            "validation.fraction": self.validation,
        }
        values = given(**values) | {path: value_of(text) for path, text in assignments(self.set, "--set").items()}
        job = with_values(self._read_spec() | {"dataset": self.file}, values, JobRequest)
        return job.model_dump(exclude_unset=True, exclude={"dataset"})

    def _read_spec(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.spec.read_bytes())) if self.spec else {}
        except (ValueError, TypeError) as error:
            raise typer.BadParameter(f"It is not a JSON object: {error}", param_hint="--spec") from None

    def upload(self, client: "Client") -> "tuple[Dataset, dict[str, list[str]]]":
        """The dataset, and the lists of columns, which can be split only once its names are known."""
        from rich.console import Console

        with Console(stderr=True).status("reading the data"):
            dataset = self.dataset(client, self.file, self.warm_start)
        for warning in dataset.warnings:
            print(f"Warning: {warning.message}", file=sys.stderr)
        known = {column.name for column in dataset.columns}
        listed = given(features=self.features, exclude=self.exclude, categorical=self.categorical, text=self.text)
        return dataset, {
            role: [name for item in items for name in ([item] if item in known else map(str.strip, item.split(",")))]
            for role, items in listed.items()
        }


def assignments(items: list[str] | None, option: str) -> dict[str, str]:
    if bare := [item for item in items or [] if "=" not in item]:
        raise typer.BadParameter(f"{bare[0]!r} is not PATH=VALUE.", param_hint=option)
    return dict(item.split("=", 1) for item in items or [])


def value_of(text: str) -> Any:
    """As JSON, or else as the word that it is."""
    try:
        return json.loads(text)
    except ValueError:
        return text
