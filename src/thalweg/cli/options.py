"""Options that several commands have."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from thalweg.client import Client

Home = Annotated[Path | None, Option(help="Where the embedded service keeps its data.", show_default="~/.thalweg")]
Threads = Annotated[int | None, Option(min=1, help="Threads of each worker.", show_default="every core")]
AsJson = Annotated[bool, Option("--json", help="Print JSON alone.")]


def connect(home: Path | None) -> "Client":
    from thalweg.client import Client

    return Client(home=home)
