"""Tests single columns against a response, from the response's sums over each column's bins.

Each column gets two tests: one for a trend over its bins' ranks, and one for any difference
between its bins. A histogram has a *slot* for each bin, and a last one for missing values. A *map*
names, for each tested row, the row whose code is read, so a shuffled map makes a column's shadow.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from gpusel._backend.base import Backend
from gpusel._backend.containers import row_means, to_host
from gpusel._backend.linear_algebra import gram_schmidt
from gpusel._screens.tails import TINY, Distribution, combine_outputs
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import coarsened
from gpusel._table.row_set import RowSet
from gpusel._types import Array, Floats, Ints

# The two tests of a column, along the last axis of its statistics and p-values.
TREND = 0
BINS = 1

# These are judgements. `benchmarks.quality` guards the power that they give.
# The part of a column's error level that each of its two tests gets.
_TREND_AND_BINS_SHARES = np.array([0.6, 0.4])
# More bins resolve narrower effects, but each costs the test of the bins a degree of freedom.
_MAX_TESTED_BINS = 48
# An output is dropped if the others leave no more than this share of its variance unexplained.
_MIN_UNEXPLAINED_SHARE = 1e-4

# `Backend.signed_roots` rounds to this many levels on each side of 0, so that they fit in a byte.
_LEVELS_PER_SIGN = 127

# The sums in one block of histograms. It bounds memory, and changes no result.
_BLOCK_SUMS = 2**21


class Response(NamedTuple):
    """What columns are tested against: uncorrelated outputs, each of mean 0 and variance 1."""

    terms: Array  # Outputs x tested rows, already multiplied by the rows' weights.
    distributions: list[Distribution]  # Of each output's terms.


class Statistics(NamedTuple):
    """The outcome of each column's two tests. Both arrays are maps x columns x (TREND, BINS)."""

    chi_squared: Floats
    degrees_of_freedom: Floats

    def p_values(self, inflation: Floats | float = 1) -> Floats:
        """Return the upper tails of the statistics, once they are divided by `inflation`."""
        return special.chdtrc(self.degrees_of_freedom, self.chi_squared / inflation)

    def excess(self) -> Floats:
        """Return maps x columns: how far the better test's statistic is above its null mean.

        This still ranks columns whose p-values are too small for a float.
        """
        return (self.chi_squared - self.degrees_of_freedom).max(axis=-1)


class BinSizes(NamedTuple):
    """How much each bin holds. Both arrays are maps x columns x slots."""

    weights: Floats
    counts: Floats  # The number of rows, or the sum of their variances if that is larger.


class ValueHistograms(NamedTuple):
    """The distributions of some vectors' values. Both arrays are vectors x levels."""

    levels: Floats
    counts: Floats


def combine_trend_and_bins(p_values: Floats) -> Floats:
    """Return one p-value for each row of columns x (TREND, BINS), by weighted Bonferroni.

    It may be above 1.
    """
    return (p_values / _TREND_AND_BINS_SHARES).min(axis=1)


def with_tested_bins(table: BinnedTable) -> BinnedTable:
    """Return the table in as few bins as the screens test."""
    return coarsened(table, _MAX_TESTED_BINS)


def value_histograms(values: Array, backend: Backend) -> ValueHistograms:
    """Return a histogram of each vector in `values`, which is vectors x rows on the device.

    The levels are evenly spaced in the signed square root, so they are densest near 0. They are
    then moved and scaled to give each histogram the mean and variance of its vector.
    """
    n_rows = values.shape[1]
    squares = values * values
    largest = to_host(squares.max(axis=1)) ** 0.5 + TINY
    codes = backend.signed_roots(values, largest)

    roots = np.arange(-_LEVELS_PER_SIGN, _LEVELS_PER_SIGN + 1.0)
    ones = backend.xp.ones((1, n_rows), np.float32)
    counts = backend.bin_sums(codes, np.arange(len(codes)), None, ones, len(roots))[0, :, 0]
    signed_squares = roots * np.abs(roots)
    levels = signed_squares - counts @ signed_squares[:, None] / n_rows

    means = to_host(values.sum(axis=1)).astype(float) / n_rows
    mean_squares = to_host(squares.sum(axis=1)).astype(float) / n_rows
    variances = np.maximum(mean_squares - means**2, 0)
    variance_ratios = variances / ((counts * levels**2).sum(axis=1) / n_rows + TINY)
    return ValueHistograms(levels * variance_ratios[:, None] ** 0.5 + means[:, None], counts)


