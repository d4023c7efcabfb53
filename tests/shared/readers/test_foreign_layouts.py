"""Files as other programs write them give the cells that their writer meant."""

import datetime
import io
import json
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.acceptance.test_files import workbook
from tests.shared.readers.test_workbook import saved
from thalweg import Invalid
from thalweg.client.tables import as_arrow
from thalweg.shared.readers.csv_file import CsvFile
from thalweg.shared.readers.inline import batch_of
from thalweg.shared.readers.libsvm import SPARSE
from thalweg.shared.readers.nested import NESTED, flattened
from thalweg.shared.readers.sources import FileSource, sources_of
from thalweg.shared.spec.dataset import ReadOptions
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.lists import absent_items


@pytest.fixture
def source(tmp_path):
    def make(content, **options):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return FileSource(tmp_path / "file", ReadOptions(**options), tmp_path)

    return make


def cells(source):
    return pa.Table.from_batches(source.batches(True, 1)).to_pydict()


def parquet(columns, **options):
    pyarrow.parquet.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


def excel(frame, **options):
    frame.to_excel(file := io.BytesIO(), **options)
    return file.getvalue()


LISTS = [[0.5, 1.0], None, [2.0, None]]
ITEMS = {"emb[0]": [0.5, None, 2], "emb[1]": [1, None, None]}


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float64(), 2), pa.list_view(pa.float64())]
)
def test_each_kind_of_list_becomes_numbers(kind):
    column = pa.array([[9.0, 9.0], *LISTS], kind)[1:]
    assert flattened(pa.record_batch({"emb": column})).to_pydict() == ITEMS


def test_lists_become_numbers_in_every_form(source):
    rows = [{"emb": cell} for cell in LISTS]
    frame = pd.DataFrame({"emb": [np.array([0.5, 1], np.float32), None, np.array([2, np.nan])]})
    for content in (parquet({"emb": LISTS}), json.dumps(rows), "\n".join(map(json.dumps, rows))):
        assert cells(source(content)) == ITEMS
    assert batch_of(rows).to_pydict() == ITEMS
    assert pa.table(flattened(as_arrow(frame).to_batches()[0])).to_pandas().equals(pd.DataFrame(ITEMS))


