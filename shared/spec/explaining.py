"""Pydantic's complaints about a request, as sentences that name the field and the mend."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from thalweg.shared.spec.base import Request


def explain(causes: Sequence[Mapping[str, Any]], given: Any) -> str:
    by_field: dict[str, list[str]] = {}
    for cause in causes[:50]:
        if cause["type"] == "json_invalid":
            return f"The body is not valid JSON: {cause['ctx']['error']}, at character {cause['loc'][0]}."
        by_field.setdefault(_field(cause, given), []).append(_complaint(cause))
    sentences = (f"{field}: {'; or '.join(dict.fromkeys(complaints))}." for field, complaints in by_field.items())
    return " ".join(list(sentences)[:5])


def _field(cause: Mapping[str, Any], given: Any) -> str:
    """The path in the request, without the names that Pydantic gives to a union's members."""
    path: list[str] = []
    for key in cause["loc"]:
        is_inside = key in given if isinstance(given, dict) else isinstance(given, list) and isinstance(key, int)
        if is_inside or cause["type"] == "missing" or not (path or given):
            path.append(str(key)[:100])
            given = given[key] if is_inside else None
    return f"`{'.'.join(path)}`" if path else "The request"


def _complaint(cause: Mapping[str, Any]) -> str:
    if cause["type"] == "extra_forbidden":
        name = str(cause["loc"][-1])
        nearest = difflib.get_close_matches(name, set(_field_names(Request)) - {name}, n=1)
        return "unknown field" + (f"; the nearest is `{nearest[0]}`" if nearest else "")
    message: str = cause["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return message[0].lower() + message[1:]


def _field_names(model: type[Request]) -> Iterator[str]:
    yield from model.model_fields
    for subclass in model.__subclasses__():
        yield from _field_names(subclass)
