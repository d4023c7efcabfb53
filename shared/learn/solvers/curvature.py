"""Measuring a linear model's curvature, on a sample of rows where all would cost too much."""

import math
from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

import numpy as np

from thalweg.shared.learn.objective import Evaluation, Objective, Problem
from thalweg.shared.learn.rounds import Curvature, Root, stacked, triangle_of
from thalweg.shared.learn.solvers.preconditioner import Block, Preconditioner, factor, least_remainder
from thalweg.shared.records import Array

Measure = Literal["loss", "expected", "flat"]
WELL_CONDITIONED = 1e-4  # squaring into a curvature matrix leaves 8 digits, and QR all 16
ROUGHLY_WELL_CONDITIONED = 1e-2  # what float32 can vouch for
_CLASS_DAMPING = 5e-3  # few rows are curved for any one class, so its sample finds directions flat that are not
_MOST_CROSS_ENTRIES = 2**20
_MOST_QR_ENTRIES = 2**25
_MOST_HEAD_ENTRIES = 2**24  # over all classes


class Sample(NamedTuple):
    heads: Array
    crosses: Array
    whole: bool
    rough: bool = False


def sample_rows(problem: Problem, effective_share: float = 1.0) -> float:
    """How many rows pin the head's curvature down at about the cost of a pass."""
    if problem.small and not (problem.has_tail and problem.rows > 2**15):  # with a tail it is not exact anyway
        return problem.rows
    affordable = min(400 * problem.head, 15 * problem.rows / problem.dense)
    least = min(max(100 * problem.rows / problem.dense, 6 * problem.head), 20 * problem.head)
    for_tail = min(30 * (problem.form.inputs - problem.head), problem.rows / 8)
    return max(max(least, 8192, affordable) / effective_share, for_tail)


def is_costly(problem: Problem) -> bool:
    """Whether measuring takes as long as a pass or more. It is then done seldom, and in float32 where that will do."""
    is_wide = not problem.small and sample_rows(problem) * problem.dense > 100 * problem.rows
    is_sparse = problem.has_tail and problem.entries > 20 * problem.dense and not problem.small
    is_crossed = problem.has_tail and problem.head > 64 and problem.rows > 2**15
    return problem.form.outputs > 1 or is_wide or is_sparse or is_crossed


def affords_hessian(problem: Problem, most_parameters: int) -> bool:
    classes = problem.form.outputs
    return problem.head == problem.form.inputs and problem.form.size <= most_parameters and classes <= 20


