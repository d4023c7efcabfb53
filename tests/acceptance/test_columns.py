import numpy as np
import pandas as pd
import pytest

from tests.tables import codes, fitted, refusal
from thalweg import Invalid


@pytest.mark.parametrize("word", [None, float("nan"), "", "NA", "NaN", "null", "N/A", "?"])
def test_a_missing_number_gets_the_mean_and_a_coefficient(client, word):
    _, model = fitted(client, {"x": [1, 2, 3, word, word], "y": [2, 4, 6, 9, 11]}, target="y")
    assert model.coefficients == pytest.approx({"(intercept)": 0, "x": 2, "x:missing": 6}, abs=1e-9)
    assert model.predict({"x": [word, 5]}).predictions == pytest.approx([10, 10])


def test_levels_stay_as_typed_and_missing_is_one_of_them(client):
    data = {"country": ["DE", "NA", None] * 4, "zip": ["01234"] * 6 + ["98765"] * 6, "y": list(range(12))}
    assert list(fitted(client, data, target="y")[1].coefficients) == [
        "(intercept)",
        "country=NA",
        "country:missing",
        "zip=98765",
    ]


def test_rows_without_a_target_are_left_out_and_counted(client):
    job, model = fitted(client, {"x": [1, 2, 3, 4, 90, 90], "y": ["no", "yes", "no", "yes", "NA", None]}, target="y")
    assert model.rows == 4 and "2 of 6" in job.warnings[0].message
    assert model.coefficients == pytest.approx(
        fitted(client, {"x": [1, 2, 3, 4], "y": [0, 1, 0, 1]}, target="y")[1].coefficients
    )


