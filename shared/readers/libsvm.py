"""Reading LIBSVM files, and sparse cells written as `index:value` pairs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.errors import Invalid
from thalweg.shared.readers.lines import parsed_blocks

SPARSE = pa.list_(pa.struct([("index", pa.int64()), ("value", pa.float64())]))
SPARSE_COLUMN, LABEL_COLUMN = "features", "label"
LIBSVM_ROW = rb"[+-]?[\d.][\w.+-]*([ \t]+qid:\d+)?[ \t]+\d+:[+-]?[\d.][\w.+-]*(\s|$)"
_MAX_ABS_VALUE = 1e30


def parse_pairs(cells: pa.Array, first_line: int | None = None) -> pa.Array:
    """Parse text such as "3:0.5 17:1" into sparse cells. Tokens that start with `qid:` are ignored.

    An error names the line of the file if `first_line` is given, and otherwise the row.
    """
    tokens = pc.ascii_split_whitespace(cells.cast(pa.string()).fill_null(""))
    flat, rows = tokens.flatten(), pc.list_parent_indices(tokens)
    wanted = pc.and_(pc.not_equal(flat, ""), pc.invert(pc.starts_with(flat, "qid:")))
    flat, rows = flat.filter(wanted), rows.filter(wanted).to_numpy()
    try:
        halves = pc.split_pattern(flat, ":", max_splits=1)
        indices, values = pc.list_element(halves, 0).cast(pa.int64()), pc.list_element(halves, 1).cast(pa.float64())
        is_valid = (np.abs(values.to_numpy()) < _MAX_ABS_VALUE) & (indices.to_numpy() >= 0)
    except pa.ArrowInvalid:
        pattern = r"^\d{1,18}:[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
        is_valid = pc.match_substring_regex(flat, pattern).to_numpy(zero_copy_only=False)
    if not is_valid.all():
        bad = int(is_valid.argmin())
        where = f"Line {first_line + rows[bad]}" if first_line else f"Row {1 + rows[bad]}"
        raise Invalid("bad_cell", f"{where}: {flat[bad].as_py()[:80]!r} is not `index:number`.")
    offsets = np.searchsorted(rows, np.arange(len(cells) + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays([indices, values], ["index", "value"]))


def libsvm_batches(path: Path, threads: int) -> Iterator[pa.RecordBatch]:
    """Yield batches with the text column `label` and the sparse column `features`."""
    return parsed_blocks(path, _parse_block, threads)


def _parse_block(first_line: int, block: bytes) -> pa.RecordBatch:
    lines = pc.split_pattern(pa.array([block.decode("utf-8-sig")]), "\n").flatten()
    lines = pc.ascii_trim_whitespace(pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0))
    halves = pc.ascii_split_whitespace(pc.binary_join_element_wise(lines, " ", ""), max_splits=1)
    columns = [pc.list_element(halves, 0), parse_pairs(pc.list_element(halves, 1), first_line)]
    batch, filled = pa.record_batch(columns, [LABEL_COLUMN, SPARSE_COLUMN]), pc.not_equal(lines, "")
    return batch.filter(filled) if filled.false_count else batch
