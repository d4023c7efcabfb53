"""A text file in blocks of whole lines."""

from collections.abc import Iterator
from pathlib import Path

from thalweg.shared.limits import enforce, limits

READING_THREADS = 4


def whole_lines(path: Path) -> Iterator[tuple[int, bytes]]:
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