def bin_ranks(weights: Floats) -> Floats:
    """Return the mid-rank of each bin, from -0.5 to 0.5, given the bins' `weights`.

    The slots are the last axis of both arrays. Missing values, in the last slot, get a rank of 0.
    """
    present = weights[..., :-1]
    total = np.maximum(present.sum(axis=-1, keepdims=True), TINY)
    ranks = np.zeros(weights.shape)
    ranks[..., :-1] = (np.cumsum(present, axis=-1) - present / 2) / total - 0.5
    return ranks


class ColumnTests:
    """Tests the columns of a table on a `sample` of its rows.

    The rows' terms may differ in variance for a reason that could follow a column, such as their
    weights or exposures. `variances` then holds one for each tested row, on any scale, and a bin
    counts for as many rows as its variances add up to.

    All methods take `columns` as positions in the table, and `maps` as maps x tested rows on the
    device. Without `maps`, the columns are read as they are, which counts as one map.

    Attributes
    ----------
    table : BinnedTable
        The table, in the bins that are tested.
    sample : RowSet
        The tested rows, as they were given.
    indices : array of shape (n_rows,)
        Their numbers in the table, on the device.
    weights : array of shape (n_rows,)
        Their weights, with a mean of 1, on the device.
    """

    def __init__(self, table: BinnedTable, sample: RowSet, variances: Array | None = None) -> None:
        xp = table.backend.xp
        self.table = with_tested_bins(table)
        self.sample = sample
        self.backend = table.backend
        self.n_slots = self.table.n_slots

        if sample.indices is None:
            self.indices: Array = xp.arange(table.n_rows, dtype=np.int32)
            self._unshuffled_map = None
        else:
            self.indices = sample.indices
            self._unshuffled_map = sample.indices[None]
        self.n_rows = len(self.indices)

        # What a row adds to the size of its bin: 1, its weight and its variance. If the three are
        # the same, one histogram does for all.
        ones = xp.ones(self.n_rows, np.float32)
        self.weights = ones if sample.weights is None else _with_mean_of_one(sample.weights)
        if sample.weights is None and variances is None:
            self._row_sizes = ones[None]
        else:
            variances = ones if variances is None else _with_mean_of_one(variances)
            self._row_sizes = xp.stack([ones, self.weights, variances])

        # Their sums by bin, which are NaN until a column is first asked for.
        shape = (table.n_columns, len(self._row_sizes), self.n_slots)
        self._known_sizes = np.full(shape, np.nan, np.float32)

    def response(self, scores: Array) -> Response:
        """Return the response made from `scores`, which are outputs x tested rows.

        The scores are centred, weighted, and made orthonormal by Gram-Schmidt. That starts from the
        last output, so that the rarest class is least mixed with others. Outputs that are constant
        or follow from others are dropped, so none may be left.
        """
        scores = scores.astype(np.float32, copy=False)
        terms = self.weights * (scores - row_means(self.weights * scores))
        covariance = to_host(terms @ terms.T).astype(float) / self.n_rows
        coefficients, _ = gram_schmidt(
            covariance, min_share=_MIN_UNEXPLAINED_SHARE, min_square=TINY, last_first=True
        )
        terms = self.backend.asarray(coefficients, np.float32) @ terms
        if not len(coefficients):
            return Response(terms, [])

        histograms = value_histograms(terms, self.backend)
        distributions = [
            Distribution(levels, counts)
            for levels, counts in zip(histograms.levels, histograms.counts, strict=True)
        ]
        return Response(terms, distributions)

    def bin_sums(self, columns: Ints, values: Array, maps: Array | None = None) -> Floats:
        """Return the sums by bin of k x tested rows `values`, as maps x columns x k x slots."""
        maps = self._unshuffled_map if maps is None else maps
        return self.table.cells.bin_sums(columns, maps, values, self.n_slots)

    def bin_sizes(self, columns: Ints, maps: Array | None = None) -> BinSizes:
        """Return each bin's weight, and the number of rows that it counts for."""
        if maps is None:
            unknown = columns[np.isnan(self._known_sizes[columns, 0, 0])]
            if len(unknown):
                self._known_sizes[unknown] = self.bin_sums(unknown, self._row_sizes)[0]
            sums = self._known_sizes[None, columns]
        else:
            sums = self.bin_sums(columns, self._row_sizes, maps)

        if len(self._row_sizes) == 1:
            return BinSizes(weights=sums[:, :, 0].astype(float), counts=sums[:, :, 0])
        counts, weights, variances = np.moveaxis(sums, 2, 0)
        return BinSizes(weights=weights.astype(float), counts=np.maximum(counts, variances))

    def look_up(self, columns: Ints, by_slot: Floats, rows: Array | None = None) -> Array:
        """Return columns x rows: each cell's entry in `by_slot`, which is columns x slots.

        `rows` are numbers in the table, and by default all the tested ones.
        """
        rows = self.indices if rows is None else rows
        return self.table.cells.look_up(columns, rows, by_slot)

    def statistics(
        self, columns: Ints, response: Response, maps: Array | None = None
    ) -> Statistics:
        """Return the two tests of each column against `response`, under each map.

        The trend is the sum of the response times the bins' ranks, with a saddlepoint tail. The
        test of the bins is a likelihood ratio, which generalises the G-test.
        """
        n_maps = 1 if maps is None else len(maps)
        sums_per_column = n_maps * len(response.terms) * self.n_slots
        width = max(1, _BLOCK_SUMS // max(sums_per_column, 1))
        blocks = [
            self._block_statistics(columns[first : first + width], response, maps)
            for first in range(0, len(columns), width)
        ]
        return Statistics(
            np.concatenate([block.chi_squared for block in blocks], axis=1),
            np.concatenate([block.degrees_of_freedom for block in blocks], axis=1),
        )

    def _block_statistics(
        self, columns: Ints, response: Response, maps: Array | None
    ) -> Statistics:
        # There is a histogram for each map and column. These are histograms x slots.
        sizes = self.bin_sizes(columns, maps)
        weights = sizes.weights.reshape(-1, self.n_slots)
        counts = sizes.counts.reshape(-1, self.n_slots)
        n_histograms = len(counts)
        n_outputs = len(response.distributions)

        # A flag fills two slots, of which one may be the missing values, so here those are ranked
        # as a bin. Its trend says all that its bins could, and has the truer tail.
        n_filled = (counts > 0).sum(axis=1)
        is_flag = n_filled == 2
        ranks = bin_ranks(weights)
        ranks[is_flag] = bin_ranks(np.pad(weights[is_flag], ((0, 0), (0, 1))))[:, :-1]

        chi_squared = np.zeros((n_histograms, 2))
        if n_outputs:
            sums = self.bin_sums(columns, response.terms, maps)
            sums = sums.reshape(n_histograms, n_outputs, -1).swapaxes(0, 1)
            of_trend = _trend_statistics(sums, ranks, counts, response.distributions)
            _subtract_common_mean(sums, weights, counts)
            of_bins = _likelihood_ratios(sums, counts, response.distributions)
            chi_squared[:, TREND] = of_trend
            chi_squared[:, BINS] = np.where(is_flag, of_trend, of_bins)

        degrees_of_freedom = np.ones((n_histograms, 2))
        degrees_of_freedom[:, BINS] = np.maximum(n_filled - 1, 1)
        degrees_of_freedom *= max(n_outputs, 1)

        shape = (-1, len(columns), 2)
        return Statistics(chi_squared.reshape(shape), degrees_of_freedom.reshape(shape))


def _with_mean_of_one(values: Array) -> Array:
    return (values / values.mean()).astype(np.float32)


def _trend_statistics(
    sums: Floats, ranks: Floats, counts: Floats, distributions: list[Distribution]
) -> Floats:
    """Return each histogram's statistic for a trend of the response over its bins' ranks.

    `sums` is outputs x histograms x slots, and `ranks` and `counts` are histograms x slots.
    """
    tests = [
        partial(distribution.linear_statistics, scores=ranks, counts=counts)
        for distribution in distributions
    ]
    return combine_outputs(tests, (ranks * sums).sum(axis=2))


def _subtract_common_mean(sums: Floats, weights: Floats, counts: Floats) -> None:
    """Take the mean that a histogram's bins share off their `sums`, in place.

    `sums` is outputs x histograms x slots, and `weights` and `counts` are histograms x slots. The
    mean is fitted by least squares, with `counts` as the variances of the sums. Where the weights
    are not the counts, it is not quite 0.
    """
    influences = weights / (counts + TINY)
    common_means = (influences * sums).sum(axis=2) / (influences * weights).sum(axis=1)
    sums -= weights * common_means[..., None]


def _likelihood_ratios(sums: Floats, counts: Floats, distributions: list[Distribution]) -> Floats:
    """Return each histogram's statistic for any difference between its bins.

    `sums` is outputs x histograms x slots, and `counts` is histograms x slots.
    """
    tests = [partial(distribution.deviances, counts=counts) for distribution in distributions]
    return combine_outputs(tests, sums).sum(axis=1)
