"""The exact tests of promising pairs of a column and a response.

They are the seven of a single fit, on the same fine histograms and with the same saddlepoint tails,
and one more: a *line* in the column's normal scores. Against the response's normal scores, that has
the power of a plain correlation where both are normal, and it gives the pair's direction.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpusel._backend.containers import row_squares
from gpusel._backend.host import compiled
from gpusel._readers.columns import Kind
from gpusel._screens.alternatives import Statistics, shares_of_alternatives, statistics_of
from gpusel._screens.column_tests import joined
from gpusel._screens.contrasts import contrasts_of
from gpusel._screens.histograms import FIRST_OUTPUT, N_ROWS, VARIANCES, WEIGHTS, histograms_of
from gpusel._screens.pairs.covariates import MIN_SHARE_LEFT, Covariates, inner_products
from gpusel._screens.pairs.dependence import Dependence
from gpusel._screens.pairs.responses import Responses, multiple_correlation
from gpusel._screens.pairs.scan import line_scores
from gpusel._screens.residuals import best_fits
from gpusel._screens.response import LEVELS_PER_SIGN, value_histograms
from gpusel._screens.tails import (
    TINY,
    Distributions,
    chi_squared_tails,
    distributions_of,
    linear_statistic,
)
from gpusel._stats import simes
from gpusel._table.binned import BinnedTable
from gpusel._types import Array, Floats, Ints, Mask

# The line's part of a pair's error level, with order and without. The other tests divide the rest
# as in a single fit. Both are judgements, which `benchmarks/each.py` guards.
_LINE_SHARES = (0.5, 0.02)
_LINE = -1  # It comes after the other tests.

# The most columns whose effects are taken off a response. It is a budget of time.
_MAX_STRONGEST = 16

# Clusters can only raise a p-value, so they are not summed for one that is above this.
_MAX_CHECKED_P_VALUE = 0.5

# The pairs whose histograms are held at a time, and the pairs x rows. Neither changes a result.
_BATCH_PAIRS = 1024
_RUN_CELLS = 2**22


class Tested(NamedTuple):
    """The outcome of some pairs' tests. Each field has one entry for each pair."""

    responses: Ints
    columns: Ints
    p_values: Floats
    correlations: Floats  # Of the normal scores. NaN for a column without an order.
    explained: Floats  # About the share of the response's variance that the column explains.

    def select(self, pairs: Ints | Mask) -> "Tested":
        """Return some of the pairs."""
        return Tested._make(field[pairs] for field in self)

    def strongest(self) -> Ints:
        """Return the pairs that explain most of each response, up to a limit, by response."""
        order = np.lexsort((-self.explained, self.responses))
        responses = self.responses[order]
        return order[np.arange(len(order)) - responses.searchsorted(responses) < _MAX_STRONGEST]


NOTHING_TESTED = Tested(np.empty(0, int), np.empty(0, int), *np.empty((3, 0)))


class _Batch(NamedTuple):
    """Some pairs, with all that their histograms show by themselves. Each field is per pair."""

    responses: Ints
    columns: Ints
    histograms: Floats
    has_order: Mask
    statistics: Statistics
    lines: Floats  # Pairs x slots: the column's normal scores, centred.


