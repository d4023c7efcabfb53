"""Commands that run the service."""

from typing import Annotated

import typer
from typer import BadParameter, Option

from thalweg.cli.options import Home, Threads
from thalweg.shared.errors import suggest
from thalweg.shared.spec.status import ALL_QUEUES, QueueName

app = typer.Typer()
DEFAULT_PORT = 8750
_BOTH_QUEUES = ",".join(ALL_QUEUES)
Queues = Annotated[
    str, Option(metavar="A,B", help="The queues to serve: `fit` runs fits and helps with them, `quick` runs the rest.")
]


@app.command()
def serve(
    host: Annotated[str, Option(help="Any but a loopback address needs THALWEG_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = DEFAULT_PORT,
    home: Home = None,
    workers: Annotated[int, Option(min=0, help="With two, a long fit does not hold up an upload.")] = 2,
    threads: Threads = None,
) -> None:
    """Run the API and its workers. Ctrl-C stops them all, and jobs go on at the next start."""
    from thalweg.service import serve

    serve.serve(host, port, workers, home=home, threads=threads)


@app.command()
def worker(home: Home = None, threads: Threads = None, queues: Queues = _BOTH_QUEUES) -> None:
    """Run one worker."""
    from thalweg.service.work import work

    work(_parse_queues(queues), home=home, threads=threads)


def _parse_queues(text: str) -> tuple[QueueName, ...]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in ALL_QUEUES:
            raise BadParameter(f"There is no queue {name!r}. {suggest(name, ALL_QUEUES)}", param_hint="--queues")
    return tuple(queue for queue in QueueName if queue in names)


@app.command("compile")
def compile_() -> None:
    """Compile every kernel now, so that no job waits for one."""
    from rich.console import Console

    from thalweg.service.work import compile_kernels

    with Console(stderr=True).status("compiling the kernels"):
        compile_kernels()
