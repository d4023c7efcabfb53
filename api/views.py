"""Routes for plots: a sample of a dataset, and a job's loss surface."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from thalweg.api.common import Stored, once_ended
from thalweg.shared.errors import Conflict, Invalid, suggest
from thalweg.shared.spec import base
from thalweg.shared.spec.dataset import Dataset
from thalweg.shared.spec.views import Sample, Surface
from thalweg.shared.store.db import datasets, history, jobs, schema, surfaces
from thalweg.shared.store.store import Store
from thalweg.shared.tables.sample import sample_of
from thalweg.shared.tables.table import Table

router = APIRouter(prefix="/v1")


class SampleQuery(base.Request):
    rows: int = Field(1000, ge=1, le=20_000, description="The most rows to give. A very wide table gives fewer.")
    column: list[base.Name] = Field([], description="Repeat it for each column. The default is all columns.")


class SurfaceQuery(base.Request):
    x: base.Name | None = Field(None, description="A coefficient; by default the first that `y` is not.")
    y: base.Name | None = Field(None, description="A coefficient; by default the first that `x` is not.")
    wait: float = Field(30, ge=0, le=60, description="Seconds to wait for a worker to compute it.")


@router.get("/datasets/{id}/sample", tags=["datasets"])
def sample_dataset(store: Stored, id: str, wanted: Annotated[SampleQuery, Query()]) -> Sample:
    """Rows drawn evenly, the same each time. Datasets of one length give the same rows."""
    dataset = Dataset.model_validate(row := datasets.ready_row(store, id))
    known = [column.name for column in dataset.columns]
    for name in set(wanted.column).difference(known):
        raise Invalid("unknown_column", f"`column`: there is no column {name!r}. {suggest(name, known)}")
    if not (names := list(dict.fromkeys(wanted.column)) or known):
        return Sample(rows=[], data={})
    return sample_of(Table.model_validate(row), store.blobs, row["rows"], names, wanted.rows)


@router.get("/jobs/{id}/surface", tags=["jobs"], responses={202: {"model": Surface, "description": "Ask again"}})
async def get_surface(
    request: Request, response: Response, store: Stored, id: str, wanted: Annotated[SurfaceQuery, Query()]
) -> Surface:
    """The objective on a grid that holds the job's path and the lowest point, from a sample of rows.

    The other coefficients stay as at the job's best step. The intercept, unless it is an axis, keeps the mean margin.
    """
    started = await run_in_threadpool(_start_surface, store, id, wanted)
    found = await once_ended(request, schema.evaluations, started, surfaces.get, wanted.wait)
    if found.error:
        raise Invalid(found.error.code, found.error.message)
    response.status_code = 200 if found.grid else 202
    return found


def _start_surface(store: Store, id: str, wanted: SurfaceQuery) -> str:
    if not (first := history.following(store, id, -1, 1).points):
        raise Conflict("no_history", f"Job {id} has taken no step, so it has no surface.")
    if len(names := list(first[0].parameters or {})) < 2:
        raise Invalid("no_surface", "Only a linear model with one output and 2 to 16 coefficients has a surface.")
    for field, name in (("x", wanted.x), ("y", wanted.y)):
        if name is not None and name not in names:
            raise Invalid("unknown_coefficient", f"`{field}`: there is no coefficient {name!r}. {suggest(name, names)}")
    x = wanted.x or next(name for name in names if name != wanted.y)
    y = wanted.y or next(name for name in names if name != x)
    if x == y:
        raise Invalid("same_coefficient", "`x` and `y` must be two different coefficients.")
    return surfaces.submit(store, jobs.get(store, id), x, y)
