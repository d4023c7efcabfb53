from fastapi import APIRouter

from thalweg.api.common import PagingQuery, Stored
from thalweg.shared.data.model import load_model
from thalweg.shared.data.sources import inline_batch
from thalweg.shared.spec.base import Page
from thalweg.shared.spec.model import Model, Parameters, Predictions, PredictRequest
from thalweg.shared.store import models

router = APIRouter(prefix="/v1/models", tags=["models"])


@router.get("")
def list_models(store: Stored, paging: PagingQuery) -> Page[Model]:
    return models.page(store, paging.cursor, paging.limit)


@router.get("/{id}")
def get_model(store: Stored, id: str) -> Model:
    return models.get(store, id)


@router.get("/{id}/parameters")
def get_parameters(store: Stored, id: str) -> Parameters:
    return load_model(store, id).parameters()


@router.post("/{id}/predict")
def predict(store: Stored, id: str, rows: PredictRequest) -> Predictions:
    """Columns are matched by name, and others are ignored."""
    return load_model(store, id).predict(inline_batch(rows.data))


@router.delete("/{id}", status_code=204)
def delete_model(store: Stored, id: str) -> None:
    """Refused while a job starts from it. Its children stay whole."""
    models.delete(store, id)
