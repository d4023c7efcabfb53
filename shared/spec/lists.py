"""The names of the columns that a list of numbers becomes: `emb` gives `emb[0]`, `emb[1]` and so on."""

import re
from collections.abc import Collection, Iterable, Mapping

from thalweg.shared.errors import Invalid

_ITEM = re.compile(r"(.+)\[(0|[1-9]\d{0,8})\]", re.DOTALL)


def item_names(stem: str, length: int) -> list[str]:
    return [f"{stem}[{index}]" for index in range(length)]


def stem_of(name: str) -> str:
    """Return `emb` for `emb[3]`. Any other name is returned as it is."""
    return match[1] if name.endswith("]") and (match := _ITEM.fullmatch(name)) else name


def list_lengths(columns: Collection[str]) -> dict[str, int]:
    """Return the length of each list among a table's columns, by its stem."""
    lengths = {name.removesuffix("[0]"): 1 for name in columns if name.endswith("[0]")}
    known = set(columns) if lengths else set()
    for stem in lengths:
        while f"{stem}[{lengths[stem]}]" in known:
            lengths[stem] += 1
    return lengths


def with_items(names: Iterable[str], columns: Collection[str]) -> list[str]:
    """Return the names, with the stem of each list replaced by that list's columns."""
    lengths = list_lengths(columns)
    return [
        column
        for name in names
        for column in (item_names(name, lengths[name]) if name in lengths and name not in columns else [name])
    ]


def absent_items(trained: Mapping[str, int], columns: Collection[str], empty: Collection[str]) -> list[str]:
    """Check the lists of new rows against the lengths in training. Return the columns to be read as all missing.

    `empty` names the columns that have no value in any row. A list that is null in every row shows no length, and so
    it arrives as one such column, under its stem.
    """
    lengths, absent = list_lengths(columns) if trained else {}, []
    for stem, length in trained.items():
        wanted = f"Column {stem!r} must hold a list of {length:,} numbers in each row, as it did in training"
        if lengths.get(stem, length) != length:
            raise Invalid("bad_cell", f"{wanted}, but its lists have {lengths[stem]:,}.")
        if stem in columns and stem not in lengths:
            if stem not in empty:
                raise Invalid("bad_cell", f"{wanted}, but it holds lists of other lengths, or other values.")
            absent += item_names(stem, length)
    return absent


def why_absent(name: str, columns: Collection[str]) -> str:
    """Return what to add to the error for an absent column, if that is here as a list of numbers."""
    return " It holds lists of numbers here, which the model took as text. Fit it again." * (f"{name}[0]" in columns)
