"""The objective's curvature, estimated from a sample of rows, as a preconditioner."""

import math

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from thalweg.shared.learn.objective import Evaluation, Objective, Problem
from thalweg.shared.learn.rounds import Curvature, Root, triangle_of
from thalweg.shared.records import Array, Record

_MOST_CROSS_ENTRIES = 2**20
_MOST_QR_ENTRIES = 2**25
# What is left of a column once the earlier ones are taken out, relative to its length. Squaring
# into a curvature matrix leaves it 8 digits, and QR all 16.
_WELL_CONDITIONED = 1e-4
_DEPENDENT_BY_MATRIX = 1e-6
_DEPENDENT_BY_QR = 1e-11


class Preconditioner(Record):
    """Approximates the curvature [[A, B'], [B, T]] of head and tail.

    The head's A = R'R is kept whole. Each level of the tail has its regression on the head taken
    out, which centres it without making it dense, and then counts as independent of the others.
    """

    root: Array  # R
    cross: Array  # B R^-1, for the head's first parameters
    diagonal: Array  # of T
    free: Array
    exact: bool  # this is the Hessian itself

    def solve(self, gradient: Array) -> Array:
        head, linked = len(self.root), self.cross.shape[1]
        whitened = solve_triangular(self.root, gradient[:head], trans="T", check_finite=False)
        tail = np.zeros(len(gradient) - head)
        if len(self.diagonal):
            tail = self.free[head:] * (gradient[head:] - self.cross @ whitened[:linked]) / self.diagonal
            whitened[:linked] -= tail @ self.cross
        step = np.concatenate([solve_triangular(self.root, whitened, check_finite=False), tail])
        return np.where(self.free, step, 0.0)


def sample_rows(problem: Problem, effective_share: float = 1.0) -> float:
    """How many rows pin the head's curvature down at about the cost of a pass."""
    if problem.small:
        return problem.rows
    affordable = min(400 * problem.head, 15 * problem.rows / problem.dense)
    tail = len(problem.free) - problem.head
    return max(20 * problem.head, 8192, affordable, min(30 * tail, problem.rows / 8)) / effective_share


