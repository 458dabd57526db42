"""Regresses a basis of terms out of any values, by ridge regression.

The basis is decomposed once. Any of its terms can then be left out of a regression without a new
decomposition, by the formula for the inverse of a block matrix.
"""

import numpy as np

from gpusel._backend.containers import array_module, row_squares, to_host
from gpusel._backend.linear_algebra import Ridge
from gpusel._types import Array, Floats, Ints

# The penalty, on terms of length 1. It starts at `_PENALTY` times the terms per row (at most 1), so
# it fades as the rows can tell more. It then grows until the fit's degrees of freedom are within a
# share of the rows. A larger penalty leaves more of the known columns in the residuals, and a
# smaller one leaves less to test. The values are judgements, which `benchmarks/conditional.py`
# guards.
_PENALTY = 0.2
_PENALTY_GROWTH = 1.5
_MAX_DEGREES_PER_ROW = 0.5

# A rough regression skips a vector if the basis explains at most this share of its sum of squares.
# It is a judgement, which trades time against the accuracy of the first pass over the candidates.
_NEGLIGIBLE_SHARE = 0.01

# These only prevent a division by zero.
_MIN_EIGENVALUE = 1e-12
_TINY = 1e-30


class Projection:
    """A ridge regression on `basis`, a float32 matrix of terms x rows, which is overwritten.

    The fit has at most `max_degrees_per_row` times as many degrees of freedom as there are rows.

    Attributes
    ----------
    variance_ratio : float
        A sum of products of two residuals varies more than their squares suggest, as the fit has
        tied the rows together. This is the suggested variance over the true one, at most 1.
    """

    def __init__(self, basis: Array, max_degrees_per_row: float = _MAX_DEGREES_PER_ROW) -> None:
        n_terms, n_rows = basis.shape
        self._xp = array_module(basis)
        self._lengths = row_squares(basis) ** 0.5 + _TINY
        basis *= self._xp.asarray(1 / self._lengths[:, None], np.float32)

        ridge = Ridge(basis, min_eigenvalue=_MIN_EIGENVALUE)
        penalty = _PENALTY * min(n_terms / n_rows, 1)
        while ridge.degrees_of_freedom(penalty) > max_degrees_per_row * n_rows:
            penalty *= _PENALTY_GROWTH

        self.variance_ratio = _variance_ratio(ridge.eigenvalues, penalty, n_rows)
        self._penalty = penalty
        self._penalised_roots = (ridge.eigenvalues + penalty) ** 0.5
        self._eigenvectors = ridge.term_eigenvectors()  # terms x components
        self._basis = basis
        self._whitening = self._xp.asarray(self._eigenvectors / self._penalised_roots, np.float32)

    def residualize(self, values: Array, excluded: Ints | None = None) -> Array:
        """Return the residuals of `values`, which are vectors x rows, in the same shape.

        The regression is on all the basis's terms but those at the indices `excluded`.
        """
        coordinates = values @ self._basis.T @ self._whitening
        if excluded is not None and len(excluded):
            duals, schur_complement = self._partition(excluded)
            coordinates = to_host(coordinates).astype(float)
            coordinates = coordinates - coordinates @ duals.T @ schur_complement @ duals
            coordinates = self._xp.asarray(coordinates, np.float32)

        # This order needs only one array as large as `values`, and `0 -` no new kernel in CuPy.
        residuals = self._fitted(0 - coordinates)
        residuals += values
        return residuals

    def residualize_roughly(self, values: Array) -> Array:
        """Overwrite `values`, which are vectors x rows, with their residuals, and return them.

        A vector of which the basis explains next to nothing stays as it is, which saves the second
        of the two matrix products.
        """
        coordinates = values @ self._basis.T @ self._whitening
        is_related = row_squares(coordinates) > _NEGLIGIBLE_SHARE * row_squares(values)
        if is_related.any():
            related = self._xp.asarray(np.flatnonzero(is_related))
            values[related] -= self._fitted(coordinates[related])
        return values

    def residualize_basis_terms(self, term_sets: list[Ints]) -> Array:
        """Return the residuals of each set of the basis's own terms, given all its other terms.

        Each set holds indices of terms. The result is terms x rows, one set after another, on the
        scale that the terms came with.
        """
        coordinates = []
        for terms in term_sets:
            duals, schur_complement = self._partition(terms)
            coordinates.append(self._lengths[terms, None] * (schur_complement @ duals))
        return self._fitted(self._xp.asarray(np.vstack(coordinates), np.float32))

    def _fitted(self, coordinates: Array) -> Array:
        """Return the vectors x rows that have these coordinates, which are vectors x components."""
        return coordinates @ self._whitening.T @ self._basis

    def _partition(self, terms: Ints) -> tuple[Floats, Floats]:
        """Return the two matrices that separate these terms from the rest of the basis.

        Let B be the basis and G be ``B @ B.T + penalty * I``. The first matrix, of terms x
        components, holds the terms' dual vectors: as coordinates, they give their rows of
        ``inv(G) @ B``. The second, of terms x terms, is the inverse of their block of ``inv(G)``,
        which is the Schur complement of the other terms in G.
        """
        eigenvectors = self._eigenvectors[terms]
        duals = eigenvectors / self._penalised_roots
        # With more terms than rows, the eigenvectors miss directions that only the penalty fills.
        null_space = np.eye(len(terms)) - eigenvectors @ eigenvectors.T
        return duals, np.linalg.inv(duals @ duals.T + null_space / self._penalty)


def _variance_ratio(eigenvalues: Floats, penalty: float, n_rows: int) -> float:
    """Return `Projection.variance_ratio`, given the eigenvalues of the basis's Gram matrix.

    Let R be the matrix that turns values into residuals. For two vectors of white noise, the sum of
    the products of their residuals has a variance of tr(R^4). Their squares suggest tr(R^2)^2 / n.
    """
    # These are eigenvalues of R. Its others, outside the span of the basis, are 1.
    unexplained = penalty / (eigenvalues + penalty)
    trace_of_square = (unexplained**2).sum() + n_rows - len(eigenvalues)
    trace_of_fourth_power = (unexplained**4).sum() + n_rows - len(eigenvalues)
    return float(trace_of_square**2 / trace_of_fourth_power / n_rows)
