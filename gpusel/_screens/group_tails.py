"""Exact tails whose units are groups of rows.

A flag that is set in 3 groups is 3 draws, however many rows those hold. If one of them is among the
few groups of a rare class, 64 shadows cannot show how often that happens. So each test's sum is
written as one over the groups, and gets the saddlepoint tail of `tails` from the distribution of
the groups' own sums.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._screens.alternatives import Statistics
from gpusel._screens.column_tests import ColumnTests
from gpusel._screens.contrasts import Contrast, contrasts_of
from gpusel._screens.pools import Pools, pooled_response
from gpusel._screens.response import Response, ValueHistograms, value_histograms
from gpusel._screens.rows import RowBlock
from gpusel._screens.tails import TINY, Distributions, chi_squared_tails, distributions_of
from gpusel._table.dependence import GroupOrder
from gpusel._types import Array, Floats, Mask

# Once one test of a column stays below this p-value, its others need no pass over the rows. No
# usual error level is so small.
_SETTLED_P_VALUE = 1e-12

# A larger p-value does not lie in a tail, and the shadows have judged it well.
_MAX_EXACT_P_VALUE = 0.1

# A flag in a seventh of the groups has the first kurtosis. The second bounds the variance of a sum
# against that of its shadows. Both are judgements, guarded by `benchmarks.promises`.
_MAX_KURTOSIS = 5
_MAX_VARIANCE_RATIO = 1.25

# The part of a sum that varies within groups enters as so many small draws, which make it normal.
# The tests of single rows have seen to its tail.
_DRAWS_WITHIN_GROUPS = 1e6

# Groups whose sums vary less than this, against chance, tell nothing. So it is with the queries of
# a ranking, whose residuals add up to 0.
_MIN_VARIANCE_OF_GROUPS = 1e-3

_HOST = CpuBackend(1)


class _GroupDraws(NamedTuple):
    """A response's sums over groups, as draws from one distribution for each output."""

    has_rows: Mask  # Of all groups. The arrays below hold only those that have tested rows.
    sizes: Floats  # Their rows.
    scales: Floats  # Outputs x groups: what a draw is multiplied by to give the group's sum.
    correlations: Floats  # Of each output, between two rows of one group.
    distributions: Distributions