def precondition(objective: Objective, at: Evaluation, rows: float, thinned: bool = False) -> Preconditioner:
    """The curvature at a full evaluation that has its diagonal, from about `rows` rows."""
    problem, outputs, head = objective.problem, objective.form.outputs, objective.problem.head
    free, l2, diagonal = (vector.reshape(-1, outputs).T for vector in (problem.free, problem.l2, at.diagonal))
    centred = centred_inputs(problem)
    if outputs > 1 and problem.small and affords_hessian(problem, 400):
        matrix = hessian(objective, at.parameters) + np.diag(problem.l2 + 1e-30 * problem.scale)
        # Any curvature will do along the directions that are centred away.
        matrix += np.kron(np.diag(centred * (diagonal.mean(axis=0) + 1e-20)), np.ones((outputs, outputs)))
        block = Block.of(factor(matrix, problem.free), np.empty((0, 0)), np.empty(0), problem.free)
        return Preconditioner(blocks=[block], outputs=1, free=problem.free, centred=centred, exact=True)
    pairs = [(k, k) for k in range(outputs)]
    if outputs * head**2 > _MOST_HEAD_ENTRIES and outputs > 1:
        pairs, free = [(-1, -1)], np.atleast_2d(free.any(axis=0))
        l2, diagonal = l2.mean(axis=0, keepdims=True), diagonal.mean(axis=0, keepdims=True)
    tail = objective.form.inputs - head
    linked = min(head, max(1, _MOST_CROSS_ENTRIES // (tail * len(pairs)))) if tail else 0
    if head == 1:  # the diagonal has all there is to know
        found = Sample(diagonal[:, :1, None], np.zeros((len(pairs), tail, linked)), rows >= problem.rows)
    else:
        found = sample(
            objective, at.parameters, rows, linked, pairs, thinned=thinned, rough=thinned and is_costly(problem)
        )
    ratios = problem.means[head:] / (problem.mean_squares[head:] + 1e-300)
    floor, blocks = problem.scale / problem.rows * (1e-4 if problem.has_l1 else 1e-12), []
    for k, (matrix, cross) in enumerate(zip(found.heads, found.crosses, strict=True)):
        # A level that the sample missed would look flat, and get a huge step.
        missed = np.maximum(diagonal[k, :head] - 2 * matrix.diagonal(), 0)
        damping = l2[k, :head] + missed + _CLASS_DAMPING * (outputs > 1) * diagonal[k, :head] + 1e-30 * problem.scale
        root, frozen = factor(matrix + np.diag(damping), free[k, :head]), ~free[k, :head]
        if found.rough and outputs == 1 and least_remainder(root) < ROUGHLY_WELL_CONDITIONED:
            return precondition(objective, at, rows)
        if linked:  # each input's cross with the constant follows from the diagonal, without the sample's noise
            known = diagonal[k, head:] * ratios * matrix[0, 0] / (diagonal[k, 0] or 1)
            if linked > 1:
                missed_by = np.divide(known, cross[:, 0], out=0 * known, where=known * cross[:, 0] > 0)
                cross *= np.minimum(missed_by, 16)[:, None]
            cross[:, 0] = known
        if found.whole and outputs == 1 and least_remainder(root) < WELL_CONDITIONED and affords_qr(problem):
            rows_of_root = np.vstack([root_by_qr(objective, at.parameters, "loss"), np.diag(np.sqrt(damping))])
            root = triangle_of(np.vstack([rows_of_root * ~frozen, np.eye(head)[frozen]]))
        blocks.append(Block.of(root, cross, free[k, head:] / (diagonal[k, head:] + l2[k, head:] + floor), free[k]))
    exact = found.whole and outputs == 1 and not problem.has_tail
    return Preconditioner(blocks=blocks, outputs=outputs, free=problem.free, centred=centred, exact=exact)


def precondition_head(objective: Objective, parameters: Array, rows: float, prior: float) -> Preconditioner:
    """The curvature of one output's head alone, as if each parameter had seen `prior` more of it."""
    problem = objective.problem
    (matrix,), (cross,), *_ = sample(objective, parameters, rows)
    root = factor(matrix + np.diag(problem.l2[: problem.head] + prior), problem.free[: problem.head])
    block = Block.of(root, cross, np.empty(0), problem.free)
    return Preconditioner(blocks=[block], outputs=1, free=problem.free, centred=np.empty(0), exact=False)


def centred_inputs(problem: Problem) -> Array:
    """Adding the same to every class's margin changes nothing, so only l1 or a frozen class has a say in it."""
    outputs = problem.form.outputs
    return (problem.free & (problem.l1 == 0)).reshape(-1, outputs).all(axis=1) if outputs > 1 else np.empty(0)


def hessian(objective: Objective, parameters: Array, measure: Measure = "loss") -> Array:
    """Of the loss over all rows, for a model with no tail."""
    inputs, outputs = objective.form.shapes[0]
    pairs = list(combinations_with_replacement(range(outputs), 2))
    matrix = np.empty((inputs, outputs, inputs, outputs))
    for (k, j), block in zip(pairs, sample(objective, parameters, math.inf, 0, pairs, measure).heads, strict=True):
        matrix[:, k, :, j] = matrix[:, j, :, k] = block if k == j else -block
    return matrix.reshape(inputs * outputs, -1)


def sample(
    objective: Objective,
    parameters: Array,
    rows: float,
    linked: int = 0,
    pairs: list[tuple[int, int]] | None = None,
    measure: Measure = "loss",
    thinned: bool = False,
    rough: bool = False,
) -> Sample:
    problem, count = objective.problem, len(objective.shards.rows)
    share = rows / problem.rows if rows < 0.7 * problem.rows else 1.0
    first = min(count, max(2, math.ceil(share * count))) if problem.scattered else count
    question = Curvature(
        form=objective.form,
        parameters=parameters,
        stop=min(1.0, share * count / first),
        head=problem.head,
        linked=linked,
        pairs=pairs or [(0, 0)],
        measure=measure,
        thinned=thinned,
        rough=rough,
    )
    sums = objective.ask(question, first)
    per_row = problem.scale / max(float(sums["rows"]), 1)
    return Sample(per_row * sums["heads"], per_row * sums["crosses"], share == 1 and not (thinned or rough), rough)


def affords_qr(problem: Problem) -> bool:
    return problem.small and problem.rows * problem.head <= _MOST_QR_ENTRIES


def root_by_qr(objective: Objective, parameters: Array, measure: Measure) -> Array:
    problem = objective.problem
    roots = objective.ask(Root(form=objective.form, parameters=parameters, head=problem.head, measure=measure))
    return triangle_of(stacked(roots) * math.sqrt(problem.scale / problem.rows))