@pytest.mark.parametrize(("rows", "length"), [(1, 2), (2, 20_000 // 3)])
def test_json_lines_of_one_row_or_of_long_rows(source, rows, length):
    read = cells(source((json.dumps({"x": 1, "emb": [0.123456789] * length}) + "\n") * rows))
    assert (len(read), read[f"emb[{length - 1}]"]) == (1 + length, [0.123456789] * rows)


@pytest.mark.parametrize("values", [[[1], [1, 2]], [["a"], ["b"]], [{"a": 1}, {"a": 2}], [[[1]], [[2]]], [[], []]])
def test_other_nested_cells_are_kept_as_json(source, values):
    for batch in (batch_of({"c": [*values, None]}), *source(parquet({"c": [*values, None]})).batches(True, 1)):
        assert batch.schema.types == [NESTED]
        assert [cell and json.loads(cell["nested"]) for cell in batch["c"].to_pylist()] == [*values, None]


def test_a_later_file_with_shorter_lists_spoils_their_columns(tmp_path):
    for name, lists in {"a": [[1.0, 2.0]], "b": pa.nulls(1), "c": [[1.0]]}.items():
        (tmp_path / name).write_bytes(parquet({"emb": lists}))
    sources = sources_of([(name, tmp_path / name) for name in "abc"], ReadOptions(), tmp_path, lambda: None)
    types = [batch.schema.field("emb[1]").type for source in sources for batch in source.batches(True, 1)]
    assert types == [pa.float64(), pa.null(), NESTED]


def test_new_rows_must_have_lists_of_the_trained_length():
    def absent(*lists):
        batch = batch_of({"emb": list(lists)})
        empty = [name for name in batch.schema.names if batch[name].null_count == len(batch)]
        return absent_items({"emb": 2}, batch.schema.names, empty)

    assert (absent([1, 2], None), absent(None)) == ([], ["emb[0]", "emb[1]"])
    for lists in ([[1]], [[1, 2, 3]], [[1, 2], [1]], [[]], ["word"]):
        with pytest.raises(Invalid, match="'emb' must hold a list of 2 numbers"):
            absent(*lists)


def test_a_job_may_name_a_list_by_its_stem():
    spec = JobSpec(features=["x", "a"], exclude=["b"]).with_list_items(["x", "a[0]", "a[1]", "b[0]"])
    assert (spec.features, spec.exclude) == (["x", "a[0]", "a[1]"], ["b[0]"])


def test_bytes_sparse_cells_and_times_that_python_cannot_hold(source):
    far = pa.StructArray.from_arrays([pa.array([2**60], pa.timestamp("us"))], ["at"])
    columns = {
        "text": [b"K\xc3\xb6ln"],
        "fixed": pa.array([b"ab"], pa.binary(2)),
        "coded": pa.array([b"north"]).dictionary_encode(),
        "raw": [b"\xff\x00"],
        "far": far,
        "features": pa.array([[(3, 0.5)]], SPARSE),
    }
    (batch,) = source(parquet(columns)).batches(True, 1)
    assert batch.schema.types == [pa.string()] * 3 + [NESTED, NESTED, SPARSE]
    assert [column[0].as_py() for column in batch.columns[:4]] == ["Köln", "ab", "north", {"nested": '"ff00"'}]


def test_int96_times_far_from_today(source):
    times = [datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 2, 3, 4, 5, 6)]
    assert cells(source(parquet({"at": times}, use_deprecated_int96_timestamps=True))) == {"at": times}


FRAME = pd.DataFrame({"city": ["Köln", "Bonn", "Ulm"], "x": [0.5, None, 2.5], "n": [1, 2, 3]})


@pytest.mark.parametrize("index", [[0, 1, 2], [7, 3, 40], ["p", "q", "r"], pd.date_range("2024-01-01", periods=3)])
@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table", "values"])
def test_every_orient_of_pandas(source, orient, index):
    file = source(FRAME.set_axis(index).to_json(orient=orient, date_format="iso"))
    names = ["column_1", "column_2", "column_3"] if orient == "values" else list(FRAME)
    assert cells(file) == dict(zip(names, [["Köln", "Bonn", "Ulm"], [0.5, None, 2.5], [1, 2, 3]], strict=True))
    assert file.options.header is (False if orient == "values" else None)


def test_json_layouts_that_need_a_closer_look(source):
    assert cells(source('[["g", "y"], ["a", 1]]')) == {"g": ["a"], "y": [1]}
    assert cells(source('{"17": {"x": 1, "z": 2}}')) == {"x": [1], "z": [2]}
    assert cells(source('{"1850": {"a": 1, "b": 2}, "1860": {"a": 3, "b": 4}}')) == {"1850": [1, 2], "1860": [3, 4]}
    with pytest.raises(Invalid, match="rows or the columns"):
        cells(source('{"p": {"x": 1}, "q": {"x": 2}}'))
    with pytest.raises(Invalid, match="Row 2 has 1 cells"):
        cells(source("[[1, 2], [3]]"))


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("Occupation,1850,1860,1870\nFarmer,120,95,80\nClerk,3,8,20\n", "Occupation 1850 1860 1870", 2),
        ("Occupation,1850,1860,1870\nFarmer,1900,1855,1990\n", "Occupation 1850 1860 1870", 1),
        ("2021,2020\n0.5,3\n", "2021 2020", 1),
        ("country,2020\nPeru,33.5\n", "country 2020", 1),
        ("shop,202401,202402\na,5,6\n", "shop 202401 202402", 1),
        ("shop;12.2023;01.2024\na;5;6\n", "shop 12.2023 01.2024", 1),
        ("shop,2024-01-01,2024-02-01\na,5,6\n", "shop 2024-01-01 2024-02-01", 1),
        ("shop,1,2,3,4\na,1,7,3,9\n", "shop 1 2 3 4", 1),
        (",0,1\n0,0.5,0.7\n", "column_1 0 1", 1),
        ("Smith,1850,1910\nJones,1820,1890\n", "column_1 column_2 column_3", 2),
        ("a,1,2,3\nb,7,1,5\n", "column_1 column_2 column_3 column_4", 2),
        ("2024-01-01,5\n2024-01-02,6\n", "column_1 column_2", 2),
        ("country\nNA\n", "country", 1),
        ("amount\n1.250\n", "amount", 1),
        ("amount\n1,250\n", "amount", 1),
        ("amount\n1,5\n2\n1.200,25\n", "amount", 3),
        ("name\nSmith, John\n", "name", 1),
        ("x,\n1,\n2,\n", "x column_2", 2),
        ("x;z\n1,5;2\n", "x z", 1),
        ("x,z\nNA,NA\n", "x z", 1),
        ("x;z\nNA;\n1,5;2\n", "x z", 2),
        ("a,a,b\nx,y,z\nu,v,w\n", "a a_2 b", 2),
        (",a,b\n0,x,y\n1,,\n2,z,w\n", "column_1 a b", 3),
    ],
)
def test_the_header_and_the_delimiter_of_a_short_file(source, text, names, rows):
    read = cells(source(text))
    assert (list(read), len(read[names.split()[0]])) == (names.split(), rows)


@pytest.mark.parametrize(
    ("text", "mark", "floats"),
    [
        ("a;b\n1.234;5\n", None, set()),
        ("a;b\n1,234;5\n", None, set()),
        ("a,b\n1.234,5\n", None, {0}),
        ("a;b\n1,234;0,5\n", ",", {0, 1}),
        ("a\tb\n1.234\t0.5\n", ".", {0, 1}),
    ],
)
def test_the_decimal_mark_is_set_only_where_a_cell_settles_it(source, text, mark, floats):
    file = CsvFile.open(source(text).path, ReadOptions())
    assert (file.options.decimal, file.float_columns) == (mark, floats)


