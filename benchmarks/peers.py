"""Logistic regression by other libraries, each at its fastest setting that reaches the optimum."""

import os
import warnings
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LogisticRegression
from snapml import LogisticRegression as SnapLogisticRegression

from benchmarks.timing import timed

MOST_GAP = 1e-5
CORES = len(os.sched_getaffinity(0))
_TOLERANCES = [10 ** (-k / 2) for k in range(2, 17)]


@dataclass
class Problem:
    """mean log loss + l2 / 2 * |w|^2"""

    x: object
    y: np.ndarray
    l2: float

    def value(self, intercept, weights):
        weights = np.asarray(weights, np.float64).ravel()
        margin = self.x @ weights + np.ravel(intercept)[0]
        return np.logaddexp(0, np.where(self.y, -margin, margin)).mean() + self.l2 / 2 * weights @ weights

    def optimum(self):
        fitted = scikit_learn(self, "newton-cg", 1e-9).fit(self.x, self.y)
        return self.value(fitted.intercept_, fitted.coef_)


def scikit_learn(problem, solver, tolerance):
    return LogisticRegression(C=1 / (problem.l2 * len(problem.y)), solver=solver, tol=tolerance, max_iter=1000)


def glum(problem, solver, tolerance):
    settings = {"family": "binomial", "alpha": problem.l2, "l1_ratio": 0, "max_iter": 1000}
    return GeneralizedLinearRegressor(solver=solver, gradient_tol=tolerance, **settings)


def snap_ml(problem, solver, tolerance):
    settings = {"fit_intercept": True, "n_jobs": CORES, "max_iter": 300, "random_state": 0}
    return SnapLogisticRegression(
        regularizer=problem.l2 * len(problem.y), dual=solver == "dual", tol=tolerance, **settings
    )


@dataclass
class Contender:
    name: str
    make: object  # gives a fresh estimator
    x: object
    seconds: float
    gap: float


def tune(problem, optimum, candidates):
    """For each (library, solver, form's name, form of x), the loosest tolerance that is close enough.

    A candidate is given up once it is short of the optimum and already slower than the best so far.
    """
    warnings.simplefilter("ignore")
    found = []
    for library, solver, form, x in candidates:
        name = f"{library.__name__.replace('_', ' ')} {solver}, {form}"
        best = min((other.seconds for other in found if other.gap <= MOST_GAP), default=60)
        for tolerance in _TOLERANCES:

            def make(library=library, solver=solver, tolerance=tolerance):
                return library(problem, solver, tolerance)

            seconds, fitted = timed(lambda x=x, make=make: make().fit(x, problem.y))
            gap = problem.value(fitted.intercept_, fitted.coef_) / optimum - 1
            if gap <= MOST_GAP or seconds > 1.5 * best:
                break
        found.append(Contender(f"{name}, tol {tolerance:.0e}", make, x, seconds, gap))
        print(f"  {found[-1].name:60} {seconds:7.2f} s   gap {gap:.0e}", flush=True)
    return min((contender for contender in found if contender.gap <= MOST_GAP), key=lambda c: c.seconds)


def one_hot(numbers, codes, counts, dtype):
    """CSR straight from the codes, which is several times quicker than scikit-learn's encoder."""
    rows, dense = numbers.shape
    starts = dense + np.cumsum([0, *counts])
    indices = np.empty((rows, dense + len(codes)), np.int32)
    indices[:, :dense] = np.arange(dense)
    for place, column in enumerate(codes):
        indices[:, dense + place] = column + starts[place]
    values = np.ones(indices.shape, dtype)
    values[:, :dense] = numbers
    pointers = np.arange(0, indices.size + 1, indices.shape[1], dtype=np.int32)
    return scipy.sparse.csr_matrix((values.ravel(), indices.ravel(), pointers), (rows, starts[-1]))
