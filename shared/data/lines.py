"""A text file in blocks of whole lines."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from thalweg.shared.limits import enforce, limits
from thalweg.shared.pipeline import in_order

_READING_THREADS = 4


def parsed_blocks(path: Path, parse: Callable[[int, bytes], pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """`parse` takes the number of a block's first line, and the block. Several blocks are parsed at once."""
    return in_order(lambda numbered: parse(*numbered), _whole_lines(path), _READING_THREADS)


def _whole_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Blocks of the file, each without its last line end, and after the number of its first line."""
    with path.open("rb") as file:
        first, rest = 1, b""
        while len(block := file.read(limits().line_size)) == limits().line_size:
            whole, line_end, rest = (rest + block).rpartition(b"\n")
            enforce("line_size", len(rest), "A line is too long")
            if line_end:
                yield first, whole
                first += whole.count(b"\n") + 1
        yield first, (rest + block).removesuffix(b"\n")
