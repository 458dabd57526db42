"""The hessian of a model's loss, from its terms on a sample of the rows."""

from itertools import pairwise

import numpy as np
from scipy import linalg

from gpusel._backend.base import Backend
from gpusel._backend.containers import sum_of_all, to_host
from gpusel._screens.rows import total
from gpusel._screens.tails import TINY
from gpusel._types import Array, Floats

# The diagonal is raised by this share, which is well above the rounding of float32.
_DAMPING = 1e-4

_PIECE_ROWS = 2**12  # It changes only rounding.


class Hessian:
    """The inner products of some terms, by the rows' `weights`, which are 1 x rows.

    `design` is terms x rows. The weights are scaled to a sum of 1, so the products stand for any
    number of rows.
    """

    def __init__(self, backend: Backend, design: Array, weights: Array) -> None:
        self._backend = backend
        shares = weights * (1 / (sum_of_all(weights) + TINY))
        self._roots = shares**0.5
        self._usual_share = sum_of_all(shares * shares)
        self._scaled = design * self._roots
        self.products = self._inner_products(self._scaled, self._scaled)
        self._factors: dict[tuple[float, float, bool], Floats] = {}

    def with_further(self, design: Array) -> tuple[Floats, Floats]:
        """Return the products of some further terms with these, and with one another."""
        scaled = design * self._roots
        return self._inner_products(self._scaled, scaled), self._inner_products(scaled, scaled)

    def grow(self, design: Array) -> None:
        """Take in further terms."""
        with_own, among_them = self.with_further(design)
        self.products = np.block([[self.products, with_own], [with_own.T, among_them]])
        self._scaled = self._backend.xp.concatenate([self._scaled, design * self._roots])
        self._factors = {}

    def factor(self, weight: float, penalty: float, is_sampled: bool) -> Floats:
        """Return the lower Cholesky factor of the hessian of rows with this total `weight`.

        A level or a tail that a sample lacks may still have about one sampled row's share.
        """
        key = (weight, penalty, is_sampled)
        if key not in self._factors:
            ridge = _DAMPING * self.products.diagonal() + is_sampled * self._usual_share
            hessian = weight * self.products
            hessian[np.diag_indices_from(hessian)] += weight * ridge + penalty
            lower = linalg.cholesky(hessian, lower=True, overwrite_a=True, check_finite=False)
            self._factors = {key: lower}
        return self._factors[key]

    def _inner_products(self, first: Array, second: Array) -> Floats:
        """Return ``first @ second.T`` on the host. Pieces of the rows may run side by side."""

        def of_piece(start: int) -> Array:
            rows = slice(start, start + _PIECE_ROWS)
            return first[:, rows] @ second[:, rows].T

        pieces = self._backend.side_by_side(of_piece, range(0, first.shape[1], _PIECE_ROWS))
        return to_host(total(pieces)).astype(float)


def top_up(hessian: Floats, sizes: list[int]) -> None:
    """Raise each diagonal block of a sample's hessian to at least the identity, which is exact.

    Otherwise a cell that the sample lacks would seem to have no rows.
    """
    for first, stop in pairwise(np.cumsum([0, *sizes])):
        own = slice(first, stop)
        shortfalls, directions = np.linalg.eigh(np.eye(stop - first) - hessian[own, own])
        hessian[own, own] += directions * shortfalls.clip(0) @ directions.T
