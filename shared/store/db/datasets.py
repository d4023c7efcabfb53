"""Datasets, from their upload to their deletion."""

from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa

from thalweg.shared.errors import Conflict, listing
from thalweg.shared.ids import new_id
from thalweg.shared.spec.base import Page
from thalweg.shared.spec.dataset import Dataset, ReadOptions, Reread
from thalweg.shared.spec.model import BatchRequest
from thalweg.shared.spec.status import DatasetStatus, TaskKind
from thalweg.shared.store.db.database import Now, page_of, row_of
from thalweg.shared.store.db.schema import datasets, derived, uploads
from thalweg.shared.store.db.schema import tasks as task_rows
from thalweg.shared.store.scheduler import tasks
from thalweg.shared.store.store import Store

Adding = Callable[[sa.Connection], str]
"""Returns a dataset's id. For inline rows, it first inserts the dataset in the caller's transaction."""


def insert(connection: sa.Connection, name: str | None, expires_in: float | None = None, **values: Any) -> Dataset:
    expires_at = None if expires_in is None else Now() + expires_in
    fresh: dict[str, Any] = {
        "id": new_id("ds"),
        "name": name,
        "columns": [],
        "warnings": [],
        "created_at": Now(),
        "expires_at": expires_at,
    }
    return Dataset.model_validate(
        connection.execute(sa.insert(datasets).values(fresh | values).returning(datasets)).mappings().one()
    )


def create(
    store: Store,
    name: str | None,
    options: ReadOptions,
    expires_in: float | None,
    upload: str | None,
    origin: dict[str, Any] | None = None,
) -> Dataset:
    """Create a dataset from one uploaded file. Without a file, the dataset stays open for parts."""
    with store.database.writing() as connection:
        status = DatasetStatus.INGESTING if upload else DatasetStatus.UPLOADING
        dataset = insert(connection, name, expires_in, status=status, read_as=options.model_dump(), made_from=origin)
        if upload:
            add_upload(connection, dataset.id, upload)
            tasks.add(connection, TaskKind.INGEST, dataset.id, [dataset.id])
    return dataset


def add_upload(connection: sa.Connection, id: str, folder: str, path: str = "") -> None:
    connection.execute(sa.insert(uploads), {"dataset": id, "path": path, "folder": folder})


def create_reread(store: Store, source: str, asked: Reread, options: ReadOptions, origin: dict[str, Any]) -> Dataset:
    """Create a dataset that shares the uploads of `source`. If that has none, its table is read instead."""
    with store.database.writing() as connection:
        row = row_of(connection, datasets, source, lock="share")
        if not (files := files_of(connection, source)) and (row["folder"] is None or asked.changes_layout):
            why = "its table has only the cells" if row["folder"] else "it has no table"
            raise Conflict("no_upload", f"The file of dataset {source} is not kept, and {why}. Upload it again.")
        values = {"status": DatasetStatus.INGESTING, "read_as": options.model_dump()}
        origin = origin | {"source": None if files else source}
        dataset = insert(connection, asked.name or row["name"], asked.expires_in, made_from=origin, **values)
        for path, folder in files:
            add_upload(connection, dataset.id, folder, path)
        tasks.add(connection, TaskKind.INGEST, dataset.id, [dataset.id] if files else [dataset.id, source])
    return dataset


def create_predictions(store: Store, model: str, request: BatchRequest) -> Dataset:
    with store.database.writing() as connection:
        made_from = {"model": model, **request.model_dump()}
        dataset = insert(connection, request.name, status=DatasetStatus.INGESTING, read_as={}, made_from=made_from)
        tasks.add(connection, TaskKind.PREDICT, dataset.id, [request.dataset], model)
    return dataset


def require_open(dataset: Dataset) -> None:
    if dataset.status != DatasetStatus.UPLOADING:
        raise Conflict("dataset_complete", f"Dataset {dataset.id} takes no more parts: it is {dataset.status}.")


def put_part(store: Store, id: str, path: str, upload: str) -> None:
    """Add a file to an open dataset, or replace the file that has this path."""
    with store.database.writing() as connection:
        require_open(Dataset.model_validate(row_of(connection, datasets, id, lock="update")))
        same = sa.delete(uploads).where(uploads.c.dataset == id, uploads.c.path == path)
        replaced = connection.scalars(same.returning(uploads.c.folder)).all()
        add_upload(connection, id, upload, path)
    store.discard(replaced)


def complete(store: Store, id: str) -> Dataset:
    with store.database.writing() as connection:
        if row_of(connection, datasets, id, lock="update")["status"] == DatasetStatus.UPLOADING:
            if not files_of(connection, id):
                raise Conflict("no_parts", f"Dataset {id} has no parts yet. PUT at least one first.")
            connection.execute(sa.update(datasets).where(datasets.c.id == id).values(status=DatasetStatus.INGESTING))
            tasks.add(connection, TaskKind.INGEST, id, [id])
    return get(store, id)


def files_of(connection: sa.Connection, id: str) -> list[tuple[str, str]]:
    """Return each uploaded file's path and folder, in the order that their rows are read."""
    found = connection.execute(sa.select(uploads.c.path, uploads.c.folder).where(uploads.c.dataset == id))
    return sorted((path, folder) for path, folder in found)


def drop_uploads(connection: sa.Connection, id: str) -> Sequence[str]:
    """Return the folders to discard: those that no other dataset was read from."""
    own = connection.scalars(sa.delete(uploads).where(uploads.c.dataset == id).returning(uploads.c.folder)).all()
    # Datasets share all of their uploads or none, so one folder tells.
    is_shared = own and connection.scalar(sa.select(uploads.c.dataset).where(uploads.c.folder == own[0]).limit(1))
    return [] if is_shared else own


def discard_uploads(store: Store, id: str) -> None:
    with store.database.writing() as connection:
        row_of(connection, datasets, id, lock="update")
        folders = drop_uploads(connection, id)
    store.discard(folders)


def row(store: Store, id: str) -> sa.RowMapping:
    with store.database.reading() as connection:
        return row_of(connection, datasets, id)


def ready_row(store: Store, id: str) -> sa.RowMapping:
    if (found := row(store, id))["status"] != DatasetStatus.READY:
        raise Conflict("dataset_not_ready", f"Dataset {id} is {found['status']}, so it has no rows to give.")
    return found


def get(store: Store, id: str) -> Dataset:
    return Dataset.model_validate(row(store, id))


def page(store: Store, cursor: str | None, limit: int) -> Page[Dataset]:
    with store.database.reading() as connection:
        return Page[Dataset].model_validate(page_of(connection, datasets, cursor, limit))


def delete(store: Store, id: str) -> None:
    with store.database.writing() as connection:
        row_of(connection, datasets, id)
        tasks.drop(connection, id)
        table = row_of(connection, datasets, id, lock="update")["folder"]
        if users := connection.scalars(sa.select(task_rows.c.subject).where(tasks.reading(id))).all():
            raise Conflict("dataset_in_use", f"Dataset {id} is in use by {listing(users)}. Wait, or cancel them.")
        made = connection.scalars(sa.delete(derived).where(derived.c.dataset == id).returning(derived.c.folder)).all()
        folders = [table, *made, *drop_uploads(connection, id)]
        connection.execute(sa.delete(datasets).where(datasets.c.id == id))
    store.discard(folders)
