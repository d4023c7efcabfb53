"""A helper's side of a round. It holds no lease and writes no state, so it may come and go."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable

from thalweg.shared.errors import Unavailable
from thalweg.shared.logs import log
from thalweg.shared.shards.rounds import ANY_WORK
from thalweg.shared.store.scheduler import tasks
from thalweg.shared.store.store import Store
from thalweg.worker.rounds.exchange import LEAD, Exchange
from thalweg.worker.rounds.threads import Threads
from thalweg.worker.rounds.tree import Tree
from thalweg.worker.runtime.lease import Interrupted, Lease

_LOOK_AROUND_SECONDS = 0.4
_GREET_SECONDS = 1.0


def assist(store: Store, lead: Lease, threads: Threads, exchange: Exchange) -> None:
    """Help until the lead is done or replaced, or other work waits."""
    free, check = {"threads": threads.count}, _watching(store, lead, exchange.me)
    greeted_at, shares = 0.0, Counter[str]()
    try:
        while True:
            check()
            # Again and again while idle, as Redis or the lead may have forgotten us.
            if time.monotonic() > greeted_at + _GREET_SECONDS:
                exchange.send({LEAD: free})
                greeted_at = time.monotonic()
            for message in exchange.receive(wait_seconds=0.2):
                if message.get("done"):
                    return
                tree = Tree(ANY_WORK.validate_python(message["work"]))
                threads.run(tree, range(*message["units"]), check)
                nodes = [[*node, result] for node, result in tree.nodes.items()]
                exchange.send({LEAD: free | {"round": message["round"], "nodes": nodes}})
                greeted_at = time.monotonic()
                shares[tree.work.kind] += 1
    except (Interrupted, tasks.LeaseLost):
        return
    finally:
        log.info("helped", shares=shares)
        with contextlib.suppress(Unavailable):
            exchange.send({LEAD: {}})


def _watching(store: Store, lead: Lease, worker: str) -> Callable[[], None]:
    looked_at = time.monotonic()

    def check() -> None:
        nonlocal looked_at
        lead.check()
        if time.monotonic() > looked_at + _LOOK_AROUND_SECONDS:
            looked_at = time.monotonic()
            if tasks.is_cancelling(store, lead.claim) or tasks.is_work_waiting(store, worker):
                raise Interrupted

    return check
