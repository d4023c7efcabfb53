"""From a job's dataset to its shards, reusing whatever an earlier job has made."""

from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg.shared.data.formulation import Ingredients
from thalweg.shared.data.model import load_model
from thalweg.shared.data.plan import columns_of, plan_job
from thalweg.shared.data.shards import GatherShards, Layout, ScatterParts, ShardSet, key_of, shards_key
from thalweg.shared.data.survey import Survey, SurveyParts, encoding_of
from thalweg.shared.data.table import Table
from thalweg.shared.records import Record, pack, unpack
from thalweg.shared.spec.dataset import Dataset
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.store import datasets, derived
from thalweg.worker.crew import Crew


def prepare(crew: Crew, spec: JobSpec) -> tuple[Ingredients, ShardSet]:
    store, claim = crew.store, crew.lease.claim
    assert spec.dataset is not None
    row = datasets.row(store, spec.dataset)
    parent = load_model(store, spec.warm_start.model) if spec.warm_start else None
    plan = plan_job(spec, *columns_of(Dataset.model_validate(row)), parent)
    table = Table.model_validate(row)

    def reused(kind: str, key: str, make: Callable[[str], tuple[Record, int]]) -> Any:
        """What `make` gives (with the size of what it wrote in its folder), made once for all jobs."""
        if not (folder := derived.find(store, key)):
            with store.filling(kind, claim.id) as folder:
                made, size = make(folder)
                with store.blobs.writing(f"{folder}/index") as file:
                    size += file.write(pack(made))
                folder = derived.keep(store, claim, key, row["id"], folder, size)
        return unpack(store.blobs.read(f"{folder}/index"))

    surveying = SurveyParts(table=table, target=plan.target, features=plan.features)
    survey = Survey.model_validate(reused("survey", key_of(surveying), lambda _: (crew.total(surveying), 0)))
    encoding = encoding_of(plan, survey, parent)
    layout = Layout.of(encoding, survey.target.count, plan.spec)

    def build(folder: str) -> tuple[ShardSet, int]:
        pieces = store.new_folder("pieces", claim.id)
        try:
            bounds = crew.total(ScatterParts(layout=layout, pieces=pieces, table=table, encoding=encoding))
            rows = crew.total(GatherShards(layout=layout, pieces=pieces, folder=folder, bounds=np.array(bounds)))
        finally:
            store.discard([pieces])
        shards = ShardSet(folder=folder, layout=layout, rows=rows)
        return shards, shards.size

    shards = ShardSet.model_validate(reused("shards", shards_key(table, encoding, layout), build))
    return Ingredients(plan, survey, encoding, layout, parent), shards
