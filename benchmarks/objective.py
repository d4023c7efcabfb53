"""A linear model's objective, written apart from Thalweg's, to judge every contender by."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
import scipy.special
import tabmat
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

from thalweg.shared.learn.families import FAMILIES

MEAN_LOSSES = {
    "squared": lambda y, margin: np.mean((y - margin) ** 2) / 2,
    "absolute": lambda y, margin: np.abs(y - margin).mean(),
    "huber": lambda y, margin: scipy.special.huber(1.0, y - margin).mean(),
    "quantile": lambda y, margin: mean_pinball_loss(y, margin, alpha=0.9),
    "logistic": lambda y, margin: np.logaddexp(0, np.where(y, -margin, margin)).mean(),
    "softmax": lambda y, margin: -scipy.special.log_softmax(margin, axis=1)[np.arange(len(y)), y].mean(),
    "hinge": lambda y, margin: np.maximum(1 - np.where(y, margin, -margin), 0).mean(),
    "squared_hinge": lambda y, margin: np.square(np.maximum(1 - np.where(y, margin, -margin), 0)).mean(),
    "poisson": lambda y, margin: mean_tweedie_deviance(y, np.exp(margin), power=1) / 2,
    "gamma": lambda y, margin: mean_tweedie_deviance(y, np.exp(margin), power=2) / 2,
    "tweedie": lambda y, margin: mean_tweedie_deviance(y, np.exp(margin), power=1.5) / 2,
}


class Design:
    """A table with the target `y` as the peers want it, by the quickest way that we know: Polars, and no encoder."""

    def __init__(self, frame, categories=()):
        self.frame, self.categories, self.y = frame, list(categories), frame["y"].to_numpy()
        self.numbers = frame.drop("y", *categories)
        self.levels = {name: frame[name].unique().sort() for name in categories}

    @classmethod
    def read(cls, path, categories=()):
        if path.suffix == ".parquet":
            return cls(pl.read_parquet(path), categories)
        words = [name for name, kind in pl.read_csv(path, n_rows=10).schema.items() if kind == pl.String]
        return cls(pl.read_csv(path, schema_overrides=dict.fromkeys(words, pl.Categorical)), categories)

    @property
    def names(self):
        return [*self.numbers.columns, *(f"{name}={level}" for name, known in self.levels.items() for level in known)]

    @cached_property
    def moments(self):
        wide = self.numbers.select(pl.all().cast(pl.Float64)) if pl.UInt8 in self.numbers.dtypes else self.numbers
        return wide.mean().to_numpy()[0].astype(float), wide.std(ddof=0).to_numpy()[0].astype(float)

    def _standardised(self, dtype, order):
        kind = pl.Float32 if dtype == np.float32 else pl.Float64
        columns = zip(self.numbers.columns, *self.moments, strict=True)
        scaled = self.numbers.select(((pl.col(name) - mean) / spread).cast(kind) for name, mean, spread in columns)
        return scaled.to_numpy(order=order, writable=True)

    def _codes(self):
        for name, known in self.levels.items():
            physical = known.to_physical().to_numpy()
            places = np.zeros(physical.max() + 1, np.int32)
            places[physical] = np.arange(len(known))
            yield places[self.frame[name].to_physical().to_numpy()], len(known)

    def matrix(self, form):
        """`form`: rows, columns, CSR, CSC or tabmat, and then 32 or 64."""
        layout, bits = form.split()
        dtype = np.dtype(f"float{bits}")
        if layout in ("rows", "columns") and not self.categories:
            return self._standardised(dtype, "c" if layout == "rows" else "fortran")
        numbers = self._standardised(dtype, "fortran")
        if layout == "tabmat":
            rest = [tabmat.CategoricalMatrix(codes, np.arange(count), dtype=dtype) for codes, count in self._codes()]
            return tabmat.SplitMatrix([tabmat.DenseMatrix(numbers), *rest])
        rows, width = numbers.shape
        indices = np.empty((rows, width + len(self.levels)), np.int32)
        values = np.ones(indices.shape, dtype)
        indices[:, :width], values[:, :width] = np.arange(width), numbers
        for place, (codes, count) in enumerate(self._codes(), width):
            indices[:, place], width = codes + width, width + count
        pointers = np.arange(0, indices.size + 1, indices.shape[1], dtype=np.int32)
        matrix = scipy.sparse.csr_matrix((values.ravel(), indices.ravel(), pointers), (rows, width))
        return matrix if layout == "CSR" else matrix.tocsc() if layout == "CSC" else matrix.toarray()


class SparseDesign:
    categories, moments = (), (np.empty(0), np.empty(0))

    def __init__(self, x, y):
        self.x, self.y, self.names = x, y, list(map(str, range(x.shape[1])))

    def matrix(self, form):
        layout, bits = form.split()
        return self.x.astype(f"float{bits}", copy=False).asformat(layout.lower().replace("rows", "csr"))


@dataclass
class Objective:
    """mean loss + l2 / 2 * |w|^2 + l1 * |w|, on standardised numbers"""

    design: Design
    loss: str
    l2: float
    l1: float = 0.0
    least: float = np.inf  # that any contender has reached

    @property
    def most_gap(self):
        """Peers are stopped as soon as they are this near the optimum, so Thalweg is asked for the same."""
        return 1e-4 if FAMILIES[self.loss].kinked else 1e-5

    def job(self, tolerance=None):
        model = {"loss": self.loss, "l2": self.l2, "l1": self.l1} | (
            {"quantile": 0.9} if self.loss == "quantile" else {}
        )
        stop = {"tolerance": tolerance or self.most_gap}
        return {"target": "y", "categorical": list(self.design.categories), "model": model, "stop": stop}

    @cached_property
    def _x(self):
        return self.design.matrix("CSR 64" if self.design.categories else "rows 64")

    def gap(self, intercept, weights):
        weights = np.squeeze(np.asarray(weights, np.float64)).T
        penalty = self.l2 / 2 * np.square(weights).sum() + self.l1 * np.abs(weights).sum()
        value = MEAN_LOSSES[self.loss](self.design.y, self._x @ weights + np.squeeze(intercept)) + penalty
        self.least = min(self.least, value)
        return value / self.least - 1

    def gap_by_name(self, named):
        """Of coefficients in the data's units."""
        table = pd.DataFrame(named if self.loss == "softmax" else {"": named})
        weights = table.reindex(self.design.names, fill_value=0.0).to_numpy(copy=True).T
        means, spreads = self.design.moments
        intercept = table.loc["(intercept)"].to_numpy() + weights[:, : len(means)] @ means
        weights[:, : len(means)] *= spreads
        return self.gap(intercept, weights)

    def solve(self, client, rows):
        """Find the optimum, unless a peer should do better. Gives the dataset."""
        model = client.submit(rows, **self.job(self.most_gap / 300)).result()
        self.gap_by_name(model.coefficients)
        return client.dataset(model.spec.dataset)

    def judge(self, client):
        def quality(id):
            gap = self.gap_by_name(client.model(id).coefficients)
            assert gap <= self.most_gap, f"Thalweg's gap is {gap}"
            return described(gap)

        return quality


def described(gap):
    return f"{gap:.0e}".replace("e-0", "e-") if gap else "0"
