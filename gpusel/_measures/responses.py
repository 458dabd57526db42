"""The target as a few vectors, from whose sums by bin Somers' D follows for any order of the bins.

Somers' D is the mean of ``sign(x' - x) * sign(y' - y)`` over the pairs of rows that differ in y.
The second sign is written as a sum of products of polynomials in the ranks of y and y'. So D needs
only each bin's sum of each polynomial. That is exact for a target of up to four values.
"""

from typing import NamedTuple

import numpy as np

from gpusel._screens.tails import TINY
from gpusel._target.target import Target
from gpusel._trial.samples import HostSample
from gpusel._types import Floats

# With the constant, these polynomials fill the four lanes of one pass over the codes.
# docs/methods/periods.md has the error that this leaves for a continuous target.
_DEGREE_FOR_QUANTITIES = 3


class Responses(NamedTuple):
    """The outputs of a target in some rows. In one that does not vary, the terms are all 0.

    Attributes
    ----------
    terms : array of outputs x (1 + degree) x rows
        Each row's share of the weight, times each polynomial. The constant comes first. The next
        is the *excess*: for two classes, the row's share of its class, negative for the first.
    kernel : array of outputs x (1 + degree) x (1 + degree)
        The coefficients of the products, divided by the share of the pairs that differ.
    centring : array of outputs
        Times the square of a gini, this is the part of its variance that the link explains.
    """

    terms: Floats
    kernel: Floats
    centring: Floats

    @property
    def excess(self) -> Floats:
        """Outputs x rows. A gini is about the sum of this times the rows' ranks, from -1 to 1."""
        return self.terms[:, 1]

    @property
    def information(self) -> Floats:
        """For each output, what its rows are worth. For a rare class, it is about their number."""
        squares = (self.excess**2).sum(axis=1)
        return 1 / np.where(squares > 0, squares, np.inf)


def responses_of(target: Target, rows: HostSample) -> Responses:
    """Return the responses in these rows, which are compared only with one another."""
    outputs = target.expected_in(rows.indices).T
    if target.exposure is not None:
        by_output = [_of_rates(outputs[0], rows.weights * rows.take(target.exposure))]
    else:
        degree = 1 if target.classes else _DEGREE_FOR_QUANTITIES
        weights = rows.weights * ~target.gaps_in(rows.indices).T
        by_output = [_of_ranks(*output, degree) for output in zip(outputs, weights, strict=True)]
    return Responses(*map(np.array, zip(*by_output, strict=True)))


def _of_ranks(values: Floats, weights: Floats, degree: int) -> tuple[Floats, Floats, float]:
    """Return the fields of `Responses` for one output that has an order."""
    shares = weights / (weights.sum() or 1)
    level_of_row = values.astype(np.intp)
    if values.dtype != bool:
        level_of_row = np.unique(values, return_inverse=True)[1]
    level_shares = np.bincount(level_of_row, shares)
    polynomials = _rank_polynomials(level_shares, degree)

    by_level = polynomials * level_shares
    below = by_level.cumsum(axis=1) - by_level
    kernel = below @ by_level.T
    kernel = (kernel - kernel.T) / max(1 - float(level_shares @ level_shares), TINY)

    # The first polynomial is scaled so that its term is the excess, and the kernel makes up for it.
    scales = np.ones(1 + degree)
    scales[1] = 2 * kernel[0, 1] or 1
    terms = (polynomials * scales[:, None])[:, level_of_row] * shares
    centring = ((shares * polynomials[1, level_of_row] ** 2) ** 2).sum()
    return terms, kernel / scales / scales[:, None], centring


def _rank_polynomials(level_shares: Floats, degree: int) -> Floats:
    """Return orthonormal polynomials of the levels' ranks. Those that too few levels bar are 0."""
    ranks = level_shares.cumsum() - level_shares / 2
    polynomials = np.zeros((1 + degree, len(ranks)))
    polynomials[0] = 1
    for power in range(1, min(1 + degree, int(np.count_nonzero(level_shares)))):
        lower = polynomials[:power]
        polynomial = ranks * lower[-1]
        polynomial -= lower @ (polynomial * level_shares) @ lower
        polynomials[power] = polynomial / (polynomial**2 @ level_shares) ** 0.5
    return polynomials


def _of_rates(rates: Floats, exposure: Floats) -> tuple[Floats, Floats, float]:
    """Return the fields of `Responses` for counts or survival: events are set against exposure."""
    events = rates * exposure
    exposure_shares = exposure / exposure.sum()
    event_shares = events / events.sum() if events.any() else exposure_shares
    terms = np.array([exposure_shares, event_shares - exposure_shares])
    return terms, np.array([[0, 0.5], [-0.5, 0]]), float(event_shares @ event_shares)
