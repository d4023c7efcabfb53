"""Commands that start, follow and steer a job."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from thalweg.cli.options import AsJson, Home, connect
from thalweg.cli.output import print_result

if TYPE_CHECKING:
    from thalweg.client import Client, Job

app = typer.Typer()
JobId = Annotated[str, Argument(metavar="JOB")]
_COLUMNS, _MODEL, _STOP, _FILE = "Columns", "Model and optimizer", "Stopping", "Reading a CSV file"
Columns = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Repeat it, or use commas.", rich_help_panel=_COLUMNS)
]
Tolerance = Annotated[float | None, Option(rich_help_panel=_STOP)]
MaxEpochs = Annotated[float | None, Option(rich_help_panel=_STOP)]
MaxSteps = Annotated[int | None, Option(rich_help_panel=_STOP)]
MaxSeconds = Annotated[float | None, Option(rich_help_panel=_STOP)]
FileOption = Annotated[str | None, Option(rich_help_panel=_FILE)]


@app.command()
def fit(
    file: Annotated[str, Argument(help="A CSV or Parquet file, a folder of them, or a dataset's id.")],
    target: Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")] = None,
    warm_start: Annotated[str | None, Option(metavar="MODEL", help="Start from this model.")] = None,
    spec: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="A job as JSON; options override it.")
    ] = None,
    name: str | None = None,
    features: Columns = None,
    exclude: Columns = None,
    categorical: Columns = None,
    positive: Annotated[
        list[str] | None, Option(help="A target value that is the event.", rich_help_panel=_COLUMNS)
    ] = None,
    loss: Annotated[str | None, Option(rich_help_panel=_MODEL)] = None,
    l2: Annotated[float | None, Option(rich_help_panel=_MODEL)] = None,
    optimizer: Annotated[str | None, Option(rich_help_panel=_MODEL)] = None,
    learning_rate: Annotated[float | None, Option(rich_help_panel=_MODEL)] = None,
    batch_size: Annotated[int | None, Option(rich_help_panel=_MODEL)] = None,
    seed: Annotated[int | None, Option(rich_help_panel=_MODEL)] = None,
    tolerance: Tolerance = None,
    max_epochs: MaxEpochs = None,
    max_steps: MaxSteps = None,
    max_seconds: MaxSeconds = None,
    delimiter: FileOption = None,
    decimal: FileOption = None,
    encoding: FileOption = None,
    header: Annotated[bool | None, Option("--header/--no-header", rich_help_panel=_FILE)] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Upload a table, fit a model to it, and print the result."""
    is_dataset = file.startswith("ds_") and not Path(file).exists()
    if not is_dataset and not Path(file).exists():
        raise typer.BadParameter(f"There is no file or folder {file!r}.", param_hint="FILE")
    fields = _read_spec(spec) | _given(target=target, name=name, seed=seed, positive=positive)
    sections = {
        "warm_start": _given(model=warm_start),
        "model": _given(loss=loss, l2=l2),
        "optimizer": _given(name=optimizer, learning_rate=learning_rate, batch_size=batch_size),
        "stop": _given(tolerance=tolerance, max_epochs=max_epochs, max_steps=max_steps, max_seconds=max_seconds),
    }
    for section, given in sections.items():
        if given:
            fields[section] = fields[section] | given if isinstance(fields.get(section), dict) else given
    _check(fields | {"dataset": file})
    with connect(home) as client:
        reading = _given(
            delimiter="\t" if delimiter == r"\t" else delimiter, decimal=decimal, encoding=encoding, header=header
        )
        with _status("reading the data"):
            dataset = client.dataset(file) if is_dataset else client.upload(file, **reading)
        known = {column.name for column in dataset.columns}
        for role, listed in _given(features=features, exclude=exclude, categorical=categorical).items():
            fields[role] = [
                name for item in listed for name in ([item] if item in known else map(str.strip, item.split(",")))
            ]
        for warning in dataset.warnings:
            print(f"Warning: {warning.message}", file=sys.stderr)
        job = client.submit(dataset, **fields)
        follow(client, job, as_json)


@app.command()
def watch(job: JobId, as_json: AsJson = False, home: Home = None) -> None:
    """Follow a job, and print its result."""
    with connect(home) as client:
        follow(client, client.job(job), as_json)


@app.command()
def cancel(job: JobId, home: Home = None) -> None:
    """Stop a job at a checkpoint."""
    with connect(home) as client:
        print(f"Job {job} is {client.job(job).cancel().wait().status}.")


@app.command()
def resume(
    job: JobId,
    tolerance: Tolerance = None,
    max_epochs: MaxEpochs = None,
    max_steps: MaxSteps = None,
    max_seconds: MaxSeconds = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Go on with a cancelled job. Options change its limits."""
    stop = _given(tolerance=tolerance, max_epochs=max_epochs, max_steps=max_steps, max_seconds=max_seconds)
    with connect(home) as client:
        follow(client, client.job(job).resume(stop or None), as_json)


def follow(client: "Client", job: "Job", as_json: bool = False) -> None:
    try:
        job.wait(progress=True)
    except KeyboardInterrupt:
        print(f"The job is kept: `thalweg watch {job.id}` follows it, and `thalweg cancel` stops it.", file=sys.stderr)
        raise typer.Exit(130) from None
    if as_json:
        print(json.dumps(job.reply.model_dump(mode="json"), indent=2))
    job.result()  # raises if there is none
    if not as_json:
        print_result(client, job)


def _status(text: str) -> Any:
    from rich.console import Console

    return Console(stderr=True).status(text)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _read_spec(path: Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except (ValueError, TypeError) as error:
        raise typer.BadParameter(f"It is not a JSON object: {error}", param_hint="--spec") from None


def _check(fields: dict[str, Any]) -> None:
    """Before a long upload, not after."""
    from pydantic import ValidationError

    from thalweg.shared.errors import Invalid
    from thalweg.shared.spec.explaining import explain
    from thalweg.shared.spec.job import JobRequest

    try:
        JobRequest.model_validate(fields)
    except ValidationError as error:
        raise Invalid("invalid_request", explain(error.errors(), fields)) from None
