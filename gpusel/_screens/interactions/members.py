"""Tests whether each member of a set adds to the others.

The null hypothesis is that, within each joint cell of its partners, the response does not depend on
the member. So a noise column gains nothing from a real pair beside it, nor from its correlation
with a partner.

The numeric members' positions are multiplied, and the categories divide the rows into *strata*.
Each stratum gives one sum of the product times the response, and their statistics add up.
"""

import math
from functools import partial, reduce

import numpy as np

from gpusel._screens.histograms import FIRST_OUTPUT, N_ROWS, VARIANCES, WEIGHTS, histograms_of
from gpusel._screens.interactions.cells import JointCells
from gpusel._screens.interactions.shapes import Shapes
from gpusel._screens.response import Response, Scores
from gpusel._screens.rows import RowBlock, Rows
from gpusel._screens.tails import MAX_NORMAL_STATISTIC, TINY, chi_squared_tails, linear_statistic
from gpusel._types import Floats, Ints

# The part of the level that goes to sets with strong columns, beside their even part. It is a
# judgement: columns that matter alone are the likeliest to matter together.
_SHARE_OF_STRONG = 0.25


def column_priors(n_columns: int, strong: Ints) -> Floats:
    """Return each column's part of the level, as a member of sets. The parts add up to 1."""
    priors = np.full(n_columns, 1 / n_columns)
    if len(strong):
        priors *= 1 - _SHARE_OF_STRONG
        priors[strong] += _SHARE_OF_STRONG / len(strong)
    return priors


def member_p_values(
    rows: Rows,
    shapes: Shapes,
    sets: Ints,
    response: Response,
    output: int,
    *,
    priors: Floats,
    spans: Floats,
    bounds: Floats,
) -> Floats:
    """Return each column's p-value for the best of these sets of shapes that it is in.

    It allows for all sets of that order that the column could be in, whichever were searched, by
    Bonferroni's rule with the partners' `priors` as weights.

    `priors`, `spans` and `bounds` have an entry for each column. A span is the number of its rows
    that count as one at worst, and divides its statistic. A column is given 1 unless its p-value by
    the normal approximation is below its bound.
    """
    p_values = np.ones(len(bounds))
    if not len(sets):
        return p_values
    cells = JointCells.of(shapes, sets)
    sums = rows.add_up(partial(_sums_of_block, cells, response.terms, output))
    by_cell = sums.reshape(*sums.shape[:2], -1)
    tables = histograms_of(by_cell[:, :2], by_cell[:, 2:]).reshape(len(sets), -1, *sums.shape[2:])
    drawn = response.distributions[output]

    columns = shapes.columns[cells.members]
    n_orderings = math.factorial(cells.order - 1)
    of_sets = n_orderings * (shapes.priors[cells.members] * priors[columns]).prod(axis=1)
    for n_categories in np.unique(cells.n_categories):
        alike = np.flatnonzero(cells.n_categories == n_categories)
        for member in range(cells.order):
            tested = alike[bounds[columns[alike, member]] > 0]
            if not len(tested):
                continue
            own = columns[tested, member]
            weights = of_sets[tested] / priors[own]
            strata = _Strata(cells.take(tested), tables[tested], member)
            roughly = strata.p_values(spans[own]) / weights

            # The best sets come first, as a column's others then need no exact tail.
            for place in np.argsort(roughly)[: (roughly < bounds[own].max()).sum()]:
                column = own[place]
                if roughly[place] < min(bounds[column], p_values[column]):
                    exactly = strata.exact_p_value(place, drawn, spans[column]) / weights[place]
                    p_values[column] = min(p_values[column], exactly)
    return p_values


class _Strata:
    """The sums that test one `member` of some sets, which all have equally many categories."""

    def __init__(self, cells: JointCells, tables: Floats, member: int) -> None:
        def of_partners(by_cell: Floats) -> Floats:
            return by_cell.sum(axis=1 + member, keepdims=True)

        shares = tables[:, WEIGHTS] / (of_partners(tables[:, WEIGHTS]) + TINY)
        sums = tables[:, FIRST_OUTPUT]
        excess = sums - shares * of_partners(sums)

        # A cell counts for more draws where the response varies more among its partners' rows, as
        # where they hold a rare class. A smaller variance is trusted only a third of the way.
        counts = np.maximum(tables[:, N_ROWS], tables[:, VARIANCES])
        ratios = of_partners(tables[:, FIRST_OUTPUT + 1]) / (of_partners(counts) + TINY)
        counts *= np.maximum(ratios, (2 + ratios) / 3)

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

    def p_values(self, spans: Floats) -> Floats:
        """Return each set's p-value by the normal approximation."""
        return chi_squared_tails(self._degrees_of_freedom, self._statistics.sum(axis=1) / spans)

    def exact_p_value(self, place: int, drawn: np.void, span: float) -> float:
        """Return one set's p-value, with the saddlepoint's tail wherever that is the heavier."""
        statistics = self._statistics[place].copy()
        for stratum in np.flatnonzero(statistics > MAX_NORMAL_STATISTIC):
            scores = np.ascontiguousarray(self._scores[place, stratum])
            counts = np.ascontiguousarray(self._counts[place, stratum])
            in_tail = linear_statistic(drawn, self._totals[place, stratum], scores, counts)
            statistics[stratum] = min(statistics[stratum], in_tail)
        total = statistics.sum(keepdims=True) / span
        return float(chi_squared_tails(self._degrees_of_freedom[place, None], total)[0])


def _sums_of_block(cells: JointCells, terms: Scores, output: int, block: RowBlock) -> Floats:
    """Return the sums by cell of one output's terms, of their squares, and of the rows' sizes."""
    own = block.value_of(terms)[output : output + 1]
    return cells.sums(block, block.table.backend.xp.concatenate([own, own * own, block.sizes()]))
