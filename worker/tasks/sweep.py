"""The task that advances a sweep whenever one of its trials has ended or paused."""

from thalweg.shared.store.scheduler import sweeping, tasks
from thalweg.worker.rounds.lead import Coordinator


def advance_sweep(coordinator: Coordinator) -> None:
    with tasks.fenced(coordinator.store, coordinator.claim) as connection:
        sweeping.advance(connection, coordinator.claim.subject)
