"""A model keeps how its columns were read, and a table can give back its cells as they were typed."""

import csv
import datetime
import io
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.tables import codes, fitted, refusal
from thalweg import Failed, ThalwegError

EXACT = {"target": "y", "model": {"loss": "squared", "l2": 0}}


@pytest.fixture
def file(tmp_path):
    names = (tmp_path / f"{number}.csv" for number in range(1000))

    def write(*lines):
        (path := next(names)).write_text("\n".join(lines) + "\n", encoding="utf-8")
        return path

    return write


@pytest.fixture
def predicted(client, tmp_path):
    def rows_of(model, rows, **options):
        client.predict(model, rows, to=tmp_path / "out.csv", **options)
        return list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text(encoding="utf-8"))))

    return lambda *arguments, **options: (
        rows_of(*arguments, **options) if options else [float(row["prediction"]) for row in rows_of(*arguments)]
    )


def refused(call, *arguments, **options):
    with pytest.raises(ThalwegError) as raised:
        call(*arguments, **options)
    assert raised.value.code != "internal_error"
    return raised.value


def by_level(client, file, means, **fields):
    rows = [f"{level},{mean + noise}" for level, mean in means.items() for noise in (-1, 0, 1)]
    return fitted(client, file("g,y", *rows), **EXACT, **fields)[1]


def days(format, start="2023-06-01", count=13):
    return [f"{day:{format}},{place}" for place, day in enumerate(pd.date_range(start, periods=count))]


@pytest.mark.parametrize(
    "means",
    [
        {"3.2": 5, "3.20": 7, "3.25": 11},
        {"007.5": 5, "7.5": 7},
        {"4E1": 5, "40": 7, "-0": 11},
        {"9007199254740992001": 5, "9007199254740992002": 7, "-3": 11},
        {"NA": 5, "SE": 7, "None": 11},
        {"2024-05-01": 5, "2024-05-02": 7},
        {"5%": 5, "6%": 7},
    ],
)
def test_levels_stay_as_typed_alone_and_together(client, file, predicted, means):
    model = by_level(client, file, means, categorical=["g"])
    assert len(model.coefficients) == len(means)
    assert predicted(model, file("g,k", *(f"{level},a" for level in means))) == pytest.approx(list(means.values()))
    for level, mean in means.items():
        assert predicted(model, file("g,k", f"{level},a")) == pytest.approx([mean])
        assert model.predict({"g": [level]}).predictions == pytest.approx([mean])
        assert client.evaluate(model, file("g,y", f"{level},{mean}"))["rmse"] == pytest.approx(0, abs=1e-6)


def test_a_typed_cell_means_the_level_with_its_value_unless_two_have_it(client, file):
    model = by_level(client, file, {"2.50": 5, "01234": 7, "1.1": 11, "1.10": 13}, categorical=["g"])
    assert model.predict({"g": [2.5, 1234, "1.1"]}).predictions == pytest.approx([5, 7, 11])
    assert "row 2: '1.1' could be any of the levels" in refused(model.predict, {"g": [2.5, 1.1]}).message


def test_float32_levels_and_classes_are_spelled_as_text_has_them(client):
    frame = pd.DataFrame({"g": [0.1, 0.7] * 12, "y": [0.2, 0.3] * 11 + [0.3, 0.2]}, dtype="float32")
    model = fitted(client, frame, target="y", categorical=["g"])[1]
    assert model.predict({"g": ["0.1", 0.7]}).predictions == model.classes == [0.2, 0.3]


def test_missing_words_among_numeric_levels_are_missing(client, file, predicted):
    model = by_level(client, file, {"1": 5, "2": 7, "NA": 11}, categorical=["g"])
    assert "g:missing" in model.coefficients
    assert model.predict({"g": [None, "NA"]}).predictions == pytest.approx([11, 11])
    assert predicted(model, file("g", "NA", "new", "2")) == pytest.approx([11, 5, 7])


