"""Work that splits into units (parts or shards), and the one order in which their results are merged."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Annotated, Any, Generic, Literal, Protocol, TypeVar

import numpy as np
from cachetools import LRUCache, cached
from pydantic import ConfigDict, Field, TypeAdapter

from thalweg.shared.data.shards import ShardSet
from thalweg.shared.data.shuffling import CutShards, GatherShards, ScatterParts
from thalweg.shared.data.survey import SurveyParts
from thalweg.shared.learn import rounds
from thalweg.shared.learn.neighbours import FindNeighbours
from thalweg.shared.learn.shard import Shard
from thalweg.shared.learn.tsne import Attract
from thalweg.shared.records import Array, Record
from thalweg.shared.store.blobs import Blobs

Result = TypeVar("Result")
Node = tuple[int, int]  # level and place: covers the 2^level units from place * 2^level


class Work(Protocol[Result]):
    @property
    def kind(self) -> str: ...

    @property
    def units(self) -> int: ...

    def run(self, unit: int, blobs: Blobs, /) -> Result:
        """Pure: running a unit twice, or on another worker, changes nothing."""

    def merge(self, left: Result, right: Result, /) -> Result: ...

    def revive(self, unpacked: Any, /) -> Result:
        """A result that came as bytes from another worker."""


mapped: LRUCache[Any, Any] = LRUCache(2048)
_mapping = threading.Lock()


@cached(mapped, key=lambda shards, index, blobs: (shards.folder, index), lock=_mapping)
def _mapped(shards: ShardSet, index: int, blobs: Blobs) -> Shard:
    return shards.map(index, blobs)


class ArraySet(Record):
    """Arrays that every unit of some work reads, such as t-SNE's graph."""

    folder: str
    names: list[str]

    @classmethod
    def write(cls, blobs: Blobs, folder: str, **arrays: Array) -> "ArraySet":
        for name, array in arrays.items():
            with blobs.writing(f"{folder}/{name}") as file:
                np.save(file, np.ascontiguousarray(array), allow_pickle=False)
        return cls(folder=folder, names=list(arrays))


@cached(mapped, key=lambda arrays, blobs: (arrays.folder, *arrays.names), lock=_mapping)
def mapped_arrays(arrays: ArraySet, blobs: Blobs) -> dict[str, Array]:
    return {name: np.asarray(np.load(blobs.path(f"{arrays.folder}/{name}"), "r")) for name in arrays.names}


class _Ask(Record):
    units: int

    def merge(self, left: rounds.Sums, right: rounds.Sums) -> rounds.Sums:
        return rounds.add(left, right)

    def revive(self, unpacked: Any) -> rounds.Sums:
        return dict(unpacked)


class AskShards(_Ask):
    """A round of training."""

    kind: Literal["ask"] = "ask"
    shards: ShardSet
    question: rounds.Question

    def run(self, unit: int, blobs: Blobs) -> rounds.Sums:
        return self.question.answer(_mapped(self.shards, unit, blobs), unit)


class AskArrays(_Ask):
    kind: Literal["ask_arrays"] = "ask_arrays"
    arrays: ArraySet
    question: FindNeighbours | Attract = Field(discriminator="kind")

    def run(self, unit: int, blobs: Blobs) -> rounds.Sums:
        return self.question.answer(mapped_arrays(self.arrays, blobs), unit)


ANY_WORK: TypeAdapter[Work[Any]] = TypeAdapter(
    Annotated[
        AskShards | AskArrays | SurveyParts | ScatterParts | GatherShards | CutShards, Field(discriminator="kind")
    ],
    config=ConfigDict(defer_build=True),
)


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
