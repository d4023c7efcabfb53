"""Numbers from cells: typed ones as they are, and text by a decimal mark."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.readers import arrays
from thalweg.shared.readers.spelling import UNITS, group_marks, number_pattern
from thalweg.shared.spec.dataset import DecimalMark
from thalweg.shared.tables.cells import as_floats, first_that_works, without_missing_words

_MARKS: tuple[DecimalMark, ...] = (".", ",")
# 1.250 and 1,250 are numbers with either mark, but not the same ones.
_EITHER_MARK = r"^[^\d.,]*[1-9]\d{0,2}([^\d.,]\d{3})*[.,]\d{3}([eE][+-]?\d+)?\D*$"


class Numbers(NamedTuple):
    values: pa.Array
    units: set[str]  # the signs beside them, with "" for a number that has none


def parse_numbers(text: pa.Array, decimal: DecimalMark) -> Numbers | None:
    """Return the text as numbers, or None if a cell is neither a number nor missing."""

    def plain(cells: pa.Array) -> Numbers:
        return Numbers(cells.cast(pa.float64()), {""} if cells.null_count < len(cells) else set())

    def grouped(cells: pa.Array) -> Numbers:
        cells = pc.replace_substring(without_missing_words(cells), "\u2212", "-")
        matches = pc.match_substring_regex(cells, rf"{number_pattern(decimal)}|^[+-]?(?i:inf(inity)?)$")
        if pc.all(matches, min_count=0).as_py() is False:
            raise pa.ArrowInvalid
        ungrouped = pc.replace_substring_regex(cells, f"[{group_marks(decimal)}]", "")
        return plain(pc.replace_substring(ungrouped, ",", "."))

    def with_unit(cells: pa.Array) -> Numbers:
        """Money or percentages. In accounts, (12) and 12- are -12."""
        cells = pc.replace_substring_regex(without_missing_words(cells), r"^\((.*)\)$|^(.*\d.*)-$", r"-\1\2")
        units = set(pc.unique(pc.replace_substring_regex(cells.drop_null(), "[^$€£¥%]", "")).to_pylist())
        values = grouped(pc.replace_substring_regex(cells, f"^([+\u2212-]?){UNITS}|{UNITS}$", r"\1")).values
        if any(len(unit) > 1 for unit in units) or ("%" in units and len(units) > 1):
            raise pa.ArrowInvalid
        if values.null_count > cells.null_count:  # a sign with no number
            raise pa.ArrowInvalid
        return Numbers(pc.divide(values, 100.0) if "%" in units else values, units)

    simple = [plain, lambda cells: plain(without_missing_words(cells))] if decimal == "." else []
    return first_that_works(text, [*simple, grouped, with_unit])


def typed_numbers(cells: pa.Array) -> pa.Array | None:
    """Return typed cells as numbers, or None if their type is not one of numbers. A duration is its seconds."""
    kind = cells.type
    if arrays.is_number(cells):
        return cells.cast(pa.float32()) if kind == pa.float16() else cells
    if pa.types.is_boolean(kind):
        return cells.cast(pa.int8())
    if pa.types.is_decimal(kind):
        return cells.cast(pa.string()).cast(pa.float64())  # A direct cast to float rounds less accurately.
    if pa.types.is_duration(kind):
        return pc.divide(cells.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)
    return None


def without(numbers: pa.Array, missing: list[float] | None) -> pa.Array:
    """Return the numbers with null for each that stands for a missing value. If none does, return the same array."""
    if not (missing and (is_missing := np.isin(as_floats(numbers), missing)).any()):
        return numbers
    return pc.if_else(is_missing, pa.scalar(None, numbers.type), numbers)


def marks_that_fit(text: pa.Array) -> list[DecimalMark]:
    """Return the decimal marks with which every cell is a number, or none if no cell holds a point or a comma."""
    if not arrays.holds_any(text, b".,"):
        return []
    return [mark for mark in _MARKS if parse_numbers(text, mark)]


def first_with_either_mark(text: pa.Array) -> int | None:
    """Return the place of the first cell whose value depends on the decimal mark."""
    place = pc.index(pc.match_substring_regex(text, _EITHER_MARK), True).as_py()
    return None if place < 0 else int(place)


class MarkEvidence:
    """What the columns of a table show of its decimal mark."""

    def __init__(self) -> None:
        self.showing: dict[DecimalMark, set[str]] = {mark: set() for mark in _MARKS}  # the columns that fit only it
        self.unclear: dict[str, str] = {}  # by column that fits both: a cell whose value depends on the mark

    def see(self, name: str, cells: pa.Array, delimiter: str | None = None) -> None:
        if (text := arrays.text_of(cells)) is None:
            return
        if len(marks := marks_that_fit(text)) == 1:
            # Points alone can be those of an address such as 192.168.100.200, so they do not prove a decimal comma.
            if marks == ["."] or delimiter == ";" or arrays.holds_any(text, b","):
                self.showing[marks[0]].add(name)
        elif marks and (place := first_with_either_mark(text)) is not None:
            self.unclear.setdefault(name, text[place].as_py().strip())

    def add(self, other: "MarkEvidence") -> None:
        self.showing = {mark: names | other.showing[mark] for mark, names in self.showing.items()}
        self.unclear = other.unclear | self.unclear

    @property
    def mark(self) -> DecimalMark | None:
        return "," if len(self.showing[","]) > len(self.showing["."]) else "." if self.showing["."] else None

    @property
    def undecided_cell(self) -> str | None:
        """A cell whose value depends on the mark, in a column that does not show the mark itself."""
        decided = self.showing["."] | self.showing[","]
        return next((cell for name, cell in self.unclear.items() if name not in decided), None)
