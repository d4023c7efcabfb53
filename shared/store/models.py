"""Stored models. A model never changes."""

import sqlalchemy as sa

from thalweg.shared.errors import Conflict, listing
from thalweg.shared.spec.base import Page
from thalweg.shared.spec.model import Model
from thalweg.shared.store.database import Now, new_id, page_of, row_of
from thalweg.shared.store.stores import Store
from thalweg.shared.store.tables import jobs, models


def insert(connection: sa.Connection, **values: object) -> str:
    id = new_id("model")
    connection.execute(sa.insert(models).values(id=id, created_at=Now(), **values))
    return id


def folder_of(store: Store, id: str) -> str:
    with store.database.reading() as connection:
        return str(row_of(connection, models, id)["folder"])


def get(store: Store, id: str) -> Model:
    with store.database.reading() as connection:
        return Model.model_validate(row_of(connection, models, id))


def page(store: Store, cursor: str | None, limit: int) -> Page[Model]:
    with store.database.reading() as connection:
        return Page[Model].model_validate(page_of(connection, models, cursor, limit))


def delete(store: Store, id: str) -> None:
    with store.database.writing() as connection:
        folder = row_of(connection, models, id, lock=True)["folder"]
        children = sa.select(jobs.c.id).where(jobs.c.parent == id, jobs.c.status.in_(["queued", "running"]))
        if users := connection.scalars(children).all():
            raise Conflict("model_in_use", f"Model {id} is the start of {listing(users)}. Wait, or cancel them.")
        connection.execute(sa.delete(models).where(models.c.id == id))
    store.discard([folder])
