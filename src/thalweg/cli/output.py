"""What the commands print. Names and messages come from users' files, so they are shown as plain text."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thalweg.client import Client, Job

_LARGEST = 10


def printable(text: object) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table

    rows = list(rows)
    table = Table(box=None, header_style="bold", pad_edge=False)
    for place, header in enumerate(headers):
        is_numeric = any(isinstance(row[place], int | float) for row in rows)
        table.add_column(header, justify="right" if is_numeric else "left", overflow="fold", no_wrap=header == "id")
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 10_000  # a pipe gets each row on one line
    console.print(table)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else printable(value)


def print_result(client: "Client", job: "Job") -> None:
    """Of a job that has succeeded."""
    reply, model = job.reply, client.model(job.model)
    assert reply.progress and reply.metrics and reply.started_at and reply.finished_at
    parameters, seconds = model.parameters(), (reply.finished_at - reply.started_at).total_seconds()
    event = "" if parameters.positive is None else f" = {reply.spec.positive}"
    print(printable(f"Model {model.id}: {reply.spec.model.loss} loss for {reply.spec.target}{event}"))
    ending = "converged" if reply.stop_reason == "converged" else f"stopped by {reply.stop_reason}"
    print(f"{model.rows:,} rows, {ending} at step {reply.progress.step:,}, in {seconds:.2f} s")
    if moved := reply.transfer:
        counts = f"{len(moved.carried):,} carried, {len(moved.added):,} added, {len(moved.dropped):,} dropped"
        print(f"Coefficients from {moved.parent}: {counts}")
    print()
    own = {name: value for name, value in reply.metrics.items() if name not in ("rows", "parent")}
    parent = reply.metrics.get("parent")
    scores: list[list[object]] = [
        ["this model", *own.values()],
        *([["its parent", *parent.values()]] if isinstance(parent, dict) else []),
    ]
    print_table(["on the training rows", *own], scores)
    print()
    effects = {name: parameters.coefficients[name] * scale for name, scale in parameters.scales.items()}
    largest = sorted(effects, key=lambda name: -abs(effects[name]))[:_LARGEST]
    names = [name for name in parameters.coefficients if name not in effects] + largest
    title = f"largest {_LARGEST} of {len(effects):,} coefficients" if len(effects) > _LARGEST else "coefficient"
    print_table(
        [title, "value", "per std. dev."], ([name, parameters.coefficients[name], effects.get(name)] for name in names)
    )
    if reply.warnings:
        print()
    for warning in reply.warnings:
        print(f"Warning: {printable(warning.message)}")
