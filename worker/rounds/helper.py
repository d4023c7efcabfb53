"""A helper's side of a round. It holds no lease and writes no state, so it may come and go."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable

from thalweg.shared.errors import Unavailable
from thalweg.shared.logs import log
from thalweg.shared.shards.rounds import ANY_WORK
from thalweg.shared.spec.status import QueueName
from thalweg.shared.store.scheduler import tasks
from thalweg.shared.store.store import Store
from thalweg.worker.rounds.exchange import LEAD, Exchange
from thalweg.worker.rounds.threads import Threads
from thalweg.worker.rounds.tree import Tree
from thalweg.worker.runtime.lease import Interrupted, Lease

_CHECK_SECONDS = 0.4
_OFFER_SECONDS = 1.0


def assist(store: Store, lead: Lease, threads: Threads, exchange: Exchange, queues: tuple[QueueName, ...]) -> None:
    """Help until the lead is done or replaced, or until a task waits in one of this worker's queues."""
    free, check = {"threads": threads.count}, _interruption_check(store, lead, exchange.me, queues)
    offered_at, shares = 0.0, Counter[str]()
    try:
        while True:
            check()
            # Repeat the offer of help while idle, because Redis or the lead may have lost it.
            if time.monotonic() > offered_at + _OFFER_SECONDS:
                exchange.send({LEAD: free})
                offered_at = time.monotonic()
            for message in exchange.receive(wait_seconds=0.2):
                if message.get("done"):
                    return
                tree = Tree(ANY_WORK.validate_python(message["work"]))
                threads.run(tree, range(*message["units"]), check)
                nodes = [[*node, result] for node, result in tree.nodes.items()]
                exchange.send({LEAD: free | {"round": message["round"], "nodes": nodes}})
                offered_at = time.monotonic()
                shares[tree.work.kind] += 1
    except (Interrupted, tasks.LeaseLost):
        return
    finally:
        log.info("helped", shares=shares)
        with contextlib.suppress(Unavailable):
            exchange.send({LEAD: {}})


def _interruption_check(store: Store, lead: Lease, worker: str, queues: tuple[QueueName, ...]) -> Callable[[], None]:
    checked_at = time.monotonic()

    def check() -> None:
        nonlocal checked_at
        lead.check()
        if time.monotonic() > checked_at + _CHECK_SECONDS:
            checked_at = time.monotonic()
            if tasks.is_cancelling(store, lead.claim) or tasks.is_work_waiting(store, worker, queues):
                raise Interrupted

    return check
