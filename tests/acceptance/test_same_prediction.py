"""A row gets the same prediction alone and in any batch, however it arrives. The columns are drawn from a seed."""

import csv
import datetime
import random
import zoneinfo
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.exports import Database, onnx_input
from tests.tables import fitted
from thalweg import ThalwegError

_ROWS, _ALONE = 60, 3
_SQL_TYPES = {pa.string(): "TEXT", pa.int64(): "BIGINT", pa.bool_(): "BOOLEAN", pa.float64(): "DOUBLE PRECISION"}
_SQL_TYPES[pa.date32()] = "DATE"
_MISSING_WORDS = ["", "NA", "null", "N/A", "?", ".", "NaN"]


@dataclass
class Drawn:
    """A column as a text file has it and as a typed one would, and what each cell adds to the target."""

    text: list
    typed: pa.Array
    effects: list
    bad: str | None = None  # a cell that must be refused
    mark: str = "."  # the decimal mark of its file
    fields: dict = field(default_factory=dict)


def levels(draw):
    pool = draw.choice(
        [
            ["1.1", "1.10", "1.2", "01.2", "12E1", "120"],
            ["NA", "None", "null", "DE", "?", "n/a"],
            ["007", "7", "070", "70"],
            [str(2**63 + n) for n in range(4)],
            ["2024-01-02", "1,5", "5%", "true", "Zoë"],
        ]
    )
    text = pool + draw.choices(pool, k=_ROWS - len(pool))
    return Drawn(text, pa.array(text), [3.0 * pool.index(cell) for cell in text], fields={"categorical": ["x"]})


