"""Finds each column's best partner in an interaction, by matrix products.

A partner is one shape, or the product of two. The statistic of a tested shape, a partner and an
output of the response is the squared sum over rows of their product, over that sum's variance. It
is roughly chi-squared, which is enough to rank the partners. `products` gives the p-values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpusel._backend.containers import array_module, to_host
from gpusel._screens.response import Scores
from gpusel._screens.rows import RowBlock, Rows, total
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
# The pieces of rows are dealt into shares, which may run side by side.
_MIN_SHARES = 2
_MAX_SHARES = 8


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


@dataclass(frozen=True, eq=False)
class SpacedRows:
    """Gives one of every `step` rows of a block, with the first `n_outputs` of the `terms` on them.

    The rows are numbers in the table, and the terms are outputs x rows.
    """

    terms: Scores
    n_outputs: int
    step: int = 1

    def at_most(self, max_rows: int, rows: Rows) -> "SpacedRows":
        """Return the spacing that leaves about `max_rows` of these `rows`, or all if fewer."""
        return replace(self, step=math.ceil(rows.n_rows / max_rows))

    def __call__(self, block: RowBlock) -> tuple[Array, Array]:
        xp = block.table.backend.xp
        terms = block.value_of(self.terms)[: self.n_outputs, :: self.step]
        return xp.ascontiguousarray(block.indices[:: self.step]), xp.ascontiguousarray(terms)


def best_partners(
    rows: Rows, shapes: Shapes, tested: Ints, search: Search, terms: SpacedRows
) -> Candidates:
    """Return the product with the largest statistic for each of the `tested` shapes.

    A symmetric search meets most pairs in only one order, so it returns each product twice: once as
    a candidate of either shape.
    """
    spaced = terms.at_most(search.max_rows, rows)
    grid = _ProductGrid(shapes, len(tested), search, spaced, math.ceil(rows.n_rows / spaced.step))
    width = max(_BLOCK_CELLS // len(search.partners), _MIN_BLOCK_SHAPES)
    largest = np.zeros((terms.n_outputs, len(tested)))
    partners = np.zeros((terms.n_outputs, len(tested)), int)
    for output in range(terms.n_outputs):
        for first in range(0, len(tested), width):
            block = slice(first, first + width)
            first_partner = first if search.symmetric else 0
            largest[output, block], partners[output, block] = grid.maxima(
                rows, tested[block], output, first_partner
            )

    outputs = largest.argmax(axis=0)
    statistics = largest.max(axis=0)
    best = partners[outputs, np.arange(len(tested))]
    factors = np.column_stack([tested, search.partners[best]])
    if not search.symmetric:
        return Candidates(factors, outputs, statistics)

    mirrored = factors[:, [1, 0, 2]]
    return Candidates(np.vstack([factors, mirrored]), np.tile(outputs, 2), np.tile(statistics, 2))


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

    def __init__(
        self, shapes: Shapes, n_tested: int, search: Search, spaced: SpacedRows, n_rows: int
    ) -> None:
        self._shapes = shapes
        self._partners = search.partners
        self._spaced = spaced

        n_partners = len(search.partners)
        n_products = n_tested * n_partners * n_rows
        self._has_own_variances = n_products <= _MAX_PRODUCTS_WITH_OWN_VARIANCES
        if search.symmetric:
            self._height = n_rows
        else:
            affordable = _BLOCK_CELLS // max(n_partners, n_tested)
            self._height = max(min(affordable, math.ceil(n_rows / _MIN_SHARES)), _MIN_BLOCK_ROWS)

        # For each factor of each partner: which partner that is, and the factor's column.
        is_factor = search.partners != CONSTANT
        self._factor_partners = np.nonzero(is_factor)[0]
        self._factor_columns = shapes.columns_of(search.partners[is_factor])

        # The last result of `_partner_terms`. If one piece holds all rows, all shapes share it.
        self._last_partner_terms: dict[tuple[RowBlock, int, int], tuple[Array, Array]] = {}

    def maxima(
        self, rows: Rows, tested: Ints, output: int, first_partner: int
    ) -> tuple[Floats, Ints]:
        """Return each tested shape's largest statistic, and the index of the partner that gives it.

        Partners before `first_partner` are not tried.
        """
        of_block = partial(self._sums_of_block, tested, output, first_partner)
        statistics, sums_of_squares, n_rows = rows.add_up(of_block)
        statistics *= statistics
        statistics /= variances_of_sums(n_rows, sums_of_squares)
        self._clear_own_columns(statistics, tested, first_partner)
        return to_host(statistics.max(axis=1)), to_host(statistics.argmax(axis=1)) + first_partner

    def _sums_of_block(
        self, tested: Ints, output: int, first_partner: int, block: RowBlock
    ) -> tuple[Array, Array, int]:
        """Return a block's sums of products, the sums of their squares, and its number of rows.

        The sums are tested shapes x the partners from `first_partner` on.
        """
        indices, _ = block.value_of(self._spaced)

        def sums_of_piece(first_row: int) -> tuple[Array, Array, int]:
            partner_terms, partner_squares = self._partner_terms(block, first_row, output)
            piece = indices[first_row : first_row + self._height]
            values = self._shapes.values(tested, block.table, piece)
            sums_of_squares = partner_squares[first_partner:]
            if self._has_own_variances:
                sums_of_squares = (values * values) @ sums_of_squares.T
            return values @ partner_terms[first_partner:].T, sums_of_squares, len(piece)

        first_rows = range(0, len(indices), self._height)
        shares = [first_rows[share::_MAX_SHARES] for share in range(_MAX_SHARES)]

        def sums_of_share(share: range) -> tuple[Array, Array, int]:
            return total(map(sums_of_piece, share))

        return total(block.table.backend.side_by_side(sums_of_share, list(filter(len, shares))))

    def _partner_terms(self, block: RowBlock, first_row: int, output: int) -> tuple[Array, Array]:
        """Return each partner times one output, as partners x a piece of the rows, and its squares.

        Where a partner's sums share one variance, its squares are already added up over the rows.
        """
        key = (block, first_row, output)
        known = self._last_partner_terms.get(key)
        if known is not None:
            return known

        indices, response = block.value_of(self._spaced)
        piece = slice(first_row, first_row + self._height)
        terms = self._shapes.products(self._partners, block.table, indices[piece])
        terms *= response[output, piece]
        squares = terms * terms
        if not self._has_own_variances:
            squares = squares.sum(axis=1)
        self._last_partner_terms = {key: (terms, squares)}
        return terms, squares

    def _clear_own_columns(self, statistics: Array, tested: Ints, first_partner: int) -> None:
        """Set a statistic to 0 where its partner holds a shape of the tested column itself."""
        columns = self._shapes.columns_of(tested)
        in_block = np.isin(self._factor_columns, columns) & (self._factor_partners >= first_partner)
        shapes, factors = np.nonzero(columns[:, None] == self._factor_columns[in_block])
        partners = self._factor_partners[in_block][factors] - first_partner

        xp = array_module(statistics)
        statistics[xp.asarray(shapes), xp.asarray(partners)] = 0
