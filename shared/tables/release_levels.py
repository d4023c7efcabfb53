"""Release 0.1.0 spelled some levels in other ways than cells are spelled now. Its models must still find them."""

import ast
import contextlib
import json
import re

import numpy as np

from thalweg.shared.tables.cells import label_of

_DURATION = re.compile(r"(?:(-?\d+) days?, )?(\d+):(\d\d):(\d\d(?:\.\d+)?)", re.ASCII)
_LONG_FRACTION = re.compile(r"-?\d+\.\d{8,}(e[+-]\d\d)?", re.ASCII)
_MAX_CHARS = 1000


def in_usual_form(levels: list[str | None]) -> list[str | None]:
    """Return the levels with accents and spaces in the form that labels have now, unless a level has that already."""
    unusual = {
        level: label for level in levels if level and not level.isascii() and (label := label_of(level)) != level
    }
    if not unusual:
        return levels
    taken, found = set(levels), []
    for level in levels:
        usual = unusual.get(level or "", level)
        found.append(level if usual in taken else usual)
        taken.add(usual)
    return found


def present_labels(level: str) -> list[str]:
    """Return the labels that the cells of this level have now, where those may differ from it."""
    if level.startswith(("b'", "{", "[")) and len(level) < _MAX_CHARS:
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return _of_python_value(ast.literal_eval(level))
    if ":" in level and (duration := _DURATION.fullmatch(level)):  # of a workbook
        days, hours, minutes, seconds = (float(part or 0) for part in duration.groups())
        return [str(label_of(((24 * days + hours) * 60 + minutes) * 60 + seconds))]
    if "." in level and _LONG_FRACTION.fullmatch(level):  # a float32, with the digits of a float64
        with np.errstate(over="ignore"):
            short = np.float32(level)
        return [str(label_of(float(str(short))))] if float(short) == float(level) else []
    return []


def _of_python_value(value: object) -> list[str]:
    if isinstance(value, bytes):
        return [value.decode()]
    labels = [json.dumps(value, ensure_ascii=False)]
    if isinstance(value, dict) and list(value) == ["left", "right"]:  # an interval of pandas
        labels += [f"{opening}{value['left']}, {value['right']}{closing}" for opening, closing in ("(]", "[)")]
    return labels