def test_a_flag_is_known_in_its_other_spellings(client, file, predicted):
    model = by_level(client, file, {"True": 5, "False": 7})
    assert predicted(model, file("g", "1", "0")) == predicted(model, file("g", "t", "f")) == pytest.approx([5, 7])
    model = by_level(client, file, {"t": 5, "f": 7})
    assert predicted(model, pd.DataFrame({"g": [True, False]})) == pytest.approx([5, 7])


def test_the_decimal_mark_is_the_models(client, file, predicted):
    model = fitted(client, file("x;y", "2.400,5;4801", "3,25;6,5", "10;20"), **EXACT)[1]
    for rows in (file("x\tk", "4.500\ta"), file("x;k", "4.500;a"), file("x,k", "4.500,a"), {"x": ["4.500"]}):
        assert predicted(model, rows) == pytest.approx([9000])
    assert model.predict({"x": ["4.500", 4.125, "4,500"]}).predictions == pytest.approx([9000, 8.25, 9])
    assert predicted(model, file("x,k", "0.5,a", "12.25,a")) == pytest.approx([1, 24.5])
    unclear = file("x,k", "0.5,a", "4.500,a")
    assert "row 2: '4.500'" in refused(predicted, model, unclear).message
    assert predicted(model, client.upload(unclear, decimal=".")) == pytest.approx([1, 9])


def test_the_decimal_mark_is_judged_from_every_row(client, file):
    whole = [f"{row};1" for row in range(3000)]
    assert refused(client.upload, file("x;y", *whole, "7.500;1")).code == "ambiguous_decimal"
    dataset = client.upload(file("x;y", *whole, "7.500;1", "3;0,5"))
    assert (dataset.columns[0].max, dataset.read_as.decimal) == (7500, ",")


def test_other_columns_do_not_decide_the_decimal_mark_in_silence(client, file, predicted):
    table = {"x": ["1.250", "2.125", "3.375"], "y": [10, 17, 27]}
    address = client.upload(pd.DataFrame(table | {"host": ["172.217.169.110"] * 3}))
    assert (address.columns[0].max, address.columns[2].type) == (3.375, "category")
    assert refused(client.upload, pd.DataFrame(table | {"picks": ["1,2", "2,3", "1"]})).code == "ambiguous_decimal"
    model = fitted(client, table, **EXACT)[1]
    assert predicted(model, file("x,picks", '1.250,"1,2"')) == pytest.approx([10])


def test_levels_with_marks_are_known_by_their_values(client, file, predicted):
    rows = [f"{level};{mean},5" for level, mean in {"1": 4, "1.000": 6, "2,5": 10, "1.200": 12}.items()] * 2
    model = fitted(client, file("g;y", *rows), categorical=["g"], **EXACT)[1]
    means = pytest.approx([4.5, 6.5, 10.5, 12.5])
    assert predicted(model, file("g;k", "1;a", "1.000;a", "2,5;a", "1.200;a")) == means
    assert model.predict({"g": [1, 1000, 2.5, 1200]}).predictions == means


def test_a_unit_inside_a_number_is_refused(client):
    model = fitted(client, {"x": ["1€", "2€", "3€"], "y": [1, 2, 3.5]}, **EXACT)[1]
    assert "'5€50'" in refused(model.predict, {"x": ["5€50"]}).message


def test_a_percentage_is_read_among_fractions(client):
    model = fitted(client, {"x": [0.1, 0.2, 0.4], "y": [1, 2, 4]}, **EXACT)[1]
    assert model.predict({"x": ["30%"]}).predictions == pytest.approx([3])


def test_classes_that_are_equal_as_numbers_stay_apart(client, file):
    rows = file(
        "x,y", *(f"{place + noise},{label}" for place, label in enumerate(["2.1", "2.10", "3"]) for noise in (0, 0.1))
    )
    model = fitted(client, rows, target="y", model={"loss": "softmax"})[1]
    assert model.classes == ["2.1", "2.10", "3"]
    assert client.evaluate(model, file("x,y", "1,2.10"))["accuracy"] == 1


