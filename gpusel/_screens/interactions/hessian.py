"""The hessian of a model's loss, from its terms on a sample of the rows."""

from itertools import pairwise

import numpy as np
from scipy import linalg

from gpusel._backend.containers import array_module, sum_of_all, to_host
from gpusel._screens.tails import TINY
from gpusel._types import Array, Floats

# The diagonal is raised by this share, which is well above the rounding of float32.
_DAMPING = 1e-4


class Hessian:
    """The inner products of some terms, by the rows' `weights`, which are 1 x rows.

    `design` is terms x rows. The weights are scaled to a sum of 1, so the products stand for any
    number of rows.
    """

    def __init__(self, design: Array, weights: Array) -> None:
        shares = weights * (1 / (sum_of_all(weights) + TINY))
        self._roots = shares**0.5
        self._usual_share = sum_of_all(shares * shares)
        self._scaled = design * self._roots
        self.products = to_host(self._scaled @ self._scaled.T).astype(float)
        self._factors: dict[tuple[float, float, bool], Floats] = {}

    def with_further(self, design: Array) -> tuple[Floats, Floats]:
        """Return the products of some further terms with these, and with one another."""
        scaled = design * self._roots
        with_own = to_host(self._scaled @ scaled.T).astype(float)
        return with_own, to_host(scaled @ scaled.T).astype(float)

    def grow(self, design: Array) -> None:
        """Take in further terms."""
        with_own, among_them = self.with_further(design)
        self.products = np.block([[self.products, with_own], [with_own.T, among_them]])
        self._scaled = array_module(design).concatenate([self._scaled, design * self._roots])
        self._factors = {}

    def factor(self, total: float, penalty: float, is_sampled: bool) -> Floats:
        """Return the lower Cholesky factor of the hessian of rows with this `total` weight.

        A level or a tail that a sample lacks may still have about one sampled row's share.
        """
        key = (total, penalty, is_sampled)
        if key not in self._factors:
            ridge = _DAMPING * self.products.diagonal() + is_sampled * self._usual_share
            hessian = total * self.products
            hessian[np.diag_indices_from(hessian)] += total * ridge + penalty
            lower = linalg.cholesky(hessian, lower=True, overwrite_a=True, check_finite=False)
            self._factors = {key: lower}
        return self._factors[key]


def top_up(hessian: Floats, sizes: list[int]) -> None:
    """Raise each diagonal block of a sample's hessian to at least the identity, which is exact.

    Otherwise a cell that the sample lacks would seem to have no rows.
    """
    for first, stop in pairwise(np.cumsum([0, *sizes])):
        own = slice(first, stop)
        shortfalls, directions = np.linalg.eigh(np.eye(stop - first) - hessian[own, own])
        hessian[own, own] += directions * shortfalls.clip(0) @ directions.T