def long_integers(draw):
    pool = [2**53 + draw.randrange(2**60) // 4 * 4 + n for n in range(3)]
    values = pool + draw.choices(pool, k=_ROWS - 3)
    effects = [2.0 * pool.index(value) for value in values]
    return Drawn(list(map(str, values)), pa.array(values), effects, fields={"categorical": ["x"]})


def booleans(draw):
    words = draw.choice([("False", "True"), ("FALSE", "TRUE"), ("f", "t"), ("0", "1")])
    values = [False, True, *draw.choices([False, True], k=_ROWS - 2)]
    return Drawn([words[value] for value in values], pa.array(values), [4.0 * value for value in values])


def numbers(draw):
    mark, unit = draw.choice(".,"), draw.choice(["", "", "%", "€"])
    spelling = str.maketrans(".,", ".," if mark == "." else ",.")
    digits = [
        (1250, 0),
        (1.25, 3),
        (2400.5, 1),
        *((draw.uniform(-3e3, 3e3), draw.randrange(4)) for _ in range(_ROWS - 3)),
    ]
    values = [None if place > 2 and draw.random() < 0.15 else round(*pair) for place, pair in enumerate(digits)]
    text = [
        draw.choice(_MISSING_WORDS) if value is None else f"{value:,.{places}f}".translate(spelling) + unit
        for value, (_, places) in zip(values, digits, strict=True)
    ]
    typed = [value and value / (100 if unit == "%" else 1) for value in values]
    effects = [-7.0 if value is None else value / 100 for value in values]
    return Drawn(text, pa.array(typed, pa.float64()), effects, "5" if unit == "%" else "5%", mark)


def dates(draw):
    format, bad = draw.choice([("%d/%m/%Y", "03/13/2024"), ("%m/%d/%Y", "13/03/2024"), ("%d.%m.%Y", "31.04.2024")])
    days = [63, 92, 72, *(draw.randrange(200) for _ in range(_ROWS - 3))]  # 4 March, 2 April and 13 March
    values = [datetime.date(2024, 1, 1) + datetime.timedelta(day) for day in days]
    effects = [day / 10 + 5 * (value.weekday() == 0) for day, value in zip(days, values, strict=True)]
    return Drawn([f"{value:{format}}" for value in values], pa.array(values), effects, bad)


def zoned_times(draw):
    zone = zoneinfo.ZoneInfo(draw.choice(["Europe/Berlin", "America/New_York", "Australia/Sydney"]))
    hours = [draw.choice([0, 8, 23]) + 24 * draw.randrange(60) for _ in range(_ROWS)]
    values = [datetime.datetime(2024, 3, 1, tzinfo=zone) + datetime.timedelta(hours=hour) for hour in hours]
    effects = [6.0 * (value.hour == 8) + 2 * (value.weekday() == 6) for value in values]
    return Drawn([value.isoformat() for value in values], pa.array(values), effects, "yesterday")


class Routes:
    """Each way to get predictions for some of a column's rows."""

    def __init__(self, client, model, column, folder):
        self.client, self.model, self.column, self.folder = client, model, column, folder

    def _from_file(self, path):
        self.client.predict(self.model, path, to=self.folder / "out.parquet")
        return pyarrow.parquet.read_table(self.folder / "out.parquet")["prediction"].to_pylist()

    def inline(self, rows, more=()):
        return self.model.predict({"x": [*(self.column.text[row] for row in rows), *more]}).predictions

    def csv(self, rows, more=()):
        cells = [*(self.column.text[row] for row in rows), *more]
        return self._from_file(saved(self.folder / "in.csv", {"x": cells, "other": [""] * len(cells)}))

    def parquet(self, rows):
        pyarrow.parquet.write_table(pa.table({"x": self.column.typed.take(rows)}), self.folder / "in.parquet")
        return self._from_file(self.folder / "in.parquet")

    def frame(self, rows):
        return self.model.predict(pd.DataFrame({"x": self.column.typed.take(rows).to_pandas()})).predictions

    def frame_of_text(self, rows):
        return self.model.predict(pd.DataFrame({"x": [self.column.text[row] for row in rows]})).predictions

    def sql(self, database, rows):
        """Give the rows a column of the database's own type for them."""
        self.model.export(self.folder / "model.sql", dialect=database.dialect)
        typed = self.column.typed
        database.fill({"x": (_SQL_TYPES.get(typed.type, "TIMESTAMPTZ"), typed.take(rows).to_pylist())})
        if (zone := getattr(typed.type, "tz", None)) and database.engine != "sqlite":
            database.connection.execute(f"SET TIME ZONE '{zone}'")  # It keeps no zone, and shows its session's.
        return database.select((self.folder / "model.sql").read_text(encoding="utf-8"))

    def onnx(self, rows):
        self.model.export(self.folder / "model.onnx")
        session, typed = onnxruntime.InferenceSession(self.folder / "model.onnx"), self.column.typed.take(rows)
        if session.get_inputs()[0].type == "tensor(string)":
            cells = onnx_input([self.column.text[row] for row in rows], "category")
        elif pa.types.is_temporal(typed.type):
            cells = onnx_input(pd.DatetimeIndex(typed.to_pandas()).tz_localize(None), "datetime")
        else:
            cells = onnx_input(typed.to_pylist(), "number")
        return session.run(None, {"x": cells})[0]


@pytest.fixture(scope="module")
def databases():
    with Database("sqlite", "sqlite") as sqlite, Database("duckdb", "duckdb") as duckdb:
        yield sqlite, duckdb


def saved(path, columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        (kind, seed)
        for kind, seeds in {levels: 8, long_integers: 1, booleans: 6, numbers: 8, dates: 5, zoned_times: 2}.items()
        for seed in range(seeds)
    ],
)
def test_a_row_has_one_prediction(client, databases, tmp_path, kind, seed):
    column = kind(draw := random.Random(seed))
    path = saved(
        tmp_path / "train.csv",
        {"x": column.text, "y": [f"{effect + 0.5:.6f}".replace(".", column.mark) for effect in column.effects]},
    )
    model = fitted(client, path, target="y", model={"loss": "squared", "l2": 0}, **column.fields)[1]
    routes, expected = Routes(client, model, column, tmp_path), np.add(column.effects, 0.5)
    batches = [list(range(_ROWS)), draw.sample(range(_ROWS), 5), *([row] for row in range(_ALONE))]
    ways = [routes.inline, routes.csv, routes.parquet, routes.frame, routes.frame_of_text, routes.onnx]
    for way in ways + [partial(routes.sql, database) for database in databases]:
        for rows in batches:
            np.testing.assert_allclose(np.array(way(rows), float), expected[rows], atol=1e-5, err_msg=f"{way} {rows}")
    for route in (routes.inline, routes.csv) if column.bad else ():
        with pytest.raises(ThalwegError, match=f"'x', row 3: '{column.bad}'"):
            route([0, 1], [column.bad])