def test_files_in_different_zones_share_one_clock(client, tmp_path):
    times = pd.date_range("2024-01-01", periods=3, freq="h", tz="Asia/Tokyo")
    for name, column in {"a": times.tz_convert("UTC"), "b": times}.items():
        pd.DataFrame({"t": column}).to_parquet(tmp_path / f"{name}.parquet")
    (column,) = client.upload(tmp_path).columns
    assert (column.reading.zone, column.max - column.min) == ("Asia/Tokyo", pytest.approx(2 / 24))


def test_a_workbooks_numbers_stay_typed_among_text(client, file, predicted, tmp_path):
    model = fitted(client, file("x;y", "2,5%;2,5", "4%;4", "7%;7", "NA;1"), **EXACT)[1]
    pd.DataFrame({"x": [1.125, "NA", "1,250%"]}).to_excel(tmp_path / "in.xlsx", index=False)
    assert predicted(model, tmp_path / "in.xlsx") == pytest.approx([112.5, 1, 1.25])
    pd.DataFrame({"x": [1.234, "2,5"]}).to_excel(tmp_path / "in.xlsx", index=False)
    assert [(column.min, column.max) for column in client.upload(tmp_path / "in.xlsx").columns] == [(1.234, 2.5)]


def test_a_warm_start_and_its_validation_read_as_the_parent(client, file):
    parent = fitted(client, file("x;y", "2.400,5;4801", "3,25;6,5", "10;20"), **EXACT)[1]
    rows, held = file("x\ty", "1.500\t3000", "2.000\t4000", "7\t14"), client.upload(file("x,y", "3.000,6000"))
    child = fitted(client, rows, warm_start=parent, validation=held)[1]
    assert child.coefficients["x"] == pytest.approx(2) and child.metrics["validation"]["rmse"] < 1e-3
    assert child.predict({"x": ["5.000"]}).predictions == pytest.approx([10_000])


def test_the_order_of_day_and_month_is_the_models(client, file, predicted):
    model = fitted(client, file("day,y", *days("%m/%d/%Y")), **EXACT)[1]
    assert predicted(model, file("day", "06/07/2023")) == pytest.approx([6])
    assert predicted(model, file("day", "06/07/2023", "2023-06-03", "4 Jun 2023")) == pytest.approx([6, 2, 3])
    mistaken = ["06/07/2023", "13/06/2023"]
    for error in (refused(predicted, model, file("day", *mistaken)), refused(model.predict, {"day": mistaken})):
        assert "'day', row 2: '13/06/2023'" in error.message
    assert predicted(model, client.upload(file("day", "07/06/2023"), date_format="%d/%m/%Y")) == pytest.approx([6])


def test_a_model_without_an_order_takes_only_dates_that_leave_no_doubt(client, file, predicted):
    model = fitted(client, file("day,y", *days("%Y-%m-%d")), **EXACT)[1]
    assert predicted(model, file("day", "13/06/2023", "06/06/2023")) == pytest.approx([12, 5])
    assert "`date_format`" in refused(predicted, model, file("day", "13/06/2023", "07/06/2023")).message


def test_a_day_that_does_not_exist_is_refused(client, file):
    model = fitted(client, file("day,y", *days("%d/%m/%Y")), **EXACT)[1]
    assert "'31/06/2023'" in refused(model.predict, {"day": ["01/07/2023", "31/06/2023"]}).message


