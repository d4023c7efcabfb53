"""Cells that are not spelled like any of a model's levels, but can only mean one of them."""

import re
from collections.abc import Collection

from thalweg.shared.tables.cells import label_of

_OTHER_FLAGS = [("0", "1"), ("f", "t"), ("F", "T")]  # how programs write false and true
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def flag_synonyms(levels: Collection[str | None]) -> dict[str, str]:
    """Return the level that each other spelling of false and true means, if the levels are those of a flag."""
    if len(levels) > 3:
        return {}
    named = {level for level in levels if level is not None}
    if named and named <= {"false", "true"}:
        return {other: level for pair in _OTHER_FLAGS for other, level in zip(pair, ("false", "true"), strict=True)}
    return next(({"false": no, "true": yes} for no, yes in _OTHER_FLAGS if named == {no, yes}), {})


def levels_by_value(levels: Collection[str | None]) -> dict[str, list[str]]:
    """Return the levels that a typed number may mean, under that number's own label: {"1.5": ["1.50"]}.

    A typed number has no spelling, so it means the level that has its value. If several have, it is ambiguous.
    A number is listed only if one of its levels is spelled otherwise than its label.
    """
    found: dict[str, list[str]] = {}
    for level in levels:
        if level and _NUMBER.fullmatch(level):
            is_whole = level.lstrip("+-").isdecimal() and len(level) < 100
            found.setdefault(str(label_of(int(level) if is_whole else float(level))), []).append(level)
    return {label: same for label, same in found.items() if same != [label]}
