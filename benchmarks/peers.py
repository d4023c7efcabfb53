"""Linear models by other libraries, each at its fastest setting that reaches the optimum."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse
import scipy.special
import tabmat
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_tweedie_deviance
from snapml import LogisticRegression as SnapLogisticRegression

from benchmarks.timing import timed

MOST_GAP = 1e-5
CORES = len(os.sched_getaffinity(0))
_TOLERANCES = [10 ** (-k / 2) for k in range(2, 17)]
_MEAN_LOSSES = {
    "logistic": lambda y, margin: np.logaddexp(0, np.where(y, -margin, margin)).mean(),
    "softmax": lambda y, margin: -scipy.special.log_softmax(margin, axis=1)[np.arange(len(y)), y].mean(),
    "squared": lambda y, margin: np.mean((y - margin) ** 2) / 2,
    "poisson": lambda y, margin: mean_tweedie_deviance(y, np.exp(margin), power=1) / 2,
    "tweedie": lambda y, margin: mean_tweedie_deviance(y, np.exp(margin), power=1.5) / 2,
}


@dataclass
class Problem:
    """mean loss + l2 / 2 * |w|^2 + l1 * |w|"""

    x: object
    y: np.ndarray
    l2: float
    loss: str = "logistic"
    l1: float = 0.0
    optimum: float | None = None

    @property
    def model(self):
        return {"loss": self.loss, "l2": self.l2, "l1": self.l1}

    def value(self, intercept, weights):
        weights = np.squeeze(np.asarray(weights, np.float64)).T
        penalty = self.l2 / 2 * np.square(weights).sum() + self.l1 * np.abs(weights).sum()
        return _MEAN_LOSSES[self.loss](self.y, self.x @ weights + np.squeeze(intercept)) + penalty

    def solve(self, estimator, x=None):
        """Set the optimum, from a peer at a very tight tolerance."""
        estimator.fit(self.x if x is None else x, self.y)
        self.optimum = self.value(estimator.intercept_, estimator.coef_)

    def gap(self, intercept, weights):
        return self.value(intercept, weights) / self.optimum - 1


def scikit_learn(problem, solver, tolerance):
    settings = {"solver": solver, "tol": tolerance, "max_iter": 5000}
    if solver.startswith("liblinear"):  # it penalises the intercept, unless that is scaled up
        settings |= {"solver": "liblinear", "dual": solver.endswith("dual"), "intercept_scaling": 3, "random_state": 0}
    return LogisticRegression(C=1 / (problem.l2 * len(problem.y)), **settings)


def glum(problem, solver, tolerance):
    family = {"logistic": "binomial", "squared": "normal", "tweedie": "tweedie (1.5)"}.get(problem.loss, problem.loss)
    penalty = {"alpha": problem.l1 + problem.l2, "l1_ratio": problem.l1 / (problem.l1 + problem.l2)}
    return GeneralizedLinearRegressor(family=family, solver=solver, gradient_tol=tolerance, max_iter=1000, **penalty)


def snap_ml(problem, solver, tolerance):
    settings = {"fit_intercept": True, "n_jobs": CORES, "max_iter": 300, "random_state": 0, "tol": tolerance}
    return SnapLogisticRegression(regularizer=problem.l2 * len(problem.y), dual=solver == "dual", **settings)


@dataclass
class Contender:
    make: Callable  # gives a fresh estimator
    form: str
    seconds: float
    gap: float


def tune(problem, forms, candidates):
    """The fastest of each (library, solver, name of a form of x), at its loosest tolerance that is close enough.

    A candidate is given up once it is short of the optimum and already slower than the best so far.
    """
    warnings.simplefilter("ignore")
    found = []
    for library, solver, form in candidates:
        best = min((other.seconds for other in found if other.gap <= MOST_GAP), default=120)
        for tolerance in _TOLERANCES:
            make = partial(library, problem, solver, tolerance)
            try:
                seconds, fitted = timed(partial(make().fit, forms[form], problem.y))
            except np.linalg.LinAlgError:  # float32 is too coarse for it
                seconds, gap = 0.0, np.inf
                break
            gap = problem.gap(fitted.intercept_, fitted.coef_)
            if gap <= MOST_GAP or seconds > 1.1 * best:
                break
        found.append(Contender(make, form, seconds, gap))
        name = f"{library.__name__.replace('_', ' ')} {solver}, {form}, tol {tolerance:.0e}"
        print(f"  {name:64} {seconds:7.2f} s   gap {gap:.0e}", flush=True)
    return min((contender for contender in found if contender.gap <= MOST_GAP), key=lambda contender: contender.seconds)


def one_hot(numbers, codes, dtype):
    """CSR straight from the codes, which is several times quicker than scikit-learn's encoder."""
    rows, dense = numbers.shape
    starts = dense + np.cumsum([0, *(column.max() + 1 for column in codes)])
    indices = np.empty((rows, dense + len(codes)), np.int32)
    indices[:, :dense] = np.arange(dense)
    for place, column in enumerate(codes):
        indices[:, dense + place] = column + starts[place]
    values = np.ones(indices.shape, dtype)
    values[:, :dense] = numbers
    pointers = np.arange(0, indices.size + 1, indices.shape[1], dtype=np.int32)
    return scipy.sparse.csr_matrix((values.ravel(), indices.ravel(), pointers), (rows, starts[-1]))


def split_matrix(numbers, codes, dtype=np.float64):
    """glum's own form for mixed columns."""
    categories = [
        tabmat.CategoricalMatrix(column, categories=np.arange(column.max() + 1), dtype=dtype) for column in codes
    ]
    return tabmat.SplitMatrix([tabmat.DenseMatrix(np.asfortranarray(numbers, dtype)), *categories])
