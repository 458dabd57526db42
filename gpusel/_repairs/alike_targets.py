"""Measures how alike the target is within groups, in each form that the screens will test."""

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._screens.column_tests import ColumnTests
from gpusel._screens.residuals import Distances, Residuals, additive_effects
from gpusel._screens.response import Scores, response_of, weighted_means
from gpusel._screens.rows import RowBlock
from gpusel._screens.scores import ScoredTable
from gpusel._table.binned import BinnedTable
from gpusel._target import REGRESSION
from gpusel._target.target import Target
from gpusel._types import Floats, Ints, Mask

# Rows of a group are alike if their covariance is this many standard errors above 0. It is a
# judgement, and lax: groups that were not needed cost little, and missed ones let noise pass.
_MIN_STANDARD_ERRORS = 2.5

# Budgets of time.
_MAX_ROWS = 2**17
_MAX_FITTED_COLUMNS = 32


def design_effect_of_target(
    table: BinnedTable, target: Target, groups: Ints, varies: Mask
) -> float:
    """Return the largest factor by which `groups` raise the variance of a sum of the target.

    A strong column that `varies` within groups can hide how alike their rows are. The screens take
    its effect off, and so this does too. The result is 1 unless it is clear of chance.
    """
    if table.n_rows > _MAX_ROWS:
        n_groups = int(groups.max()) + 1
        is_drawn = np.random.default_rng(0).random(n_groups) < _MAX_ROWS / table.n_rows
        rows = np.flatnonzero(is_drawn[groups])
        if not len(rows):
            return 1
        table = table.take(rows)
        target = target.subset(rows)
        groups = groups[rows]

    scored = ScoredTable(table, target)
    block = scored.block(scored.all_rows)
    all_scores: list[Scores] = [Residuals(), _residuals(block, np.flatnonzero(varies))]
    if target.task == REGRESSION:
        all_scores.append(Distances(weighted_means(block, Residuals())))
    terms = (to_host(response_of(block, scores).terms(block)) for scores in all_scores)
    return max(_design_effect(each.astype(float), groups) for each in terms)


def _residuals(block: RowBlock, columns: Ints) -> Scores:
    """Return what the strongest of `columns` leave of the target."""
    if not len(columns):
        return Residuals()
    tests = ColumnTests(block.table, block)
    (statistics,) = tests.statistics(columns, [response_of(block, Residuals())])
    strongest = np.argsort(-statistics.excess())[:_MAX_FITTED_COLUMNS]
    is_strong = statistics.p_values()[strongest].min(axis=1) * len(columns) < 0.01
    fitted = columns[strongest[is_strong]]
    return Residuals(tuple(additive_effects(block, fitted, tests.bin_weights(fitted))))


def _design_effect(terms: Floats, groups: Ints) -> float:
    """Return the largest design effect of any output of centred outputs x rows `terms`."""
    largest = 1.0
    for values in terms:
        sums, squares, fourth_powers = (np.bincount(groups, values**power) for power in (1, 2, 4))
        # These run over the pairs of rows that share a group, in both orders.
        covariance = sums @ sums - squares.sum()
        variance_by_chance = 2 * (squares @ squares - fourth_powers.sum())
        if covariance > _MIN_STANDARD_ERRORS * max(variance_by_chance, 0) ** 0.5:
            largest = max(largest, float(1 + covariance / squares.sum()))
    return largest
