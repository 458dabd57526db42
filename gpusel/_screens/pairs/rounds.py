"""Tests a block of outputs against all columns: first as they are, and then as residuals."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.cpu_products import LANES
from gpusel._backend.host import blas_threads, thread_pool
from gpusel._screens.pairs.covariates import Covariates, inner_products
from gpusel._screens.pairs.dependence import Clustering, Dependence, Stretches
from gpusel._screens.pairs.exact import NOTHING_TESTED, ExactTests, Tested, runs_of
from gpusel._screens.pairs.outputs import Outputs
from gpusel._screens.pairs.responses import Responses, Scores, responses_of
from gpusel._screens.pairs.scan import Scanner
from gpusel._stats import simes
from gpusel._table.binned import BinnedTable
from gpusel._types import Array, Floats, Ints, Mask

# The constants that follow are judgements, which `benchmarks/each.py` guards.

# The parts of a pair's error level: for the output's level, for its spread, and for its residuals.
_SHARES = np.array([0.57, 0.05, 0.38])
_LEVEL, _SPREAD, _RESIDUAL = range(3)

# A pair is promising if it would pass at so many times the rate among its response's own pairs, or
# if chance gives only about so many of those as small a p-value.
_RATE_FACTOR = 3
_PROMISING_BY_CHANCE = 1

# An output gets a second round if its strongest columns explain at least this share of it. Less
# would change the other columns' statistics by less than a tenth.
_MIN_EXPLAINED = 0.1
_STRONG_LEVEL = 0.05  # By Bonferroni's rule, among the columns.
_SETTLED_P_VALUE = 1e-15  # Such a pair needs no further test.
_RIDGE = 1e-3  # Strong columns may be copies of one another.

# A response drifts if neighbouring rows are correlated by this much, and by four standard errors.
_MIN_AUTOCORRELATION = 0.1

# The responses x rows of a block on a CPU, and the bytes that each of those cells needs in all.
_BLOCK_CELLS = 2**22
_BYTES_PER_CELL = 128
_BLOCKS_SIDE_BY_SIDE = 4

_NO_KEYS = np.empty(0, int)


class HasOutputs(Protocol):
    """A block of outputs, with whatever else its maker must know of it."""

    @property
    def outputs(self) -> Outputs: ...


_Block = TypeVar("_Block", bound=HasOutputs)


class Found(NamedTuple):
    """What the tests of a block of outputs found. Pairs that were not promising are left out."""

    outputs: Ints  # Of each pair, numbered within the block.
    columns: Ints  # Of each pair, as positions in the table.
    p_values: Floats
    correlations: Floats
    n_rows: Floats  # Of each output, without its gaps.
    min_rows: int  # That an output needs.
    is_usable: Mask  # Of each output.
    drifts: Mask  # Of each output: its neighbouring rows are alike.


@dataclass(frozen=True, eq=False)
class PairTests:
    """All that the tests of any outputs on one table share. It can be sent to a worker.

    Attributes
    ----------
    table : BinnedTable
        The table, in its fine bins.
    columns : array of int
        The rising positions of the columns to test.
    rate : float
        The error rate at which the pairs will be judged.
    reports_all : bool
        Whether the pairs that are not promising are reported too, with the scan's rough figures.
    weights : array of shape (n_rows,), or None
        The rows' positive weights, on the host.
    given : BinnedTable or None
        The covariates.
    groupings : sequence of arrays of shape (n_rows,)
        Each row's group, for each kind of group that there is.
    time_ordered : bool
        Whether neighbouring rows may be alike.
    seed : int
        For the pairs of rows that show how alike the columns are within groups.
    """

    table: BinnedTable
    columns: Ints
    rate: float
    reports_all: bool = False
    weights: Floats | None = None
    given: BinnedTable | None = None
    groupings: Sequence[Ints] = ()
    time_ordered: bool = False
    seed: int = 0

    def on(self, backend: Backend) -> Self:
        """Return these tests on another backend."""
        given = self.given and self.given.on(backend)
        return replace(self, table=self.table.on(backend), given=given)

    def portable(self) -> Self:
        """Return these tests in host memory and without views, to be sent to a worker."""
        given = self.given and self.given.compact()
        return replace(self, table=self.table.compact(), given=given).on(CpuBackend(1))

    def outputs_per_block(self) -> int:
        """Return how many outputs to test at a time in this process. It changes only rounding."""
        backend = self.table.backend
        return self.outputs_that_suit(
            backend.search_factor, backend.free_bytes() // self._n_at_once
        )

    def outputs_that_suit(self, search_factor: int, free_bytes: int) -> int:
        """Return the outputs of one block on a device with this budget and this much memory."""
        cells_per_response = max(self.table.n_rows, len(self.columns))
        wanted = _BLOCK_CELLS * search_factor / (2 * cells_per_response)
        # A product takes whole groups of lanes, and one lane for the sizes of the bins.
        wanted = LANES * math.ceil(wanted / LANES) - 1
        affordable = free_bytes // (2 * _BYTES_PER_CELL * cells_per_response)
        return max(min(wanted, affordable), 1)

    @cached_property
    def covariates(self) -> Covariates | None:
        return None if self.given is None else Covariates(self.given, self.row_weights)

    def test_all(self, blocks: Iterable[_Block]) -> Iterator[tuple[_Block, Found]]:
        """Yield each of the `blocks`, in turn, with the tests of its `outputs`.

        On a CPU, a few run side by side. One's Python then overlaps with another's product.
        """
        backend = self.table.backend
        n_threads = self._n_at_once
        if n_threads == 1:
            with blas_threads(backend.n_threads):
                yield from ((block, self.test(block.outputs)) for block in blocks)
            return

        tests = self.on(CpuBackend(backend.n_threads // n_threads))
        started: deque[tuple[_Block, Future[Found]]] = deque()
        with thread_pool(n_threads) as pool:
            for block in blocks:
                started.append((block, pool.submit(tests.test, block.outputs)))
                if len(started) > n_threads:
                    oldest, future = started.popleft()
                    yield oldest, future.result()
            yield from ((block, future.result()) for block, future in started)

    def test(self, outputs: Outputs) -> Found:
        """Return the p-value and the correlation of each promising pair."""
        backend = self.table.backend
        with backend.activated():
            scores = Scores.of_codes(backend.asarray(outputs.codes), backend)
            first = _Round(self, scores, outputs)
            levels = first.test_levels(1 - _SHARES[_SPREAD], _NO_KEYS)
            settled = self._keys(levels.select(levels.p_values < _SETTLED_P_VALUE))
            spreads = first.test_spreads(settled)

            strong = _strong_pairs(levels, len(self.columns))
            again = np.unique(strong.responses)
            settled = np.union1d(settled, self._keys(strong))  # A column's own effect hides it.
            residuals = NOTHING_TESTED
            if len(again):
                second = _Round(self, first.left_by(strong), outputs, again)
                residuals = second.test_levels(_SHARES[_RESIDUAL], settled)
            drifts = _drifts(first.responses)

        # The exact tests of the levels come after the rough ones, and so take their place.
        by_test = [(_LEVEL, levels), (_SPREAD, spreads), (_RESIDUAL, residuals)]
        if self.reports_all:
            by_test.insert(0, (_LEVEL, first.rough_levels()))
        keys = np.unique(np.concatenate([self._keys(tested) for _, tested in by_test]))
        of_outputs, of_columns = np.divmod(keys, self.table.n_columns)
        p_values = np.ones((len(_SHARES), len(keys)))
        for test, tested in by_test:
            p_values[test, keys.searchsorted(self._keys(tested))] = tested.p_values
        correlations = first.rough_correlations(of_outputs, of_columns)
        correlations[keys.searchsorted(self._keys(levels))] = levels.correlations

        # Where a test does not apply, that of the level stands in, and so gets its share.
        has_one_round = np.isin(keys, settled) | ~np.isin(of_outputs, again)
        p_values[_RESIDUAL, has_one_round] = p_values[_LEVEL, has_one_round]
        has_no_spread = ~scores.has_spread[of_outputs]
        p_values[_SPREAD, has_no_spread] = p_values[_LEVEL, has_no_spread]

        n_outputs = len(outputs.codes)
        return Found(
            outputs=of_outputs,
            columns=of_columns,
            p_values=simes(p_values, _SHARES),
            correlations=correlations,
            n_rows=scores.n_rows,
            min_rows=first.responses.min_rows,
            is_usable=first.responses.is_usable[:n_outputs],
            drifts=drifts[:n_outputs],
        )

    @property
    def _n_at_once(self) -> int:
        backend = self.table.backend
        return min(backend.n_threads, _BLOCKS_SIDE_BY_SIDE) if backend.name == "cpu" else 1

    def _keys(self, tested: Tested) -> Ints:
        return tested.responses * self.table.n_columns + tested.columns

    @cached_property
    def row_weights(self) -> Array:
        weights = np.ones(self.table.n_rows) if self.weights is None else self.weights
        return self.table.backend.asarray(weights[None] / weights.mean(), np.float32)

    @cached_property
    def scanner(self) -> Scanner:
        return Scanner(self.table, self.columns, self.row_weights, self.covariates)

    @cached_property
    def clusterings(self) -> list[Clustering]:
        rng = np.random.default_rng(self.seed)
        # Groups of one row each change nothing.
        groupings = [each for each in self.groupings if each.max() + 1 < len(each)]
        clusterings = [Clustering(self.table, groups, rng) for groups in groupings]
        return [*clusterings, Stretches(self.table, rng)] if self.time_ordered else clusterings


class _Round:
    """The scan and the exact tests of some scores.

    `numbers` tells which of the block's `outputs` the scores belong to; by default all. The pairs
    that the methods return name their output by that number, in place of a response. A pair's *key*
    is that number times the table's number of columns, plus its column.
    """

    def __init__(
        self, tests: PairTests, scores: Scores, outputs: Outputs, numbers: Ints | None = None
    ) -> None:
        self._tests = tests
        self._table = tests.table
        self._scores = scores
        self._outputs = outputs
        row_weights = None if tests.weights is None else tests.row_weights
        self.responses = responses_of(scores, row_weights, tests.covariates, tests.table.backend)
        self._numbers = self.responses.outputs if numbers is None else numbers
        self._dependence = Dependence(tests.clusterings, self.responses)
        self._exact = ExactTests(tests.table, self.responses, tests.covariates, self._dependence)
        self._scanned = tests.scanner.scan(self.responses, self._dependence)

    def test_levels(self, share: float, settled: Ints) -> Tested:
        """Test the promising pairs against the outputs, but for those with the keys `settled`."""
        return self._test(np.arange(len(self._scores.values)), share, settled)

    def test_spreads(self, settled: Ints) -> Tested:
        """Test the promising pairs against the outputs' spread, likewise."""
        spreads = np.arange(len(self._scores.values), len(self._numbers))
        return self._test(spreads, _SHARES[_SPREAD], settled)

    def rough_levels(self) -> Tested:
        """Return what the scan says of every pair of a usable output's level and a column."""
        outputs = np.flatnonzero(self.responses.is_usable[: len(self._scores.values)])
        columns = self._tests.columns
        p_values = np.exp(self._scanned.log_p_values[outputs].ravel().astype(float))
        outputs, columns = outputs.repeat(len(columns)), np.tile(columns, len(outputs))
        correlations = self.rough_correlations(outputs, columns)
        return Tested(outputs, columns, p_values, correlations, np.zeros(len(columns)))

    def rough_correlations(self, outputs: Ints, columns: Ints) -> Floats:
        """Return what the scan found, for pairs whose level may have had no exact test."""
        places = self._tests.columns.searchsorted(columns)
        correlations = self._scanned.correlations[outputs, places].clip(-1, 1).astype(float)
        return np.where(self._tests.scanner.has_direction[places], correlations, np.nan)

    def left_by(self, strong: Tested) -> Scores:
        """Return the residuals of each output that has `strong` pairs, once those are fitted."""
        backend = self._table.backend
        scores = self._scores
        runs = list(runs_of(strong.responses))
        residuals = backend.side_by_side(
            lambda run: self._residuals(run[0], strong.columns[run[1]]), runs
        )
        outputs = np.unique(strong.responses)
        return Scores(
            values=backend.xp.concatenate(residuals),
            present=None if scores.present is None else scores.present[backend.asarray(outputs)],
            n_rows=scores.n_rows[outputs],
            has_spread=np.zeros(len(outputs), bool),
            misfits=self.responses.misfits[outputs],
        )

    def _test(self, responses: Ints, share: float, settled: Ints) -> Tested:
        responses = responses[self.responses.is_usable[responses]]
        columns = self._tests.columns
        if not (len(responses) and len(columns)):
            return NOTHING_TESTED
        of_responses, of_columns = np.nonzero(self._are_promising(responses, share))
        responses = responses[of_responses]
        columns = columns[of_columns]
        is_open = ~np.isin(self._numbers[responses] * self._table.n_columns + columns, settled)
        tested = self._exact.test(responses[is_open], columns[is_open])
        return tested._replace(responses=self._numbers[tested.responses])

    def _are_promising(self, responses: Ints, share: float) -> Mask:
        """Return which pairs are worth an exact test, as responses x columns."""
        columns = self._tests.columns
        outputs = self._numbers[responses]
        log_p_values = self._scanned.log_p_values[responses]
        log_p_values -= np.log(share * self._outputs.shares[outputs, None], dtype=np.float32)
        log_p_values[self._outputs.own_columns[outputs, None] == columns] = np.inf

        # These are the steps of Benjamini and Hochberg.
        ranks = np.arange(1, len(columns) + 1)
        steps = np.maximum(_RATE_FACTOR * self._tests.rate * ranks, _PROMISING_BY_CHANCE)
        steps = np.log(steps / len(columns), dtype=np.float32)
        cutoffs = np.where(np.sort(log_p_values, axis=1) <= steps, steps, -np.inf).max(axis=1)
        return log_p_values <= cutoffs[:, None]

    def _residuals(self, response: int, columns: Ints) -> Array:
        """Return a response's residuals, as 1 x rows, once the effects of `columns` are fitted.

        Each effect has the shape that suits its column alone, and their sizes are fitted together.
        """
        backend = self._table.backend
        responses = self.responses
        effects = self._exact.effects(response, columns)

        weighted = effects * responses.of(responses.weights, response)
        gram = to_host(weighted @ effects.T).astype(float)
        gram += np.diag(_RIDGE * gram.diagonal() + 1e-30)
        sums = to_host(effects @ responses.terms[response : response + 1].T)
        slopes = backend.asarray(np.linalg.solve(gram, sums).T, np.float32)
        return responses.residuals(response) - slopes @ effects


def _strong_pairs(levels: Tested, n_columns: int) -> Tested:
    """Return the strongest pairs of each output of which those explain enough, by output."""
    strong = levels.select(levels.strongest())
    strong = strong.select(strong.p_values * n_columns <= _STRONG_LEVEL)
    explained = np.bincount(strong.responses, strong.explained)
    return strong.select(explained[strong.responses] >= _MIN_EXPLAINED)


def _drifts(responses: Responses) -> Mask:
    """Return which responses are clearly correlated between neighbouring rows."""
    n_rows = responses.n_rows.clip(1)
    terms = responses.terms
    autocorrelations = inner_products(terms[:, 1:], terms[:, :-1])[:, 0] / n_rows
    return autocorrelations > np.maximum(_MIN_AUTOCORRELATION, 4 / n_rows**0.5)
