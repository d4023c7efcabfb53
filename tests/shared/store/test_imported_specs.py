from importlib.resources import files

from alembic import command, config

from thalweg.shared.spec.job import JobSpec
from thalweg.shared.store.db import models


def test_rows_that_the_first_release_broke_the_list_of_models_with_are_repaired(unmigrated_store):
    store, settings, spec = unmigrated_store, config.Config(), JobSpec(target="y").model_dump()
    stored = [
        {"type": "tsne", "loss": "squared"},
        {"loss": "squared", "delta": 2},
        {"loss": "quantile", "quantile": 0.9, "power": 1.2},
        {"loss": "huber", "delta": 2},
    ]
    settings.set_main_option("script_location", str(files("thalweg.migrations")))
    with store.database.writing() as connection:
        settings.attributes["connection"] = connection
        command.upgrade(settings, "0001")
        row = {"folder": "folder", "columns": ["x"], "rows": 0, "metrics": {}}
        ids = [models.insert(connection, spec=spec | {"model": spec["model"] | model}, **row) for model in stored]
    store.database.migrate()
    listed = {
        model.id: model.spec.model.model_dump(exclude_defaults=True) for model in models.page(store, None, 9).items
    }
    repaired = [{"type": "tsne"}, {"loss": "squared"}, {"loss": "quantile", "quantile": 0.9}, stored[3]]
    assert [listed[id] for id in ids] == repaired
