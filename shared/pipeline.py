"""Processing a stream of large items on several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_MAX_IN_FLIGHT = 6  # This bounds memory use, however many cores there are.


def in_order(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order, computing a few results ahead on threads.

    `Executor.map` is not used because, before Python 3.14, it reads all of the items into memory at once.
    """
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > min(threads, _MAX_IN_FLIGHT):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
