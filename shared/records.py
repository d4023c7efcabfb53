"""Immutable records that hold arrays, and their form as bytes: JSON and safetensors, never pickle."""

import json
from typing import Any, Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict

Array = np.ndarray
_DOCUMENT = "document"


class Record(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, frozen=True, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        copy = self.model_copy(update=changes)
        for name in copy.__dict__.keys() - self.__pydantic_fields__.keys():
            del copy.__dict__[name]  # a cached property, which the changes may have made stale
        return copy


def pack(value: object) -> bytes:
    """Serialise any nesting of records, JSON values and arrays. Floats keep every bit."""
    arrays: dict[str, Array] = {}

    def set_aside(item: object) -> object:
        if isinstance(item, BaseModel):
            return {name: getattr(item, name) for name in item.__pydantic_fields__}
        if isinstance(item, np.generic):
            return item.item()
        if not isinstance(item, np.ndarray):
            raise TypeError(f"cannot pack {type(item)}")
        name = str(len(arrays))
        arrays[name] = np.asarray(item, order="C")
        return {"\0array": name}  # no column's name holds a NUL

    document = json.dumps(value, default=set_aside).encode()
    return safetensors.numpy.save(arrays | {_DOCUMENT: np.frombuffer(document, np.uint8)})


def unpack(packed: bytes) -> Any:
    """Return the packed value, with dictionaries where it had records."""
    arrays = safetensors.numpy.load(packed)
    return json.loads(
        arrays[_DOCUMENT].tobytes(), object_hook=lambda item: arrays[item["\0array"]] if "\0array" in item else item
    )
