"""SQL gives the service's number, or NULL, or fails. It never gives another number."""

import math

import numpy as np
import pandas as pd
import pytest
import sqlglot
from sqlglot import exp

from tests.exports import MISSING, Database, date_models, date_values, level_model, model_of, number_model
from tests.tables import fitted
from thalweg import Invalid
from thalweg.shared.features.terms.bins import Bins
from thalweg.shared.features.terms.number import Number
from thalweg.shared.models.exports.sql.dialects import DIALECTS
from thalweg.shared.models.exports.sql.translator import as_sql

RUNS = ["sqlite-sqlite", "sqlite-", "postgresql-postgresql", "postgresql-", "duckdb-duckdb"]
DOUBLE = "DOUBLE PRECISION"
ODD = 'it\'s "x" `y` \\ -- ; é'


@pytest.fixture(scope="module", params=RUNS)
def db(request):
    engine, dialect = request.param.split("-")
    url = request.getfixturevalue("postgresql").new_database() if engine == "postgresql" else None
    with Database(engine, dialect or None, url) as database:
        if engine != "sqlite":
            database.connection.execute("SET TIME ZONE 'America/St_Johns'")
        yield database


def check(db, model, kind, expected):
    found = db.predict(model, kind, list(expected))
    assert dict(zip(expected, found, strict=True)) == {
        cell: value and pytest.approx(value, rel=1e-13, abs=0) for cell, value in expected.items()
    }


def test_numbers_of_every_type(db):
    model = number_model()
    check(db, model, DOUBLE, {0.1 + 0.2: 0.1 + 0.2, -1e-120: -1e-120, 3e22: 3e22, "NaN": MISSING, None: MISSING})
    check(db, model, "NUMERIC(5,2)", {"1.50": 1.5, "-0.25": -0.25, None: MISSING})
    check(db, model, "BIGINT", {2**62: 2.0**62, 0: 0})
    check(db, model, "BOOLEAN", {True: 1, False: 0, None: MISSING})
    check(db, model, "TEXT", {" 12 ": 12, "+.5": 0.5, "-1.5E-3": -0.0015, "007": 7})
    check(db, model, "TEXT", dict.fromkeys(["", "  ", "NA", " n/a ", "None", "?"], MISSING))
    check(db, number_model(missing=[-999.0]), "NUMERIC(6,2)", {-999: MISSING, 999: 999})


def test_what_is_not_a_plain_number_gives_null(db):
    cells = [
        "abc",
        "1,200",
        "5%",
        "$5",
        "1.2.3",
        "--5",
        "1e",
        "e5",
        "-",
        "1-2",
        "12-",
        "0x10",
        "1_000",
        "1 000",
        "true",
    ]
    check(db, number_model(), "TEXT", dict.fromkeys([*cells, "2024-01-01", "inf", "1e5.5", "1e2e3"]))
    check(db, number_model(loss="logistic"), DOUBLE, {"9e999" if db.engine == "sqlite" else "Infinity": None})
    for reading in ({"unit": "%"}, {"decimal": ","}):
        check(db, number_model(**reading), "TEXT", {"5": None, "1.250": None, " -1": None, "NA": MISSING})
        check(db, number_model(**reading), DOUBLE, {1.25: 1.25, -5: -5})


def test_far_margins_and_exposures(db):
    check(db, number_model(loss="poisson"), DOUBLE, {-800: 0, -700: math.exp(-700), 2: math.exp(2)})
    check(db, number_model(loss="logistic"), DOUBLE, {800: 1, -40: math.exp(-40), 0: 0.5, -800: 0})
    if db.dialect != "postgresql":  # where an overflow is an error
        check(db, number_model(loss="poisson"), DOUBLE, {800: None})
    db.fill({"x": (DOUBLE, [1] * 4), "years": (DOUBLE, [2, 0, -1, None])})
    found = db.select(as_sql(number_model(loss="poisson", exposure="years"), db.dialect).decode())
    assert found == pytest.approx([2 * math.e, 0, None, None])


def test_a_number_on_an_edge_is_in_the_bin_above(db):
    term = Bins(name="x", column="x", edges=[0.3, 0.1 + 0.2])
    model = model_of(term, dict(zip([*term.value.names, None], [1, 2, 3, 4], strict=True)))
    check(db, model, DOUBLE, {0.29999999999999993: 1, 0.3: 2, 0.1 + 0.2: 3, "NaN": 4, None: 4})