class GroupTails:
    """Tests columns with the groups of an `order` as the independent units."""

    def __init__(self, order: GroupOrder, backend: Backend) -> None:
        self._groups = Pools.of_whole_groups(order, backend)
        self._last_draws: tuple[Response, _GroupDraws] | None = None

    def p_values(
        self,
        by_shadows: Floats,
        floors: Floats,
        tests: ColumnTests,
        column: int,
        response: Response,
        statistics: Statistics,
    ) -> Floats:
        """Return one column's p-values: the exact ones where needed, and else those `by_shadows`.

        No exact one is below its entry in `floors`. All these, and the column's `statistics`, have
        an entry for each alternative.
        """
        histogram = tests.histogram(column, response)
        contrasts = contrasts_of(histogram, tests.has_order[column], statistics)
        p_values = by_shadows.copy()
        best_first = np.argsort(by_shadows)
        for alternative in best_first[by_shadows[best_first] < _MAX_EXACT_P_VALUE]:
            statistic = self._statistic(tests, column, response, contrasts[alternative])
            if statistic is not None:
                degrees_of_freedom = statistics.degrees_of_freedom[alternative, None]
                tail = chi_squared_tails(degrees_of_freedom, np.array([statistic]))[0]
                exact = tail * statistics.multiplicities[alternative]
                p_values[alternative] = np.clip(exact, floors[alternative], 1)
            if p_values[alternative] < _SETTLED_P_VALUE:
                return p_values.clip(p_values[alternative])
        return p_values

    def _statistic(
        self, tests: ColumnTests, column: int, response: Response, contrast: Contrast
    ) -> float | None:
        """Return the chi-squared statistic of a contrast, added up over the outputs.

        It is None where the shadows are a fair test.
        """
        draws = self._draws(tests, response)
        sums = tests.rows.add_up(partial(_scores_by_group, self._groups, column, contrast.scores))
        mean_scores = to_host(sums)[:, draws.has_rows] / draws.sizes
        if _is_typical_of_groups(mean_scores, draws):
            return None

        between = value_histograms((mean_scores * draws.scales).astype(np.float32), _HOST)
        squares_within = np.maximum(contrast.squares - mean_scores**2 @ draws.sizes, 0)
        variances_within = squares_within * (1 - draws.correlations)

        statistic = 0.0
        for output, drawn in enumerate(draws.distributions):
            if drawn["variance"] < _MIN_VARIANCE_OF_GROUPS:
                statistic += contrast.totals[output] ** 2 / (variances_within[output] + TINY)
                continue
            score = (variances_within[output] / drawn["variance"] / _DRAWS_WITHIN_GROUPS) ** 0.5
            levels = np.append(between.levels[output], [-score, score])
            counts = np.append(between.counts[output], [_DRAWS_WITHIN_GROUPS / 2] * 2)
            scores = ValueHistograms(levels[None], counts[None])
            statistic += scores.statistic(0, drawn, contrast.totals[output])
        return statistic

    def _draws(self, tests: ColumnTests, response: Response) -> _GroupDraws:
        if self._last_draws is None or self._last_draws[0] is not response:
            sums = to_host(tests.rows.add_up(partial(pooled_response, self._groups, response)))
            self._last_draws = (response, _draws_of(sums, len(response.distributions)))
        return self._last_draws[1]


def _draws_of(sums: Floats, n_outputs: int) -> _GroupDraws:
    """Standardise the groups' sums, so that groups of all sizes share a distribution.

    `sums` is vectors x groups: those of the outputs, and then those of `RowBlock.sizes`.
    """
    has_rows = sums[n_outputs] > 0
    totals, sizes = np.vsplit(sums[:, has_rows].astype(float), [n_outputs])
    n_rows = sizes[0]
    # As in a histogram, a sum counts for its rows, or for their variances if those are more.
    counts = np.maximum(n_rows, sizes[-1] * (n_rows.sum() / sizes[-1].sum()))

    # Each output has a variance of 1, so all that its sums' squares hold beyond that is covariance.
    covariances = (totals**2).sum(axis=1) - n_rows.sum()
    correlations = np.clip(covariances / (counts @ (n_rows - 1) + TINY), 0, 1)
    scales = np.sqrt(counts * (1 + correlations[:, None] * (n_rows - 1)))
    histograms = value_histograms((totals / scales).astype(np.float32), _HOST)
    return _GroupDraws(has_rows, n_rows, scales, correlations, distributions_of(*histograms))


def _is_typical_of_groups(mean_scores: Floats, draws: _GroupDraws) -> bool:
    """Tell whether outputs x groups `mean_scores` are neither rare, nor larger in large groups.

    Shadows give each group another's scores. That is a fair test with light tails in this case, and
    a second one, whose variance errs in another way, would only cost power.
    """
    squares = (mean_scores - mean_scores.mean(axis=1, keepdims=True)) ** 2
    variances = squares.mean(axis=1)
    if ((squares**2).mean(axis=1) > _MAX_KURTOSIS * variances**2).any():
        return False
    weights = draws.scales**2
    as_they_are = (weights * mean_scores**2).sum(axis=1)
    return bool((as_they_are <= _MAX_VARIANCE_RATIO * variances * weights.sum(axis=1)).all())


def _scores_by_group(groups: Pools, column: int, by_slot: Floats, block: RowBlock) -> Array:
    """Return a block's sums by group of a column's scores, as outputs x groups."""
    return groups.sums(block.look_up(np.full(len(by_slot), column), by_slot), block)
