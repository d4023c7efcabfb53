"""`thalweg demo`: a fit and a warm start on the Palmer penguins, and descents to look at in the dashboard."""

import contextlib
import signal
from typing import Annotated

import typer
from typer import Option

from thalweg.cli.fitting import follow
from thalweg.cli.options import Home, connect
from thalweg.cli.serving import DEFAULT_PORT
from thalweg.demo import first_fit, submit_rates, submit_seeds, warm_start

app = typer.Typer()


@app.command()
def demo(
    exit: Annotated[bool, Option("--exit", help="Stop when the results are printed.")] = False, home: Home = None
) -> None:
    """Serve, fit the Palmer penguins, and warm-start from that model."""
    print("Palmer penguins (Gorman, Williams and Fraser; Horst, Hill and Gorman; CC0).\n")
    with connect(home, 0 if exit else DEFAULT_PORT) as client:
        print("1. Body mass from species, sex and flipper length, in the seasons 2007 and 2008\n")
        first = client.submit(**first_fit())
        follow(client, first)
        print("\n2. A warm start from that model, with the season 2009 and two more columns\n")
        follow(client, client.submit(**warm_start(first.result().id)))
        print("\n3. Descents to look at\n")
        lessons = {"A learning rate too low, good and too high": submit_rates, "Two seeds, two minima": submit_seeds}
        for title, submit_all in lessons.items():
            ids = submit_all(lambda fields: client.submit(**fields).wait().reply)
            print(f"{title}: {client.url}/#/compare?jobs={','.join(ids)}")
        print(f"\nThe dashboard: {client.url}/", flush=True)
        if not exit:
            print("Ctrl-C stops it.", flush=True)
            with contextlib.suppress(KeyboardInterrupt):
                signal.pause()
