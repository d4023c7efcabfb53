"""Telling a table's column names from its first rows of data."""

import itertools
import re
from collections.abc import Sequence

from thalweg.shared.readers.spelling import ISO_TIME, MISSING_WORDS, UNITS, number_pattern

SAMPLE_ROWS = 50  # to tell which columns hold numbers
POINT_NUMBER, COMMA_NUMBER = (re.compile(number_pattern(mark)) for mark in ".,")

# A year, a month or a day in digits alone: 1850, 202401, 20240131 or 01.2024.
PERIOD = re.compile(r"(1[6-9]|2[01])\d\d((0[1-9]|1[0-2])([0-3]\d)?)?|(0[1-9]|1[0-2])\.(19|20)\d\d")
_MIN_SERIES = 4  # Three numbers of a data row, such as 1, 2, 3, are too often evenly spaced by chance.
_MAX_HEADER_ROWS = 5

Cells = list[str]


def is_header(first: Cells, rest: list[Cells]) -> bool:
    """Guess whether the first row holds column names.

    It does if it has a word above a column of mostly numbers or dates, or a date above numbers, or if it counts 0, 1, 2
    and so on. Otherwise it does unless a cell appears again in the same column, or it holds numbers that are not
    a series such as years.
    """
    rest_sample = rest[:SAMPLE_ROWS]
    for name, *cells in itertools.zip_longest(first, *rest_sample, fillvalue=""):
        is_name = _is_word(name) or (_is_date(name) and not any(map(_is_date, cells)))
        if is_name and _is_numeric(cells):
            return True
    counted = first[1:] if first[:1] == [""] else first  # pandas leaves the name of its index empty
    if len(first) > 2 and counted == [str(index) for index in range(len(counted))]:
        return True
    numbers = [index for index, name in enumerate(first) if _is_number_or_date(name)]
    recurs = any(
        name and name == cell and not _is_number_or_date(name)
        for cells in rest
        if cells != first
        for name, cell in zip(first, cells, strict=False)
    )
    return not recurs and (not numbers or _is_series(first, rest_sample, numbers))


def stacked_header(rows: list[Cells], gaps: list[bool]) -> tuple[Cells, int] | None:
    """Return the names in a header of several rows, and the number of its rows. Return None if there is no such header.

    `gaps` tells which rows have an empty row below them. pandas writes a row for each level of names, and then a row
    with the names of the index. The columns here are `city`, `price_min` and `price_max`:

        ,price,price
        ,min,max
        city,,
    """
    top = rows[0]
    has_groups = any(left and left == right for left, right in itertools.pairwise(top))
    for depth in range(min(_MAX_HEADER_ROWS, len(rows) - 1), 1, -1):
        levels, below = rows[:depth], rows[depth:]
        corner = [cells[0] for cells in levels]
        if not (has_groups or not any(corner[:-1])) or any(gaps[: depth - 1]):
            continue
        if any(len(cells) != len(top) or _index_names(cells, top) for cells in levels[1:]):
            continue
        index = _index_names(below[0], top) if not corner[0] or (all(corner) and len(set(corner)) > 1) else []
        data = below[bool(index) :][:SAMPLE_ROWS]
        is_marked = not corner[0] and (has_groups or not corner[-1]) and (bool(index) or gaps[depth - 1])
        is_worded = (has_groups or not corner[-1]) and all(_names_numbers(cells, data) for cells in levels[1:])
        names = [
            "_".join(part for part, _ in itertools.groupby(filter(None, parts))) for parts in zip(*levels, strict=True)
        ]
        names[: len(index)] = index
        filled = list(filter(None, names))
        if data and (is_marked or is_worded) and len(set(filled)) == len(filled):
            return names, depth + bool(index)
    return None


def _index_names(cells: Cells, top: Cells) -> Cells:
    """Return the row's first cells if they are words, the rest is empty, and the header's names come after them."""
    names = list(itertools.takewhile(_is_word, cells))
    is_alone = len(names) < len(cells) and not any(cells[len(names) :])
    return names if is_alone and not any(top[: max(len(names) - 1, 0)]) else []


def _names_numbers(cells: Cells, data: list[Cells]) -> bool:
    """Return whether the row has only words or nothing above the columns of numbers, and at least one word."""
    above = [
        name for name, *column in itertools.zip_longest(cells, *data, fillvalue="") if name and _is_numeric(column)
    ]
    return bool(above) and all(map(_is_word, above))


def _is_series(first: Cells, rest: list[Cells], indices: list[int]) -> bool:
    """Return whether the first row's numbers, at `indices`, are years or even steps, unlike the numbers below them."""
    names = [first[index] for index in indices]
    rows = [[cells[index] for index in indices if index < len(cells)] for cells in rest]
    has_label = len(names) < len(first)
    is_even = bool(rows) and _is_evenly_spaced(names) and not any(map(_is_evenly_spaced, rows))
    if not all(map(PERIOD.fullmatch, names)):
        return is_even and has_label and len(names) >= _MIN_SERIES
    below = [cell for cells in rows for cell in cells if cell.lower() not in MISSING_WORDS]
    periods = sum(bool(PERIOD.fullmatch(cell)) for cell in below)
    if len(names) == 1:
        return has_label and bool(below) and not any(cell.isdigit() and len(cell) == len(names[0]) for cell in below)
    order = [name.split(".")[::-1] for name in names]
    is_sorted = len(set(names)) == len(names) and sorted(order) in (order, order[::-1])
    return is_even or (is_sorted and bool(rows) and 2 * periods <= len(below))


def _is_evenly_spaced(cells: Cells) -> bool:
    if len(cells) < 3 or not all(re.fullmatch(r"[0-9]{1,9}", cell) for cell in cells):
        return False
    steps = {right - left for left, right in itertools.pairwise(map(int, cells))}
    return len(steps) == 1 and steps != {0}


def _is_numeric(cells: Sequence[str]) -> bool:
    """Return whether most of the cells that are not missing are numbers or dates."""
    present = [cell for cell in cells if cell.lower() not in MISSING_WORDS]
    return 2 * sum(map(_is_number_or_date, present)) > len(present)


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING_WORDS and not _is_number_or_date(cell)


def _is_date(cell: str) -> bool:
    return bool(re.match(ISO_TIME, cell))


def _is_number_or_date(cell: str) -> bool:
    return is_number(cell) or _is_date(cell)


def is_number(cell: str) -> bool:
    cell = re.sub(UNITS, "", cell)
    return bool(POINT_NUMBER.match(cell) or COMMA_NUMBER.match(cell))
