import gzip
import io
import json
import zipfile

import openpyxl
import pandas as pd
import pytest

from tests.tables import AMOUNT, fitted, mixed, reference
from thalweg import Failed

ROWS = [
    ("size", "city", "price"),
    (1.5, "Köln", 1200.5),
    (2.25, "São Paulo", 2300),
    (3, "Köln", 2900.25),
    (4.5, "São Paulo", 5100),
    (5, "Köln", 5000),
]


def written(delimiter=",", end="\n", cell=str):
    return "".join(delimiter.join(map(cell, row)) + end for row in ROWS)


def german(value):
    return value if isinstance(value, str) else f"{value:,}".translate(str.maketrans(",.", ".,"))


def zipped(*contents):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for place, content in enumerate(contents):
            archive.writestr(f"{place}.csv", content)
    return file.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


FRAME = pd.DataFrame(ROWS[1:], columns=ROWS[0])
FORMS = {
    "zip": zipped(written().encode()),
    "xlsx with a title": workbook([["Prices"], [], *ROWS]),
    "JSON rows": FRAME.to_json(orient="records", indent=1).encode(),
    "JSON columns": FRAME.to_json().encode(),
    "JSON Lines": FRAME.to_json(orient="records", lines=True).encode(),
    "tabs": written("\t").encode(),
    "semicolons and decimal commas": written(";", cell=german).encode(),
    "thousands": written(cell=lambda value: f'"{value}"' if isinstance(value, str) else f'"{value:,}"').encode(),
    "byte-order mark": written().encode("utf-8-sig"),
    "utf-16": written("\t", "\r\n").encode("utf-16"),
    "windows-1252": written().encode("cp1252"),
    "crlf": written(end="\r\n").encode(),
    "no last line end": written().strip().encode(),
    "title": ("Prices, 2024\n\n" + written(";")).encode(),
    "padded title": ("Prices,,\n,,\n" + written()).encode(),
    "empty rows": written(end="\n\n,,\n  \n").encode(),
    "trailing separators": written(end=",\n").encode(),
    "trailing separators below the header": written(end=",\n").replace(",\n", "\n", 1).encode(),
    "spaces": written(", ").encode(),
    "gzip": gzip.compress(written().encode()),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "table").write_bytes(content)
        return tmp_path / "table"

    return save


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_gives_the_same_model(client, saved, form):
    clean = fitted(client, [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]], target="price")[1]
    assert fitted(client, saved(FORMS[form]), target="price")[1].coefficients == clean.coefficients


def test_names_are_made_where_they_lack_or_repeat(client, saved):
    dataset = client.upload(saved(b"1,2\n3,4\n"))
    assert (dataset.rows, [column.name for column in dataset.columns]) == (2, ["column_1", "column_2"])
    assert dataset.warnings[0].code == "no_header"
    assert [column.name for column in client.upload(saved(b"1,2\n3,4\n"), header=True).columns] == ["1", "2"]
    assert [column.name for column in client.upload(saved(b"a,a,,a_2\n1,2,3,4\n")).columns] == [
        "a",
        "a_3",
        "column_3",
        "a_2",
    ]


def test_quoted_line_ends_stay_in_their_cell(client, saved):
    dataset = client.upload(saved(b'note,y\n"one\ntwo",1\n"a ""b"", c",2\n'))
    assert dataset.columns[0].values == ['a "b", c', "one\ntwo"]


