import threading

from cachetools import LRUCache, cached
from fastapi import APIRouter

from thalweg.api.common import PagingQuery, Stored
from thalweg.shared.data.model import FittedModel
from thalweg.shared.data.sources import inline_batch
from thalweg.shared.spec.base import Page
from thalweg.shared.spec.model import Model, Parameters, Predictions, PredictRequest
from thalweg.shared.store import models
from thalweg.shared.store.blobs import Blobs

router = APIRouter(prefix="/v1/models", tags=["models"])
_CACHED_COEFFICIENTS = 4_000_000


@cached(LRUCache(_CACHED_COEFFICIENTS, lambda model: 1000 + len(model.coefficients)), lock=threading.Lock())
def _load(blobs: Blobs, folder: str) -> FittedModel:
    return FittedModel.load(blobs, folder)


@router.get("")
def list_models(store: Stored, paging: PagingQuery) -> Page[Model]:
    return models.page(store, paging.cursor, paging.limit)


@router.get("/{id}")
def get_model(store: Stored, id: str) -> Model:
    return models.get(store, id)


@router.get("/{id}/parameters")
def get_parameters(store: Stored, id: str) -> Parameters:
    return _load(store.blobs, models.folder_of(store, id)).parameters()


@router.post("/{id}/predict")
def predict(store: Stored, id: str, rows: PredictRequest) -> Predictions:
    """Columns are matched by name, and others are ignored."""
    return _load(store.blobs, models.folder_of(store, id)).predict(inline_batch(rows.data))


@router.delete("/{id}", status_code=204)
def delete_model(store: Stored, id: str) -> None:
    """Refused while a job starts from it. Its children stay whole."""
    models.delete(store, id)
