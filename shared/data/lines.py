"""A text file in blocks of whole lines."""

from collections.abc import Iterator
from pathlib import Path

from thalweg.shared.limits import enforce, limits


def whole_lines(path: Path) -> Iterator[bytes]:
    """Blocks of the file, each without its last line end."""
    with path.open("rb") as file:
        rest = b""
        while len(block := file.read(limits().line_size)) == limits().line_size:
            whole, line_end, rest = (rest + block).rpartition(b"\n")
            enforce("line_size", len(rest), "A line is too long")
            if line_end:
                yield whole
        yield (rest + block).removesuffix(b"\n")