def test_dates_that_look_like_numbers_follow_the_date_format(client, file, predicted):
    rows = ["day,y", *days("%Y%m%d", "2023-12-25")]
    model = fitted(client, client.upload(file(*rows), date_format="%Y%m%d"), **EXACT)[1]
    assert model.coefficients["day"] == pytest.approx(1)
    assert predicted(model, file("day", "20240102")) == model.predict({"day": [20240102]}).predictions
    assert predicted(model, file("day", "20240102")) == pytest.approx([8])
    damaged = client.upload(file(*rows, "20241399,1"), date_format="%Y%m%d")
    assert "row 14: '20241399'" in refusal(client, damaged, **EXACT).message


def test_two_digit_years_are_asked_for(client, file):
    born = client.upload(file("day,y", *days("%d/%m/%y", "1961-06-10")))
    assert "`last_year`" in born.warnings[0].message and refusal(client, born, **EXACT).code == "ambiguous_date"
    model = fitted(client, client.reread(born, last_year=2000), **EXACT)[1]
    assert model.predict({"day": ["1961-06-12", "13/06/61"]}).predictions == pytest.approx([2, 3])
    year_first = client.upload(file("day,y", *days("%y/%m/%d", "2023-06-10")))
    assert "'%y/%m/%d'" in refusal(client, year_first, **EXACT).message
    assert client.upload(file("day", "13/06/05", "14/06/05", "31/07/99")).columns[0].date_format == "%d/%m/%Y"


def test_a_unit_is_the_models(client, file, predicted):
    model = fitted(client, file("x,y", "2%,2", "4%,4", "7.5%,7.5"), **EXACT)[1]
    assert model.predict({"x": ["3%", 0.03]}).predictions == pytest.approx([3, 3])
    for error in (refused(predicted, model, file("x", "3")), refused(model.predict, {"x": ["3"]})):
        assert "row 1: '3'" in error.message and "%" in error.message
    model = fitted(client, file("x,y", "$2,2", "$4,4", "$7.5,7.5"), **EXACT)[1]
    assert predicted(model, file("x", "$3", "5")) == pytest.approx([3, 5])
    for cell in ("€3", "3%"):
        assert cell in refused(predicted, model, file("x", cell)).message


def test_an_hour_is_the_local_one_in_summer_and_in_winter(client, predicted):
    times = pd.date_range("2023-10-22", "2023-11-04", freq="h", tz="Europe/Lisbon")
    frame = pd.DataFrame({"t": times, "y": 10.0 * (times.hour == 9)})
    as_text = fitted(client, frame.assign(t=[time.isoformat() for time in times]), **EXACT)[1]
    typed = fitted(client, frame, **EXACT)[1]
    nine = ["2023-10-23T09:00:00+01:00", "2023-11-02T09:00:00+00:00", "2023-10-23 09:00"]
    for model in (as_text, typed):
        assert model.predict({"t": nine}).predictions == pytest.approx([10] * 3, abs=1e-3)
        assert predicted(model, frame) == pytest.approx(frame["y"].tolist(), abs=1e-3)
    in_utc = frame.assign(t=times.tz_convert("UTC"))
    assert predicted(typed, in_utc) == typed.predict(in_utc).predictions == pytest.approx(predicted(typed, frame))


@pytest.mark.parametrize("end", [".123456789", ".123456789Z", ".123 UTC", ".123 -0800", "+05"])
def test_times_as_databases_write_them(client, file, end):
    (column,) = client.upload(file("t", f"1970-01-02 12:00:00{end}")).columns
    assert (column.type, column.min) == ("datetime", pytest.approx(1.5, abs=1e-5))


def test_a_row_of_only_missing_cells_is_predicted(client, file, predicted):
    model = fitted(client, file("x,y", "1,2", ",", "2,4", "3,6", ",9"), **EXACT)[1]
    assert model.rows == 4
    assert predicted(model, file("x,k", ",", "1.5,a", ",", ",", "3,b", ",")) == pytest.approx([9, 3, 9, 9, 6, 9])
    assert predicted(model, file("x", "1", '""', "", "3", "")) == pytest.approx([2, 9, 9, 6])
    assert [row["k"] for row in predicted(model, file("x,k", "1,1.50", ",", "3,2"), keep=["k"])] == ["1.50", "", "2"]


