"""What the fit task needs of any kind of model."""

from dataclasses import dataclass, replace
from typing import Protocol

from thalweg.shared.features.compatibility import columns_of
from thalweg.shared.features.encoder import encode
from thalweg.shared.features.roles import plan_job
from thalweg.shared.fitting.formulation import FitContext
from thalweg.shared.fitting.memory import enforce_memory
from thalweg.shared.learn.solvers.descent import Descent, Position
from thalweg.shared.models.model import FittedModel, load_model
from thalweg.shared.readers.sources import Source
from thalweg.shared.records import Array
from thalweg.shared.shards.cache import ShardCache
from thalweg.shared.shards.layout import Layout
from thalweg.shared.shards.work import Runner
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.progress import Metrics, Transfer


@dataclass(frozen=True)
class Outcome:
    model: FittedModel
    metrics: Metrics
    warnings: list[Notice]
    map: Source | None = None


class Training(Protocol):
    descent: Descent
    spec: JobSpec  # resolved, but for the optimizer and its limits
    warnings: list[Notice]
    transfer: Transfer | None

    def needs_a_ridge(self, position: Position) -> bool:
        """Whether the fit has turned out to have no optimum, and is to start again with a penalty."""

    def named(self, parameters: Array) -> dict[str, float] | None:
        """For the history of a small model."""

    def finish(self, position: Position, stop_reason: str) -> Outcome: ...


def gather(runner: Runner, spec: JobSpec) -> tuple[FitContext, ShardCache]:
    """Everything that is known before the shards are made, and the training rows."""
    cache = ShardCache.of(runner, str(spec.dataset))
    parent = load_model(runner.store, spec.warm_start.model) if spec.warm_start else None
    plan = plan_job(spec, *columns_of(cache.dataset), parent)
    cache = replace(cache, split=plan.split(inside=False))
    encoding, survey = encode(plan, parent, cache.survey)
    entries = sum(float(survey.counts[bag.name].sums[:, 0].sum()) for bag in encoding.bags)
    layout = Layout.of(encoding, survey.target.rows, entries, plan.spec)
    context = FitContext(plan, survey, encoding, layout, entries, parent)
    enforce_memory(context, runner.store.settings.threads)
    return context, cache
