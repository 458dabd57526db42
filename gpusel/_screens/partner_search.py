"""Finds each column's best partner in an interaction, by matrix products.

A partner is one shape, or the product of two. The statistic of a tested shape, a partner and an
output of the response is the squared sum over rows of their product, over that sum's variance. It
is roughly chi-squared, which is enough to rank the partners. `products` gives the p-values.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpusel._backend.containers import array_module, to_host
from gpusel._screens.histograms import ColumnTests
from gpusel._screens.shapes import CONSTANT, ShapeKind, Shapes
from gpusel._types import Array, Floats, Ints

# A budget of time. Up to this many multiplications, a second matrix product gives each sum a
# variance of its own. Beyond it, all sums with the same partner share one.
_MAX_PRODUCTS_WITH_OWN_VARIANCES = 2**30

# The size of the blocks that are multiplied. These bound memory, and change results only by
# rounding, except that in a symmetric search they decide which mirror images are skipped.
_BLOCK_CELLS = 2**22
_MIN_BLOCK_SHAPES = 128
_MIN_BLOCK_ROWS = 256


class Search(NamedTuple):
    """Which products to try: each column's shapes of some kinds, times each of some partners."""

    kinds: Sequence[ShapeKind]
    partners: Ints  # Partners x 2 shapes, which are multiplied. The second may be CONSTANT.
    max_rows: int
    # The partners are the tested shapes themselves, in order, so half of the products will do.
    symmetric: bool = False


class Candidates(NamedTuple):
    """Products of shapes that may be related to the response."""

    factors: Ints  # Candidates x 3 shapes: the tested one, and the two of its partner.
    outputs: Ints  # The output of the response that each one fits best.
    statistics: Floats


