"""A model's metrics on rows that it was not fitted to."""

import numpy as np

from thalweg.shared.data.encoding import Encoding
from thalweg.shared.data.model import load_model
from thalweg.shared.data.shards import Layout
from thalweg.shared.data.suiting import check_table, columns_of
from thalweg.shared.errors import Invalid
from thalweg.shared.learn.form import Form
from thalweg.shared.learn.metrics import metrics_of
from thalweg.shared.learn.objective import mean_loss
from thalweg.shared.learn.rounds import Score
from thalweg.shared.records import Array
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.progress import Metrics
from thalweg.shared.store import tasks
from thalweg.worker.crew import Crew
from thalweg.worker.materials import Materials


class HeldOut:
    def __init__(self, materials: Materials, encoding: Encoding, loss: str, class_weights: Array | None = None) -> None:
        check_table(encoding, *columns_of(materials.dataset), loss)
        survey = materials.survey(encoding.response, [])
        self.target, self.left_out = survey.target, survey.offered - survey.target.rows
        if not self.target.rows:
            raise Invalid("no_target_values", "None of the rows to score on has a target that the model knows.")
        entries = self.target.rows * sum(
            float(np.minimum(bag.means**2 + bag.spreads**2, 1).sum()) for bag in encoding.bags
        )
        layout = Layout.of(encoding, self.target.rows, entries, JobSpec())
        layout = layout.but(weighted=layout.weighted or class_weights is not None)
        self.shards = materials.shards(survey, encoding, layout, np.ones(1) if class_weights is None else class_weights)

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
    return form.but(inputs=inputs + 1), np.insert(parameters, inputs * outputs, np.zeros(outputs))


def evaluate_model(crew: Crew) -> None:
    claim = crew.lease.claim
    model = load_model(crew.store, str(claim.model))
    encoding, (first, *later) = model.encoding, model.layers
    if model.link == "softmax":  # with the classes that it kept from its parent
        encoding = Encoding(
            response=encoding.response.but(target=encoding.response.target.but(classes=model.classes)),
            features=encoding.features,
        )
    form = Form(
        loss_name=model.loss,
        shape=model.shape,
        inputs=encoding.inputs,
        hidden=[len(layer) - 1 for layer in later],
        outputs=model.layers[-1].shape[1],
        activation=model.written_spec.model.activation,
    )
    rows = HeldOut(Materials.of(crew, claim.dataset), encoding, model.loss)
    parameters = np.concatenate([layer.ravel() for layer in (encoding.parameters(first), *later)])
    metrics = {"rows": rows.target.rows, "rows_left_out": rows.left_out, **rows.metrics(form, parameters)}
    with tasks.fenced(crew.store, claim) as connection:
        tasks.end(connection, "evaluate", claim.subject, "succeeded", metrics=metrics)
