"""The task that scores a model on a dataset."""

from thalweg.shared.models.evaluating import evaluate
from thalweg.shared.models.storage import load_model
from thalweg.shared.shards.cache import ShardCache
from thalweg.shared.spec.status import EvaluationStatus
from thalweg.shared.store.scheduler import tasks
from thalweg.worker.rounds.lead import Coordinator


def evaluate_model(coordinator: Coordinator) -> None:
    store, claim = coordinator.store, coordinator.claim
    model = load_model(store, str(claim.model))
    found = evaluate(model, ShardCache.of(coordinator, claim.dataset).read_for(model.encoding, scoring=True))
    with tasks.fenced(store, claim) as connection:
        tasks.end(connection, claim.kind, claim.subject, EvaluationStatus.SUCCEEDED, **found.model_dump())
