"""What the commands print. Names and messages come from users' files, so they are shown as plain text."""

import heapq
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thalweg.client import Client, Job
    from thalweg.shared.spec.model import Parameters

_LARGEST = 10
_SAME_AS_LOSS = ("log_loss", "kl_divergence")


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
    spec, seconds = reply.spec, (reply.finished_at - reply.started_at).total_seconds()
    event = "" if spec.positive is None else f" = {spec.positive}"
    network = f"a network with hidden layers {spec.model.hidden}, " * ("hidden" in spec.model.traits.settings)
    what = (
        f"a t-SNE map, in dataset {reply.map}"
        if reply.map
        else f"{network}{spec.model.loss} loss for {spec.target}{event}"
    )
    print(printable(f"Model {model.id}: {what}"))
    ending = "converged" if reply.stop_reason == "converged" else f"stopped by {reply.stop_reason}"
    print(f"{model.rows:,} rows, {ending} at step {reply.progress.step:,}, in {seconds:.2f} s")
    if moved := reply.transfer:
        print(
            f"Coefficients from {moved.parent}: " + ", ".join(f"{count:,} {how}" for how, count in moved.counts.items())
        )
    print()
    print_metrics({"training rows": reply.metrics, "validation rows": reply.metrics.get("validation")})
    if spec.model.traits.is_linear:
        print()
        _print_coefficients(model.parameters())
    if reply.warnings:
        print()
    for warning in reply.warnings:
        print(f"Warning: {printable(warning.message)}")


def print_metrics(by_rows: dict[str, dict[str, Any] | None]) -> None:
    lines: dict[str, dict[str, Any]] = {}
    for rows, metrics in by_rows.items():
        beside = {"parent": "  its parent", "constant": "  a constant"}
        lines |= {rows: metrics} if metrics else {}
        lines |= {
            label + " " * len(lines): metrics[name] for name, label in beside.items() if metrics and name in metrics
        }
    names = [
        name
        for name, value in next(iter(lines.values())).items()
        if isinstance(value, float) and name not in _SAME_AS_LOSS
    ]
    print_table(["", *names], ([label.rstrip(), *map(metrics.get, names)] for label, metrics in lines.items()))


def _print_coefficients(parameters: "Parameters") -> None:
    def flat(named: Any) -> dict[tuple[str, ...], float]:
        """By name, or for softmax by class and name."""
        if not any(isinstance(value, dict) for value in (named or {}).values()):
            return {(name,): value for name, value in (named or {}).items()}
        return {(label, name): value for label, inner in named.items() for name, value in inner.items()}

    values, errors, p_values = flat(parameters.coefficients), flat(parameters.std_errors), flat(parameters.p_values)
    effects = {key: value * parameters.scales[key[-1]] for key, value in values.items() if key[-1] in parameters.scales}
    keys = [key for key in values if key not in effects][:_LARGEST] + heapq.nlargest(
        _LARGEST, effects, lambda key: abs(effects[key])
    )
    title = f"largest {_LARGEST} of {len(effects):,} coefficients" if len(effects) > _LARGEST else "coefficient"
    columns = {"value": values, "per std. dev.": effects} | ({"std. error": errors, "p": p_values} if errors else {})
    print_table(
        [title, *columns], ([": ".join(key), *(column.get(key) for column in columns.values())] for key in keys)
    )
    for name, value in parameters.loss_parameters.items():
        print(f"Estimated {name}: {_cell(value)}")
    if parameters.errors:
        spread = "" if parameters.dispersion is None else f". Pearson dispersion: {_cell(parameters.dispersion)}"
        print(f"Standard errors: {parameters.errors}{spread}")
