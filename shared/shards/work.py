"""Work that splits into independent units (parts or shards), so that any worker can run any of them."""

from typing import Any, Protocol, TypeVar

from thalweg.shared.store.blobs.base import Blobs
from thalweg.shared.store.scheduler.tasks import Claim
from thalweg.shared.store.store import Store

Result = TypeVar("Result")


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


class Runner(Protocol):
    """Runs work on behalf of a claimed task, on this worker's threads and on any workers that help it."""

    @property
    def store(self) -> Store: ...

    @property
    def claim(self) -> Claim: ...

    def check(self) -> None:
        """Call between small pieces of any other work. It raises if the task must stop."""

    def total(self, work: Work[Result], like: str | None = None) -> Result:
        """Return the merged result of all units. Rounds with the same `like` take about equally long."""
