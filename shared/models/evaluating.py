"""A model's metrics on rows that it was not fitted to."""

import numpy as np

from thalweg.shared.errors import Invalid
from thalweg.shared.features.compatibility import check_table, columns_of
from thalweg.shared.features.encoding import Encoding
from thalweg.shared.learn.form import Form
from thalweg.shared.learn.metrics import metrics_of
from thalweg.shared.learn.objective import mean_loss
from thalweg.shared.learn.rounds import Score
from thalweg.shared.records import Array
from thalweg.shared.shards.cache import ShardCache
from thalweg.shared.shards.layout import Layout
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.progress import Metrics


class HeldOut:
    def __init__(self, cache: ShardCache, encoding: Encoding, loss: str, class_weights: Array | None = None) -> None:
        check_table(encoding, *columns_of(cache.dataset), loss)
        survey = cache.survey(encoding.response, [])
        self.target, self.left_out = survey.target, survey.offered - survey.target.rows
        if not self.target.rows:
            raise Invalid("no_target_values", "None of the rows to score on has a target that the model knows.")
        entries = self.target.rows * sum(
            float(np.minimum(bag.means**2 + bag.spreads**2, 1).sum()) for bag in encoding.bags
        )
        layout = Layout.of(encoding, self.target.rows, entries, JobSpec())
        layout = layout.replace(weighted=layout.weighted or class_weights is not None)
        self.shards = cache.shards(survey, encoding, layout, np.ones(1) if class_weights is None else class_weights)

    def loss(self, form: Form, parameters: Array) -> float:
        return mean_loss(self.shards, *_with_unseen(form, parameters))

    def metrics(self, form: Form, parameters: Array) -> Metrics:
        form, parameters = _with_unseen(form, parameters)
        return metrics_of(form, self.shards.ask(Score(form=form, parameters=parameters)), self.target.variance, 1.0)


def _with_unseen(form: Form, parameters: Array) -> tuple[Form, Array]:
    """With one more input, of weight 0, for levels that training did not see."""
    if form.inputs == 1:
        return form, parameters
    inputs, outputs = form.shapes[0]
    return form.replace(inputs=inputs + 1), np.insert(parameters, inputs * outputs, np.zeros(outputs))
