"""The function that runs each kind of task. `assist` is not here, because a helper holds no claim."""

from collections.abc import Callable

from thalweg.shared.spec.status import TaskKind
from thalweg.worker.rounds.lead import Coordinator
from thalweg.worker.tasks.evaluate import evaluate_model
from thalweg.worker.tasks.fit import fit_job
from thalweg.worker.tasks.ingest import ingest_dataset
from thalweg.worker.tasks.predict import predict_dataset
from thalweg.worker.tasks.surface import map_surface
from thalweg.worker.tasks.sweep import advance_sweep

TASKS: dict[TaskKind, Callable[[Coordinator], None]] = {
    TaskKind.INGEST: ingest_dataset,
    TaskKind.PREDICT: predict_dataset,
    TaskKind.EVALUATE: evaluate_model,
    TaskKind.SURFACE: map_surface,
    TaskKind.SWEEP: advance_sweep,
    TaskKind.FIT: fit_job,
}