def test_a_blank_row_has_no_exposure_and_so_no_prediction(client, file, predicted):
    model = fitted(client, {"t": [1, 2, 4], "y": [3, 6, 12]}, target="y", exposure="t")[1]
    rows = file("t,k", "2,a", ",", "1,b")
    found = [row["prediction"] and round(float(row["prediction"])) for row in predicted(model, rows, keep=["k"])]
    assert found == [6, "", 3] and codes(client.predict(model, rows)) == ["blank_rows"]


@pytest.mark.parametrize(
    ("column", "code"),
    [
        ({"order_date": list(range(45_300, 45_330))}, "dates_as_numbers"),
        ({"Date": list(range(20240101, 20240131))}, "dates_as_numbers"),
        ({"note": ["check", *[None] * 29]}, "column_nearly_empty"),
    ],
)
def test_other_doubtful_columns_get_a_warning(client, column, code):
    assert code in codes(fitted(client, column | {"y": [row % 7 / 2 for row in range(30)]}, **EXACT)[0])


def test_rows_stay_in_place_across_parts(client, tmp_path):
    model = fitted(client, {"x": [1, 2, 3, None], "y": [2, 4, 6, -1]}, **EXACT)[1]
    x = np.arange(600_000) + 0.5
    x[[0, 2**18, 2**18 + 1, 2**18 + 2, -1]] = np.nan
    cells = ["" if np.isnan(value) else f"{value:.2f}" for value in x]
    (tmp_path / "in.csv").write_text("x,k\n" + "".join(f"{cell},{cell}\n" for cell in cells))
    client.predict(model, tmp_path / "in.csv", keep=["k"], to=tmp_path / "out.parquet")
    made = pl.read_parquet(tmp_path / "out.parquet")
    assert made["k"].fill_null("").to_list() == cells
    np.testing.assert_allclose(made["prediction"], np.nan_to_num(2 * x, nan=-1), rtol=1e-9)


def test_a_frame_of_unusual_types_predicts_as_it_trained(client, predicted):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "band": pd.cut(random.uniform(0, 3, 200), [0, 1, 2, 3]),
            "wait": pd.to_timedelta(random.integers(10**12, size=200)),
            "at": pd.to_datetime(1_700_000_000 * 10**9 + random.integers(10**14, size=200)),
            "price": [Decimal(int(cents)) / 100 for cents in random.integers(999, size=200)],
            "opens": [datetime.time(hour) for hour in random.integers(7, 10, size=200)],
            "y": random.normal(size=200),
        }
    )
    model = fitted(client, frame, **EXACT)[1]
    inline = model.predict(frame)
    assert not inline.warnings and inline.predictions == pytest.approx(predicted(model, frame))
    assert np.sqrt(np.mean((frame["y"] - inline.predictions) ** 2)) == pytest.approx(model.metrics["rmse"])


def test_a_large_frame_goes_in_pieces_and_errors_count_all_rows(client):
    model = fitted(client, {"x": [1, 2, 3, 4], "g": list("abab"), "y": ["no", "no", "yes", "yes"]}, target="y")[1]
    frame = pl.DataFrame({"x": ["1", "4"] * 150_000, "g": pl.Series(["a", "b"] * 150_000, dtype=pl.Categorical)})
    made = model.predict(frame)
    assert made.predictions == ["no", "yes"] * 150_000 and len(made.probabilities["yes"]) == 300_000
    assert (
        "row 299999: 'oops'" in refused(model.predict, frame.with_columns(frame["x"].scatter(299_998, "oops"))).message
    )


