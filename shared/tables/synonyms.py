"""Cells that are not spelled like any of a model's levels, but can only mean one of them."""

import datetime
import re
from collections.abc import Collection
from functools import cached_property

from thalweg.shared.readers.spelling import MISSING_WORDS
from thalweg.shared.spec.dataset import Reading
from thalweg.shared.tables.cells import label_of

_OTHER_FLAGS = [("0", "1"), ("f", "t"), ("F", "T")]  # how programs write false and true
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?", re.ASCII)
_BYTES = re.compile(r"b'[^\\]*'")
_MAX_DIGITS = 100


def flag_synonyms(levels: Collection[str | None]) -> dict[str, str]:
    """Return the level that each other spelling of false and true means, if the levels are those of a flag."""
    if len(levels) > 3:
        return {}
    named = {level for level in levels if level is not None}
    if named and named <= {"false", "true"}:
        return {other: level for pair in _OTHER_FLAGS for other, level in zip(pair, ("false", "true"), strict=True)}
    return next(({"false": no, "true": yes} for no, yes in _OTHER_FLAGS if named == {no, yes}), {})


def levels_by_value(levels: Collection[str | None]) -> dict[str, list[str]]:
    """Return the levels that a typed number or time may mean, under its own label: {"1.5": ["1.50"]}.

    A typed cell has no spelling, so it means the level that has its value. If several have, it is ambiguous.
    A value is listed only if one of its levels is spelled otherwise than its label.
    """
    found: dict[str, list[str]] = {}
    for level in levels:
        if level and (label := _typed_label(level)) and label != level:
            found.setdefault(label, []).append(level)
    plain = found.keys() & levels if found else ()
    return found | {label: [label, *found[label]] for label in plain}


def _typed_label(text: str) -> str | None:
    """Return the label that the number or time in this text would have as a typed cell."""
    if text[0].isalpha():
        return None
    if text.isdecimal() and text.isascii():
        return text.lstrip("0") or "0"
    if len(text) < _MAX_DIGITS and _NUMBER.fullmatch(text):
        return label_of(int(text) if text[1:].isdecimal() and text[0] in "+-" else float(text))
    try:
        return label_of(datetime.datetime.fromisoformat(text)) if _TIME.fullmatch(text) else None
    except ValueError:
        return None


class Levels:
    """A category's levels, and the cells that stand for them. A column that is about to be trained on has none yet."""

    def __init__(self, levels: list[str | None], reading: Reading) -> None:
        self.levels, self.reading = levels, reading

    @cached_property
    def _known(self) -> set[str | None]:
        return set(self.levels)

    @cached_property
    def respelled_values(self) -> dict[str, list[str]]:
        return levels_by_value(self.levels)

    @cached_property
    def _synonyms(self) -> dict[str, str]:
        if self.reading.is_known:
            return flag_synonyms(self.levels)
        # Release 0.1.0 kept a level in the Unicode form that it came in, and spelled bytes as Python does.
        forms = {str(label_of(level)): level for level in self.levels if level and not level.isascii()}
        forms |= {level[2:-1]: level for level in self.levels if level and _BYTES.fullmatch(level)}
        return flag_synonyms(self.levels) | {form: level for form, level in forms.items() if form != level}

    @cached_property
    def are_values(self) -> bool:
        """Whether all are numbers or times. Among those, a word such as NA is a missing value."""
        return all(not level or _typed_label(level) for level in self.levels)

    @property
    def reads_text_by_value(self) -> bool:
        """Levels that came from typed cells have no spelling, so the text 01.50 means the level 1.5."""
        return self.are_values and not self.reading.from_text

    def has_synonyms(self, is_typed: bool) -> bool:
        """Whether a typed cell, or a text cell, can mean anything but its own label."""
        return bool(self._synonyms or (self.respelled_values if is_typed else self.are_values))

    def meant_by(self, label: str | None, is_typed: bool) -> list[str | None]:
        """Return the levels that a cell with this label may mean. If it means none, return its label."""
        if label is None or (label in self._known and not is_typed):
            return [label]
        if label in self._synonyms and label not in self._known:
            return [self._synonyms[label]]
        if not is_typed and self.are_values and label.lower() in MISSING_WORDS:
            return [None]
        if (is_typed or self.reads_text_by_value) and (value := _typed_label(label)):
            return [*self.respelled_values.get(value, [value if value in self._known else label])]
        return [label]
