"""What a job needs to know of each column before it runs, from all of its cells."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.limits import limits
from thalweg.shared.readers import arrays, spelling
from thalweg.shared.readers.libsvm import SPARSE
from thalweg.shared.spec.dataset import Cell, Column, ColumnType, ReadOptions
from thalweg.shared.tables import cells, dates
from thalweg.shared.tables.stored_types import PADDED

_FEW = 50
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[dD]|(?i:index|row[._ ]?names)|column_1|Unnamed: 0|__index.*")
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt)\W*")
# Money, percentages, another decimal mark, full-width digits, dates that are not ISO: whatever they are, not levels.
_NUMBER_LIKE = (
    r"^[(+-]?([$€£¥] ?)?[+-]?(\d{1,3}([., ]\d{3})+|\d+)([.,]\d+)? ?[%$€£)-]?$"
    r"|^(\d{1,2}[./ -](\d{1,2}|[A-Za-z]{3,9})[./ -](\d{2}|\d{4})|\d{4}[./-]\d{1,2}[./-]\d{1,2})([T ]\d.*)?$"
    r"|^[A-Za-z]{3,9} \d{1,2}, \d{4}$|^[\x{FF0B}-\x{FF19}]+$"
)


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name))


def ends_in_a_total(tallies: "Collection[Tally]") -> bool:
    """Whether the last row is called a total, and is one."""
    is_labelled = any(isinstance(tally.last, str) and _TOTAL.fullmatch(tally.last) for tally in tallies)
    numbers = [
        (tally.last, tally.total) for tally in tallies if isinstance(tally.last, int | float) and tally.present > 2
    ]
    return is_labelled and any(last and math.isclose(2 * last, total, rel_tol=1e-3) for last, total in numbers)


@dataclass
class Tally:
    """What is known of a column from the parts seen so far."""

    name: str
    types: set[ColumnType] = field(default_factory=set)
    units: set[str] = field(default_factory=set)  # of its numbers: a currency sign, % or none
    rows: int = 0
    present: int = 0
    distinct: pa.Array | Literal["many"] | None = None
    whole: bool = True
    low: float = math.inf
    low_row: int = 0
    high: float = -math.inf
    total: float = 0.0
    last: object = None
    spaces: int = 0  # in text
    odd: Cell | None = None  # the first infinite number, or the first text that is no number
    numeric_cells: int = 0  # among text
    missing_words: int = 0
    words: set[str] = field(default_factory=set)
    padded: bool = False
    date_formats: list[str] | None = None  # those that fit all of its text

    @classmethod
    def of(cls, name: str, column: pa.Array, given: pa.Array, options: ReadOptions) -> "Tally":
        """`column` is as it is stored, and `given` as it came."""
        tally = cls(name, rows=len(column))
        if options.may_end_in_a_total and not pa.types.is_timestamp(column.type):
            tally.last = column[-1].as_py()
        if pa.types.is_dictionary(column.type):
            tally._count_labels(column, options.decimal or ".")
            tally.date_formats = dates.formats_that_fit(column.dictionary, options.date_format)
        elif column.type == SPARSE:
            tally.types, tally.present, tally.distinct, tally.whole = {"sparse"}, len(column), "many", False
        elif not pa.types.is_null(column.type):
            tally._count_numbers(column, options.may_end_in_a_total)
            is_spelled = arrays.is_text(given) or pa.types.is_string_view(given.type)
            if tally.present:  # within a part, all have the unit of any one
                tally.units = {re.sub(cells.NO_UNIT, "", given[tally.low_row - 1].as_py()) if is_spelled else ""}
        return tally

    def _count_numbers(self, column: pa.Array, with_total: bool) -> None:
        is_number = arrays.is_number(column)
        self.types = {"number" if is_number else "datetime"}
        values = column.to_numpy(zero_copy_only=False) if is_number else cells.as_floats(column)
        lowest, high = int(values.argmin()), float(values.max())
        low = float(values[lowest])
        if not (math.isfinite(low) and math.isfinite(high)):
            if len(infinite := np.flatnonzero(np.isinf(values))):
                self.odd = Cell(row=int(infinite[0]) + 1, value=str(values[infinite[0]]))
            lowest = int(np.where(finite := np.isfinite(values), values, np.inf).argmin())
            values = values[finite]
            low, high = float(values.min(initial=math.inf)), float(values.max(initial=-math.inf))
        self.present, self.low, self.low_row, self.high = len(values), low, lowest + 1, high
        self.whole = pa.types.is_integer(column.type) if is_number else not (values % 1).any()  # whole days
        if with_total and max(-low, high) < 1e200:
            self.total = float(values.sum(dtype=np.float64))
        if is_number and len(set(values[: _FEW + 8].tolist())) <= self._most_distinct():
            distinct = pc.unique(pa.array(values + 0 if values.dtype.kind == "f" else values))  # makes -0 into 0
            self._add_distinct(distinct.cast(pa.float64(), safe=False))
        else:
            self.distinct = "many"

    def _count_labels(self, column: pa.Array, decimal: str) -> None:
        self.types, self.whole = {"category"}, False
        labels, indices = column.dictionary, column.indices.drop_null().to_numpy()
        counts = np.bincount(indices, minlength=len(labels))
        self.present = len(indices)
        self._add_distinct(labels.filter(counts > 0))

        def matching(pattern: str) -> np.ndarray:
            return np.asarray(pc.match_substring_regex(labels, pattern).to_numpy(zero_copy_only=False))

        readable = matching(f"{spelling.number_pattern(decimal)}|{spelling.ISO_TIME}")
        missing = cells.without_missing_words(labels).is_null().to_numpy(zero_copy_only=False)
        numeric = readable | matching(_NUMBER_LIKE)
        self.numeric_cells, self.missing_words = int(counts[numeric].sum()), int(counts[missing].sum())
        self.words = set(labels.filter(~numeric & ~missing)[:4].to_pylist())
        self.spaces = int(counts @ pc.count_substring(labels, " ").fill_null(0).to_numpy())
        self.padded = bool(matching(PADDED).any())
        if (odd := ~readable & ~missing & (counts > 0)).any():
            row = pc.index(pa.array(odd).take(column.indices), True).as_py()
            self.odd = Cell(row=row + 1, value=column[row].as_py()[:80])

    def _most_distinct(self) -> int:
        return limits().levels if "category" in self.types or (self.whole and is_identifier(self.name)) else _FEW

    def _add_distinct(self, values: pa.Array | Literal["many"] | None) -> None:
        if values is None or isinstance(self.distinct, str):
            return
        if self.distinct is not None and not isinstance(values, str):
            # With types at odds, the table is read again as text.
            values = pc.unique(pa.concat_arrays([self.distinct, values])) if len(self.types) == 1 else "many"
        self.distinct = "many" if isinstance(values, str) or len(values) > self._most_distinct() else values

    def add(self, later: "Tally", first_row: int) -> None:
        self.types |= later.types
        self.units |= later.units
        self.present += later.present
        self.whole &= later.whole
        self._add_distinct(later.distinct)
        self.low_row = first_row + later.low_row if later.low < self.low else self.low_row
        self.spaces += later.spaces
        self.total, self.last = self.total + later.total, later.last
        self.low, self.high = min(self.low, later.low), max(self.high, later.high)
        if later.odd and not self.odd:
            self.odd = Cell(row=first_row + later.odd.row, value=later.odd.value)
        self.numeric_cells += later.numeric_cells
        self.missing_words += later.missing_words
        self.words = set(sorted(self.words | later.words)[:4])
        self.padded |= later.padded
        if later.date_formats is not None:
            self.date_formats = [
                format for format in later.date_formats if self.date_formats is None or format in self.date_formats
            ]

    @property
    def possible_formats(self) -> list[str]:
        return (self.date_formats or []) if self.types == {"category"} and self.present > self.missing_words else []

    def column(self, rows: int, date_format: str | None) -> Column:
        kind: ColumnType = next(iter(self.types), "number")
        distinct = None if isinstance(self.distinct, str) else self.distinct or pa.nulls(0)
        few = distinct is not None and len(distinct) <= _FEW
        numeric_share = self.numeric_cells / max(self.present - self.missing_words, 1)
        mostly_numbers = not self.padded and numeric_share > (0.5 if len(self.words) <= 3 else 0.95)
        is_prose = (
            kind == "category"
            and self.spaces >= 3 * self.present
            and (distinct is None or len(distinct) > max(self.present / 2, 5))
        )
        return Column(
            name=self.name,
            type="text" if is_prose else kind,
            missing=rows - self.present,
            distinct=None if distinct is None else len(distinct),
            values=cells.sorted_labels({str(cells.label_of(value)) for value in distinct.to_pylist()})
            if few and distinct is not None
            else None,
            whole=self.whole and self.present > 0,
            min=self.low if self.low <= self.high else None,
            min_row=self.low_row or None,
            max=self.high if self.low <= self.high else None,
            date_format=date_format,
            date_formats=self.possible_formats,
            stray=self.odd if kind != "category" or mostly_numbers else None,
        )
