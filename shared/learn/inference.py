"""What the rows can and cannot tell of a linear model's parameters."""

import numpy as np
from scipy.linalg import solve_triangular

from thalweg.shared.learn.objective import Objective
from thalweg.shared.learn.rounds import triangle_of
from thalweg.shared.learn.solvers import curvature
from thalweg.shared.learn.solvers.preconditioner import factor, least_remainder
from thalweg.shared.records import Array

_DEPENDENT_BY_MATRIX = 1e-6
_DEPENDENT_BY_QR = 1e-11


def dependent_inputs(objective: Objective) -> Array:
    """Unpenalised inputs that are a combination of earlier ones, so that no data can set their parameters."""
    problem = objective.problem
    unheld = problem.free & (problem.l2 == 0) & (problem.l1 == 0)
    candidates = np.flatnonzero(unheld.reshape(problem.form.inputs, -1).any(axis=1)[: problem.head])
    if len(candidates) < 2:
        return candidates[:0]
    some = curvature.sample_rows(problem)
    tries = [(some, True)] * (not problem.small and curvature.is_costly(problem)) + [
        (some, False),
        (problem.rows, False),
    ]
    for rows, rough in tries:  # a sample can only suspect
        found = curvature.sample(objective, problem.start, rows, measure="flat", rough=rough)
        matrix = found.heads[0][np.ix_(candidates, candidates)]
        enough = curvature.ROUGHLY_WELL_CONDITIONED if rough else curvature.WELL_CONDITIONED
        if least_remainder(factor(matrix, np.ones(len(matrix), bool))) > enough:
            return candidates[:0]
        if found.whole:
            break
    if curvature.affords_qr(problem):
        root = curvature.root_by_qr(objective, problem.start, "flat")
        return candidates[_dependent_columns(root[:, candidates], _DEPENDENT_BY_QR)]
    lengths = np.sqrt(matrix.diagonal()) + 1e-150
    values, vectors = np.linalg.eigh(matrix / np.outer(lengths, lengths))
    return candidates[_dependent_columns(np.sqrt(np.maximum(values, 0))[:, None] * vectors.T, _DEPENDENT_BY_MATRIX)]


def _dependent_columns(root: Array, threshold: float) -> list[int]:
    """Gram-Schmidt in the columns' own order, so that of two equal columns the later one yields."""
    basis, rank, dependent = np.zeros((root.shape[1], len(root))), 0, []
    for index, column in enumerate(root.T):
        remainder = column
        for _ in range(2):  # once is not enough to stay orthogonal
            remainder = remainder - (basis[:rank] @ remainder) @ basis[:rank]
        length = np.linalg.norm(remainder)
        if length <= threshold * np.linalg.norm(column):
            dependent.append(index)
        else:
            basis[rank] = remainder / length
            rank += 1
    return dependent


def covariance_root(objective: Objective, parameters: Array, estimated: Array) -> Array:
    """S, with a row for each parameter, such that S S' is the inverse of the `estimated` ones' Fisher information.

    The information is that of the objective, so it still has to be scaled to the rows and the dispersion.
    """
    matrix = curvature.hessian(objective, parameters, "expected")[np.ix_(estimated, estimated)]
    root = factor(matrix, np.ones(len(matrix), bool))
    ill_conditioned = least_remainder(root) < curvature.WELL_CONDITIONED
    if ill_conditioned and objective.form.is_plain and curvature.affords_qr(objective.problem):
        root = triangle_of(curvature.root_by_qr(objective, parameters, "expected")[:, estimated])
    spread = np.zeros((len(parameters), len(root)))
    spread[estimated] = solve_triangular(root, np.eye(len(root)))
    return spread
