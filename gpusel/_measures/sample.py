"""The rows on which columns are measured, and the histograms of the one pass over them."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from gpusel._backend.fine_cuts import COARSEST_GRID, FINEST_GRID
from gpusel._measures.responses import responses_of
from gpusel._plan import Purpose, Seeds
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import with_fine_bins
from gpusel._target.periods import Periods
from gpusel._target.target import Target
from gpusel._trial.samples import HostSample, sampled_rows
from gpusel._types import Array, Floats, Ints

# Budgets of time, which are judgements. The sample holds so many cells for each output, within
# the limits on its rows. At the limit for a period, a gini has an error of about 0.01.
_SAMPLED_CELLS = 2**25
_MIN_ROWS = 2**15
_MAX_ROWS = 2**17
_MIN_ROWS_PER_PERIOD = 2**14
# Each output costs a pass over the codes, so more than these are summed up in as many.
_MAX_OUTPUTS = 8

# The sums that are held at a time, so that they stay cached. It changes no result.
_BLOCK_SUMS = 2**20

# The target's span is measured in ever longer runs of rows, for as long as there are so many.
_MIN_RUNS = 32


class Histograms(NamedTuple):
    """Sums by the bins of some columns. Every array ends in columns x slots, with missing last.

    Without periods, `terms` and `squares` are empty.
    """

    overall: Floats  # Outputs x terms: those of the responses in all rows together.
    shares: Floats  # Periods: the share of the period's weight.
    terms: Floats  # Periods x outputs x terms: those of the period's own responses.
    squares: Floats  # Periods x outputs: the squares of their excess.


class _Summands(NamedTuple):
    """The vectors to sum in one period. Those that are multiples of the first need no sum."""

    rows: Array | None  # A map of the period's sampled rows, on the device.
    vectors: Array  # The others, on the device.
    multiples: Floats  # For every vector, which multiple of the first it is, or else 0.


class MeasuredSample:
    """A stratified sample of each period's rows, weighted so that together they stand for all.

    Attributes
    ----------
    coarse, fine : BinnedTable
        The table in the bins that are measured, and in all that are stored.
    target : Target
        It has at most a few outputs.
    rows : HostSample
        All sampled rows, period by period.
    overall : Responses
        In all those rows.
    labels, sizes
        Of each period that has rows: its label, and their number in the whole table.
    parts, within : lists
        Of each of those periods: its sampled rows, and its own responses.
    """

    def __init__(
        self, table: BinnedTable, target: Target, periods: Periods | None, seeds: Seeds
    ) -> None:
        self.target = target
        if target.n_predicted > _MAX_OUTPUTS:
            rng = seeds.rng(0, Purpose.OUTPUTS)
            self.target = target.kind.with_fewer_outputs(target, _MAX_OUTPUTS, rng)
        affordable = _SAMPLED_CELLS // (table.n_columns * self.target.n_predicted)
        max_rows = int(np.clip(affordable, _MIN_ROWS, _MAX_ROWS))

        self.labels: list[Any] = []
        self.sizes: list[int] = []
        self.parts: list[HostSample] = []
        if periods is None:
            self.rows = sampled_rows(self.target, max_rows, seeds, table.backend)
        else:
            self._sample_each(periods, max_rows, seeds, table)
            self.rows = HostSample(*map(np.concatenate, zip(*self.parts, strict=True)))
        self.overall = responses_of(self.target, self.rows)
        self.within = [responses_of(self.target, part) for part in self.parts]

        rows_in_table = self.rows.indices
        if table.n_bins is None and table.fine is None:  # Only the sampled rows need codes.
            table = table.take(rows_in_table)
            rows_in_table = np.arange(len(rows_in_table))
        table = with_fine_bins(table)
        self.coarse = table.with_bins(COARSEST_GRID)
        self.fine = table.with_bins(FINEST_GRID, landmarks=True)
        self._summands = list(self._summands_by_period(rows_in_table))

    def for_each_block(
        self, table: BinnedTable, columns: Ints, use: Callable[[Ints, Histograms], None]
    ) -> None:
        """Call `use` with blocks of `columns` and their histograms, in threads where that pays.

        `table` is the `coarse` or the `fine` one. The columns of each block keep their order.
        """
        n_bins = table.n_bins
        assert n_bins is not None
        n_vectors = len(self._summands[0].multiples)

        blocks = []
        # A category of many levels must not make all other columns' histograms as long.
        is_long = n_bins[columns] > COARSEST_GRID
        for alike in filter(len, (columns[~is_long], columns[is_long])):
            n_sums = len(alike) * len(self._summands) * n_vectors * int(n_bins[alike].max())
            blocks += np.array_split(alike, min(math.ceil(n_sums / _BLOCK_SUMS), len(alike)))

        def sum_and_use(block: Ints) -> None:
            n_slots = int(n_bins[block].max()) + 1
            sums = np.empty((len(self._summands), n_vectors, len(block), n_slots))
            for of_period, (rows, vectors, multiples) in zip(sums, self._summands, strict=True):
                summed = table.cells.bin_sums(block, rows, vectors, n_slots)[0].swapaxes(0, 1)
                of_period[multiples == 0] = summed
                of_period[multiples > 0] = np.multiply.outer(multiples[multiples > 0], summed[0])
            use(block, self._unstacked(sums))

        table.backend.side_by_side(sum_and_use, blocks)

    def span(self, time_ordered: bool) -> float:
        """Return how many rows of a period count as one, by how alike the target is among them.

        That is the factor by which its sums over groups, or over runs of rows, vary more than
        chance allows.
        """
        spans = [1.0]
        for groups in (self.target.groups, self.target.crossed_groups):
            if groups is not None:
                spans.append(self._span_in([part.take(groups) for part in self.parts]))
        length = 2
        n_rows = len(self.rows.indices)
        while time_ordered and length * max(_MIN_RUNS, 2 * len(self.parts)) <= n_rows:
            runs = [np.arange(len(part.indices)) // length for part in self.parts]
            # The target is centred in each period, which takes up the variance of one run.
            spans.append(self._span_in(runs) / (1 - length * len(self.parts) / n_rows))
            length *= 2
        return max(spans)

    def _span_in(self, clusters_by_period: Sequence[Ints]) -> float:
        """Return the largest span of any output, in these clusters of each period's rows."""
        of_clusters = np.zeros(self.target.n_predicted)
        of_rows = np.zeros(self.target.n_predicted)
        for clusters, responses in zip(clusters_by_period, self.within, strict=True):
            for output, excess in enumerate(responses.excess * responses.information[:, None]):
                of_clusters[output] += (np.bincount(clusters, excess) ** 2).sum()
                of_rows[output] += excess @ excess
        return float((of_clusters / np.where(of_rows > 0, of_rows, 1)).max())

    def _sample_each(
        self, periods: Periods, max_rows: int, seeds: Seeds, table: BinnedTable
    ) -> None:
        """Fill `labels`, `sizes` and `parts`."""
        sizes = np.bincount(periods.of_row)
        max_rows = max(max_rows // int(np.count_nonzero(sizes)), _MIN_ROWS_PER_PERIOD)
        by_period = np.split(np.argsort(periods.of_row, kind="stable"), sizes.cumsum()[:-1])
        weights = self.target.weights
        for period in np.flatnonzero(sizes):
            rows = by_period[period]
            drawn = sampled_rows(self.target.subset(rows), max_rows, seeds, table.backend)
            weight = len(rows) if weights is None else weights[rows].sum()
            scale = weight / drawn.weights.sum()
            self.parts.append(HostSample(drawn.take(rows), drawn.weights * scale))
            self.labels.append(periods.labels[period])
            self.sizes.append(len(rows))

    def _summands_by_period(self, rows_in_table: Ints) -> Iterator[_Summands]:
        """Yield what to sum in each period, or in all rows if there are no periods."""
        backend = self.coarse.backend
        n_outputs, n_terms, _ = self.overall.terms.shape
        overall = self.overall.terms.reshape(n_outputs * n_terms, -1)
        # Without gaps or exposure, the constant term of every output is just the rows' weights.
        constants = np.arange(0, len(overall), n_terms)
        if self.target.gaps is not None or self.target.exposure is not None:
            constants = constants[:0]

        start = 0
        for period, part in enumerate(self.parts or [self.rows]):
            span = slice(start, start + len(part.indices))
            start = span.stop
            vectors = [part.weights / part.weights.sum(), *overall[:, span]]
            repeats = 1 + constants
            if self.parts:
                within = self.within[period]
                vectors += [*np.concatenate(within.terms), *within.excess**2]
                repeats = np.append(repeats, repeats + len(overall))
            multiples = np.zeros(len(vectors))
            multiples[repeats] = [vectors[place].sum() for place in repeats]

            rows = rows_in_table[None, span].astype(np.int32)
            is_whole_table = rows.size == self.coarse.n_rows and len(self.parts) < 2
            distinct = np.array(list(compress(vectors, multiples == 0)), np.float32)
            yield _Summands(
                None if is_whole_table else backend.asarray(rows),
                backend.asarray(distinct),
                multiples,
            )

    def _unstacked(self, sums: Floats) -> Histograms:
        """Return the histograms in `sums`, which are periods x vectors x columns x slots."""
        n_outputs, n_terms, _ = self.overall.terms.shape
        n_responses = n_outputs * n_terms
        shape = (n_outputs, n_terms, *sums.shape[2:])
        starts = np.cumsum([1, n_responses, n_responses])
        shares, overall, terms, squares = np.split(sums, starts, axis=1)
        return Histograms(
            overall=overall.sum(axis=0).reshape(shape),
            shares=shares[:, 0],
            terms=terms.reshape(len(self.parts), *shape),
            squares=squares,
        )
