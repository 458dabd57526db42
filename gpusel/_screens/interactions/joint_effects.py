"""The terms by which a set acts beyond its parts, with their scores."""

from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg

from gpusel._backend.base import N_CODES
from gpusel._screens.interactions.cells import JointCells
from gpusel._screens.interactions.factors import Factor
from gpusel._screens.interactions.strata import strata_of_members
from gpusel._screens.tails import TINY
from gpusel._types import Floats

# The vectors of a set's table, as `Fitted.moments` gives them.
_RESIDUALS, _HESSIANS, _SQUARED_RESIDUALS, _VARIANCES = range(4)

# In a pair, a number takes part with polynomials of its position up to this degree. It is a
# judgement: what a listed pair's terms miss could be put down to its near-copies.
_DEGREE_IN_PAIRS = 3

# A term is dropped if the set's parts leave less than this share of it. It then rests on few rows.
_MIN_SHARE_LEFT = 0.01


class JointEffect(NamedTuple):
    """One set's terms, which are orthonormal, and orthogonal to any function of a smaller set.

    Attributes
    ----------
    factor : Factor
    n_plain : int
        The first so many terms are the plain product of the numbers, in each of the strata.
    scores : array of shape (n_terms,)
        Each term's sum with the residuals.
    variances : array of shape (n_terms,)
        Those of the scores: as the model expects them, or as the residuals show if that is more.
    """

    factor: Factor
    n_plain: int
    scores: Floats
    variances: Floats


def weakest_members(cells: JointCells, tables: Floats, dispersion: float, leeway: float) -> Floats:
    """Return each set's largest p-value of a member, with statistics `leeway` times as large."""
    variances = tables[:, _VARIANCES]
    sums = tables[:, _RESIDUALS] / dispersion**0.5
    squares = tables[:, _SQUARED_RESIDUALS] / dispersion
    histograms = np.stack([variances, tables[:, _HESSIANS], variances, sums, squares], axis=1)
    p_values = np.zeros(len(cells))
    everyone = np.ones(cells.members.shape, bool)
    for places, _, strata in strata_of_members(cells, histograms, everyone):
        p_values[places] = np.maximum(p_values[places], strata.p_values(1 / leeway))
    return p_values


def joint_effect(cells: JointCells, table: Floats, dispersion: float) -> JointEffect:
    """Return the joint effect of the one set in `cells`, given its table of the model's moments."""
    table = table.reshape(len(table), -1)
    weights = table[_HESSIANS]
    plain, further = _products(cells, weights)

    # Regress out the cells of each smaller set.
    parts = _parts(cells.table_shape)
    weighted_parts = parts * weights
    gram = weighted_parts @ parts.T
    gram[np.diag_indices_from(gram)] += 1e-9 * weights.sum() + TINY
    solved = linalg.cho_factor(gram, check_finite=False)

    def without_parts(terms: Floats) -> Floats:
        terms = terms / np.sqrt(terms**2 @ weights + TINY)[:, None]
        return terms - linalg.cho_solve(solved, weighted_parts @ terms.T, False, False).T @ parts

    terms = _orthonormal(without_parts(plain), weights)
    n_plain = len(terms)
    if len(further):
        further = without_parts(further)
        further -= (further * weights) @ terms.T @ terms
        terms = np.vstack([terms, _orthonormal(further, weights)])

    squares = terms**2
    variances = np.maximum(
        squares @ table[_SQUARED_RESIDUALS], dispersion * squares @ table[_VARIANCES]
    )
    by_code = np.pad(terms, ((0, 0), (0, N_CODES - len(weights))))
    return JointEffect(Factor(cells, by_code), n_plain, terms @ table[_RESIDUALS], variances)


def _products(cells: JointCells, weights: Floats) -> tuple[Floats, Floats]:
    """Return the plain products, and those with higher powers. Both are terms x cells."""
    degree = _DEGREE_IN_PAIRS if cells.order == 2 else 1
    bases: list[Floats] = []
    is_plain = []
    for member, positions in enumerate(cells.positions[0]):
        others = tuple(axis for axis in range(cells.order) if axis != member)
        sizes = weights.reshape(cells.table_shape).sum(axis=others)
        if member < cells.n_categories[0]:
            basis = np.eye(len(sizes))[sizes > 0]
            is_plain.append(np.ones(len(basis), int))
        else:
            # QR makes the powers orthogonal in turn. The constant is then left out.
            roots = np.sqrt(sizes + TINY)
            n_powers = 1 + min(degree, max(int(np.count_nonzero(sizes)) - 1, 1))
            powers = np.vander(positions, n_powers, increasing=True) * roots[:, None]
            basis = np.linalg.qr(powers)[0].T[1:] / roots * (sizes > 0)
            is_plain.append((np.arange(len(basis)) == 0).astype(int))
        bases.append(basis)
    products = reduce(_kronecker, bases)
    chosen = reduce(np.multiply.outer, is_plain).ravel() > 0
    return products[chosen], products[~chosen]


def _kronecker(first: Floats, second: Floats) -> Floats:
    """Return what `np.kron` does for two matrices, in a tenth of its time for small ones."""
    products = first[:, None, :, None] * second[None, :, None, :]
    return products.reshape(len(first) * len(second), -1)


@cache
def _parts(table_shape: tuple[int, ...]) -> Floats:
    """Return indicators x cells: which cells agree on all members but one."""
    indicators = []
    for left_out in range(len(table_shape)):
        bases: list[Floats] = [np.eye(size) for size in table_shape]
        bases[left_out] = np.ones((1, table_shape[left_out]))
        indicators.append(reduce(_kronecker, bases))
    return np.vstack(indicators)


def _orthonormal(terms: Floats, weights: Floats) -> Floats:
    """Return an orthonormal basis of the terms, which were of length 1 before any was taken off.

    A pivoted Cholesky factor keeps each new term close to an old one, and so in its own stratum.
    """
    gram = (terms * weights) @ terms.T
    if not len(terms) or gram.diagonal().max() <= _MIN_SHARE_LEFT:
        return terms[:0]
    factor, pivots, rank, _ = linalg.lapack.dpstrf(gram, tol=_MIN_SHARE_LEFT, lower=1)
    kept = terms[pivots[:rank] - 1]
    return linalg.solve_triangular(factor[:rank, :rank], kept, lower=True, check_finite=False)
