"""The one order in which the results of a round's units are merged."""

import threading
from typing import Generic

from thalweg.shared.shards.work import Result, Work

Node = tuple[int, int]  # level and place: covers the 2^level units from place * 2^level


class Tree(Generic[Result]):
    """Merges results along one fixed binary tree, so that neither who made them nor when changes a bit."""

    def __init__(self, work: Work[Result]) -> None:
        self.work = work
        self.nodes: dict[Node, Result] = {}
        self._lock = threading.Lock()

    def add(self, node: Node, result: Result) -> None:
        level, place = node
        while 1 << level < self.work.units:
            if (place ^ 1) << level < self.work.units:  # else it has no sibling, and moves up alone
                with self._lock:
                    if (level, place ^ 1) not in self.nodes:
                        self.nodes[level, place] = result
                        return
                    sibling = self.nodes.pop((level, place ^ 1))
                result = self.work.merge(sibling, result) if place & 1 else self.work.merge(result, sibling)
            level, place = level + 1, place >> 1
        self.nodes[level, place] = result

    def total(self) -> Result:
        (result,) = self.nodes.values()
        return result
