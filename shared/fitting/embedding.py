"""Making a t-SNE map."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from thalweg.shared.fitting.formulation import FitContext
from thalweg.shared.fitting.results import resolved_columns
from thalweg.shared.fitting.start import carried_inputs, transfer_of
from thalweg.shared.fitting.training import Outcome
from thalweg.shared.learn import neighbours
from thalweg.shared.learn.rounds import Sums
from thalweg.shared.learn.solvers.descent import Descent, Position
from thalweg.shared.learn.solvers.tsne import Attract, Tsne
from thalweg.shared.models.model import FittedModel, Map
from thalweg.shared.models.predicting import place_on
from thalweg.shared.readers.inline import column_names
from thalweg.shared.readers.sources import MadeSource
from thalweg.shared.records import Array
from thalweg.shared.shards.cache import ShardCache
from thalweg.shared.shards.layout import key_of
from thalweg.shared.shards.rounds import ArraySet, AskArrays, mapped_arrays
from thalweg.shared.spec.base import Notice


class Embedding:
    """Rows are kept cell by cell, so that neighbours are near each other in memory; `order` undoes that."""

    def __init__(self, context: FitContext, cache: ShardCache, separated: bool = False) -> None:
        self.context, self.cache, self.runner = context, cache, cache.runner
        plan, encoding, parent, rows = (
            context.plan,
            context.encoding,
            context.parent,
            context.survey.target.rows,
        )
        self.warnings, self.transfer = list(plan.warnings), None
        perplexity = min(plan.spec.model.perplexity, max((rows - 1) / 3, 1))
        if perplexity < plan.spec.model.perplexity:
            self.warnings.append(
                Notice(code="few_rows", message=f"With {rows} rows, the perplexity is {perplexity:.3g}.")
            )
        self.spec = resolved_columns(plan, context.layout).model_copy(
            update={"model": plan.spec.model.model_copy(update={"perplexity": perplexity})}
        )
        self.shards = cache.shards(context.survey, encoding, context.layout, np.ones(1))
        found = cache.reused(
            "graph", key_of(self.shards.shards, perplexity), lambda folder: self._graph(folder, perplexity)
        )
        self.axes, self.order, self.graph = found["axes"], found["order"], ArraySet(**found["graph"])
        self.points = mapped_arrays(self.graph, self.runner.store.blobs)["points"]
        start = np.pad(self.points[:, :2].astype(np.float64), ((0, 0), (0, max(2 - self.points.shape[1], 0))))
        jitter = np.random.default_rng([plan.spec.seed, 6]).standard_normal(start.shape)  # so that equal rows can part
        start = 1e-4 * (start / (start[:, 0].std() or 1) + 0.01 * jitter)
        if parent and parent.map and plan.spec.warm_start:
            layer, sources, warnings = carried_inputs(parent, encoding)
            start = (
                place_on(parent.map, neighbours.projected(self.shards, encoding.parameters(layer))[self.order])
                + 1e-9 * jitter
            )
            self.warnings += warnings
            self.transfer = transfer_of(
                plan.spec.warm_start.model, parent, encoding, sources, np.ones(len(sources), bool), None, []
            )
        self.descent = Descent(Tsne(self._attract, start, parent is not None, plan.spec.stop))

    def _graph(self, folder: str, perplexity: float) -> tuple[object, int]:
        blobs, seed = self.runner.store.blobs, self.spec.seed
        axes = neighbours.principal_axes(self.shards, self.context.encoding.inputs, seed)
        points = neighbours.projected(self.shards, axes)
        axes, points = axes / (size := points.std() or 1.0), (points / size).astype(np.float32)
        order, bounds, centres = neighbours.into_cells(points, seed)
        cells = ArraySet.write(blobs, folder, points=points[order], bounds=bounds, centres=centres)
        search = AskArrays(arrays=cells, question=neighbours.FindNeighbours(perplexity=perplexity), units=len(centres))
        p = neighbours.affinities(self.runner.total(search, like="neighbours"))
        graph = ArraySet.write(
            blobs, folder, pointers=p.indptr.astype(np.int64), others=p.indices.astype(np.int32), p=p.data
        )
        return {
            "axes": axes,
            "order": order,
            "graph": graph.replace(names=[*graph.names, "points"]),
        }, points.nbytes + 2 * p.data.nbytes

    def _attract(self, question: Attract) -> Sums:
        return self.runner.total(AskArrays(arrays=self.graph, question=question, units=question.blocks), like="attract")

    def needs_a_ridge(self, position: Position) -> bool:
        return False

    def named(self, parameters: Array) -> None:
        return None

    def finish(self, position: Position, stop_reason: str) -> Outcome:
        encoding, positions = self.context.encoding, position.state.at.parameters.reshape(-1, 2)
        model = FittedModel(
            encoding=encoding,
            layers=[encoding.coefficients(self.axes)],
            shown=np.ones(encoding.inputs, bool),
            loss="squared",
            rows=len(positions),
            written=self.context.plan.spec.model_dump_json(exclude_unset=True),
            map=Map(points=self.points, positions=positions),
        )
        metrics = {"rows": len(positions), "loss": position.state.at.value, "kl_divergence": position.state.at.value}
        return Outcome(model, metrics, self.warnings, MadeSource(lambda: self._rows(positions[np.argsort(self.order)])))

    def _rows(self, positions: Array) -> Iterator[pa.RecordBatch]:
        table, done = self.cache.table, 0
        colour = [] if self.spec.target is None else [self.spec.target]
        for part in range(table.parts):
            columns = table.read(self.runner.store.blobs, part, colour or [self.cache.dataset.columns[0].name])
            here = positions[done : (done := done + len(next(iter(columns.values()))))]
            yield pa.record_batch(
                [*map(pa.array, here.T), *(columns[name] for name in colour)], column_names(["x", "y", *colour])
            )
