"""The other spellings that a column's labels had. Its reading lists them, for exports that must match them."""

import itertools

import pyarrow as pa
import pyarrow.compute as pc

MAX_SPELLINGS = 1000  # of one column


def spellings_of(written: pa.Array, labels: pa.Array) -> dict[str, str]:
    """Return the label of each text that differs from its label. A missing label is given as empty."""
    labels = labels.fill_null("")
    is_respelled = pc.not_equal(written, labels)
    sides = (side.filter(is_respelled)[:MAX_SPELLINGS].to_pylist() for side in (written, labels))
    return dict(zip(*sides, strict=True))


def merged_spellings(first: dict[str, str], later: dict[str, str]) -> dict[str, str]:
    return dict(itertools.islice((first | later).items(), MAX_SPELLINGS))
