"""A whole model as JSON or safetensors, and back."""

import json
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from thalweg.shared.errors import Invalid
from thalweg.shared.models.exports.plain import from_coefficients
from thalweg.shared.models.model import FittedModel
from thalweg.shared.models.parameters import parameters_of
from thalweg.shared.models.upgrades import model_from
from thalweg.shared.records import Array
from thalweg.shared.spec.explaining import explain
from thalweg.shared.spec.model import PlainModel

_FORMAT = {"format": "thalweg-model", "version": 1}  # of the envelope; the model inside has a version of its own
_TYPES = ("float64", "float32", "int64", "bool")


def _document(value: Any, path: str, tensors: dict[str, Array] | None) -> Any:
    """Return the value as JSON, with each array either written out or moved into `tensors` under its path."""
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
    readable = parameters_of(model).model_dump(include={"coefficients", "positive"})
    return json.dumps(_FORMAT | readable | {"model": _document(model.replace(secants=None), "", None)}).encode()


def as_safetensors(model: FittedModel) -> bytes:
    tensors: dict[str, Array] = {}
    document = json.dumps(_FORMAT | {"model": _document(model.replace(secants=None), "", tensors)})
    return safetensors.numpy.save(tensors, {"thalweg": document})


def read_model(content: bytes) -> FittedModel:
    """Read an export, or plain coefficients. It comes from outside, so all of it is checked."""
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
        return _checked(model_from(document["model"]).replace(secants=None))
    except ValidationError as error:
        cause = explain(error.errors(), document.get("model", document) if isinstance(document, dict) else None)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
        safetensors.SafetensorError,
    ) as error:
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
    encoding, spec, family = model.encoding, model.written_spec.model, model.loss.family if model.loss else None
    classes = len(model.classes or [])
    outputs = model.map.points.shape[1] if model.map else classes if model.is_multiclass else 1
    shapes = model.architecture.topology(spec, encoding.inputs, outputs).shapes
    is_valid = {
        "layers": [(layer.shape, layer.dtype) for layer in model.layers]
        == [(shape, np.dtype(float)) for shape in shapes],
        "shown": model.shown.shape == (encoding.inputs,) and model.shown.dtype == bool,
        "features": len(encoding.spans) == len(encoding.features) and all(f.is_valid() for f in encoding.features),
        "loss": (family is not None) == spec.traits.has_target,
        "classes": classes > 1
        if model.is_multiclass
        else classes in ((0, 2) if family and family.classifies else (0,)),
        "uncertainty": not model.uncertainty or model.uncertainty.std_errors.shape == shapes[0],
        "map": model.map.positions.shape == (len(model.map.points), 2) and not family if model.map else family,
        "rows": 0 <= model.rows < 2**62,
    }
    if invalid := [field for field, valid in is_valid.items() if not valid]:
        raise ValueError(f"its field `{invalid[0]}` does not fit the rest")
    json.dumps(_document(model, "", {}), allow_nan=False, ensure_ascii=False).encode()  # it must export again
    return model
