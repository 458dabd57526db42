"""Tests products of columns against a response: pairs, triples, and columns within regions.

There are three steps, each on fewer products than the one before:

1. `partner_search` finds each column's best partner, on as many rows as can be afforded.
2. The products that look promising are measured again, on more rows.
3. Those that still stand out get saddlepoint tails, once as if the response were shuffled and once
   as if the column were. They must stand out both times.
"""

from typing import NamedTuple

import numpy as np

from gpusel._backend.containers import row_means, to_host
from gpusel._screens.partner_search import Search, SpacedRows, best_partners, variances_of_sums
from gpusel._screens.response import Response, ValueHistograms, value_histograms
from gpusel._screens.rows import RowBlock, Rows
from gpusel._screens.shapes import Shapes
from gpusel._screens.tails import chi_squared_tails, distributions_of
from gpusel._types import Array, Floats, Ints, Mask

# Budgets of time, which cost power. They are judgements, guarded by `benchmarks.quality`.
_MAX_SEARCHED_OUTPUTS = 4
_MAX_MEASURED_ROWS = 2**17  # Unless the search itself had more.
_EXPECTED_NOISE_MEASURED = 8  # The columns that look promising by chance, if more rows follow.

# The cells of each matrix in a batch of measured products. It bounds memory.
_BLOCK_CELLS = 2**20


def product_p_values(
    shapes: Shapes,
    search: Search,
    response: Response,
    *,
    searched: Rows,
    rows: Rows,
    spans: Floats,
    bounds: Floats,
) -> Floats:
    """Return each usable column's p-value for its best product with a partner in `search`.

    The p-value allows, by Bonferroni, for every shape, partner and output that was tried. The
    partners are sought on the `searched` rows, and the best ones are measured on `rows`.

    `spans` and `bounds` have an entry for each usable column. A span is the number of its rows that
    count as one at worst, and divides its statistic. A column is given 1 unless its p-value by the
    normal approximation is below its bound, so a bound of 0 leaves it out.
    """
    p_values = np.ones(shapes.n_columns)
    # In a symmetric search, a column that needs no p-value may still find another's product.
    is_tested = (bounds > 0) | search.symmetric
    tested = shapes.numbers(search.kinds, np.flatnonzero(is_tested))
    if not (len(tested) and len(response.distributions) and len(search.partners)):
        return p_values
    terms = SpacedRows(response.terms, min(len(response.distributions), _MAX_SEARCHED_OUTPUTS))
    n_tried = len(search.kinds) * len(search.partners) * terms.n_outputs

    def adjusted_p_values(statistics: Floats, columns: Ints) -> Floats:
        return n_tried * chi_squared_tails(np.ones(len(columns)), statistics / spans[columns])

    candidates = best_partners(searched, shapes, tested, search, terms)
    columns = shapes.columns_of(candidates.factors[:, 0])
    n_by_chance = _EXPECTED_NOISE_MEASURED if search.max_rows < rows.n_rows else 1
    thresholds = np.maximum(bounds[columns], n_by_chance / shapes.n_columns)
    looks_promising = adjusted_p_values(candidates.statistics, columns) < thresholds
    promising = np.flatnonzero(looks_promising & (bounds[columns] > 0))

    spaced = terms.at_most(max(search.max_rows, _MAX_MEASURED_ROWS), rows)
    width = max(1, _BLOCK_CELLS * spaced.step // rows.n_rows)
    for first in range(0, len(promising), width):
        batch = promising[first : first + width]
        products = _Products(shapes, candidates.factors[batch], candidates.outputs[batch], spaced)
        sums, sums_of_squares, n_rows = rows.add_up(products.sums)
        statistics = sums**2 / variances_of_sums(n_rows, sums_of_squares)
        stands_out = adjusted_p_values(statistics, columns[batch]) < bounds[columns[batch]]
        if stands_out.any():
            chosen = products.select(stands_out)
            in_tails = _saddlepoint_statistics(rows, chosen, sums[stands_out], response)
            statistics = np.minimum(statistics[stands_out], in_tails)
            their_columns = columns[batch[stands_out]]
            np.minimum.at(p_values, their_columns, adjusted_p_values(statistics, their_columns))
    return p_values


class _Products(NamedTuple):
    """Some products of three shapes, each to be summed against one output of the response."""

    shapes: Shapes
    factors: Ints  # Products x 3 shapes, with the tested one first.
    outputs: Ints
    spaced: SpacedRows

    def select(self, chosen: Mask) -> "_Products":
        return self._replace(factors=self.factors[chosen], outputs=self.outputs[chosen])

    def sums(self, block: RowBlock) -> tuple[Floats, Floats, int]:
        """Return a block's sums, the sums of their squared terms, and its number of rows."""
        _, products, _, terms = self._values(block)
        summands = products * terms
        sums_of_squares = (summands * summands).sum(axis=1)
        return to_host(summands.sum(axis=1)), to_host(sums_of_squares), summands.shape[1]

    def histograms(self, block: RowBlock) -> list[ValueHistograms]:
        """Return those of all products, then of partners times terms, then of tested shapes."""
        backend = block.table.backend
        tested, products, partners, terms = self._values(block)
        values = backend.xp.concatenate([products, partners * terms, tested])
        return [value_histograms(values, backend)]

    def _values(self, block: RowBlock) -> tuple[Array, Array, Array, Array]:
        """Return the tested shapes, products, partners and terms, each as products x rows."""
        table = block.table
        rows, terms = block.value_of(self.spaced)
        tested, second, third = (self.shapes.values(each, table, rows) for each in self.factors.T)
        products, partners = _centred_products(tested, second, third)
        return tested, products, partners, terms[table.backend.asarray(self.outputs, np.int32)]


def _saddlepoint_statistics(
    rows: Rows, products: _Products, sums: Floats, response: Response
) -> Floats:
    """Return the statistics of the products' `sums`, by the heavier of two tails.

    For one tail, the product is fixed and the response is drawn at random. That holds if all the
    columns are noise. For the other, the partner and the response are fixed and the tested shape is
    drawn at random. That holds also if the partner is related to the response.
    """
    levels, counts = ValueHistograms.pooled(rows.add_up(products.histograms))
    of_products, of_partner_terms, of_tested = map(
        ValueHistograms, np.split(levels, 3), np.split(counts, 3)
    )

    of_shapes = distributions_of(*of_tested)
    statistics = np.empty(len(sums))
    for place, total in enumerate(sums.tolist()):
        of_output = response.distributions[products.outputs[place]]
        statistics[place] = min(
            of_products.statistic(place, of_output, total),
            of_partner_terms.statistic(place, of_shapes[place], total),
        )
    return statistics


def _centred_products(tested: Array, second: Array, third: Array) -> tuple[Array, Array]:
    """Return the product of all three factors, and that of the last two, which is the partner.

    All are products x rows. If two factors are correlated, their product has a mean, and the whole
    would stand in for the remaining factor. So that factor's part is taken off.
    """
    partners = second * third
    partners -= row_means(partners)
    products = tested * partners
    products -= row_means(tested * second) * third
    products -= row_means(tested * third) * second
    return products, partners
