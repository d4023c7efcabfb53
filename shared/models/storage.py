"""Saves and loads a model's blob."""

import threading

from cachetools import LRUCache, cached

from thalweg.shared.models.model import FittedModel
from thalweg.shared.models.upgrades import model_from
from thalweg.shared.records import pack, unpack
from thalweg.shared.store.blobs.base import Blobs
from thalweg.shared.store.db import models
from thalweg.shared.store.store import Store

_CACHED_BYTES = 256 * 2**20


def save_model(model: FittedModel, blobs: Blobs, folder: str) -> None:
    with blobs.writing(f"{folder}/model") as file:
        file.write(pack(model))


def load_model(store: Store, id: str) -> FittedModel:
    return _read(store.blobs, models.folder_of(store, id))[0]


@cached(LRUCache(_CACHED_BYTES, lambda found: 2**15 + 4 * found[1]), lock=threading.Lock())
def _read(blobs: Blobs, folder: str) -> tuple[FittedModel, int]:
    packed = blobs.path(f"{folder}/model").read_bytes()
    return model_from(unpack(packed)), len(packed)
