"""Tests products of columns against a response: pairs, triples, and columns within regions.

There are three steps, each on fewer products than the one before:

1. `partner_search` finds each column's best partner, on as many rows as can be afforded.
2. The products that look promising are measured again, on more rows.
3. Those that still stand out get saddlepoint tails, once as if the response were shuffled and once
   as if the column were. They must stand out both times.
"""

import numpy as np
from scipy import special

from gpusel._backend.containers import row_means, to_host
from gpusel._screens.histograms import Response, ValueHistograms, value_histograms
from gpusel._screens.partner_search import Search, best_partners, thin_rows, variances_of_sums
from gpusel._screens.shapes import Shapes
from gpusel._screens.tails import Distribution
from gpusel._types import Array, Floats, Ints

# Budgets of time, which cost power. They are judgements, guarded by `benchmarks.quality`.
_MAX_SEARCHED_OUTPUTS = 4
_MAX_MEASURED_ROWS = 2**17  # Unless the search itself had more.
_EXPECTED_NOISE_MEASURED = 8  # The columns that look promising by chance.

# The cells of each matrix in a block of measured products. It bounds memory.
_BLOCK_CELLS = 2**20


def product_p_values(
    shapes: Shapes, search: Search, response: Response, spans: Floats, bounds: Floats
) -> Floats:
    """Return each usable column's p-value for its best product with a partner in `search`.

    The p-value allows, by Bonferroni, for every shape, partner and output that was tried.

    `spans` and `bounds` have an entry for each usable column. A span is the number of its rows that
    count as one at worst, and divides its statistic. A column is given 1 unless its p-value by the
    normal approximation is below its bound, so a bound of 0 leaves it out.
    """
    p_values = np.ones(shapes.n_columns)
    # In a symmetric search, a column that needs no p-value may still find another's product.
    is_tested = (bounds > 0) | search.symmetric
    tested = shapes.numbers(search.kinds, np.flatnonzero(is_tested))
    terms = response.terms[:_MAX_SEARCHED_OUTPUTS]
    if not (len(tested) and len(terms) and len(search.partners)):
        return p_values
    n_tried = len(search.kinds) * len(search.partners) * len(terms)

    def adjusted_p_values(statistics: Floats, columns: Ints) -> Floats:
        return n_tried * special.chdtrc(1, statistics / spans[columns])

    candidates = best_partners(shapes, tested, search, terms)
    columns = shapes.columns_of(candidates.factors[:, 0])
    thresholds = np.maximum(bounds[columns], _EXPECTED_NOISE_MEASURED / shapes.n_columns)
    looks_promising = adjusted_p_values(candidates.statistics, columns) < thresholds
    promising = np.flatnonzero(looks_promising & (bounds[columns] > 0))

    rows, terms = thin_rows(shapes.tests, terms, max(search.max_rows, _MAX_MEASURED_ROWS))
    width = max(1, _BLOCK_CELLS // len(rows))
    for first in range(0, len(promising), width):
        block = promising[first : first + width]
        measured = _MeasuredProducts(
            shapes, candidates.factors[block], candidates.outputs[block], rows, terms
        )
        stands_out = adjusted_p_values(measured.statistics, columns[block]) < bounds[columns[block]]
        if stands_out.any():
            statistics = measured.saddlepoint_statistics(np.flatnonzero(stands_out), response)
            their_columns = columns[block[stands_out]]
            np.minimum.at(p_values, their_columns, adjusted_p_values(statistics, their_columns))
        del measured  # So that two blocks are never held at once.
    return p_values


class _MeasuredProducts:
    """Some products of three shapes, each summed against one output of the response.

    `factors` is products x 3 shapes, with the tested one first, and `outputs` names each product's
    output. `terms` is the response on `rows`, as outputs x rows.

    Attributes
    ----------
    statistics : array of shape (n_products,)
        Each sum's chi-squared statistic, by the normal approximation.
    """

    def __init__(
        self, shapes: Shapes, factors: Ints, outputs: Ints, rows: Array, terms: Array
    ) -> None:
        self._backend = shapes.tests.backend
        self._outputs = outputs

        # All of these are products x rows.
        tested, second, third = (shapes.values(numbers, rows) for numbers in factors.T)
        self._tested = tested
        self._products, self._partners = _centred_products(tested, second, third)
        self._terms = terms[self._backend.asarray(outputs)]
        summands = self._products * self._terms

        self._sums = to_host(summands.sum(axis=1))
        sums_of_squares = to_host((summands * summands).sum(axis=1))
        self.statistics = self._sums**2 / variances_of_sums(len(rows), sums_of_squares)

    def saddlepoint_statistics(self, chosen: Ints, response: Response) -> Floats:
        """Return the statistics of the `chosen` products, lowered to what two tails allow.

        For one tail, the product is fixed and the response is drawn at random. That holds if all
        the columns are noise. For the other, the partner and the response are fixed and the tested
        shape is drawn at random. That holds also if the partner is related to the response.
        """
        backend = self._backend
        on_device = backend.asarray(chosen)
        of_products = value_histograms(self._products[on_device], backend)
        of_partner_terms = value_histograms((self._partners * self._terms)[on_device], backend)
        of_tested = value_histograms(self._tested[on_device], backend)

        statistics = self.statistics[chosen]
        for place, product in enumerate(chosen):
            total = float(self._sums[product])
            of_output = response.distributions[self._outputs[product]]
            of_shape = Distribution(of_tested.levels[place], of_tested.counts[place])
            statistics[place] = min(
                statistics[place],
                _statistic_of_sum(total, drawn=of_output, fixed=of_products, place=place),
                _statistic_of_sum(total, drawn=of_shape, fixed=of_partner_terms, place=place),
            )
        return statistics


def _statistic_of_sum(
    total: float, drawn: Distribution, fixed: ValueHistograms, place: int
) -> float:
    """Return the statistic of a sum of random draws times the values in one `fixed` histogram."""
    scores = fixed.levels[place, None]
    counts = fixed.counts[place, None]
    return drawn.linear_statistics(np.array([total]), scores, counts)[0]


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
