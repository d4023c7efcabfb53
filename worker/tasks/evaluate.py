"""A model's metrics on rows that it was not fitted to."""

import numpy as np

from thalweg.shared.features.encoding import Encoding
from thalweg.shared.learn.form import Form
from thalweg.shared.models.evaluating import HeldOut
from thalweg.shared.models.model import load_model
from thalweg.shared.shards.cache import ShardCache
from thalweg.shared.store.scheduler import tasks
from thalweg.worker.rounds.lead import Coordinator


def evaluate_model(coordinator: Coordinator) -> None:
    claim = coordinator.lease.claim
    model = load_model(coordinator.store, str(claim.model))
    encoding, (first, *later) = model.encoding, model.layers
    if model.link == "softmax":  # with the classes that it kept from its parent
        encoding = Encoding(
            response=encoding.response.replace(target=encoding.response.target.replace(classes=model.classes)),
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
    rows = HeldOut(ShardCache.of(coordinator, claim.dataset), encoding, model.loss)
    parameters = np.concatenate([layer.ravel() for layer in (encoding.parameters(first), *later)])
    metrics = {"rows": rows.target.rows, "rows_left_out": rows.left_out, **rows.metrics(form, parameters)}
    with tasks.fenced(coordinator.store, claim) as connection:
        tasks.end(connection, "evaluate", claim.subject, "succeeded", metrics=metrics)
