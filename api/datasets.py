from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from thalweg.api import uploads
from thalweg.api.common import PagingQuery, Stored, WaitingQuery, once_ended
from thalweg.shared.errors import Invalid
from thalweg.shared.spec.base import Name, Page
from thalweg.shared.spec.dataset import Dataset, ReadOptions
from thalweg.shared.store.db import datasets, schema

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])


class NewDataset(ReadOptions):
    name: Name | None = None
    parts: bool = Field(False, description="Send no file now; PUT the parts, then complete the dataset.")
    expires_in: float | None = Field(None, gt=0, le=1e10, description="Seconds until it is deleted.")
    loan: uploads.LocalLink = None


@router.post("", status_code=201, openapi_extra=uploads.BODY)
async def upload_dataset(request: Request, store: Stored, new: Annotated[NewDataset, Query()]) -> Dataset:
    """Upload a table. A job may name the dataset at once, while it is still being read."""
    options = ReadOptions(**new.model_dump(include=set(ReadOptions.model_fields)))

    def create(upload: str | None, filename: str | None) -> Dataset:
        return datasets.create(store, new.name or filename, options, new.expires_in, upload)

    if not new.parts:
        return await uploads.store_upload(request, store, new.loan, create)
    async for chunk in request.stream():
        if chunk:
            raise Invalid("unexpected_file", "With `parts`, send no file here. PUT each one as a part.")
    return await run_in_threadpool(create, None, None)


@router.put("/{id}/parts/{path:path}", status_code=204, openapi_extra=uploads.BODY)
async def upload_part(
    request: Request, store: Stored, id: str, path: Annotated[Name, Path(min_length=1)], loan: uploads.LocalLink = None
) -> None:
    """Add or replace one file. Folders in `path` that are named `key=value` become columns."""
    datasets.require_open(await run_in_threadpool(datasets.get, store, id))
    await uploads.store_upload(
        request, store, loan, lambda upload, _: datasets.put_part(store, id, path, upload), may_be_empty=True
    )


@router.post("/{id}/complete", status_code=202)
def complete_dataset(store: Stored, id: str) -> Dataset:
    """Read the parts, in the order of their paths, as one table. Columns merge by name."""
    return datasets.complete(store, id)


@router.get("")
def list_datasets(store: Stored, paging: PagingQuery) -> Page[Dataset]:
    return datasets.page(store, paging.cursor, paging.limit)


@router.get("/{id}")
async def get_dataset(request: Request, id: str, waiting: WaitingQuery) -> Dataset:
    return await once_ended(request, schema.datasets, id, datasets.get, waiting.wait)


@router.delete("/{id}", status_code=204)
def delete_dataset(store: Stored, id: str) -> None:
    """Delete a dataset, unless a job needs it. Models that were fitted to it keep working."""
    datasets.delete(store, id)
