"""Models made by hand, and the programs that run their exports."""

import contextlib
import json
import sqlite3

import numpy as np
import onnxruntime
import pandas as pd

from thalweg.shared.features.categorical import CategoricalFeature
from thalweg.shared.features.encoding import Encoding
from thalweg.shared.features.numeric import NumericFeature
from thalweg.shared.features.response import Response, Target
from thalweg.shared.features.terms.calendar import Calendar
from thalweg.shared.features.terms.date import Date
from thalweg.shared.features.terms.levels import Levels
from thalweg.shared.features.terms.number import Number
from thalweg.shared.learn.loss import Loss
from thalweg.shared.models.exports.onnx_graph import as_onnx
from thalweg.shared.models.exports.sql.translator import as_sql
from thalweg.shared.models.model import FittedModel
from thalweg.shared.spec.dataset import Reading

MISSING = -7.0  # what a missing number or date adds
PARTS = {"month": range(1, 13), "weekday": range(1, 8), "hour": range(24)}


def model_of(term, weights, loss="squared", exposure=None, **reading):
    """A linear model of one term, with no intercept. `weights` is a list for a number, and a map for levels."""
    zeros = {"means": np.zeros(len(weights)), "spreads": np.zeros(len(weights))}
    if isinstance(weights, dict):
        feature, weights = CategoricalFeature(term=term, levels=list(weights), **zeros), list(weights.values())
    else:
        feature = NumericFeature(term=term, fill=0, **zeros)
    encoding = Encoding(response=Response(target=Target(name="y"), exposure=exposure), features=[feature])
    readings = {term.column: Reading(type=encoding.reads[term.column]).model_copy(update=reading)}
    return FittedModel(
        encoding=encoding.replace(readings=readings),
        layers=[np.array([[0.0, *weights]]).T],
        shown=np.ones(encoding.inputs, bool),
        loss=Loss.of(loss),
        rows=0,
        written=json.dumps({"target": "y"}),
    )


def number_model(**options):
    """Its margin is the number."""
    return model_of(Number(name="x", column="x"), [1, MISSING], **options)


def level_model(weights, column="x", **reading):
    return model_of(Levels(name=column, column=column), weights, **{"from_text": True} | reading)


def date_models(**reading):
    """Return models that predict a date's days since 1970, its month, its weekday and its hour."""
    parts = [
        model_of(Calendar(name="x", column="x", part=part), {str(n): n for n in values} | {None: MISSING}, **reading)
        for part, values in PARTS.items()
    ]
    return [model_of(Date(name="x", column="x"), [1, MISSING], **reading), *parts]


def date_values(times):
    """Return what `date_models` should predict for some wall-clock times."""
    times = pd.DatetimeIndex(times).as_unit("us")
    found = [times.asi8 / 86400e6, times.month, times.day_of_week + 1, times.hour]
    return [np.where(times.isna(), MISSING, values).tolist() for values in found]


def onnx_input(cells, kind):
    if kind == "datetime":
        return np.array((pd.to_datetime(cells) - pd.Timestamp(0)) / pd.Timedelta(days=1))
    return np.array(cells, float) if kind == "number" else np.array([cell or "" for cell in cells], object)


def run_onnx(model, **feed):
    return onnxruntime.InferenceSession(as_onnx(model)).run(None, feed)[0].tolist()


class Database(contextlib.ExitStack):
    def __init__(self, engine, dialect, url=None):
        super().__init__()
        self.engine, self.dialect = engine, dialect
        if engine == "sqlite":
            self.connection, self.Error = sqlite3.connect(":memory:"), sqlite3.Error
        elif engine == "duckdb":
            import duckdb

            config = {"threads": 1, "autoinstall_known_extensions": False}
            self.connection, self.Error = duckdb.connect(config=config), duckdb.Error
        else:
            import psycopg

            self.connection, self.Error = psycopg.connect(url, autocommit=True), psycopg.Error
        self.callback(self.connection.close)

    def fill(self, columns):
        """Make the table `t`. Each column is its type and its cells, which the database casts from text."""
        names = ['"{}" {}'.format(name.replace('"', '""'), kind) for name, (kind, _) in columns.items()]
        self.connection.execute("DROP TABLE IF EXISTS t")
        self.connection.execute(f"CREATE TABLE t (place INTEGER, {', '.join(names)})")
        rows = enumerate(zip(*(cells for _, cells in columns.values()), strict=True))
        values = ", ".join(f"({place}, {', '.join(map(_literal, row))})" for place, row in rows)
        self.connection.execute(f"INSERT INTO t VALUES {values}")

    def select(self, expression):
        return [value for (value,) in self.connection.execute(f"SELECT {expression} FROM t ORDER BY place").fetchall()]

    def predict(self, model, kind, cells):
        self.fill({next(iter(model.encoding.reads)): (kind, cells)})
        return self.select(as_sql(model, self.dialect).decode())


def _literal(cell):
    if cell is None or isinstance(cell, bool):
        return {None: "NULL", True: "TRUE", False: "FALSE"}[cell]
    return "'" + str(cell).replace("'", "''") + "'"