LONG = b"a,b\n" + b"".join(b"%d,word\n" % row for row in range(50_000))


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (b"a,b\n1,2\n3\n5,6\n7,8\n", "ragged_row", "Row 3"),
        (LONG + b"1,2,3\n", "ragged_row", "Row 50002"),
        (LONG + b'1,"open\n2,b\n3,c\n', "unclosed_quote", "`quoting`"),
        (gzip.compress(LONG)[:-3000], "damaged_file", "cut short"),
        (b"PAR1" + bytes(100), "damaged_file", "cut short"),
        (LONG + "1,Köln\n".encode("cp1252"), "wrong_encoding", "`encoding`"),
        (b"a;b\n1.234;5\n2.500;6\n", "ambiguous_decimal", "`decimal`"),
        (b"a,b\nx,2\ny,3.5\nTotal,5.5\n", "total_row", "row, 3,"),
        (b"a,b\n", "empty_file", "no rows"),
        (b"\n\n", "empty_file", "no rows"),
        (zipped(LONG)[:-3000], "damaged_file", "cut short"),
        (zipped(b"a\n1\n", b"b\n2\n"), "many_files", "'1.csv'"),
        (workbook(ROWS, ROWS), "ambiguous_sheet", "`sheet`"),
        (LONG + b'1,"open\n2,b\n3,shut"\n4,d\n', "unclosed_quote", "Row 50001"),
        (b'{"a": 1}\n{"a": 2}\n{"a": \n', "damaged_file", "Line 3"),
        (b"\xd0\xcf\x11\xe0....", "unknown_format", "Excel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_an_error_and_never_a_shorter_table(client, saved, content, code, words):
    with pytest.raises(Failed) as raised:
        client.upload(saved(content))
    assert raised.value.code == code and words in raised.value.message


@pytest.mark.parametrize(
    ("name", "target", "rows"),
    [
        ("adult.data.gz", "column_15", 32_561),
        ("bank-additional-full.csv.gz", "y", 41_188),
        ("bike-hour.csv.gz", "cnt", 17_379),
        ("titanic.csv", "Survived", 891),
        ("winequality-red.csv", "quality", 1599),
        ("winequality-white.csv", "quality", 4898),
        ("a9a.gz", "label", 32_561),
        ("a9a.t.gz", "label", 16_281),
        ("SMSSpamCollection", "column_1", 5574),
    ],
)
def test_a_public_file_fits_with_only_its_target_named(client, name, target, rows):
    job, model = fitted(client, reference(f"files/{name}"), target=target)
    assert (model.rows, job.stop_reason) == (rows, "converged")
    assert job.metrics["loss"] < 0.8 * job.metrics["constant"]["loss"]


def test_the_csv_spectrum_reads_as_its_expected_rows(client, tmp_path):
    paths = list(reference("csv-spectrum/csvs").iterdir())
    assert paths
    for path in paths:
        client.download(client.upload(path), tmp_path / "read.csv")
        found = pd.read_csv(tmp_path / "read.csv", dtype=str, keep_default_na=False).to_dict("records")
        assert found == json.loads(reference(f"csv-spectrum/json/{path.stem}.json").read_text()), path.name


def test_csv_parquet_and_inline_rows_give_the_same_bits(client, tmp_path):
    frame = mixed(3000)
    frame.loc[::7, "x1"] = None
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.astype({"group": "category"}).to_parquet(tmp_path / "t.parquet")
    forms = [tmp_path / "t.csv", tmp_path / "t.parquet", frame, frame.to_dict("records")]
    first, *others = (fitted(client, rows, **AMOUNT)[1].coefficients for rows in forms)
    assert others == [first] * 3


def test_a_partitioned_folder_is_one_table(client, tmp_path):
    frame = mixed(2000)
    frame.to_parquet(tmp_path / "folder", partition_cols=["group"])
    (tmp_path / "folder" / "_SUCCESS").touch()
    assert fitted(client, tmp_path / "folder", **AMOUNT)[1].coefficients == pytest.approx(
        fitted(client, frame, **AMOUNT)[1].coefficients
    )


def test_parts_merge_by_name_and_may_be_sent_again(client, http, tmp_path):
    dataset = "/v1/datasets/" + http.post("/v1/datasets?parts=true").json()["id"]
    assert http.post(f"{dataset}/complete").json()["code"] == "no_parts"
    parquet = pd.DataFrame({"code": [7, 8], "extra": [0.5, 1.5], "y": [3, 4]}).to_parquet()
    for path, content in [("a.csv", b"wrong\n1\n"), ("a.csv", b"y,code\n1,01\n2,x\n"), ("b.parquet", parquet)]:
        assert http.put(f"{dataset}/parts/{path}", content=content).status_code == 204
    assert http.post("/v1/jobs", json={"dataset": dataset.split("/")[-1], "target": "y"}).status_code == 409
    assert [http.post(f"{dataset}/complete").status_code for _ in range(2)] == [202, 202]
    columns = http.get(f"{dataset}?wait=30").json()["columns"]
    assert [(column["name"], column["missing"], column["values"]) for column in columns] == [
        ("y", 0, ["1", "2", "3", "4"]),
        ("code", 0, ["01", "7", "8", "x"]),
        ("extra", 2, ["0.5", "1.5"]),
    ]
    assert http.put(f"{dataset}/parts/c.csv", content=b"y\n1\n").json()["code"] == "dataset_complete"
