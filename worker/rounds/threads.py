"""Runs the units of a round on this worker's cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait

from thalweg.shared.shards.work import Result
from thalweg.shared.store.blobs.base import Blobs
from thalweg.worker.rounds.tree import Tree


class Threads:
    """This worker's cores. The calling thread is one of them, so small work pays for no hand-over."""

    def __init__(self, count: int, blobs: Blobs) -> None:
        self.count, self.blobs = count, blobs
        self._pool = ThreadPoolExecutor(max(count - 1, 1))

    def run(self, tree: Tree[Result], units: Iterable[int], check: Callable[[], None]) -> None:
        """Run units into the tree. `check` comes before each, and stops the work by raising."""
        remaining = list(units)[::-1]

        def drain() -> None:
            try:
                while True:
                    try:
                        unit = remaining.pop()
                    except IndexError:
                        return
                    check()
                    tree.add((0, unit), tree.work.run(unit, self.blobs))
            finally:
                remaining.clear()

        others = [self._pool.submit(drain) for _ in range(min(self.count, len(remaining)) - 1)]
        try:
            drain()
        finally:
            others = [other for other in others if not other.cancel()]
            wait(others)
        for other in others:
            other.result()
