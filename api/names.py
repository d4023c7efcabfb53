from fastapi import APIRouter

from thalweg.api.common import PagingQuery, Stored
from thalweg.shared.spec.base import Name, Page
from thalweg.shared.spec.model import Named, Naming
from thalweg.shared.store.db import models

router = APIRouter(prefix="/v1/names", tags=["models"])


@router.get("")
def list_names(store: Stored, paging: PagingQuery) -> Page[Named]:
    """List the names in alphabetical order."""
    return models.page_of_names(store, paging.cursor, paging.limit)


@router.put("/{name}")
def point_name(store: Stored, name: Name, naming: Naming) -> Named:
    """Promote a model, or roll back to an earlier one."""
    return models.point(store, name, naming.model)


@router.delete("/{name}", status_code=204)
def delete_name(store: Stored, name: Name) -> None:
    """Delete a name. Its model stays."""
    models.forget(store, name)