class ExactTests:
    """Tests any columns of a `table`, which is in its fine bins, against a block of responses."""

    def __init__(
        self,
        table: BinnedTable,
        responses: Responses,
        covariates: Covariates | None,
        dependence: Dependence,
    ) -> None:
        self._table = table
        self._responses = responses
        self._covariates = covariates
        self._dependence = dependence
        self._effects: dict[tuple[int, int], Floats] = {}  # By slot, of the strongest pairs.
        self._rows = table.backend.xp.arange(table.n_rows, dtype=np.int32)

    def test(self, responses: Ints, columns: Ints) -> Tested:
        """Return the tests of these pairs, in their order. `responses` must be sorted."""
        distributions = self._distributions_of(np.unique(responses))
        batches = (
            slice(first, first + _BATCH_PAIRS) for first in range(0, len(columns), _BATCH_PAIRS)
        )
        parts = [self._test(responses[each], columns[each], distributions) for each in batches]
        return Tested(*map(np.concatenate, zip(NOTHING_TESTED, *parts, strict=True)))

    def effects(self, response: int, columns: Ints) -> Array:
        """Return the effects of some of a response's strongest columns, as columns x rows."""
        by_slot = np.array([self._effects[response, column] for column in columns.tolist()])
        return self._table.cells.look_up(columns, self._rows, by_slot)

    def _histograms(self, columns: Ints, response: int) -> Floats:
        """Return the columns' histograms of one response, as columns x vectors x slots."""
        table = self._table
        responses = self._responses
        sizes = [responses.present]
        if not responses.are_alike:
            sizes += [responses.weights, responses.variances]
        vectors = [responses.terms[response : response + 1]]
        vectors += [responses.of(each, response) for each in sizes]
        values = table.backend.xp.concatenate(vectors)
        sums = table.cells.bin_sums(columns, None, values, table.n_slots)[0]
        return histograms_of(sums[:, :1], sums[:, 1:])

    def _distributions_of(self, responses: Ints) -> dict[int, Distributions]:
        """Return the distribution of each of these responses' terms, outside its gaps."""
        if not len(responses):
            return {}
        backend = self._table.backend
        terms = self._responses.terms[backend.asarray(responses)]
        levels, counts = value_histograms(terms, backend)
        counts[:, LEVELS_PER_SIGN] -= self._table.n_rows - self._responses.n_rows[responses]
        with ThreadPoolExecutor(backend.n_threads) as pool:
            tabulated = pool.map(distributions_of, levels[:, None], counts[:, None])
        return dict(zip(responses.tolist(), tabulated, strict=True))

    def _test(
        self, responses: Ints, columns: Ints, distributions: dict[int, Distributions]
    ) -> Tested:
        batch = self._batch(responses, columns, distributions)
        of_line, correlations, shares_left = self._test_lines(batch, distributions)
        statistics = batch.statistics
        ones = np.ones(len(columns))
        trust = np.minimum(shares_left / MIN_SHARE_LEFT, 1)
        with_covariates = multiple_correlation(shares_left, self._responses.overfit[responses])
        trust /= 1 + self._responses.misfits[responses] * with_covariates
        chi_squared = trust[:, None] * np.column_stack([statistics.chi_squared, of_line])
        degrees_of_freedom = np.column_stack([statistics.degrees_of_freedom, ones])
        multiplicities = np.column_stack([statistics.multiplicities, ones])

        def p_values_of(values: Floats) -> Floats:
            return np.minimum(multiplicities * chi_squared_tails(degrees_of_freedom, values), 1)

        inflation = self._dependence.inflation(columns, responses)
        p_values = p_values_of(chi_squared / inflation[:, None])
        if self._dependence:
            # Only the best of the seven is checked, so none of them may claim more than it keeps.
            best = p_values[:, :_LINE].argmin(axis=1)
            floors = p_values_of(self._limits(batch, chi_squared, p_values, best))
            floors[:, :_LINE] = np.take_along_axis(floors, best[:, None], axis=1)
            p_values = np.maximum(p_values, floors)

        line_shares = np.where(batch.has_order, *_LINE_SHARES)[:, None]
        shares = (1 - line_shares) * shares_of_alternatives(batch.has_order)
        combined = simes(p_values.T, np.hstack([shares, line_shares]).T)
        n_filled = np.count_nonzero(batch.histograms[:, N_ROWS], axis=1)
        has_direction = (batch.has_order & (n_filled > 1)) | (n_filled == 2)
        excess = (chi_squared - degrees_of_freedom).max(axis=1)
        tested = Tested(
            responses=responses,
            columns=columns,
            p_values=np.where(n_filled > 1, combined, 1),
            correlations=np.where(has_direction, correlations, np.nan),
            explained=excess / self._responses.n_rows[responses],
        )

        strongest = tested.strongest()
        histograms = batch.histograms[strongest]
        effects = best_fits(histograms[:, FIRST_OUTPUT:], histograms[:, WEIGHTS], variance=1)
        pairs = zip(responses[strongest].tolist(), columns[strongest].tolist(), strict=True)
        self._effects.update(zip(pairs, effects[:, 0], strict=True))
        return tested

    def _batch(
        self, responses: Ints, columns: Ints, distributions: dict[int, Distributions]
    ) -> _Batch:
        """Read the rows for these pairs' histograms, and give those the seven tests."""
        has_order = self._table.kinds[columns] == Kind.NUMBER

        def of_run(run: tuple[int, slice]) -> tuple[Floats, Statistics]:
            response, pairs = run
            histograms = self._histograms(columns[pairs], response)
            return histograms, statistics_of(histograms, distributions[response], has_order[pairs])

        parts = self._table.backend.side_by_side(of_run, list(runs_of(responses)))
        histograms = np.concatenate([histograms for histograms, _ in parts])
        statistics = joined([statistics for _, statistics in parts])
        lines = _centred(line_scores(histograms[:, N_ROWS]), histograms)
        return _Batch(responses, columns, histograms, has_order, statistics, lines)

    def _test_lines(
        self, batch: _Batch, distributions: dict[int, Distributions]
    ) -> tuple[Floats, Floats, Floats]:
        """Return each line's statistic and correlation, and the share that the covariates leave."""
        histograms = batch.histograms
        totals = (batch.lines * histograms[:, FIRST_OUTPUT]).sum(axis=1)
        counts = np.maximum(histograms[:, N_ROWS], histograms[:, VARIANCES])
        squares = (batch.lines**2 * histograms[:, WEIGHTS]).sum(axis=1)

        statistics = np.empty(len(totals))
        shares = np.ones(len(totals))
        for response, pairs in runs_of(batch.responses, self._run_length):
            drawn = distributions[response]
            _write_statistics(
                drawn, totals[pairs], batch.lines[pairs], counts[pairs], statistics[pairs]
            )
            if self._covariates is not None:
                # The response is free of the covariates, so its total with the column's residuals
                # is the same. But those vary less, and so can show more.
                of_residuals, left = self._test_residuals(batch, pairs, totals[pairs], drawn)
                shares[pairs] = np.minimum(left / (squares[pairs] + TINY), 1)
                of_residuals = np.minimum(of_residuals, statistics[pairs] / MIN_SHARE_LEFT)
                statistics[pairs] = np.maximum(statistics[pairs], of_residuals)

        squares *= shares.clip(MIN_SHARE_LEFT) * self._responses.squares[batch.responses]
        return statistics, (totals / (squares + TINY) ** 0.5).clip(-1, 1), shares

    def _test_residuals(
        self, batch: _Batch, pairs: slice, totals: Floats, drawn: Distributions
    ) -> tuple[Floats, Floats]:
        """Return the statistics of one response's lines without the covariates, and their squares.

        The squares are summed under weights that average 1.
        """
        responses = self._responses
        response = int(batch.responses[pairs.start])
        residuals = self._in_rows(batch.columns[pairs], batch.lines[pairs])
        residuals *= responses.of(responses.present, response)
        squares = residuals * residuals

        def summed(by_output: Array) -> Floats:
            weights = responses.of(by_output, response)
            mean_weight = float(weights.sum()) / responses.n_rows[response]
            return inner_products(squares, weights)[:, 0] / mean_weight

        # As in a histogram, the rows count for their variances if those come to more.
        levels, counts = value_histograms(residuals, self._table.backend)
        ratios = summed(responses.variances) / (row_squares(residuals) + TINY)
        statistics = np.empty(len(totals))
        _write_statistics(drawn, totals, levels, counts * ratios.clip(1)[:, None], statistics)
        return statistics, summed(responses.weights)

    def _limits(self, batch: _Batch, chi_squared: Floats, p_values: Floats, best: Ints) -> Floats:
        """Return the statistics, with each line's and each `best` test's cut to what clusters bear.

        A test of several degrees of freedom is checked by the one function that it found.
        """
        limits = chi_squared.copy()
        for tests in (best, np.full_like(best, _LINE)):
            own_p_values = np.take_along_axis(p_values, tests[:, None], axis=1)[:, 0]
            checked = np.flatnonzero(own_p_values < _MAX_CHECKED_P_VALUE)
            for response, run in runs_of(batch.responses[checked], self._run_length):
                pairs = checked[run]
                scores = np.array([_function_of(batch, pair, tests[pair]) for pair in pairs])
                limits[pairs, tests[pairs]] = self._dependence.limits(
                    self._in_rows(batch.columns[pairs], scores),
                    response,
                    chi_squared[pairs, tests[pairs]],
                )
        return limits

    def _in_rows(self, columns: Ints, by_slot: Floats) -> Array:
        """Return a centred function of each column in each row, without the covariates' part."""
        values = self._table.cells.look_up(columns, self._rows, by_slot)
        if self._covariates is None:
            return values
        return self._covariates.residualize_on_all_rows(values)

    @property
    def _run_length(self) -> int:
        return max(_RUN_CELLS // self._table.n_rows, 1)


def runs_of(responses: Ints, max_length: int | None = None) -> Iterator[tuple[int, slice]]:
    """Yield each of the sorted `responses` with its places, in runs of at most `max_length`."""
    borders = [*np.flatnonzero(np.diff(responses, prepend=-1)).tolist(), len(responses)]
    for start, stop in pairwise(borders):
        step = max_length or stop - start
        for first in range(start, stop, step):
            yield int(responses[start]), slice(first, min(first + step, stop))


def _centred(scores: Floats, histograms: Floats) -> Floats:
    weights = histograms[:, WEIGHTS]
    return scores - (scores * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1)[:, None]


def _function_of(batch: _Batch, pair: int, test: int) -> Floats:
    """Return the centred function of its column that one test of a pair found, by slot."""
    if test == _LINE:
        return batch.lines[pair]
    statistics = batch.statistics.select(pair)
    return contrasts_of(batch.histograms[pair], batch.has_order[pair], statistics)[test].scores[0]


@compiled()
def _write_statistics(
    distributions: Distributions, totals: Floats, scores: Floats, counts: Floats, out: Floats
) -> None:
    """Write `linear_statistic` of each total, with its own row of `scores` and of `counts`."""
    for place in range(len(totals)):
        out[place] = linear_statistic(distributions[0], totals[place], scores[place], counts[place])