def test_one_word_in_the_last_of_a_million_rows_is_named(client, tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("x,y\n" + "".join(f"{row % 977}.5,{row % 3}\n" for row in range(999_999)) + "oops,1\n")
    error = refusal(client, path, target="y")
    assert error.code == "bad_cell" and "'x', row 1000000: 'oops'" in error.message


@pytest.mark.parametrize(
    ("cells", "values"), [(["$1,200.50", "($30)"], [1200.5, -30]), (["12%", "7.5 %"], [0.12, 0.075])]
)
def test_money_and_percentages_are_numbers(client, cells, values):
    _, model = fitted(client, {"x": cells, "y": values}, target="y")
    assert model.coefficients["x"] == pytest.approx(1) and model.predict({"x": cells}).predictions == pytest.approx(
        values
    )


@pytest.mark.parametrize("cells", [["$12", "€30"], ["12%", "7"], ["01/02/2024", "03/04/2024"]])
def test_mixed_units_and_unclear_dates_never_become_levels_unasked(client, cells):
    data = {"x": cells * 3, "y": [1, 2, 3, 4, 5, 7]}
    assert cells[0] in refusal(client, data, target="y").message
    assert len(fitted(client, data, target="y", categorical=["x"])[1].coefficients) == 2


def test_the_order_of_day_and_month_comes_from_the_whole_column_or_is_asked_for(client):
    days = pd.date_range("2024-03-01", periods=13)
    for format in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%m/%d/%y", "%d %b %Y"):
        _, model = fitted(client, {"day": list(days.strftime(format)), "y": list(range(13))}, target="y")
        assert model.predict({"day": [days[1].strftime(format)]}).predictions == pytest.approx([1]), format
    unclear = pd.DataFrame({"day": days[:12].strftime("%d/%m/%Y"), "y": range(12)})
    assert "`date_format` set to '%d/%m/%Y' or '%m/%d/%Y'" in refusal(client, unclear, target="y").message
    assert fitted(client, client.upload(unclear, date_format="%d/%m/%Y"), target="y")[1].coefficients[
        "day"
    ] == pytest.approx(1)


def test_keys_are_left_out_and_repeating_codes_are_levels(client):
    rows = np.arange(40)
    data = {
        "": rows,
        "id": rows + 100,
        "email": [f"u{row}@x" for row in rows],
        "campaign_id": rows % 2 + 7,
        "y": rows % 5 * 0.3,
    }
    job, model = fitted(client, data, target="y")
    assert list(model.coefficients) == ["(intercept)", "campaign_id=8"] and codes(job) == ["key_left_out"] * 3
    assert list(fitted(client, data, target="y", features=["id"])[1].coefficients) == ["(intercept)", "id"]


def test_a_date_is_a_trend_and_calendar_levels(client):
    days = pd.date_range("2024-01-01", periods=30)
    for column in (days, days.strftime("%Y-%m-%d"), days.strftime("%Y-%m-%dT00:00:00+01:00")):
        _, model = fitted(
            client, pd.DataFrame({"day": column, "y": np.arange(30) * 1.5 + 9 * (days.day_of_week == 5)}), target="y"
        )
        assert model.predict({"day": ["2024-02-10"]}).predictions == pytest.approx([69])
        assert model.coefficients["day.weekday=6"] == pytest.approx(9)


def test_spellings_of_a_class_or_a_level_are_one_value(client):
    data = {
        "g": [1, 1.0, "1.0", "1", 2, 2, "2", "b", "b"],
        "y": ["Yes", "yes", " YES ", "no", "No", "no", "yes", "no", "yes"],
    }
    _, model = fitted(client, data, target="y", categorical=["g"])
    assert model.coefficients == pytest.approx({"(intercept)": np.log(3), "g=2": np.log(1 / 6), "g=b": -np.log(3)})
    assert model.parameters().positive.lower() == "yes"


@pytest.mark.parametrize("classes", [[0, 1], [-1, 1], [False, True], ["no", "yes"]])
def test_predictions_are_in_the_form_of_the_target(client, classes):
    _, model = fitted(client, {"x": [0, 1, 2, 3, 4, 5], "y": [classes[k] for k in (0, 0, 1, 0, 1, 1)]}, target="y")
    predicted = model.predict({"x": [-9, 9]}).predictions
    assert predicted == classes and type(predicted[0]) is type(classes[0])


def test_positive_makes_a_target_binary(client):
    data = {"y": [0, 0, 0, 1, 2, 3, 3, 3]}
    assert fitted(client, data, target="y", positive=[1, 2, 3])[1].coefficients == pytest.approx(
        {"(intercept)": np.log(5 / 3)}
    )
    assert refusal(client, data, target="y", positive=4).code == "unknown_class"


def test_prediction_matches_columns_by_name(client):
    _, model = fitted(client, {"x": [1, 2, 3, 4], "g": list("abba"), "y": [2, 14, 16, 8]}, target="y")
    predicted = model.predict([{"extra": [1], "g": "b", "x": 10}, {"x": "10", "g": "new"}])
    assert predicted.predictions == pytest.approx([30, 20])
    assert [warning.code for warning in predicted.warnings] == ["unseen_level"]
    assert model.predict([]).predictions == []
    for rows, words in [
        ({"g": ["a"]}, "'x'"),
        ([{}], "'x'"),
        ({"g": ["a"] * 3, "x": [1, 2, "three"]}, "'x', row 3: 'three'"),
        ({"g": ["a"], "x": [1e308]}, "Row 1"),
    ]:
        with pytest.raises(Invalid, match=words):
            model.predict(rows)


def test_coefficients_never_share_a_name(client):
    assert refusal(client, {"a": list("bcbc"), "a=c": [1, 2, 4, 3], "y": [1, 2, 3, 5]}, target="y").code == "name_clash"


def test_full_width_numbers_are_not_taken_for_levels(client):
    wide = str.maketrans({letter: chr(ord(letter) + 0xFEE0) for letter in "0123456789."})
    rows = {"x": [f"{n % 7}.5".translate(wide) for n in range(40)], "y": list(range(40))}
    assert rows["x"][0] in refusal(client, rows, target="y").message
