"""Gives each column a p-value for what it adds to the other members of its best set."""

import math
from functools import partial

import numpy as np

from gpusel._screens.histograms import histograms_of
from gpusel._screens.interactions.cells import JointCells
from gpusel._screens.interactions.shapes import Shapes
from gpusel._screens.interactions.strata import strata_of_members
from gpusel._screens.response import Response, Scores
from gpusel._screens.rows import RowBlock, Rows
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
    for places, member, strata in strata_of_members(cells, tables, bounds[columns] > 0):
        own = columns[places, member]
        weights = of_sets[places] / priors[own]
        roughly = strata.p_values(spans[own]) / weights

        # The best sets come first, as a column's others then need no exact tail.
        for place in np.argsort(roughly)[: (roughly < bounds[own].max()).sum()]:
            column = own[place]
            if roughly[place] < min(bounds[column], p_values[column]):
                exactly = strata.exact_p_value(place, drawn, spans[column]) / weights[place]
                p_values[column] = min(p_values[column], exactly)
    return p_values


def _sums_of_block(cells: JointCells, terms: Scores, output: int, block: RowBlock) -> Floats:
    """Return the sums by cell of one output's terms, of their squares, and of the rows' sizes."""
    own = block.value_of(terms)[output : output + 1]
    return cells.sums(block, block.table.backend.xp.concatenate([own, own * own, block.sizes()]))