def test_typed_numbers_match_the_level_of_their_value(db):
    model = level_model({"1.5": 1, "2": 2, "007": 3, "1.1": 4, "1.10": 5, "1e-05": 6, "0.1": 8, None: 9})
    check(db, model, "NUMERIC(5,2)", {"1.50": 1, "2.00": 2, 7: 3, "1.10": None, 20: 0, None: 9})
    check(db, model, DOUBLE, {1.5: 1, 2.0: 2, 1e-5: 6, "NaN": 9})
    check(db, model, "REAL", {0.1: 8})
    check(db, model, "TEXT", {"1.50": 0, "2.000": 2, "2.": 0, "20": 0, "7": 0, "007": 3, "1.10": 5, "NA": 9})
    check(db, level_model({"1.5": 1, "2": 2}, from_text=False), "TEXT", {"01.50": 1, "+2": 2, "3": 0, "b": 0})
    check(db, level_model({"1": 1, "10": 2, "0": 3}), "NUMERIC(5,2)", {1: 1, 10: 2, 0: 3, 100: 0})
    check(db, level_model({"1": 1, "NaN": 2, None: 3}), "TEXT", {"NaN": 2, "nan": 0})
    check(db, level_model({str(2**60): 1, str(2**60 + 1): 2}), "BIGINT", {2**60: 1, 2**60 + 1: 2, 2**60 + 2: 0})


@pytest.mark.parametrize("levels", [("false", "true"), ("f", "t"), ("F", "T"), ("0", "1")])
def test_a_boolean_matches_each_way_to_write_a_flag(db, levels):
    model = level_model(dict(zip([*levels, None], [1, 2, 3], strict=True)))
    check(db, model, "BOOLEAN", {False: 1, True: 2, None: 3})
    check(db, model, "TEXT", {"FALSE": 1, " tRuE": 2, levels[1]: 2, "yes": 0})


def test_text_matches_as_in_the_service(db):
    model = level_model({"Café": 1, ODD: 2, "NA": 3, "a": 4, "b\nc": 5, None: 6}, ODD, spellings={"Caf?": "Café"})
    cells = {"Café": 1, "Cafe\u0301": 1, "Caf?": 1, "Cafe": 0, ODD: 2, "NA": 3, "\ta\u00a0\r\n": 4, "A": 0, "b\nc": 5}
    check(db, model, "TEXT", cells | {"": 6, " ": 6, None: 6})
    check(db, level_model({"2024-03-01 00:00:00": 1}, from_text=False), "DATE", {"2024-03-01": 1, "2024-03-02": 0})


def test_a_collation_that_ignores_case_does_not_merge_levels(db):
    if db.engine == "postgresql":
        options = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
        db.connection.execute(f"CREATE COLLATION nocase ({options})")
    model, cells = level_model({"south": 1, "SOUTH": 2}), {"south": 1, "SOUTH": 2, "South": 0}
    if db.engine == "postgresql" and db.dialect is None:
        with pytest.raises(db.Error, match="nondeterministic"):
            db.predict(model, "TEXT COLLATE nocase", list(cells))
    else:
        check(db, model, "TEXT COLLATE nocase", cells)


def test_an_absent_column_is_an_error(db):
    db.fill({"other": ("TEXT", ["a"])})
    for model in (number_model(), level_model({"a": 1}), date_models()[0]):
        with pytest.raises(db.Error, match="x" if db.dialect else None):
            db.select(as_sql(model, db.dialect).decode())


def check_dates(db, kind, cells, times, **reading):
    for model, expected in zip(date_models(**reading), date_values(times), strict=True):
        assert db.predict(model, kind, cells) == pytest.approx(expected, rel=1e-15, abs=1e-11)


def test_dates_and_times(db):
    days = ["0001-01-01", "1900-02-28", "1969-12-31", "2000-02-29", "2100-03-01", "9999-12-31", None]
    days += [str(day.date()) for day in pd.date_range("2023-12-01", periods=16, freq="29D")]
    check_dates(db, "DATE", days, days)
    times = ["1969-12-31 23:59:59.999999", "2024-02-29T08:05", "2024-12-31 23:00:07", "2024-05-05", None]
    for kind in ("TIMESTAMP", "TEXT"):
        check_dates(db, kind, times, times, zone="UTC")
    check_dates(db, "TEXT", ["NA", ""], [None, None])
    bad = ["2023-02-29", "2024-13-01", "2024-01-01 24:30", "2024-01-01 8:00", "20240101", "2024-01-01 08:00 PM", "soon"]
    check(db, date_models()[0], "TEXT", dict.fromkeys([*bad, "01/02/2024", "2024-01-01 08:00:61"]))


@pytest.mark.parametrize("zone", [None, "UTC", "+05:30", "Europe/Berlin"])
def test_times_with_a_zone(db, zone):
    cells = [
        "2024-03-01T00:30:00+01:00",
        "2023-12-31 23:30:00.5-0330",
        "2024-07-01T08:00:00Z",
        "2024-03-31 01:30:00+00",
    ]
    if zone == "Europe/Berlin" and db.dialect in (None, "sqlite"):
        check(db, date_models(zone=zone)[3], "TEXT", {cells[0]: None, "2024-03-01 08:00": 8})
        return

    def clocks(zone):
        return [(time.tz_convert(zone) if zone else time).tz_localize(None) for time in map(pd.Timestamp, cells)]

    check_dates(db, "TEXT", [*cells, "2024-01-01 08:00"], [*clocks(zone), "2024-01-01 08:00"], zone=zone)
    if db.engine != "sqlite":
        check_dates(db, "TIMESTAMPTZ", cells, clocks(zone or "America/St_Johns"), zone=zone)


