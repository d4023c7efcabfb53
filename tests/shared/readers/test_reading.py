"""A table reads back the same from any form, and a damaged file gives nothing worse than a clear error."""

import csv
import datetime
import gzip
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.acceptance.test_files import workbook, zipped
from thalweg import Invalid
from thalweg.shared.readers import csv_reading
from thalweg.shared.readers.lines import whole_lines
from thalweg.shared.readers.sources import FileSource
from thalweg.shared.spec.dataset import ReadOptions
from thalweg.shared.store.blobs.folder import FolderBlobs
from thalweg.shared.tables import ingesting
from thalweg.shared.tables.download import download
from thalweg.shared.tables.ingesting import ingest

NAMES = ["count", "price", "day", "note"]


def as_csv(rows, delimiter=",", decimal=".", encoding="utf-8", **dialect):
    cells = [[f"{cell:.2f}".replace(".", decimal) if isinstance(cell, float) else cell for cell in row] for row in rows]
    csv.writer(text := io.StringIO(newline=""), delimiter=delimiter, **dialect).writerows([NAMES, *cells])
    return text.getvalue().encode(encoding)


def records(rows):
    return [dict(zip(NAMES, row, strict=True)) for row in rows]


def by_arrow(open_writer):
    def write(rows):
        table, sink = pa.Table.from_pylist(records(rows)), pa.BufferOutputStream()
        with open_writer(sink, table.schema) as writer:
            writer.write_table(table)
        return sink.getvalue().to_pybytes()

    return write


FORMS = {
    "csv": as_csv,
    "all quoted": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL),
    "tabs in UTF-16": lambda rows: as_csv(rows, "\t", encoding="utf-16"),
    "German": lambda rows: as_csv(rows, ";", ",", "cp1252"),
    "gzip": lambda rows: gzip.compress(as_csv(rows), mtime=0),
    "zstd": lambda rows: pa.compress(as_csv(rows), "zstd", asbytes=True),
    "zip": lambda rows: zipped(as_csv(rows)),
    "json": lambda rows: json.dumps(records(rows), default=str).encode(),
    "jsonl": lambda rows: "".join(json.dumps(row, default=str) + "\n" for row in records(rows)).encode(),
    "xlsx": lambda rows: workbook([NAMES, *rows]),
    "parquet": by_arrow(pyarrow.parquet.ParquetWriter),
    "arrow": by_arrow(pa.ipc.new_file),
    "arrow stream": by_arrow(pa.ipc.new_stream),
}
ROW = st.tuples(
    st.integers(-(10**9), 10**9),
    st.none() | st.integers(-(10**6), 10**6).map(lambda cents: cents / 100),
    st.dates(datetime.date(1950, 1, 1), datetime.date(2100, 1, 1)),
    st.none() | st.text('ab é€,;"\n\t', max_size=6).map(lambda text: f"x{text}y"),
)


def read(folder, content):
    (folder / "file").write_bytes(content)
    blobs = FolderBlobs(folder / "blobs")
    found = ingest(lambda: [FileSource(folder / "file", ReadOptions(), folder)], blobs, "table")
    return pyarrow.parquet.read_table(
        io.BytesIO(b"".join(download(found.table, found.columns, blobs, "parquet")))
    ).to_pylist()


@pytest.mark.parametrize("form", FORMS)
@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(rows=st.lists(ROW, min_size=1, max_size=6))
def test_a_table_reads_back_the_same(tmp_path_factory, form, rows):
    assert read(tmp_path_factory.mktemp("read"), FORMS[form](rows)) == records(rows)


