from dataclasses import dataclass

import numpy as np

from thalweg.shared.learn.architecture import Architecture, Map, Scaling, Sizes
from thalweg.shared.learn.expressions import Expression, Scope
from thalweg.shared.records import Array
from thalweg.shared.spec.architecture import ModelSpec
from thalweg.shared.spec.job import JobSpec

_NEIGHBOURS = 10


class Tsne(Architecture):
    """A map of the rows in two dimensions. Its one layer projects a row onto the table's principal axes."""

    description = "a t-SNE map"

    def scaling(self, spec: JobSpec) -> Scaling:
        # With the parent's scales, distances mean what they did in the parent's map.
        return Scaling(centred=True, scaled=spec.model.standardize, inherited=True)

    def working_memory(self, model: ModelSpec, sizes: Sizes, threads: int) -> int:
        graph, principal_axes = sizes.rows * (1500 + 200 * int(model.perplexity)), 8 * 70 * 6 * sizes.inputs
        return graph + principal_axes

    def output(self, first_layer: Expression, later: list[Array], model: ModelSpec, map: Map | None) -> Expression:
        assert map is not None
        return PlaceOnMap(first_layer, map)


@dataclass(frozen=True, eq=False)
class PlaceOnMap(Expression):
    """The place of a training row that the point equals, or else the median of its nearest rows' places.

    Unlike their mean, the median stays inside a cluster.
    """

    point: Expression
    map: Map

    def evaluate(self, scope: Scope) -> Array:
        points, positions = self.point.evaluate(scope), self.map.positions
        known, placed = self.map.points.astype(np.float64), [np.empty((0, 2))]
        count, lengths = min(_NEIGHBOURS, len(known)), np.einsum("ij,ij->i", known, known)
        step = max(1, 2**23 // len(known))
        for block in (points[start : start + step] for start in range(0, len(points), step)):
            near = np.argpartition(lengths - 2 * block @ known.T, count - 1, axis=1)[:, :count]
            distances = np.square(known[near] - block[:, None]).sum(axis=2)
            nearest = positions[near[np.arange(len(block)), distances.argmin(axis=1)]]
            is_same = distances.min(axis=1) <= 1e-6 * distances.max(axis=1)
            placed.append(np.where(is_same[:, None], nearest, np.median(positions[near], axis=1)))
        return np.where(np.isfinite(points).all(axis=1, keepdims=True), np.concatenate(placed), np.nan)
