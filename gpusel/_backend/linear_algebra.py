"""Linear algebra that the screens and the models share.

A set of vectors is a matrix with one vector to a row, such as terms x rows of the table. Only its
Gram matrix, which holds the inner products, is decomposed. That matrix is small, so the
decomposition runs on the host, in float64.
"""

import numpy as np

from gpusel._backend.containers import array_module, to_host
from gpusel._types import Array, Floats, Ints

# The cells of a float32 matrix that are copied as float64 at a time. It changes only rounding.
_BLOCK_CELLS = 2**22


def gram_schmidt(
    gram: Floats, *, min_share: float, min_square: float = 0.0, last_first: bool = False
) -> tuple[Floats, Ints]:
    """Return the combinations of some vectors that are orthonormal, by Gram-Schmidt.

    `gram` holds the vectors' inner products, as vectors x vectors. Each vector in turn has those
    before it regressed out, starting from the first, or from the last if `last_first`. A vector
    is dropped unless its residual's squared length is above `min_share` of its own, plus
    `min_square`.

    The result is the coefficients, as kept vectors x vectors, and the indices of the kept vectors,
    both in the order of their turns. The rows of ``coefficients @ vectors`` are orthonormal.
    """
    identity = np.eye(len(gram))
    coefficients = np.empty((0, len(gram)))
    kept = []

    turns = range(len(gram))
    for index in reversed(turns) if last_first else turns:
        residual = identity[index] - coefficients.T @ coefficients @ gram[index]
        squared_length = residual @ gram @ residual
        if squared_length > min_share * gram[index, index] + min_square:
            coefficients = np.vstack([coefficients, residual / squared_length**0.5])
            kept.append(index)
    return coefficients, np.array(kept, int)


class Ridge:
    """Ridge regression on some terms, at any penalty, from one eigendecomposition.

    Let X be `terms`, a matrix of terms x rows on any device, in float32 or float64. The
    coefficients b of a response y minimise ``|y - b X|^2 + penalty * |b|^2``. There is no
    intercept, and the choice of penalty is the caller's.

    ``X @ X.T`` and ``X.T @ X`` have the same eigenvalues but for zeros, so the smaller of the two
    is decomposed. The eigenvalues are raised to at least `min_eigenvalue`, as rounding can make
    them negative. `term_eigenvectors` needs that floor to be above 0.

    Attributes
    ----------
    eigenvalues : array of shape (n_components,)
        In rising order. There are as many components as terms or rows, whichever are fewer.
    """

    def __init__(self, terms: Array, min_eigenvalue: float = 0.0) -> None:
        n_terms, n_rows = terms.shape
        self._terms = terms
        self._xp = array_module(terms)
        self._is_wide = n_terms > n_rows

        gram = _gram_matrix(terms.T if self._is_wide else terms)
        eigenvalues, self._eigenvectors = np.linalg.eigh(gram)
        self.eigenvalues: Floats = eigenvalues.clip(min_eigenvalue)

    def degrees_of_freedom(self, penalty: float) -> float:
        """Return the effective number of parameters, which is the trace of the hat matrix."""
        return float((self.eigenvalues / (self.eigenvalues + penalty)).sum())

    def rotate(self, responses: Array) -> Floats:
        """Turn responses, outputs x rows, into outputs x components on the host.

        This is the part of a fit that needs no penalty. `explained_squares` and `coefficients`
        go on from it.
        """
        right_hand_sides = responses if self._is_wide else responses @ self._terms.T
        return to_host(right_hand_sides) @ self._eigenvectors

    def explained_squares(self, rotated: Floats, penalties: Floats) -> Floats:
        """Return by how much each fit lowers the penalised sum of squares: outputs x penalties."""
        squares = rotated**2 * self.eigenvalues if self._is_wide else rotated**2
        return squares @ (1 / (self.eigenvalues + penalties[:, None])).T

    def coefficients(self, rotated: Floats, penalties: Floats) -> Array:
        """Return the coefficients, as outputs x terms on the device, given a penalty per output."""
        shrunk = rotated / (self.eigenvalues + penalties[:, None])
        solution = self._xp.asarray(shrunk @ self._eigenvectors.T)
        return solution @ self._terms.T if self._is_wide else solution

    def term_eigenvectors(self) -> Floats:
        """Return the eigenvectors of ``X @ X.T``, as terms x components on the host."""
        if not self._is_wide:
            return self._eigenvectors
        return to_host(self._terms).astype(float) @ self._eigenvectors / self.eigenvalues**0.5


def _gram_matrix(vectors: Array) -> Floats:
    """Return ``vectors @ vectors.T`` on the host, summed in float64."""
    if vectors.dtype == np.float64:
        return to_host(vectors @ vectors.T)
    blocks = (vectors[:, block].astype(np.float64) for block in _column_blocks(vectors))
    return to_host(sum(block @ block.T for block in blocks))


def _column_blocks(matrix: Array) -> list[slice]:
    """Return slices that cut the second axis into blocks of about `_BLOCK_CELLS` cells."""
    height, width = matrix.shape
    step = max(_BLOCK_CELLS // height, 1)
    return [slice(first, first + step) for first in range(0, width, step)]
