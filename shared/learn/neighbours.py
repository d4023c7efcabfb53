"""t-SNE's graph: each row's nearest neighbours, weighted to a set perplexity."""

import math
from typing import Literal

import numpy as np
import scipy  # which imports its parts on first use

from thalweg.shared.learn.rounds import Project, Shards, Sums, stacked
from thalweg.shared.learn.topology import Topology
from thalweg.shared.records import Array, Record

DIMENSIONS = 50
_CANDIDATES = 5000  # rows that are searched for each row's neighbours
_ROWS_PER_CELL = 250


def principal_axes(shards: Shards, inputs: int, seed: int) -> Array:
    """Return a matrix [input, axis] that centres rows and keeps their distances, as far as 50 axes can."""
    covariance, turns = np.eye(inputs - 1, min(inputs - 1, DIMENSIONS + 20)), 1
    if inputs - 1 > DIMENSIONS + 20:  # subspace iteration from a random start
        covariance, turns = np.random.default_rng([seed, 4]).standard_normal(covariance.shape), 4
    for _ in range(turns):
        axes = np.linalg.qr(covariance).Q
        probe = scipy.linalg.block_diag(np.ones((1, 1)), axes)  # the constant's column gives each input's sum
        product = shards.ask(Project(topology=_topology_of(probe), parameters=probe.ravel(), and_back=True))["product"]
        means = product[1:, 0] / product[0, 0]
        covariance = product[1:, 1:] - np.outer(means, product[0, 1:])
    kept = axes @ np.linalg.eigh(axes.T @ covariance)[1][:, ::-1][:, :DIMENSIONS]
    return np.vstack([-means @ kept, kept])


def projected(shards: Shards, axes: Array) -> Array:
    """Return every row on the axes, in the table's order. A t-SNE job's shards hold row numbers as their target."""
    rows = stacked(shards.ask(Project(topology=_topology_of(axes), parameters=axes.ravel(), and_back=False)))
    return rows[np.argsort(rows[:, 0]), 1:]


def _topology_of(axes: Array) -> Topology:
    return Topology(inputs=len(axes), outputs=axes.shape[1])


def squared_distances(points: Array, others: Array) -> Array:
    """Return squared distances less each point's own squared length, which changes neither order nor weights."""
    distances: Array = points @ (-2 * others.T)
    distances += np.einsum("ij,ij->i", others, others)
    return distances


def into_cells(points: Array, seed: int) -> tuple[Array, Array, Array]:
    """Run k-means on a sample. Return the order that groups the rows by cell, each cell's start, and the centres."""
    random, cells = np.random.default_rng([seed, 5]), math.ceil(len(points) / _ROWS_PER_CELL)
    sample = points[random.permutation(len(points))[: 40 * cells]]
    centres = sample[:cells].copy()

    def nearest(rows: Array) -> Array:
        blocks = np.array_split(rows, math.ceil(len(rows) / 2048))
        return np.concatenate([squared_distances(block, centres).argmin(axis=1) for block in blocks])

    for _ in range(5):
        members = scipy.sparse.csr_array(
            (np.ones(len(sample)), (nearest(sample), np.arange(len(sample)))), (cells, len(sample))
        )
        counts: Array = members.sum(axis=1)
        centres[counts > 0] = (members @ sample)[counts > 0] / counts[counts > 0, None]
    cell_of = nearest(points)
    return np.argsort(cell_of, kind="stable"), np.append(0, np.bincount(cell_of, minlength=cells).cumsum()), centres


class FindNeighbours(Record):
    """For each row of a cell, its neighbours among the nearest cells, and their weights."""

    kind: Literal["neighbours"] = "neighbours"
    perplexity: float

    def answer(self, arrays: dict[str, Array], cell: int) -> Sums:
        points, bounds, centres = arrays["points"], arrays["bounds"], arrays["centres"]
        count = min(math.ceil(3 * self.perplexity), len(points) - 1)
        by_distance = np.argsort(squared_distances(centres[cell : cell + 1], centres)[0], kind="stable")
        cells = [cell, *by_distance[by_distance != cell]]
        enough = np.searchsorted(np.diff(bounds)[cells].cumsum(), max(_CANDIDATES, 20 * count)) + 1
        candidates = np.concatenate([np.arange(bounds[near], bounds[near + 1]) for near in cells[:enough]])
        candidates = candidates[: max(bounds[cell + 1] - bounds[cell], 4 * _CANDIDATES)]
        around = points[candidates] - centres[cell]  # near the origin, float32 keeps small distances
        found = [np.empty((0, 2, count))]
        for start in range(0, bounds[cell + 1] - bounds[cell], _ROWS_PER_CELL):
            own = np.arange(start, min(start + _ROWS_PER_CELL, bounds[cell + 1] - bounds[cell]))
            distances = squared_distances(around[own], around)
            distances[own - start, own] = np.inf
            near = np.argpartition(distances, count - 1, axis=1)[:, :count]
            weights = calibrated(np.take_along_axis(distances, near, axis=1), self.perplexity)
            found.append(np.stack([candidates[near], weights], axis=1))
        return {f"{cell:08d}": np.concatenate(found)}


def calibrated(distances: Array, perplexity: float) -> Array:
    """exp(-beta distance), with each row's beta found by bisection so that its weights have the perplexity."""
    distances = distances - distances.min(axis=1, keepdims=True)
    distances /= distances.mean(axis=1, keepdims=True) + 1e-30
    log_beta = np.zeros((len(distances), 1), distances.dtype)
    for halving in range(16):
        exponent = np.minimum(np.exp(log_beta) * distances, 60)
        weights = np.exp(-exponent)
        total = weights.sum(axis=1, keepdims=True)
        entropy = np.log(total) + np.einsum("ij,ij->i", weights, exponent)[:, None] / total
        log_beta += np.sign(entropy - math.log(perplexity)) * 8 / 2**halving
    return np.asarray(weights / total)


def affinities(found: Sums) -> "scipy.sparse.csr_array":
    """Return the symmetric matrix P, which sums to 1."""
    neighbours, weights = stacked(found).transpose(1, 0, 2)
    rows, count = neighbours.shape
    parts = (
        (weights / (2 * rows)).astype(np.float32).ravel(),
        neighbours.astype(np.int32).ravel(),
        np.arange(rows + 1) * count,
    )
    directed = scipy.sparse.csr_array(parts, (rows, rows))
    directed.sort_indices()
    return scipy.sparse.csr_array(directed + directed.T)
