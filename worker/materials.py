"""Surveys and shards of a dataset, reusing whatever an earlier job has made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from thalweg.shared.data.encoding import Encoding
from thalweg.shared.data.rows import Rows
from thalweg.shared.data.shards import Layout, ShardSet, key_of
from thalweg.shared.data.shuffling import CutShards, GatherShards, ScatterParts
from thalweg.shared.data.survey import Survey, SurveyParts
from thalweg.shared.data.table import Table
from thalweg.shared.data.terms import Response, Split, Term
from thalweg.shared.records import Array, pack
from thalweg.shared.spec.dataset import Dataset
from thalweg.shared.store import datasets, derived
from thalweg.shared.store.blobs import read_packed
from thalweg.worker.crew import Crew, CrewShards


@dataclass(frozen=True)
class Materials:
    crew: Crew
    dataset: Dataset
    row: Any
    split: Split | None = None

    @classmethod
    def of(cls, crew: Crew, id: str, split: Split | None = None) -> "Materials":
        row = datasets.row(crew.store, id)
        return cls(crew, Dataset.model_validate(row), row, split)

    @property
    def table(self) -> Table:
        return Table.model_validate(self.row)

    def reused(self, kind: str, key: str, make: Callable[[str], tuple[object, int]]) -> Any:
        """What `make` gives (with the size of what it wrote in its folder), made once for all jobs."""
        store, claim = self.crew.store, self.crew.lease.claim
        if folder := derived.find(store, key):
            try:
                return read_packed(store.blobs, f"{folder}/index")
            except FileNotFoundError:  # as after restoring a backup that left it out
                derived.forget(store, folder)
        with store.filling(kind, claim.id) as folder:
            made, size = make(folder)
            with store.blobs.writing(f"{folder}/index", sync="soon") as file:
                size += file.write(pack(made))
            store.blobs.sync(folder)
            folder = derived.keep(store, claim, key, self.dataset.id, folder, size)
        return read_packed(store.blobs, f"{folder}/index")

    def survey(self, response: Response, terms: list[Term]) -> Survey:
        work = SurveyParts(table=self.table, response=response, split=self.split, terms=terms)
        return Survey.model_validate(self.reused("survey", key_of(work), lambda _: (self.crew.total(work), 0)))

    def shards(self, survey: Survey, encoding: Encoding, layout: Layout, weights: Array) -> CrewShards:
        crew, store = self.crew, self.crew.store
        rows = Rows(table=self.table, split=self.split, encoding=encoding, weights=weights)

        def write(folder: str) -> list[list[int]]:
            if not layout.scattered:
                return crew.total(CutShards(layout=layout, folder=folder, rows=rows, kept=survey.kept))
            pieces = store.new_folder("pieces", crew.lease.claim.id)
            try:
                ends = np.array(crew.total(ScatterParts(layout=layout, pieces=pieces, rows=rows)))
                return crew.total(GatherShards(layout=layout, pieces=pieces, folder=folder, ends=ends))
            finally:
                store.discard([pieces])

        def build(folder: str) -> tuple[ShardSet, int]:
            counts = write(folder)
            shards = ShardSet(folder=folder, layout=layout, rows=[n for n, _ in counts], entries=[n for _, n in counts])
            return shards, shards.size

        key = rows.key(layout, complete={column.name for column in self.dataset.columns if not column.missing})
        return CrewShards(crew, ShardSet.model_validate(self.reused("shards", key, build)))
