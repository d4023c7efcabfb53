"""Commands that run the service."""

from typing import Annotated

import typer
from typer import Option

from thalweg.cli.options import Home, Threads

app = typer.Typer()
DEFAULT_PORT = 8750


@app.command()
def serve(
    host: Annotated[str, Option(help="Any but a loopback address needs THALWEG_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = DEFAULT_PORT,
    home: Home = None,
    workers: Annotated[int, Option(min=0, help="With two, a long fit does not hold up an upload.")] = 2,
    threads: Threads = None,
    transient: Annotated[bool, Option(hidden=True)] = False,
) -> None:
    """Run the API and its workers. Ctrl-C stops them all, and jobs go on at the next start."""
    from thalweg.service import serve
    from thalweg.shared.settings import Settings

    serve.serve(Settings.load(home=home, threads=threads), host, port, workers, transient=transient)


@app.command()
def worker(
    home: Home = None,
    threads: Threads = None,
    supervised_as: Annotated[str | None, Option(hidden=True)] = None,
    quiet: Annotated[bool, Option(hidden=True)] = False,
) -> None:
    """Run one worker."""
    from thalweg.service.work import work
    from thalweg.shared.settings import Settings

    work(Settings.load(home=home, threads=threads), supervised_as, quiet)
