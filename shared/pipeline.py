"""Work on a stream of large items, on several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_IN_FLIGHT = 6  # bounds the memory, however many cores there are


def in_order(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `Executor.map`, which before Python 3.14 takes all of the items at once."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > min(threads, _MOST_IN_FLIGHT):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
