"""Scores a model on rows that it was not fitted to."""

import numpy as np

from thalweg.shared.errors import Invalid
from thalweg.shared.features.compatibility import check_table, columns_of
from thalweg.shared.features.encoding import Encoding
from thalweg.shared.learn.family import Family
from thalweg.shared.learn.loss import Loss
from thalweg.shared.learn.metrics import metrics_of
from thalweg.shared.learn.objective import mean_loss
from thalweg.shared.learn.rounds import Score
from thalweg.shared.learn.topology import Topology
from thalweg.shared.models.model import FittedModel
from thalweg.shared.records import Array
from thalweg.shared.shards.cache import ShardCache
from thalweg.shared.shards.layout import Layout
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.progress import Metrics


class HeldOut:
    """Rows that are encoded as a model's training rows were, to score any parameters on."""

    def __init__(
        self, cache: ShardCache, encoding: Encoding, family: Family, class_weights: Array | None = None
    ) -> None:
        check_table(encoding, *columns_of(cache.dataset), family)
        statistics = cache.statistics(encoding.response, [])
        self.target, self.left_out = statistics.target, statistics.offered - statistics.target.rows
        if not self.target.rows:
            raise Invalid("no_target_values", "None of the rows to score on has a target that the model knows.")
        entries_per_row = sum(float(np.minimum(bag.means**2 + bag.spreads**2, 1).sum()) for bag in encoding.bags)
        rows = self.target.rows
        layout = Layout.of(encoding, rows, rows * entries_per_row, JobSpec(), reweighted=class_weights is not None)
        self.shards = cache.shards(statistics, encoding, layout, np.ones(1) if class_weights is None else class_weights)

    def mean_loss(self, topology: Topology, loss: Loss, parameters: Array) -> float:
        topology, parameters = _with_unseen(topology, parameters)
        return mean_loss(self.shards, topology, loss, parameters)

    def metrics(self, topology: Topology, loss: Loss, parameters: Array) -> Metrics:
        topology, parameters = _with_unseen(topology, parameters)
        sums = self.shards.ask(Score(topology=topology, loss=loss, parameters=parameters))
        return metrics_of(loss.family, sums, self.target.variance, 1.0)


def _with_unseen(topology: Topology, parameters: Array) -> tuple[Topology, Array]:
    """Add the input, with a weight of 0, that shards use for levels that training did not see."""
    if topology.inputs == 1:
        return topology, parameters
    inputs, outputs = topology.shapes[0]
    return topology.replace(inputs=inputs + 1), np.insert(parameters, inputs * outputs, np.zeros(outputs))


def evaluate(model: FittedModel, cache: ShardCache) -> Metrics:
    assert model.loss is not None
    encoding, response = model.encoding, model.encoding.response
    if model.is_multiclass:  # the model may have kept classes from its parent that its own rows lacked
        encoding = encoding.replace(response=response.replace(target=response.target.replace(classes=model.classes)))
    rows, (first, *later) = HeldOut(cache, encoding, model.loss.family), model.layers
    parameters = np.concatenate([layer.ravel() for layer in (encoding.parameters(first), *later)])
    metrics = rows.metrics(model.topology, model.loss, parameters)
    return {"rows": rows.target.rows, "rows_left_out": rows.left_out, **metrics}