def precondition(objective: Objective, at: Evaluation, rows: float) -> Preconditioner:
    """The curvature at a full evaluation that has its diagonal, from about `rows` rows."""
    problem = objective.problem
    head, tail = problem.head, len(problem.free) - problem.head
    linked = min(head, max(1, _MOST_CROSS_ENTRIES // tail)) if tail else 0
    matrix, cross, whole = _sample(objective, at.parameters, rows, linked)
    # A level that the sample missed would look flat, and get a huge step.
    missed = np.maximum(at.diagonal[:head] - 2 * matrix.diagonal(), 0)
    damping = problem.penalty[:head] + missed + 1e-30 * problem.scale
    root = _factor(matrix + np.diag(damping), problem.free[:head])
    if whole and _least_remainder(root) < _WELL_CONDITIONED and _affords_qr(problem):
        stacked = np.vstack([_root_by_qr(objective, at.parameters), np.diag(np.sqrt(damping))])
        stacked[:, ~problem.free[:head]] = 0
        root = triangle_of(np.vstack([stacked, np.eye(head)[~problem.free[:head]]]))
    if tail:
        cross = solve_triangular(root[:linked, :linked], (cross * problem.free[:linked]).T, trans="T").T
    return Preconditioner(
        # In one memory order, since a checkpoint keeps no other and BLAS rounds by it.
        root=np.ascontiguousarray(root),
        cross=np.ascontiguousarray(cross),
        diagonal=at.diagonal[head:] + problem.penalty[head:] + 1e-12 * problem.scale / problem.rows,
        free=problem.free,
        exact=whole and not problem.free[head:].any(),
    )


def precondition_head(objective: Objective, parameters: Array, rows: float, prior: float) -> Preconditioner:
    """The curvature of the head alone, as if each parameter had seen `prior` more of it."""
    problem = objective.problem
    matrix, cross, _ = _sample(objective, parameters, rows, linked=0)
    root = _factor(matrix + np.diag(problem.penalty[: problem.head] + prior), problem.free[: problem.head])
    return Preconditioner(
        root=np.ascontiguousarray(root), cross=cross, diagonal=np.empty(0), free=problem.free, exact=False
    )


def steepest(objective: Objective) -> tuple[float, float]:
    """Bounds on the objective's curvature: in its steepest direction, and summed over all."""
    problem = objective.problem
    flat = np.zeros(len(problem.free))  # every loss so far is most curved at margin 0
    free, head = problem.free, problem.head
    matrix, _, _ = _sample(objective, flat, sample_rows(problem), linked=0)
    diagonal = objective.evaluate(flat, with_diagonal=True).diagonal * free
    greatest = max(np.linalg.eigvalsh(matrix * np.outer(free[:head], free[:head]))[-1], diagonal[:head].max())
    # Levels of one column never meet, so each column of the tail adds at most its commonest level.
    tail_columns = diagonal[head:].sum() / (problem.scale * problem.loss.greatest_curvature)
    greatest += math.ceil(tail_columns) * diagonal[head:].max(initial=0) + (problem.penalty * free).max()
    return float(greatest), float(diagonal.sum())


def dependent_parameters(objective: Objective) -> Array:
    """Unpenalised parameters whose column is a combination of earlier ones, so that no data can set them."""
    problem = objective.problem
    candidates = np.flatnonzero((problem.free & (problem.penalty == 0))[: problem.head])
    if len(candidates) < 2:
        return candidates[:0]
    flat = np.zeros(len(problem.free))
    for rows in (max(20 * problem.head, 8192), problem.rows):  # a sample can only suspect
        matrix, _, whole = _sample(objective, flat, rows, linked=0)
        matrix = matrix[np.ix_(candidates, candidates)]
        if _least_remainder(_factor(matrix, np.ones(len(matrix), bool))) > _WELL_CONDITIONED:
            return candidates[:0]
        if whole:
            break
    if _affords_qr(problem):
        return candidates[_dependent_columns(_root_by_qr(objective, flat)[:, candidates], _DEPENDENT_BY_QR)]
    lengths = np.sqrt(matrix.diagonal()) + 1e-150
    values, vectors = np.linalg.eigh(matrix / np.outer(lengths, lengths))
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
    return candidates[_dependent_columns(root, _DEPENDENT_BY_MATRIX)]


def _sample(objective: Objective, parameters: Array, rows: float, linked: int) -> tuple[Array, Array, bool]:
    """The head's matrix, its cross with the tail, and whether every row went into them."""
    problem, count = objective.problem, objective.shards.count
    share = rows / problem.rows if rows < 0.7 * problem.rows else 1.0
    first = min(count, max(4, math.ceil(share * count)))  # few shards, as each answer is large
    question = Curvature(
        loss=problem.loss_name,
        parameters=parameters,
        stop=min(1.0, share * count / first),
        head=problem.head,
        head_columns=problem.head_columns,
        linked=linked,
    )
    sums = objective.shards.ask(question, first)
    per_row = problem.scale / max(float(sums["rows"]), 1)
    return per_row * sums["head"], per_row * sums["cross"], share == 1


def _factor(matrix: Array, free: Array) -> Array:
    """R with R'R = the matrix's free part, damped no more than it takes."""
    matrix = np.where(np.outer(free, free), matrix, np.eye(len(free)))
    for damping in (1e-14, 1e-11, 1e-8, 1e-5):
        try:
            return cholesky(matrix + np.diag(damping * matrix.diagonal() + 1e-300), check_finite=False)
        except LinAlgError:
            continue
    return np.diag(np.sqrt(matrix.diagonal() + 1e-300))


def _least_remainder(root: Array) -> float:
    lengths = np.linalg.norm(root, axis=0)
    return float(np.where(lengths > 1e-140, np.abs(root.diagonal()) / lengths, 0).min())


def _affords_qr(problem: Problem) -> bool:
    return problem.small and problem.rows * problem.head <= _MOST_QR_ENTRIES


def _root_by_qr(objective: Objective, parameters: Array) -> Array:
    problem = objective.problem
    roots = objective.shards.ask(
        Root(loss=problem.loss_name, parameters=parameters, head=problem.head, head_columns=problem.head_columns)
    )
    stacked = np.vstack([roots[name] for name in sorted(roots)])
    return triangle_of(stacked * math.sqrt(problem.scale / problem.rows))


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