@pytest.mark.parametrize("form", [*FORMS, "libsvm"])
def test_a_damaged_file_is_read_or_clearly_refused(tmp_path, form):
    rows = [(place, place / 4, datetime.date(2024, 1, 1 + place), f'x"{place},\ny') for place in range(8)]
    whole, damage, refused = (
        b"1 1:2 7:0.5 # c\n-1 qid:1 3:1e3\n" * 4 if form == "libsvm" else FORMS[form](rows),
        random.Random(form),
        0,
    )
    for _ in range(150):
        content = bytearray(whole)
        for _ in range(damage.randint(1, 4)):
            start = damage.randrange(len(content))
            content[start : start + damage.choice([0, 1, 1, 9, len(whole) // 3])] = damage.choice(
                [b'"', b",", b"\n", b":", b"9" * 30, damage.randbytes(1)]
            )
        try:
            assert read(tmp_path, bytes(content))
        except Invalid:
            refused += 1
    assert refused


CELL = st.sampled_from([None, 1, 7, 2.5, 2**63 + 1, True, "x", "007", "2024-01-31", [1], {"a": 1}])


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(usual=st.tuples(CELL, CELL), late=st.dictionaries(st.sampled_from("abc"), CELL, min_size=1))
def test_json_lines_read_as_json_does_whatever_comes_late(tmp_path_factory, usual, late):
    rows = [dict(zip("ab", usual, strict=True))] * 5 + [late]
    folder, lines = tmp_path_factory.mktemp("read"), "\n".join(map(json.dumps, rows))
    assert read(folder, lines.encode()) == read(folder, json.dumps(rows).encode())


@pytest.mark.parametrize("odd", ["007", "0x1F", "-0", "+5", " 5", "3000000000", "5.0", ""])
def test_an_odd_cell_far_down_a_column_of_whole_numbers_reads_as_it_does_at_the_top(tmp_path, odd):
    cells = [*map(str, range(100)), odd]
    down, up = (
        read(tmp_path, "".join(f"{cell},z\n" for cell in ["n", *order]).encode()) for order in (cells, cells[::-1])
    )
    assert down == up[::-1]
    assert down[-1]["n"] == (odd if odd in ("007", "0x1F") else float(odd) if odd else None)


def test_json_lines_under_a_comment_are_not_taken_for_csv(tmp_path):
    with pytest.raises(Invalid, match="Line 1 is not valid JSON"):
        read(tmp_path, b'// exported\n{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n')


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv_reading, "whole_lines", lambda stream, _, ends: whole_lines(stream, 150, ends))


@pytest.mark.parametrize("form", ["csv", "all quoted", "tabs in UTF-16", "German"])
@settings(derandomize=True, max_examples=30, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(rows=st.lists(ROW, min_size=10, max_size=30))
def test_a_csv_file_reads_the_same_wherever_its_blocks_end(tmp_path_factory, small_blocks, form, rows):
    rows = [(*row[:3], row[3] and f"{row[3]}\n\n,\r\nz") for row in rows]
    assert read(tmp_path_factory.mktemp("read"), FORMS[form](rows)) == records(rows)


def test_a_ragged_row_is_numbered_through_blocks_and_quoted_line_ends(tmp_path, small_blocks):
    rows = b'1.5,"a\n\n\n\nb",5" pipe\n' * 100
    with pytest.raises(Invalid, match="Row 102 of the file has 2 cells"):
        read(tmp_path, b"x,note,part\n" + rows + b"1,2\n" + rows)


@pytest.mark.parametrize(
    ("odd", "read_as"), [("NA", None), (" n/A ", None), ('"1,234.5"', 1234.5), ("1e3", 1000), ("word", "word")]
)
def test_an_odd_cell_far_down_a_column_of_fractions(tmp_path, small_blocks, odd, read_as):
    cells = [row["x"] for row in read(tmp_path, b"x,y\n" + b"0.50,0.5\n" * 300 + f"{odd},NA\n".encode() * 2)]
    assert cells == ["0.50" if read_as == "word" else 0.5] * 300 + [read_as] * 2


def test_a_table_is_cut_alike_however_its_cells_are_spelled(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr(ingesting, "rows_per_part", lambda _: 100)
    for missing in (b"NA", b" NA"):
        (tmp_path / "file").write_bytes(b"x,y\n" + b"0.5,1\n" * 150 + missing + b",1\n" + b"0.5,1\n" * 149)
        found = ingest(lambda: [FileSource(tmp_path / "file", ReadOptions(), tmp_path)], FolderBlobs(tmp_path), "table")
        assert (found.table.parts, found.columns[0].missing) == (3, 1)


@pytest.mark.parametrize(("first", "later"), [("1.5", "15%"), ("$2", "€2")])
def test_units_that_change_from_one_part_to_the_next_are_not_mixed(tmp_path, monkeypatch, first, later):
    monkeypatch.setattr(ingesting, "rows_per_part", lambda _: 100)
    cells = [first] * 100 + [later] * 100
    assert [row["x"] for row in read(tmp_path, "".join(f"{cell},z\n" for cell in ["x", *cells]).encode())] == cells


def test_bytes_that_are_not_utf_8_far_down_are_named_as_such(tmp_path):
    with pytest.raises(Invalid, match="set `encoding`"):
        read(tmp_path, b"a,b\n" + b"1,2\n" * 524_280 + b'1,"' + b"caf\xe9\n" * 20 + b'"\n1,2\n')


def test_a_byte_order_mark_that_begins_a_block_is_text_like_any_other(tmp_path, small_blocks):
    assert {row["a"] for row in read(tmp_path, b"a,b\n" + "\ufeffq,1\n".encode() * 100)} == {"\ufeffq"}


@pytest.mark.parametrize("header", [b"n,note\n", b""])
def test_a_delimiter_inside_quoted_cells_of_several_lines_is_not_taken_for_the_files(tmp_path, header):
    (tmp_path / "file").write_bytes(header + b'1,"x;\n;y"\n2,"x;\n;y"\n')
    (batch,) = FileSource(tmp_path / "file", ReadOptions(), tmp_path).batches(True, 1)
    assert batch.column(1).to_pylist() == ["x;\n;y"] * 2
