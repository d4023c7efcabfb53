"""What the fit task needs of any kind of model."""

from dataclasses import dataclass, replace
from typing import Protocol

from thalweg.shared.data.encoder import encode
from thalweg.shared.data.formulation import Ingredients
from thalweg.shared.data.memory import enforce_memory
from thalweg.shared.data.model import FittedModel, load_model
from thalweg.shared.data.plan import plan_job
from thalweg.shared.data.shards import Layout
from thalweg.shared.data.sources import Source
from thalweg.shared.data.suiting import columns_of
from thalweg.shared.learn.descent import Descent, Position
from thalweg.shared.records import Array
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.progress import Metrics, Transfer
from thalweg.worker.crew import Crew
from thalweg.worker.materials import Materials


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


def gather(crew: Crew, spec: JobSpec) -> tuple[Ingredients, Materials]:
    """Everything that is known before the shards are made, and the training rows."""
    materials = Materials.of(crew, str(spec.dataset))
    parent = load_model(crew.store, spec.warm_start.model) if spec.warm_start else None
    plan = plan_job(spec, *columns_of(materials.dataset), parent)
    materials = replace(materials, split=plan.split(inside=False))
    encoding, survey = encode(plan, parent, materials.survey)
    entries = sum(float(survey.counts[bag.name].sums[:, 0].sum()) for bag in encoding.bags)
    layout = Layout.of(encoding, survey.target.rows, entries, plan.spec)
    ingredients = Ingredients(plan, survey, encoding, layout, entries, parent)
    enforce_memory(ingredients, crew.threads.count)
    return ingredients, materials
