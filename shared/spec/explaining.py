"""Pydantic's validation errors, rewritten as sentences that name the field and say how to fix it."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from thalweg.shared.spec.base import Request

_MAX_ERRORS_READ = 50
_MAX_FIELDS_SHOWN = 5
_MAX_KEY_CHARS = 100


def explain(causes: Sequence[Mapping[str, Any]], given: Any, whole: str = "The request") -> str:
    """Return a message with one sentence for each invalid field.

    `causes` are Pydantic's errors, and `given` is the body that caused them, which the message calls `whole`.
    """
    by_field: dict[str, list[str]] = {}
    for cause in causes[:_MAX_ERRORS_READ]:
        if cause["type"] == "json_invalid" and cause["loc"]:  # FastAPI's, which has the position as its place
            return f"The body is not valid JSON: {cause['ctx']['error']}, at character {cause['loc'][0]}."
        by_field.setdefault(_field_path(cause, given) or whole, []).append(_describe(cause))
    sentences = (f"{field}: {'; or '.join(dict.fromkeys(problems))}." for field, problems in by_field.items())
    return " ".join(list(sentences)[:_MAX_FIELDS_SHOWN])


def _field_path(cause: Mapping[str, Any], given: Any) -> str:
    """Return the field's path, such as `model.l2`, without the names that Pydantic adds for a union's members."""
    path: list[str] = []
    for key in cause["loc"]:
        is_in_request = key in given if isinstance(given, dict) else isinstance(given, list) and isinstance(key, int)
        if is_in_request or cause["type"] == "missing" or not (path or given):
            path.append(str(key)[:_MAX_KEY_CHARS])
            given = given[key] if is_in_request else None
    return f"`{'.'.join(path)}`" if path else ""


def _describe(cause: Mapping[str, Any]) -> str:
    """Return what is wrong with the field, as a phrase to follow the field's path."""
    if cause["type"] == "extra_forbidden":
        name = str(cause["loc"][-1])
        nearest = difflib.get_close_matches(name, set(_field_names(Request)) - {name}, n=1)
        return "unknown field" + (f"; the nearest is `{nearest[0]}`" if nearest else "")
    message: str = cause["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return message[0].lower() + message[1:]


def _field_names(model: type[Request]) -> Iterator[str]:
    """Yield the field names of `model` and of all of its subclasses."""
    yield from model.model_fields
    for subclass in model.__subclasses__():
        yield from _field_names(subclass)
