"""A whole model as JSON or safetensors, and back."""

import json
from itertools import pairwise
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from thalweg.shared.errors import Invalid
from thalweg.shared.features.encoding import Bag, Category, Feature, Number
from thalweg.shared.models.exports.plain import from_coefficients
from thalweg.shared.models.model import FittedModel
from thalweg.shared.records import Array
from thalweg.shared.spec.explaining import explain
from thalweg.shared.spec.losses import LOSSES
from thalweg.shared.spec.model import PlainModel

_FORMAT = {"format": "thalweg-model", "version": 1}
_TYPES = ("float64", "float32", "int64", "bool")


def _document(value: Any, path: str, tensors: dict[str, Array] | None) -> Any:
    """With each array written out, or else moved into `tensors` under its path."""
    if isinstance(value, BaseModel):
        value = {name: getattr(value, name) for name in type(value).model_fields}
    if isinstance(value, dict):
        return {name: _document(item, f"{path}.{name}".lstrip("."), tensors) for name, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], BaseModel | np.ndarray):
        return [_document(item, f"{path}.{place}", tensors) for place, item in enumerate(value)]
    if not isinstance(value, np.ndarray):
        return value
    if tensors is None:
        return {"dtype": value.dtype.name, "array": value.tolist()}
    tensors[path] = np.ascontiguousarray(value)
    return {"dtype": value.dtype.name, "array": path}


def as_json(model: FittedModel) -> bytes:
    readable = model.parameters().model_dump(include={"coefficients", "positive"})
    return json.dumps(_FORMAT | readable | {"model": _document(model.replace(secants=None), "", None)}).encode()


def as_safetensors(model: FittedModel) -> bytes:
    tensors: dict[str, Array] = {}
    document = json.dumps(_FORMAT | {"model": _document(model.replace(secants=None), "", tensors)})
    return safetensors.numpy.save(tensors, {"thalweg": document})


def read_model(content: bytes) -> FittedModel:
    """From outside, so nothing about it is taken on trust."""
    document: Any = None
    try:
        tensors: dict[str, Array] = {}
        if content[8:9] == b"{" and content[7:8] == b"\0":  # a length, then a header in JSON
            tensors = safetensors.numpy.load(content)
            content = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]["thalweg"]
        document = json.loads(content, object_hook=lambda item: _array(item, tensors))
        if "format" not in document:
            return _checked(from_coefficients(PlainModel.model_validate(document)))
        if {name: document[name] for name in _FORMAT} != _FORMAT:
            raise ValueError("it is of another format, or of a later version")
        return _checked(FittedModel.model_validate(document["model"]).replace(secants=None))
    except ValidationError as error:
        cause = explain(error.errors(), document.get("model", document) if isinstance(document, dict) else None)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, safetensors.SafetensorError) as error:
        cause = f"{str(error)[:200]}."
    raise Invalid(
        "bad_model", f"Send a JSON or safetensors export, or `coefficients` by name. This is not one: {cause}"
    )


def _array(item: dict[str, Any], tensors: dict[str, Array]) -> Any:
    if item.keys() != {"dtype", "array"} or item["dtype"] not in _TYPES:
        return item
    array = np.array(tensors[item["array"]] if isinstance(item["array"], str) else item["array"], item["dtype"])
    if not np.isfinite(array).all():
        raise ValueError("an array holds a value that is not finite")
    return array


def _checked(model: FittedModel) -> FittedModel:
    encoding, spec, loss = model.encoding, model.written_spec.model, LOSSES[model.loss]
    outputs = model.map.points.shape[1] if model.map else len(model.classes or []) if loss.link == "softmax" else 1
    widths = [encoding.inputs - 1, *(spec.hidden if spec.type == "mlp" else []), outputs]
    shapes = [(1 + before, after) for before, after in pairwise(widths)]
    fits = {
        "layers": [layer.shape for layer in model.layers] == shapes
        and all(layer.dtype == float for layer in model.layers),
        "shown": model.shown.shape == (encoding.inputs,) and model.shown.dtype == bool,
        "features": len(encoding.spans) == len(encoding.features) and all(map(_is_sound, encoding.features)),
        "classes": outputs > 1
        if loss.link == "softmax"
        else len(model.classes or "ab") == 2 and (loss.classifies or not model.classes),
        "uncertainty": not model.uncertainty or model.uncertainty.std_errors.shape == shapes[0],
        "map": bool(model.map) == (spec.type == "tsne")
        and (not model.map or model.map.positions.shape == (len(model.map.points), 2)),
        "rows": 0 <= model.rows < 2**62,
    }
    if unsound := [part for part, is_sound in fits.items() if not is_sound]:
        raise ValueError(f"its `{unsound[0]}` do not fit the rest")
    json.dumps(_document(model, "", {}), allow_nan=False, ensure_ascii=False).encode()
    return model


def _is_sound(feature: Feature) -> bool:
    kinds = {Number: ("number", "datetime"), Category: ("category",), Bag: ("text", "sparse")}[type(feature)]
    if feature.term.kind not in kinds or not feature.means.shape == feature.spreads.shape == (len(feature.keys),):
        return False
    if isinstance(feature, Bag):
        return isinstance(feature.vocabulary, list) == (feature.term.kind == "text")
    return feature.width > 0 and (not isinstance(feature, Number) or (feature.width <= 2 and feature.scale > 0))
