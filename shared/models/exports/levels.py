"""The cells that stand for each level of a column, for formats that must list them."""

import contextlib
import datetime
import re
import unicodedata
from functools import cached_property

from thalweg.shared.models.model import FittedModel
from thalweg.shared.readers.spelling import EXACT_INTEGER_LIMIT, ISO_TIME, MISSING_WORDS
from thalweg.shared.tables.cells import label_of
from thalweg.shared.tables.synonyms import Levels, flag_synonyms

WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))  # what is trimmed from a label
WHOLE = "0|-?[1-9][0-9]*"  # a label that is also meant by itself with a point and zeros, as 1 is by 1.00
NUMBER = "[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]{1,3})?"
SPACE = "[" + "".join(f"\\x{{{ord(space):x}}}" for space in WHITESPACE) + "]"  # for RE2
_THOUSANDS = re.compile("-?[1-9][0-9]{0,2}000")
_WHOLE, _PLAIN_NUMBER = re.compile(WHOLE), re.compile(r"-?[0-9]+(\.[0-9]+)?(e[+-][0-9]+)?")


class ColumnLevels(Levels):
    """None is the level of missing cells."""

    @cached_property
    def by_text(self) -> dict[str, str | None]:
        """The level that each trimmed text means."""
        seen = {text.strip(): level or None for text, level in self.reading.spellings.items()}
        decomposed = {
            unicodedata.normalize("NFD", level): level for level in self.levels if level and not level.isascii()
        }
        decomposed |= {level.replace(" ", "\u00a0"): level for level in self.levels if level and " " in level}
        dated = (level for level in self.levels if level and level[4:5] == "-")
        times = {text: level for level in dated for text in _spellings_of_time(level)}
        if self.reading.decimal == ",":
            seen |= {f"{level[:-3]}.000": level for level in self.levels if level and _THOUSANDS.fullmatch(level)}
        own = {level or "": level for level in self.levels}
        return {"": None, **flag_synonyms(self.levels), **times, **decomposed, **seen, **own}

    @cached_property
    def by_lower_case(self) -> dict[str, str | None]:
        """The texts that mean the same in any case."""
        return self.by_flag | dict.fromkeys(sorted(MISSING_WORDS - {""}) if self.are_values else [])

    @cached_property
    def by_whole(self) -> dict[str, str | None]:
        return {text: level for text, level in self.by_text.items() if _WHOLE.fullmatch(text)}

    @cached_property
    def by_flag(self) -> dict[str, str | None]:
        return {text: self.by_text[text] for text in ("false", "true") if text in self.by_text}

    @cached_property
    def by_value(self) -> dict[str, list[str | None]]:
        """The levels that a typed number may mean, under the number's label."""
        plain = {text: [level] for text, level in self.by_text.items() if _is_a_numbers_label(text)}
        others = self.respelled_values.items()
        return {**plain, **{label: [*same] for label, same in others if re.fullmatch(NUMBER, label)}}


def is_short(number: str) -> bool:
    """Whether a double can tell this number from the whole numbers beside it."""
    return abs(float(number)) < EXACT_INTEGER_LIMIT


def _spellings_of_time(level: str) -> list[str]:
    """Return how a database writes the typed date or time that a level stands for."""
    with contextlib.suppress(ValueError):
        if re.match(ISO_TIME, level):
            time = datetime.datetime.fromisoformat(level)
            return [str(time), time.isoformat(), *[str(time.date())] * (time.timetz() == datetime.time())]
    return []


def _is_a_numbers_label(text: str) -> bool:
    return bool(_PLAIN_NUMBER.fullmatch(text) and (_WHOLE.fullmatch(text) or label_of(float(text)) == text))


def column_levels(model: FittedModel) -> dict[str, ColumnLevels]:
    """Return the levels of each category column."""
    readers = model.encoding.readers
    return {
        name: ColumnLevels(reader.levels.levels, reader.reading) for name, reader in readers.items() if reader.levels
    }
