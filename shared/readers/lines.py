"""A text file in blocks of whole lines."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from thalweg.shared.limits import limits, over_limit
from thalweg.shared.pipeline import in_order


def parsed_blocks(path: Path, parse: Callable[[int, bytes], pa.RecordBatch], threads: int) -> Iterator[pa.RecordBatch]:
    """`parse` takes the number of a block's first line, and the block without its last line end."""

    def numbered() -> Iterator[tuple[int, bytes]]:
        first = 1
        with path.open("rb") as file:
            for block in whole_lines(file, limits().line_size, b"\n"):
                yield first, block.removesuffix(b"\n")
                first += block.count(b"\n")

    return in_order(lambda item: parse(*item), numbered(), threads)


def whole_lines(stream: IO[bytes], size: int, line_ends: bytes) -> Iterator[bytes]:
    """Blocks of about `size` bytes. All but the last end in the first of `line_ends` that they hold."""
    rest, block = b"", stream.read(size)
    while following := stream.read(size):
        if cut := next(filter(None, (block.rfind(end) + 1 for end in line_ends)), 0):
            yield rest + memoryview(block)[:cut]
            rest = b""
        if len(rest := rest + block[cut:]) > size:
            raise over_limit("line_size", "A line is too long")
        block = following
    yield rest + block