@pytest.mark.parametrize("write", [excel, pd.DataFrame.to_csv])
@pytest.mark.parametrize("index", [[None], ["city"], ["city", "day"]])
@pytest.mark.parametrize(
    "columns",
    [
        [("price", "min"), ("price", "max"), ("n", "sum")],
        [("price", "mean"), ("n", "sum"), ("z", "max")],
        [("a", "x", "p"), ("a", "x", "q"), ("a", "y", "p")],
    ],
)
def test_a_header_of_several_rows_as_pandas_writes_it(source, write, index, columns):
    labels = [["Ulm", "Ulm", "Bonn"], ["mon", "tue", "mon"]][: len(index)]
    rows = pd.MultiIndex.from_arrays(labels, names=index) if len(index) > 1 else pd.Index(labels[0], name=index[0])
    read = cells(source(write(pd.DataFrame(np.arange(9).reshape(3, 3), rows, pd.MultiIndex.from_tuples(columns)))))
    assert list(read) == [name or "column_1" for name in index] + ["_".join(parts) for parts in columns]
    assert [list(map(str, column)) for column in read.values()] == [*labels, *map(list, ["036", "147", "258"])]


def test_merged_cells_under_a_merged_title_and_a_merged_header(source):
    book = openpyxl.Workbook()
    for row in [["Prices"], ["city", "price"], [None, "min", "max"], ["Ulm", 1, 2], [None, 3, 4], [None, 5, 6]]:
        book.active.append(row)
    for span in ("A1:C1", "A2:A3", "B2:C2", "A4:A5"):
        book.active.merge_cells(span)
    book.save(file := io.BytesIO())
    assert cells(source(file.getvalue())) == {
        "city": ["Ulm", "Ulm", None],
        "price_min": [1, 3, 5],
        "price_max": [2, 4, 6],
    }


def test_a_sheets_true_numbers_and_durations_are_typed_and_its_text_is_not(source):
    rows = [["x", "code", "took", "zip"], [1.234, "1.234", datetime.timedelta(hours=30), 123], [2, "7", None, 54321]]
    places = {
        f"{column}{number}": cell
        for number, row in enumerate(rows, 1)
        for column, cell in zip("ABCD", row, strict=True)
    }
    file = source(saved(places, {"C2": "[h]:mm", "D2": "00000", "D3": "00000"}))
    assert cells(file) == {"x": [1.234, 2], "code": ["1.234", "7"], "took": [108_000, None], "zip": ["00123", "54321"]}
    assert (file.options.format, file.options.decimal) == ("xlsx", None)


def test_true_numbers_beside_text_with_decimal_commas(source):
    file = source(workbook([["x", "mixed"], [1.234, 1.234], [0.5, "2,5"]]))
    assert cells(file) == {
        "x": [1.234, 0.5],
        "mixed": [{"text": None, "typed": "1.234"}, {"text": "2,5", "typed": None}],
    }


def test_a_sheets_long_whole_numbers_keep_their_digits(source):
    with (
        zipfile.ZipFile(io.BytesIO(workbook([["id", "longer"], [111, 222], [5, 6]]))) as short,
        zipfile.ZipFile(file := io.BytesIO(), "w") as long,
    ):
        for name in short.namelist():
            content = short.read(name).replace(b">111<", b">9007199254740993<")
            long.writestr(name, content.replace(b">222<", b">123456789012345678901<"))
    longer = [{"text": None, "typed": digits} for digits in ("123456789012345678901", "6")]
    assert cells(source(file.getvalue())) == {"id": [2**53 + 1, 5], "longer": longer}


def test_a_frames_columns_keep_their_types():
    typed = {
        "took": pd.to_timedelta([1, None], "h"),
        "fine": pd.to_datetime(["2024-01-01 00:00:00.000000001", None]),
        "zoned": pd.to_datetime(["2024-01-01", None]).tz_localize("Europe/Berlin"),
    }
    objects = [Decimal("1.10"), datetime.date(2024, 1, 2), True, 2**60 + 1, 0.5, [1.0, 2.0], "007"]
    frame = pd.DataFrame(typed | {str(cell): pd.Series([cell, None], dtype=object) for cell in objects})
    table = as_arrow(frame)
    assert [column.to_pylist() for column in table.columns[3:]] == [[cell, None] for cell in objects]
    assert table.columns[:3] == pa.table(typed).columns
    assert list(frame.dtypes)[3:] == [object] * len(objects)


def test_a_frames_intervals_periods_and_mixtures_become_text():
    frame = pd.DataFrame(
        {
            "cut": pd.cut([1, 15], [0, 10, 20]),
            "interval": pd.interval_range(0, 2),
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "word": [1, "a"],
            "truth": [1.5, True],
            "day": [datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 3)],
        }
    )
    assert as_arrow(frame).to_pydict() == pd.read_csv(io.StringIO(frame.to_csv(index=False)), dtype=str).to_dict("list")
    assert as_arrow(pd.DataFrame({"cut": pd.cut([1, 99], [0, 10])}))["cut"].to_pylist() == ["(0, 10]", None]
