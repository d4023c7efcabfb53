"""An approximation of the objective's curvature that is cheap to solve with."""

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from thalweg.shared.records import Array, Record


class Block(Record):
    """Approximates the curvature [[A, B'], [B, T]] of one output's head and tail.

    The head's A = R'R is kept whole. Each input of the tail has its regression on the head taken
    out, which centres it without making it dense, and then counts as independent of the others.
    """

    root: Array  # R
    cross: Array  # B R^-1, for the head's first inputs
    inverse_diagonal: Array  # of T; 0 where frozen. Empty if the tail stays where it is

    @classmethod
    def of(cls, root: Array, cross: Array, inverse_diagonal: Array, free: Array) -> "Block":
        if linked := cross.shape[1]:
            cross = (cross * free[:linked]) @ solve_triangular(
                root[:linked, :linked], np.eye(linked), check_finite=False
            )
        # BLAS rounds differently for each memory order, and a checkpoint restores C order. So always use that.
        return cls(
            root=np.ascontiguousarray(root), cross=np.ascontiguousarray(cross), inverse_diagonal=inverse_diagonal
        )

    def solve(self, gradient: Array) -> Array:
        head, linked = len(self.root), self.cross.shape[1]
        step = np.zeros(len(gradient))
        whitened = solve_triangular(self.root, gradient[:head], trans="T", check_finite=False)
        if len(self.inverse_diagonal):
            step[head:] = (gradient[head:] - np.dot(self.cross, whitened[:linked])) * self.inverse_diagonal
            whitened[:linked] -= np.dot(step[head:], self.cross)
        step[:head] = solve_triangular(self.root, whitened, check_finite=False)
        return step

    def restricted(self, free: Array) -> "Block":
        """Return the block with fewer parameters free. It is damped, because l1 leaves sets of levels collinear."""
        head, linked = len(self.root), self.cross.shape[1]
        matrix = self.root.T @ self.root
        root = factor(matrix + np.diag(1e-4 * matrix.diagonal()), free[:head])
        tail = self.inverse_diagonal * free[head:] if len(self.inverse_diagonal) else self.inverse_diagonal
        return Block.of(root, self.cross @ self.root[:linked, :linked], tail, free)


class Preconditioner(Record):
    """One block for all parameters together, or one for each output, or one that every output shares."""

    blocks: list[Block]
    outputs: int  # 1 where one block is for all parameters together
    free: Array
    centred: Array  # softmax: the inputs whose parameters keep their mean over the classes
    exact: bool  # this is the Hessian itself

    @property
    def is_one_matrix(self) -> bool:
        return self.outputs == 1 and len(self.blocks[0].root) == len(self.free)

    def solve(self, gradient: Array) -> Array:
        columns = self._centre(gradient).reshape(-1, self.outputs).T
        steps = [self.blocks[k % len(self.blocks)].solve(column) for k, column in enumerate(columns)]
        return self._centre(self.free * (steps[0] if len(steps) == 1 else np.column_stack(steps).ravel()))

    def _centre(self, vector: Array) -> Array:
        if not len(self.centred):
            return vector
        by_input = vector.reshape(len(self.centred), -1)
        return np.asarray(by_input - (self.centred * by_input.mean(axis=1))[:, None]).ravel()

    def restricted(self, free: Array) -> "Preconditioner":
        columns = free.reshape(-1, self.outputs).T
        if len(self.blocks) < self.outputs:
            return self.replace(free=free)
        return self.replace(
            blocks=[block.restricted(column) for block, column in zip(self.blocks, columns, strict=True)], free=free
        )


def factor(matrix: Array, free: Array) -> Array:
    """Return R such that R'R is the matrix's free part, damped only as much as Cholesky needs."""
    diagonal = np.where(free, matrix.diagonal(), 1)
    for damping in (1e-14, 1e-11, 1e-8, 1e-5):
        damped = matrix.copy()
        damped[~free] = damped[:, ~free] = 0
        np.fill_diagonal(damped, (1 + damping) * diagonal + 1e-300)
        try:  # transposed, so that LAPACK works in place
            return cholesky(damped.T, lower=True, overwrite_a=True, check_finite=False).T
        except LinAlgError:
            continue
    return np.diag(np.sqrt(diagonal + 1e-300))


def least_remainder(root: Array) -> float:
    """Return the least share of a column that is left once the earlier ones are taken out. 0 means collinear."""
    lengths = np.sqrt(np.einsum("ij,ij->j", root, root))
    return float(np.where(lengths > 1e-140, np.abs(root.diagonal()) / lengths, 0).min())