def test_the_arrow_route_refuses_what_is_not_a_plain_stream(client, http):
    model = fitted(client, {"x": [1, 2, 3], "y": [2, 4, 6.5]}, **EXACT)[1]
    table, sink = pa.table({"x": np.zeros(1000)}), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    for body, code in {sink.getvalue(): "compressed_arrow", b"x\n1\n": "damaged_file", b"": "damaged_file"}.items():
        assert http.post(f"/v1/models/{model.id}/predict/arrow", content=body).json()["code"] == code


def test_kept_cells_come_back_as_typed(client, file, predicted, tmp_path):
    model = fitted(client, {"x": [1, 2, 3], "y": [2, 4, 6.5]}, **EXACT)[1]
    kept = {
        "id": ["1234567890123456781", "NULL"],
        "bin": ["3E2", "1e3"],
        "sku": ["2.50", "2.5"],
        "flag": ["True", " x "],
        "at": ["2024-01-02T03:00:00+01:00", "2024-01-02T03:00:00Z"],
        "x": ["0.25", "2.0"],
    }
    path = file(",".join(kept), *map(",".join, zip(*kept.values(), strict=True)))
    rows = predicted(model, path, keep=list(kept))
    assert {name: [row[name] for row in rows] for name in kept} == kept
    made = client.predict(model, path, keep=list(kept))
    assert {column.name: column.type for column in made.columns}["sku"] == "number"
    client.download(made, tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").drop("prediction").to_dict(as_series=False) == kept | {
        "x": [0.25, 2]
    }


def test_long_typed_integers_keep_their_digits(client, predicted, tmp_path):
    model = fitted(client, {"x": [1, 2, 3], "y": [2, 4, 6.5]}, **EXACT)[1]
    ids = {"decimal": pa.array([10**30 + 1, -1], pa.decimal128(38)), "unsigned": pa.array([2**64 - 1, 1], pa.uint64())}
    pyarrow.parquet.write_table(pa.table(ids | {"x": [1, 2]}), tmp_path / "in.parquet")
    rows = predicted(model, tmp_path / "in.parquet", keep=list(ids))
    assert {name: [int(row[name]) for row in rows] for name in ids} == {name: ids[name].to_pylist() for name in ids}


@pytest.mark.parametrize(("cell", "value"), [(".", None), ("12.5-", -12.5), ('"1,200.50-"', -1200.5)])
def test_numbers_as_statistics_and_accounting_programs_write_them(client, file, http, cell, value):
    dataset = client.upload(file("x,k", "1.5,a", f"{cell},b"))
    assert http.get(f"/v1/datasets/{dataset.id}/sample").json()["data"]["x"] == [1.5, value]


def test_unicode_forms_are_one_level_and_cases_are_named(client):
    levels = ["Åre", unicodedata.normalize("NFD", "Åre"), "Oslo S", "OSLO S", "Oslo\u00a0S"]
    job, model = fitted(client, {"g": levels * 3, "y": list(range(15))}, **EXACT)
    assert len(model.coefficients) == 3 and codes(job) == ["levels_differ_in_case"]
    assert "'Oslo S' and 'OSLO S'" in job.warnings[0].message


def test_codes_and_sentinels_get_a_warning_that_names_the_setting(client, file, predicted):
    places = {"where": [10117, 80331, 50667] * 6, "y": [1, 5, 2.5] * 6}
    assert "'where'" in (job := fitted(client, places, **EXACT)[0]).warnings[0].message
    assert codes(job) == ["codes_as_numbers"] and not fitted(client, places, categorical=["where"], **EXACT)[0].warnings
    dataset = client.upload(file("x,y", "9999,1", *(f"{x},{2 * x}" for x in range(20))))
    assert "`missing` set to 9999" in fitted(client, dataset, **EXACT)[0].warnings[0].message
    job, model = fitted(client, client.reread(dataset, missing=[9999]), **EXACT)
    assert "sentinel_value" not in codes(job) and model.coefficients["x"] == pytest.approx(2)
    assert predicted(model, file("x", "9999", "4")) == pytest.approx([1, 8])
    assert model.predict({"x": [9999]}).predictions == pytest.approx([1])


