"""Takes a basis out of any values, by one ridge solve."""

import numpy as np

from gpusel._backend.containers import array_module, row_squares, to_host
from gpusel._types import Array, Floats, Ints

_PENALTY = 0.2  # on terms of length 1, times the terms per row: it fades as rows can tell more
_BLOCK_CELLS = 2**22
_NEGLIGIBLE = 0.01  # of a sum of squares


class Projection:
    """Of a `basis` of terms x rows, in float32. It is overwritten.

    The fit uses up at most `most_freedom` of the rows.
    """

    def __init__(self, basis: Array, most_freedom: float = 0.5) -> None:
        xp, (n_terms, n_rows) = array_module(basis), basis.shape
        self._xp, is_wide = xp, n_terms > n_rows
        self._lengths = row_squares(basis) ** 0.5 + 1e-30
        basis *= xp.asarray(1 / self._lengths[:, None], np.float32)
        tall = basis.T if is_wide else basis
        step = max(_BLOCK_CELLS // len(tall), 1)
        spans = [slice(first, first + step) for first in range(0, tall.shape[1], step)]
        parts = (tall[:, span].astype(np.float64) for span in spans)
        sizes, axes = np.linalg.eigh(to_host(sum(part @ part.T for part in parts)))
        sizes, penalty = sizes.clip(1e-12), _PENALTY * min(n_terms / n_rows, 1)
        while (sizes / (sizes + penalty)).sum() > most_freedom * n_rows:
            penalty *= 1.5
        # A sum of products of two residuals varies more than their squares would have it.
        left, roots = penalty / (sizes + penalty), (sizes + penalty) ** 0.5
        second, fourth = ((left**power).sum() + n_rows - len(sizes) for power in (2, 4))
        self.shrinkage = float(second**2 / fourth / n_rows)
        # The basis is axes @ (roots * self._axes), but for the shrinking.
        if is_wide:
            self._axes = xp.asarray(np.ascontiguousarray((axes * sizes**0.5 / roots).T), np.float32)
            axes = to_host(basis).astype(float) @ axes / sizes**0.5
        else:
            turn, self._axes = xp.asarray((axes / roots).T), basis
            for span in spans:
                basis[:, span] = turn @ basis[:, span].astype(np.float64)
        self._of_terms, self._roots, self._penalty = axes, roots, penalty

    def left_of(self, values: Array, spared: Ints | None = None) -> Array:
        """What the basis leaves of `values`, as if it lacked the `spared` terms."""
        along = values @ self._axes.T
        if spared is not None and len(spared):
            duals, inverse = self._duals(spared)
            along = to_host(along).astype(float)
            along = self._xp.asarray(along - along @ duals.T @ inverse @ duals, np.float32)
        left = (0 - along) @ self._axes
        left += values
        return left

    def roughly_left_of(self, values: Array) -> Array:
        """In place, and only of those that the basis says something of."""
        along = values @ self._axes.T
        related = np.flatnonzero(row_squares(along) > _NEGLIGIBLE * row_squares(values))
        if len(related):
            at = self._xp.asarray(related)
            values[at] -= along[at] @ self._axes
        return values

    def left_by_others(self, sets: list[Ints]) -> Array:
        """Each set of the basis's own terms, less what all the others explain."""
        pairs = ((own, *self._duals(own)) for own in sets)
        mixes = [self._lengths[own, None] * (inverse @ duals) for own, duals, inverse in pairs]
        return self._xp.asarray(np.vstack(mixes), np.float32) @ self._axes

    def _duals(self, own: Ints) -> tuple[Floats, Floats]:
        """Those terms' rows of the inverse, along the axes, and the inverse of its block."""
        axes = self._of_terms[own]
        duals = axes / self._roots
        return duals, np.linalg.inv(
            duals @ duals.T + (np.eye(len(own)) - axes @ axes.T) / self._penalty
        )
