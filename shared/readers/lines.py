"""Reading a text file in blocks of whole lines."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from thalweg.shared.limits import limits, over_limit
from thalweg.shared.pipeline import in_order


def parsed_blocks(path: Path, parse: Callable[[int, bytes], pa.RecordBatch], threads: int) -> Iterator[pa.RecordBatch]:
    """Parse the file's blocks on several threads, and yield the batches in order.

    `parse` receives the number of the block's first line, and the block without its final newline.
    """

    def numbered() -> Iterator[tuple[int, bytes]]:
        first = 1
        with path.open("rb") as file:
            for block in whole_lines(file, limits().line_size, b"\n"):
                yield first, block.removesuffix(b"\n")
                first += block.count(b"\n")

    return in_order(lambda item: parse(*item), numbered(), threads)


def whole_lines(stream: IO[bytes], size: int, line_ends: bytes) -> Iterator[bytes]:
    """Yield blocks of about `size` bytes. Each block but the last ends at the end of a line.

    `line_ends` holds the bytes that can end a line, in order of preference. A block is cut after the last occurrence of
    the most preferred byte that it contains.
    """
    rest, block = b"", stream.read(size)
    while following := stream.read(size):
        if cut := next(filter(None, (block.rfind(end) + 1 for end in line_ends)), 0):
            yield rest + memoryview(block)[:cut]
            rest = b""
        if len(rest := rest + block[cut:]) > size:
            raise over_limit("line_size", "A line is too long")
        block = following
    yield rest + block