def best_partners(shapes: Shapes, tested: Ints, search: Search, terms: Array) -> Candidates:
    """Return the product with the largest statistic for each of the `tested` shapes.

    `terms` is the response, as outputs x tested rows. A symmetric search meets most pairs in only
    one order, so it returns each product twice: once as a candidate of either shape.
    """
    grid = _ProductGrid(shapes, tested, search, terms)
    width = max(_BLOCK_CELLS // len(search.partners), _MIN_BLOCK_SHAPES)
    largest = np.zeros((len(terms), len(tested)))
    partners = np.zeros((len(terms), len(tested)), int)
    for output in range(len(terms)):
        for first in range(0, len(tested), width):
            block = slice(first, first + width)
            first_partner = first if search.symmetric else 0
            largest[output, block], partners[output, block] = grid.maxima(
                tested[block], output, first_partner
            )

    outputs = largest.argmax(axis=0)
    statistics = largest.max(axis=0)
    best = partners[outputs, np.arange(len(tested))]
    factors = np.column_stack([tested, search.partners[best]])
    if not search.symmetric:
        return Candidates(factors, outputs, statistics)

    mirrored = factors[:, [1, 0, 2]]
    return Candidates(np.vstack([factors, mirrored]), np.tile(outputs, 2), np.tile(statistics, 2))


def thin_rows(tests: ColumnTests, terms: Array, max_rows: int) -> tuple[Array, Array]:
    """Return at most `max_rows` evenly spaced tested rows, and `terms` on those rows.

    The rows are numbers in the table. `terms` is outputs x tested rows.
    """
    xp = tests.backend.xp
    step = math.ceil(tests.n_rows / max_rows)
    return xp.ascontiguousarray(tests.indices[::step]), xp.ascontiguousarray(terms[:, ::step])


def variances_of_sums(n_rows: int, sums_of_squares: Array) -> Array:
    """Return the null variances of sums of `n_rows` products, given the sums of their squares.

    With independent factors, the variance is `n_rows`. The sum of squares also holds where the
    response's spread follows a column, so it is taken where it is larger. Where it is smaller, the
    variance goes only a third of the way down to it, which is a judgement.
    """
    shrunk = (2 * n_rows + sums_of_squares) * (1 / 3)  # A division would be one more CuPy kernel.
    return array_module(sums_of_squares).maximum(shrunk, sums_of_squares)


class _ProductGrid:
    """The statistics of tested shapes x partners, which are worked out one block at a time."""

    def __init__(self, shapes: Shapes, tested: Ints, search: Search, terms: Array) -> None:
        self._shapes = shapes
        self._partners = search.partners
        self._rows, self._terms = thin_rows(shapes.tests, terms, search.max_rows)

        n_partners = len(search.partners)
        n_products = len(tested) * n_partners * len(self._rows)
        self._has_own_variances = n_products <= _MAX_PRODUCTS_WITH_OWN_VARIANCES
        if search.symmetric:
            self._height = len(self._rows)
        else:
            self._height = max(_BLOCK_CELLS // max(n_partners, len(tested)), _MIN_BLOCK_ROWS)

        # For each factor of each partner: which partner that is, and the factor's column.
        is_factor = search.partners != CONSTANT
        self._factor_partners = np.nonzero(is_factor)[0]
        self._factor_columns = shapes.columns_of(search.partners[is_factor])

        # The last result of `_partner_terms`. If one block holds all rows, all shapes share it.
        self._last_partner_terms: dict[tuple[int, int], tuple[Array, Array]] = {}

    def maxima(self, tested: Ints, output: int, first_partner: int) -> tuple[Floats, Ints]:
        """Return each tested shape's largest statistic, and the index of the partner that gives it.

        Partners before `first_partner` are not tried.
        """
        statistics = self._statistics(tested, output, first_partner)
        self._clear_own_columns(statistics, tested, first_partner)
        return to_host(statistics.max(axis=1)), to_host(statistics.argmax(axis=1)) + first_partner

    def _statistics(self, tested: Ints, output: int, first_partner: int) -> Array:
        """Return tested shapes x the partners from `first_partner` on, on the device."""
        sums: Array = 0
        sums_of_squares: Array = 0
        for first_row in range(0, len(self._rows), self._height):
            partner_terms, partner_squares = self._partner_terms(first_row, output)
            partner_terms = partner_terms[first_partner:]
            partner_squares = partner_squares[first_partner:]
            values = self._shapes.values(tested, self._rows[first_row : first_row + self._height])

            # Adding the first block to 0 would copy it.
            sums = values @ partner_terms.T + sums if first_row else values @ partner_terms.T
            if self._has_own_variances:
                sums_of_squares = sums_of_squares + (values * values) @ partner_squares.T
            else:
                sums_of_squares = sums_of_squares + partner_squares

        sums *= sums
        sums /= variances_of_sums(len(self._rows), sums_of_squares)
        return sums

    def _partner_terms(self, first_row: int, output: int) -> tuple[Array, Array]:
        """Return each partner times one output, as partners x a block of rows, and its squares.

        Where a partner's sums share one variance, its squares are already added up over the rows.
        """
        key = (first_row, output)
        if key not in self._last_partner_terms:
            block = slice(first_row, first_row + self._height)
            terms = self._shapes.products(self._partners, self._rows[block])
            terms *= self._terms[output, block]
            squares = terms * terms
            if not self._has_own_variances:
                squares = squares.sum(axis=1)
            self._last_partner_terms = {key: (terms, squares)}
        return self._last_partner_terms[key]

    def _clear_own_columns(self, statistics: Array, tested: Ints, first_partner: int) -> None:
        """Set a statistic to 0 where its partner holds a shape of the tested column itself."""
        columns = self._shapes.columns_of(tested)
        in_block = np.isin(self._factor_columns, columns) & (self._factor_partners >= first_partner)
        shapes, factors = np.nonzero(columns[:, None] == self._factor_columns[in_block])
        partners = self._factor_partners[in_block][factors] - first_partner

        backend = self._shapes.tests.backend
        statistics[backend.asarray(shapes), backend.asarray(partners)] = 0
