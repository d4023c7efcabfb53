"""Stored models, and the names that point at them. A model never changes."""

import sqlalchemy as sa

from thalweg.shared.errors import Conflict, Invalid, NotFound, listing
from thalweg.shared.ids import new_id
from thalweg.shared.spec.base import Page
from thalweg.shared.spec.model import Model, Named
from thalweg.shared.store.db.database import Now, page_of, row_of, upsert
from thalweg.shared.store.db.schema import models, names, tasks
from thalweg.shared.store.store import Store

_PREFIX = "model_"
_MAX_COMPARED = 10_000
_NAMED = sa.select(names.c.model).where(names.c.name == sa.bindparam("key"))
_FOLDER = sa.select(models.c.folder).where(
    models.c.id == sa.func.coalesce(_NAMED.scalar_subquery(), sa.bindparam("key"))
)


def insert(connection: sa.Connection, **values: object) -> str:
    id = new_id("model")
    connection.execute(sa.insert(models).values(id=id, created_at=Now(), **values))
    return id


def is_id(id_or_name: str) -> bool:
    return id_or_name.startswith(_PREFIX)


def check_name(name: str | None) -> None:
    if name and is_id(name):
        raise Invalid("bad_name", f"A name may not begin with {_PREFIX!r}, as ids do.")


def promote(connection: sa.Connection, name: str, model: str) -> None:
    added = upsert(connection, names).values(name=name, model=model)
    connection.execute(added.on_conflict_do_update(index_elements=[names.c.name], set_={"model": model}))


def _id_of(connection: sa.Connection, id_or_name: str) -> str:
    if is_id(id_or_name) or "\0" in id_or_name:
        return id_or_name
    return connection.scalar(_NAMED, {"key": id_or_name}) or id_or_name


def id_of(store: Store, id_or_name: str) -> str:
    if is_id(id_or_name):
        return id_or_name
    with store.database.reading() as connection:
        return _id_of(connection, id_or_name)


def row(store: Store, id_or_name: str) -> sa.RowMapping:
    with store.database.reading() as connection:
        return row_of(connection, models, _id_of(connection, id_or_name))


def folder_of(store: Store, id_or_name: str) -> str:
    """Return the model's folder. It takes one cheap query, because every prediction calls it."""
    with store.database.reading() as connection:
        folder = None if "\0" in id_or_name else connection.scalar(_FOLDER, {"key": id_or_name})
    return str(folder or row(store, id_or_name)["folder"])


def get(store: Store, id_or_name: str) -> Model:
    return Model.model_validate(row(store, id_or_name))


def page(store: Store, cursor: str | None, limit: int, parent: str | None = None) -> Page[Model]:
    with store.database.reading() as connection:
        children = [models.c.parent == _id_of(connection, parent)] if parent else []
        return Page[Model].model_validate(page_of(connection, models, cursor, limit, *children))


def matching(store: Store, columns: set[str], limit: int) -> Page[Model]:
    """Return the models that read any of these columns, ranked by the share of their columns that are present."""
    with store.database.reading() as connection:
        found = connection.execute(
            sa.select(models.c.id, models.c["columns"]).order_by(models.c.id.desc()).limit(_MAX_COMPARED)
        )
        shared = [
            (count / len(needed), count, id) for id, needed in found if (count := len(columns.intersection(needed)))
        ]
        best = {id: share for share, _, id in sorted(shared, reverse=True)[:limit]}
        rows = {row["id"]: row for row in connection.execute(sa.select(models).where(models.c.id.in_(best))).mappings()}
    return Page[Model](items=[Model(**rows[id], match=share) for id, share in best.items() if id in rows], next=None)


def delete(store: Store, id_or_name: str) -> None:
    with store.database.writing() as connection:
        model = row_of(connection, models, _id_of(connection, id_or_name), lock="update")
        if users := connection.scalars(sa.select(tasks.c.subject).where(tasks.c.model == model["id"])).all():
            raise Conflict("model_in_use", f"Model {model['id']} is in use by {listing(users)}. Wait, or cancel them.")
        connection.execute(sa.delete(models).where(models.c.id == model["id"]))
    store.discard([model["folder"]])


def point(store: Store, name: str, id_or_name: str) -> Named:
    check_name(name)
    with store.database.writing() as connection:
        id = row_of(connection, models, _id_of(connection, id_or_name), lock="share")["id"]
        promote(connection, name, id)
    return Named(name=name, model=id)


def page_of_names(store: Store, cursor: str | None, limit: int) -> Page[Named]:
    with store.database.reading() as connection:
        query = sa.select(names).where(names.c.name > (cursor or "")).order_by(names.c.name).limit(limit + 1)
        found = [Named(**row) for row in connection.execute(query).mappings()]
    return Page[Named](items=found[:limit], next=found[limit - 1].name if len(found) > limit else None)


def forget(store: Store, name: str) -> None:
    with store.database.writing() as connection:
        if not connection.execute(sa.delete(names).where(names.c.name == name)).rowcount:
            raise NotFound("name_not_found", f"There is no name {name!r}.")
