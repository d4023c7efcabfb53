"""What only a workbook can hold."""

import datetime
import io
import random
import zipfile

import openpyxl
import pytest
from pydantic import ByteSize

from tests.shared.readers.test_reading import read
from thalweg import Invalid
from thalweg.shared.limits import limits


def saved(cells, formats=(), hidden=None):
    book = openpyxl.Workbook()
    for place, value in cells.items():
        book.active[place] = value
    for place, format in dict(formats).items():
        book.active[place].number_format = format
    if hidden:
        book.create_sheet().sheet_state = "hidden"
        book.worksheets[1]["A1"] = hidden
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_postcodes_keep_the_zeros_that_their_format_shows(tmp_path):
    cells = {"C3": "n", "D3": "code", "C4": 7, "D4": 54321, "C7": 8, "D7": 123}
    assert read(tmp_path, saved(cells, {"D7": "00000"})) == [{"n": 7, "code": "54321"}, {"n": 8, "code": "00123"}]


def test_days_times_errors_and_truths_beside_a_hidden_sheet(tmp_path):
    days = [datetime.datetime(2024, 1, 2), datetime.datetime(2024, 1, 2, 3, 4, 5)]
    columns = {"A": ["at", *days], "B": ["ratio", "#DIV/0!", 0.5], "C": ["ok", True, False], "D": ["x", "#N/A", 2]}
    cells = {f"{column}{row}": value for column in columns for row, value in enumerate(columns[column], 1)}
    assert read(tmp_path, saved(cells, hidden="lookup")) == [
        {"at": days[0], "ratio": "#DIV/0!", "ok": "true", "x": None},
        {"at": days[1], "ratio": "0.5", "ok": "false", "x": 2},
    ]


@pytest.mark.parametrize(("cells", "cause"), [({}, "no sheet with rows"), ({"A1": 1, "XFD1048576": 2}, "far apart")])
def test_a_sheet_that_is_no_table_is_refused(tmp_path, cells, cause):
    with pytest.raises(Invalid, match=cause):
        read(tmp_path, saved(cells))


@pytest.mark.parametrize("format", ["General", "00000"])
def test_damage_inside_a_sound_archive_is_read_or_clearly_refused(tmp_path, format):
    cells = {"A1": "x", "B1": "day", "A2": 1.5, "B2": datetime.date(2024, 1, 2), "A3": 12, "B3": "word"}
    with zipfile.ZipFile(io.BytesIO(saved(cells, {"A3": format}))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    damage, refused = random.Random(0), 0
    for _ in range(300):
        name = damage.choice([name for name in members if name.startswith("xl/") and "theme" not in name])
        content, start = bytearray(members[name]), damage.randrange(len(members[name]))
        content[start : start + damage.choice([0, 1, 1, 9])] = damage.choice(
            [b'"', b"<", b"-", b"0", b"9" * 30, b"Z", b""]
        )
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for member in (members | {name: bytes(content)}).items():
                archive.writestr(*member)
        try:
            assert read(tmp_path, file.getvalue())
        except Invalid:
            refused += 1
    assert refused


def test_a_small_workbook_that_spans_too_many_cells_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits(), "document_size", ByteSize(100_000))
    with pytest.raises(Invalid, match=r"too many cells.*THALWEG_MAX_DOCUMENT_SIZE"):
        read(tmp_path, saved({f"A{row}": row for row in range(1, 201)} | {"ZZ1": 1}))