@pytest.mark.parametrize(
    ("format", "cells"),
    [
        ("%d/%m/%Y", ["04/03/2024", "4/3/2024 08:05"]),
        ("%m/%d/%Y", ["3/04/2024", "03/4/2024 08:05:00"]),
        ("%Y%m%d", ["20240304", "2024-03-04 08:05"]),
        ("%b %d, %Y", ["Mar 4, 2024", "MAR 04, 2024 08:05"]),
    ],
)
def test_dates_in_the_models_format(db, format, cells):
    times = ["2024-03-04", "2024-03-04 08:05", "2024-11-12"]
    check_dates(db, "TEXT", [*cells, times[2]], times, date_format=format, zone="UTC")
    check(db, date_models(date_format=format)[0], "TEXT", dict.fromkeys(["13/13/2024", "04/03/24", "2024034"]))


@pytest.fixture(scope="module")
def trained(service):
    """A model of every kind of term that SQL can express, and new rows for it."""

    def rows(count, seed):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame(
            {
                ODD: random.normal(size=count),
                "size": random.integers(9, size=count),
                "plan": random.choice(["a", ODD, "NA", f"only {seed}"], count),
                "rate": random.choice([0.5, 1.25, 2], count),
                "flag": random.choice([False, True], count),
                "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(10**6, size=count), "min"),
            }
        ).astype({"day": str})
        return frame.astype(object).mask(random.random(frame.shape) < 0.1, None).to_dict("list")

    job = {"categorical": ["rate"], "bins": {"size": [3, 6]}, "interactions": [[ODD, "plan"], ["flag", "rate"]]}
    data = rows(600, 0) | {"y": (np.arange(600) % 3 == 0).astype(int).tolist()}
    return fitted(service.client, data, target="y", model={"l2": 0.01}, **job)[1], rows(60, 1)


def test_a_trained_model_on_native_columns(db, trained, tmp_path):
    model, rows = trained
    kinds = [DOUBLE, "INTEGER", "TEXT", "NUMERIC(5,2)", "BOOLEAN", "TIMESTAMP"]
    db.fill({name: (kind, cells) for (name, cells), kind in zip(rows.items(), kinds, strict=True)})
    model.export(tmp_path / "model.sql", dialect=db.dialect)
    assert {"day", "day.month=2", "day.weekday=2", "day.hour=2"} <= set(model.coefficients)
    expected = model.predict(rows).probabilities["1"]
    assert db.select((tmp_path / "model.sql").read_text()) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_parses_with_its_names_and_levels_whole(http, trained, dialect):
    def parsed(text):
        return sqlglot.parse_one(f"SELECT {text} FROM t", read=dialect.replace("postgresql", "postgres"))

    model = trained[0]
    tree = parsed(http.get(f"/v1/models/{model.id}/export", params={"format": "sql", "dialect": dialect}).text)
    assert {column.name for column in tree.find_all(exp.Column)} == set(model.columns)
    texts = {node.this for node in tree.find_all(exp.Literal, exp.ByteString)}
    assert ODD in texts or ODD.encode().hex() in {node.this for node in tree.find_all(exp.HexString)}
    others = [
        date_models(zone="Europe/Berlin", date_format="%d-%b-%Y")[0],
        date_models(zone="UTC")[1],
        number_model(loss="poisson", exposure="x", unit="%"),
    ]
    for other in others:
        assert {column.name for column in parsed(as_sql(other, dialect).decode()).find_all(exp.Column)} == {"x"}


def test_a_dialect_must_be_known_and_goes_only_with_sql(trained, tmp_path):
    with pytest.raises(Invalid, match="Did you mean 'postgresql'"):
        trained[0].export(tmp_path / "model.sql", dialect="postgres")
    with pytest.raises(Invalid, match="only with the format `sql`"):
        trained[0].export(tmp_path / "model.onnx", dialect="duckdb")


def test_names_that_differ_only_in_case_are_refused_where_case_is_ignored():
    model = model_of(Number(name="x", column="x"), [1], loss="poisson", exposure="X")
    with pytest.raises(Invalid, match="differ only in case"):
        as_sql(model, "duckdb")
    with Database("sqlite", None) as database:
        assert database.predict(model, "REAL", [1]) == [None]


def test_the_default_has_nothing_that_a_driver_takes_for_a_parameter(http, trained):
    assert "%" not in http.get(f"/v1/models/{trained[0].id}/export?format=sql").raise_for_status().text
