"""A rough p-value for every pair of a column and a response, from one large product.

The product gives each response's sum in each bin of each column. From those come the same kinds of
test as in `exact`, but with normal tails. They decide nothing: they only tell which pairs are worth
an exact test. All but the last step runs on the device.
"""

import math
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import BinProduct
from gpusel._backend.containers import array_module, to_host
from gpusel._readers.columns import Kind
from gpusel._screens.histograms import MAX_DEGREE, write_rank_polynomials
from gpusel._screens.pairs.covariates import MIN_SHARE_LEFT, Covariates, inner_products
from gpusel._screens.pairs.dependence import Dependence
from gpusel._screens.pairs.responses import Responses, normal_scores
from gpusel._table.binned import BinnedTable
from gpusel._types import Array, Floats, Ints

# The even bins of a number, beside its tails and frequent values. On a GPU, each costs time.
_MAX_GRID = 32

# About what each test has of the level in `exact`, with order and without. A window's share allows
# for the many windows that are tried.
_LINE_SHARE = 0.7
_CURVE_SHARE = 0.1
_BINS_SHARES = (0.1, 0.6)
_WINDOW_SHARES = (0.04 / 16, 0.25 / 16)

# A sum of a few rows of a skewed response has a far heavier tail than a normal one. Bernstein's
# bound allows for that by a third of the skewness, but overdoes it in the far tail, and the scan
# must rather nominate too many pairs. Both values only trade time against that risk.
_MIN_SKEWNESS = 2
_PART_OF_SKEWNESS = 1 / 6

_TAIL_LENGTHS = (2, 3, 4, 5, 6, 8, 12)  # In bins, which are narrow at the ends.
_MIN_VARIANCE = 0.5  # No sum counts for less than about one row.

# The sums that are held at a time, and the codes, on a CPU. Both change no result.
_TILE_SUMS = 2**20
_TILE_CODES = 2**23
_MAX_TILE_FACTOR = 32  # A GPU holds so many times as much.


class Scanned(NamedTuple):
    """What the scan says of every pair. Both arrays are responses x columns, on the host."""

    log_p_values: Floats
    correlations: Floats  # With the column's normal scores.


