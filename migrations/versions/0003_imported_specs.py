"""Repair the specs of models that release 0.1.0 imported.

It wrote the model's loss into the spec without checking that the two go together. Such a row could not be read back,
so every list of models that held it failed.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_LOSS_OF_SETTING = {"delta": "huber", "quantile": "quantile", "power": "tweedie"}
_MODELS = sa.table("models", sa.column("id", sa.Text()), sa.column("job", sa.Text()), sa.column("spec", sa.JSON()))


def upgrade() -> None:
    connection = op.get_bind()
    imported = sa.select(_MODELS.c.id, _MODELS.c.spec).where(_MODELS.c.job.is_(None))
    for id, spec in connection.execute(imported).all():
        model = spec["model"] | ({"loss": "auto"} if spec["model"]["type"] == "tsne" else {})
        model |= {setting: None for setting, loss in _LOSS_OF_SETTING.items() if loss != model["loss"]}
        if model != spec["model"]:
            connection.execute(sa.update(_MODELS).where(_MODELS.c.id == id).values(spec=spec | {"model": model}))
