"""ONNX reads cells as the service does."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tests.exports import MISSING, date_models, date_values, level_model, number_model, onnx_input, run_onnx
from tests.tables import fitted
from thalweg import Invalid
from thalweg.shared.models.exports.onnx_graph import as_onnx


def check(model, expected):
    onnx.checker.check_model(as_onnx(model), full_check=True)
    assert dict(zip(expected, run_onnx(model, x=onnx_input(expected, "category")), strict=True)) == expected
    for cell, value in expected.items():
        assert run_onnx(model, x=onnx_input([cell], "category")) == [value]


def test_every_spelling_of_a_level():
    check(level_model({"false": 1, "true": 2, None: 3}), {"True": 2, "fALSE": 1, "1.0": 2, "f": 1, "": 3, "  ": 3})
    check(level_model({"f": 1, "t": 2}), {"TRUE": 2, "f": 1, "1": 0, "": 0})
    numbers = {"1": 1, "10": 2, "1.5": 3, None: 4}
    check(level_model(numbers), {"1.000": 1, " 10.0 ": 2, "1.": 0, "1.50": 0, "01": 0, "n/A": 4})
    check(level_model(numbers, from_text=False), {"1.50": 3, "01": 1, "1e1": 2, "7": 0, "b": 0})
    texts = level_model({"Café": 1, "a  b": 2, "NA": 3}, spellings={"NA\t": "NA"})
    check(texts, {"Cafe\u0301": 1, "café": 0, "  a  b ": 2, "a b": 0, "a": 0, "NA": 3, "NA\t": 3})
    assert run_onnx(texts, x=np.array([], object)) == []


def test_white_space_that_it_cannot_trim_stops_the_run():
    with pytest.raises(InvalidArgument, match="'x' has a tab"):
        run_onnx(level_model({"a": 1}), x=np.array(["a\u00a0"], object))


def test_numbers_that_stand_for_missing():
    assert run_onnx(number_model(missing=[-999.0]), x=np.array([-999, 2, np.nan])) == [MISSING, 2, MISSING]


def test_calendar_parts_of_each_day_of_400_years_and_at_the_ends_of_hours():
    days = np.arange("1800-01-01", "2201-01-01", dtype="datetime64[D]").astype("datetime64[us]")
    hours = np.arange(48) * np.timedelta64(1, "h")
    ends = [np.datetime64(day, "us") + hours for day in ("0001-01-01", "1969-12-31", "2024-02-28", "9999-12-29")]
    times = np.concatenate([days, *ends, ends[2] - np.timedelta64(1, "us"), np.array(["NaT"], days.dtype)])
    feed = (times - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    for model, expected in zip(date_models(), date_values(times), strict=True):
        assert np.allclose(run_onnx(model, x=feed), expected, rtol=1e-15, atol=0)


@pytest.mark.parametrize("model", [{"l2": 0.1}, {"type": "mlp", "hidden": [4]}])
def test_the_training_file_itself_gets_the_services_predictions(client, tmp_path, model):
    random = np.random.default_rng(0)
    cells = {
        "y": random.normal(size=300),
        "flag": random.choice(["True", "FALSE", "true", ""], 300),
        "plan": random.choice([" a", "a", "2.0", "2"], 300),
        "day": pd.date_range("2023-01-01", periods=300, freq="31h").astype(str),
    }
    pd.DataFrame(cells).to_csv(tmp_path / "t.csv", index=False)
    trained = fitted(client, tmp_path / "t.csv", target="y", categorical=["plan"], model=model, stop={"max_epochs": 5})[
        1
    ]
    trained.export(tmp_path / "model.onnx")
    kinds = {"flag": "category", "plan": "category", "day": "datetime"}
    feed = {name: onnx_input(cells[name].tolist(), kind) for name, kind in kinds.items()}
    expected = trained.predict({name: cells[name].tolist() for name in kinds}).predictions
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)[0] == pytest.approx(expected)


def test_text_is_refused_with_the_reason(client, tmp_path):
    model = fitted(client, {"note": ["a b", "b c", "c"], "y": [1, 2, 4]}, target="y", text=["note"])[1]
    with pytest.raises(Invalid, match=r"'note'.*NFKC"):
        model.export(tmp_path / "model.onnx")