class Scanner:
    """Scans the `columns` of a table against any responses.

    `weights` are the rows' own, as 1 x rows on the device.

    Attributes
    ----------
    has_direction : mask of shape (n_columns,)
        The columns that have an order, or only two values.
    line_shares : array of shape (n_columns,)
        The share of each column's normal scores that the covariates do not explain.
    """

    def __init__(
        self, table: BinnedTable, columns: Ints, weights: Array, covariates: Covariates | None
    ) -> None:
        self._table = table.with_bins(min(table.fine_grid, _MAX_GRID), landmarks=True)
        self._columns = columns
        ones = table.backend.xp.ones((1, table.n_rows), np.float32)
        n_slots = self._table.n_slots
        self._all_counts = np.empty((len(columns), n_slots), np.int32)
        for tile in self._tiles(n_vectors=1):
            sums = self._table.cells.bin_sums(columns[tile], None, ones, n_slots)
            self._all_counts[tile] = sums[0, :, 0]
        is_flag = np.count_nonzero(self._all_counts, axis=1) == 2
        self.has_direction = is_flag | (table.kinds[columns] == Kind.NUMBER)
        self.line_shares = np.ones(len(columns))
        if covariates is not None:
            self._measure_lines(weights, covariates)

    def scan(self, responses: Responses, dependence: Dependence) -> Scanned:
        """Return the rough p-values and correlations of all pairs."""
        backend = self._table.backend
        terms = responses.terms
        # Without the covariates' part, the variances are mostly too small, which is the safe side.
        variances = responses.weights * responses.weights
        n_rows = to_host(responses.present.sum(axis=1, keepdims=True))
        totals = to_host(variances.sum(axis=1, keepdims=True)).clip(1e-30)
        variances *= backend.asarray(n_rows / totals, np.float32)
        product = backend.bin_product(backend.xp.concatenate([terms, variances]))

        skewness = inner_products(terms * terms, terms)[:, 0] / responses.n_rows.clip(1)
        skewness = _PART_OF_SKEWNESS * skewness * (np.abs(skewness) > _MIN_SKEWNESS)
        log_p_values, lines = np.empty((2, len(terms), len(self._columns)), np.float32)

        def scan_tile(tile: slice) -> None:
            sums = self._sums(product, tile)
            sizes = sums[:, :, len(terms) :]
            if len(variances) > 1:
                sizes = sizes[:, :, backend.asarray(responses.outputs)]
            inflation = dependence.inflation(self._columns[tile, None], np.arange(len(terms)))
            of_tile = self._test(tile, sums[:, :, : len(terms)], sizes, skewness, inflation)
            log_p_values[:, tile], lines[:, tile] = (to_host(each).T for each in of_tile)

        backend.side_by_side(scan_tile, self._tiles(len(terms) + len(variances)))
        # A correlation is a line's z-score over the root of Kish's effective number of rows.
        effective_rows = to_host(responses.weights.sum(axis=1, keepdims=True)) ** 2 / totals
        lines /= effective_rows[responses.outputs.clip(max=len(totals) - 1)].clip(1) ** 0.5
        return Scanned(log_p_values, lines)

    def _test(
        self, tile: slice, sums: Array, sizes: Array, skewness: Floats, inflation: Floats
    ) -> tuple[Array, Array]:
        """Return the logarithms of the p-values, and the lines' z-scores, as columns x responses.

        `sums` and their variances, the `sizes`, are columns x slots x responses.
        """
        xp = array_module(sums)
        totals = sizes.sum(axis=1, keepdims=True) + _MIN_VARIANCE
        deflation = self._on_device(1 / inflation)
        skewness_on_device = self._on_device(skewness) if skewness.any() else None

        def of_windows(within: Array, variances: Array) -> Array:
            variances = xp.maximum(variances, _MIN_VARIANCE)
            if skewness_on_device is not None:
                variances = variances + xp.maximum(within * skewness_on_device, 0)
            statistics = within * within
            statistics /= variances
            return statistics

        shapes = self._on_device(self._shapes(tile, sums.shape[1]))
        means = shapes @ sizes
        variances = xp.maximum((shapes * shapes) @ sizes - means * means / totals, _MIN_VARIANCE)
        z_scores = shapes @ sums / variances**0.5
        smooth = z_scores * z_scores
        line_shares = self.line_shares[tile, None].clip(MIN_SHARE_LEFT)
        line = z_scores[:, 0] * self._on_device(line_shares**-0.5)

        by_bin = of_windows(sums, sizes)
        bins = by_bin.sum(axis=1)
        n_filled = (sizes > 0).astype(np.float32).sum(axis=1)
        is_inside = self._on_device(self._wide_windows(tile, sums.shape[1]))
        inside = is_inside @ sizes
        wide = of_windows(is_inside @ sums, inside * (1 - inside / totals))
        windows = xp.maximum(by_bin.max(axis=1), wide.max(axis=1))

        has_order = self._table.kinds[self._columns[tile], None] == Kind.NUMBER
        tests: list[tuple[Array, Array, Array]] = [
            (line * line, 1, _LINE_SHARE),
            (smooth[:, 2], 1, _CURVE_SHARE),
            (smooth[:, 1] + smooth[:, 2], 2, _CURVE_SHARE),
            (smooth[:, 1:].sum(axis=1), MAX_DEGREE, _CURVE_SHARE),
            (bins, xp.maximum(n_filled - 1, 1), np.where(has_order, *_BINS_SHARES)),
            (windows, 1, np.where(has_order, *_WINDOW_SHARES)),
        ]
        best = 0 * line
        for statistics, degrees_of_freedom, shares in tests:
            log_tails = _log_tails(statistics * deflation, degrees_of_freedom)
            best = xp.minimum(best, log_tails - self._on_device(np.log(np.atleast_2d(shares))))
        return best, line

    def _shapes(self, tile: slice, n_slots: int) -> Floats:
        """Return columns x shapes x slots: the normal scores, and the polynomials of the ranks."""
        counts = self._counts(tile, n_slots)
        shapes = np.zeros((len(counts), 1 + MAX_DEGREE, n_slots))
        shapes[:, 0] = line_scores(counts)
        for of_column, polynomials in zip(counts, shapes[:, 1:], strict=True):
            write_rank_polynomials(of_column, of_column, n_slots - 1, polynomials)
        shapes[:, 1:] *= self._table.n_rows**0.5  # A row then has a variance of about 1.
        return shapes

    def _wide_windows(self, tile: slice, n_slots: int) -> Floats:
        """Return columns x windows x slots: indicators of some tails, and of the fullest slot."""
        counts = self._counts(tile, n_slots)
        from_below = np.cumsum(counts[:, :-1] > 0, axis=1)[:, None]
        from_above = from_below[:, :, -1:] + 1 - from_below
        lengths = np.array(_TAIL_LENGTHS)[:, None]
        tails = np.hstack([from_below <= lengths, from_above <= lengths])
        fullest = counts.argmax(axis=1)[:, None, None] == np.arange(n_slots)
        return np.hstack([np.pad(tails, ((0, 0), (0, 0), (0, 1))), fullest])

    def _counts(self, tile: slice, n_slots: int) -> Floats:
        """Return the rows in each of `n_slots` slots, of which the last is for missing values."""
        counts = self._all_counts[tile]
        return np.hstack([counts[:, : n_slots - 1], counts[:, -1:]]).astype(float)

    def _measure_lines(self, weights: Array, covariates: Covariates) -> None:
        """Fill in `line_shares`, from the product of the bins with the covariates' basis."""
        backend = self._table.backend
        vectors = backend.xp.concatenate([weights, covariates.basis * weights])
        product = backend.bin_product(vectors)
        for tile in self._tiles(len(vectors)):
            sums = to_host(self._sums(product, tile)).astype(float)
            bin_weights = sums[:, :, 0]
            lines = line_scores(self._counts(tile, sums.shape[1]))
            lines -= np.average(lines, axis=1, weights=bin_weights, keepdims=True)
            explained = ((lines[:, None] @ sums[:, :, 1:]) ** 2).sum(axis=(1, 2))
            self.line_shares[tile] = 1 - explained / ((bin_weights * lines**2).sum(axis=1) + 1e-30)

    def _sums(self, product: BinProduct, tile: slice) -> Array:
        assert self._table.n_bins is not None
        columns = self._columns[tile]
        return product(self._table.gather(columns), int(self._table.n_bins[columns].max()) + 1)

    def _tiles(self, n_vectors: int) -> list[slice]:
        table = self._table
        width = min(_TILE_SUMS / (table.n_slots * n_vectors), _TILE_CODES / table.n_rows)
        width = 4 * math.ceil(width * min(table.backend.search_factor, _MAX_TILE_FACTOR) / 4)
        return [slice(first, first + width) for first in range(0, len(self._columns), width)]

    def _on_device(self, values: Floats) -> Array:
        return self._table.backend.asarray(np.ascontiguousarray(values, np.float32))


def line_scores(counts: Floats) -> Floats:
    """Return the normal scores of some histograms' bins, given histograms x slots `counts`.

    Missing values have no rank, unless they are one of the two sides of a flag.
    """
    scores = normal_scores(counts)
    is_flag = np.count_nonzero(counts, axis=1) == 2
    scores[is_flag & (counts[:, -1] > 0), -1] = 1
    return scores


def _log_tails(statistics: Array, degrees_of_freedom: Array) -> Array:
    """Return about the logarithms of chi-squared tails, from their leading term.

    It is within a quarter of any tail below 0.01, and needs no special function.
    """
    xp = array_module(statistics)
    ratios = xp.maximum(statistics / degrees_of_freedom, 1)
    excess = (ratios - 1) * degrees_of_freedom
    factors = ratios * degrees_of_freedom**0.5 / (math.pi**0.5 * (excess + 2))
    return xp.log(factors) - (excess - (degrees_of_freedom - 2) * xp.log(ratios)) / 2