def test_a_failed_dataset_is_read_again_without_an_upload(client, file):
    failed = client.upload(file("x;y", "1,500;2", "2,250;3"), wait=False)
    assert client.dataset(failed.id, wait=30).error.code == "ambiguous_decimal"
    fractions = client.reread(failed, decimal=",")
    client.delete_dataset(failed.id)
    labels = client.reread(fractions, types={"x": "category"}, name="labels")
    assert (fractions.columns[0].max, labels.name, labels.columns[0].values) == (2.25, "labels", ["1,500", "2,250"])
    client.delete_dataset(fractions.id)
    again = client.reread(labels, header=False, types={"x": None})
    assert (again.rows, again.read_as.decimal) == (3, ",")


def test_types_that_cannot_be_are_refused(client, file):
    dataset = client.upload(file("zip,word", "01234,1", "00002,two"))
    assert client.reread(dataset, types={"zip": "number"}).columns[0].max == 1234
    assert "Row 2 holds 'two'" in refused(client.reread, dataset, types={"word": "number"}).message
    assert refused(client.reread, dataset, types={"zap": "text"}).code == "unknown_column"


def test_a_typed_table_is_read_again_from_itself(client):
    dataset = client.upload(pd.DataFrame({"day": [20240131, 20240201], "n": [1, 2]}))
    again = client.reread(dataset, date_format="%Y%m%d", types={"n": "category"})
    assert [column.type for column in again.columns] == ["datetime", "category"]
    assert refused(client.reread, dataset, delimiter=";").code == "no_upload"


def test_a_large_local_file_may_change_once_it_is_read(client, tmp_path):
    (path := tmp_path / "large.csv").write_text("g,y\n" + "1.1,1\n1.10,3.5\n" * 600_000)
    dataset = client.upload(path)
    path.write_text("g,y\n")
    assert fitted(client, dataset, categorical=["g"], **EXACT)[1].coefficients["g=1.10"] == pytest.approx(2.5)


def test_a_bad_cell_late_in_a_file_fails_the_predictions_by_its_place(client, tmp_path):
    model = fitted(client, {"x": ["1%", "2%", "3%"], "y": [1, 2, 3.5]}, **EXACT)[1]
    (tmp_path / "in.csv").write_text("x,k\n" + ",a\n" * 400_000 + "7,a\n")
    with pytest.raises(Failed, match="'x', row 400001: '7'"):
        client.predict(model, tmp_path / "in.csv")


def test_lists_must_be_as_long_as_in_training(client, predicted):
    lists = np.random.default_rng(0).normal(size=(30, 3))
    frame = pd.DataFrame({"emb": list(lists), "other": list(lists[::-1]), "y": lists @ [1, 2, 3]})
    model = fitted(client, frame, exclude=["other"], **EXACT)[1]
    assert model.columns == ["emb[0]", "emb[1]", "emb[2]"]
    for route in (lambda rows: model.predict(rows).predictions, lambda rows: predicted(model, rows)):
        for form in (dict, pd.DataFrame):
            assert route(form({"emb": [[1.0, 1, 1], None]})) == pytest.approx([6, frame["y"].mean()])
            assert route(form({"emb": [None]})) == pytest.approx([frame["y"].mean()])
            for wrong in ([[1.0, 1]], [[1.0, 1, 1, 1]], [[1.0, 1, 1], [1.0]]):
                assert "a list of 3 numbers" in refused(route, form({"emb": wrong})).message


def test_other_nested_cells_are_refused_unless_named_as_text(client):
    data = {"tags": [["red", "big"], ["red"], ["big"], []], "y": [3, 1, 2, 0]}
    assert refusal(client, data, **EXACT).code == "nested_column"
    model = fitted(client, data, text=["tags"], **EXACT)[1]
    assert model.predict({"tags": [["big", "red"]]}).predictions == pytest.approx([3], abs=1e-4)
