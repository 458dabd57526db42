"""The statistic of what one member of a set adds to the others, from the set's table.

The null hypothesis is that, within each joint cell of its partners, the response does not depend on
the member. So a noise column gains nothing from a real pair beside it, nor from its correlation
with a partner.

The numeric members' positions are multiplied, and the categories divide the rows into *strata*.
Each stratum gives one sum of the product times the response, and their statistics add up.
"""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from gpusel._screens.histograms import FIRST_OUTPUT, N_ROWS, VARIANCES, WEIGHTS
from gpusel._screens.interactions.cells import JointCells
from gpusel._screens.tails import (
    MAX_NORMAL_STATISTIC,
    TINY,
    Distribution,
    chi_squared_tails,
    linear_statistic,
)
from gpusel._types import Floats, Ints, Mask


class Strata:
    """The sums that test one `member` of some sets, which all have equally many categories.

    `tables` is sets x vectors x the table's shape. The vectors are those of a histogram, with the
    response's sums and the sums of its squares as the outputs.
    """

    def __init__(self, cells: JointCells, tables: Floats, member: int) -> None:
        def of_partners(by_cell: Floats) -> Floats:
            return by_cell.sum(axis=1 + member, keepdims=True)

        shares = tables[:, WEIGHTS] / (of_partners(tables[:, WEIGHTS]) + TINY)
        sums = tables[:, FIRST_OUTPUT]
        excess = sums - shares * of_partners(sums)

        # A cell counts for more draws where the response varies more among its partners' rows, as
        # where they hold a rare class. It never counts for fewer than it has, or one event in a
        # cell of one row would seem impossible.
        counts = np.maximum(tables[:, N_ROWS], tables[:, VARIANCES])
        ratios = of_partners(tables[:, FIRST_OUTPUT + 1]) / (of_partners(counts) + TINY)
        counts *= np.maximum(ratios, 1)

        factors = (cells.along(each, cells.positions[:, each]) for each in range(cells.order))
        scores = reduce(np.multiply, factors)
        n_categories = cells.n_categories[0]
        if member >= n_categories:
            scores = scores - of_partners(shares * scores)

        shape = (len(cells), math.prod(cells.table_shape[:n_categories]), -1)
        self._scores = scores.reshape(shape)
        self._counts = counts.reshape(shape)
        self._totals = (scores * excess).reshape(shape).sum(axis=2)
        squares = self._scores**2 * self._counts
        variances = squares.sum(axis=2) + TINY
        self._statistics = self._totals**2 / variances

        # A category's own strata are centred together, which takes some freedom from each.
        if member < n_categories:
            squares = squares * (1 - shares.reshape(shape))
        self._degrees_of_freedom = (squares.sum(axis=2) / variances).sum(axis=1)

    def p_values(self, spans: Floats | float) -> Floats:
        """Return each set's p-value by the normal approximation."""
        return chi_squared_tails(self._degrees_of_freedom, self._statistics.sum(axis=1) / spans)

    def exact_p_value(self, place: int, drawn: Distribution, span: float) -> float:
        """Return one set's p-value, with the saddlepoint's tail wherever that is the heavier."""
        statistics = self._statistics[place].copy()
        for stratum in np.flatnonzero(statistics > MAX_NORMAL_STATISTIC):
            scores = np.ascontiguousarray(self._scores[place, stratum])
            counts = np.ascontiguousarray(self._counts[place, stratum])
            in_tail = linear_statistic(drawn, self._totals[place, stratum], scores, counts)
            statistics[stratum] = min(statistics[stratum], in_tail)
        total = statistics.sum(keepdims=True) / span
        return float(chi_squared_tails(self._degrees_of_freedom[place, None], total)[0])


def strata_of_members(
    cells: JointCells, tables: Floats, is_wanted: Mask
) -> Iterator[tuple[Ints, int, Strata]]:
    """Yield the places of some sets, one of their members, and its `Strata`.

    Together they cover each member that `is_wanted`, which is sets x members.
    """
    for n_categories in np.unique(cells.n_categories):
        for member in range(cells.order):
            places = np.flatnonzero((cells.n_categories == n_categories) & is_wanted[:, member])
            if len(places):
                yield places, member, Strata(cells.take(places), tables[places], member)
