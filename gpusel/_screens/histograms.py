"""The engine of every screen: sums of a response over each column's bins, and their statistics."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from gpusel._backend.base import Backend
from gpusel._backend.containers import row_means, to_host
from gpusel._screens.tails import TINY, Distribution, over_outputs
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import coarsened
from gpusel._table.row_set import RowSet
from gpusel._types import Array, Floats, Ints

_MAX_BINS = 48
_BLOCK_SUMS = 2**21
_LEVELS = 127  # on each side of 0, of the values whose distribution is taken: `signed_roots`
_DEGENERATE = 1e-4  # of an output's variance, left once the others are taken out


class Response(NamedTuple):
    """What columns are tested against. The terms are uncorrelated, of mean 0 and variance 1."""

    terms: Array  # outputs x rows, weighted
    distributions: list[Distribution]


class Statistics(NamedTuple):
    """Each is maps x columns x 2: for a trend, and for any difference between bins."""

    found: Floats
    freedom: Floats

    def tails(self, inflation: Floats | float = 1) -> Floats:
        return special.chdtrc(self.freedom, self.found / inflation)


def coarse(table: BinnedTable) -> BinnedTable:
    """Return the table in as few bins as the screens test."""
    return coarsened(table, _MAX_BINS)


def histograms_of(values: Array, backend: Backend) -> tuple[Floats, Floats]:
    """Each row of `values` as a few levels and their counts, with its own mean and variance."""
    xp, n_rows, squared = backend.xp, values.shape[1], values * values
    codes = backend.signed_roots(values, to_host(squared.max(axis=1)) ** 0.5 + TINY)
    steps, ones = np.arange(-_LEVELS, _LEVELS + 1.0), xp.ones((1, n_rows), np.float32)
    counts = backend.bin_sums(codes, np.arange(len(codes)), None, ones, len(steps))[0, :, 0]
    levels = steps * np.abs(steps) - counts @ (steps * np.abs(steps))[:, None] / n_rows
    means, squares = (to_host(v.sum(axis=1)).astype(float) / n_rows for v in (values, squared))
    scales = np.maximum(squares - means**2, 0) / ((counts * levels**2).sum(axis=1) / n_rows + TINY)
    return levels * scales[:, None] ** 0.5 + means[:, None], counts


def bin_ranks(weights: Floats) -> Floats:
    """Centred ranks of each column's bins, given their weights. Missing values rank 0."""
    present, ranks = weights[..., :-1], np.zeros(weights.shape)
    total = np.maximum(present.sum(axis=-1, keepdims=True), TINY)
    ranks[..., :-1] = (np.cumsum(present, axis=-1) - present / 2) / total - 0.5
    return ranks


class ColumnTests:
    """Tests a table's columns on some of its rows.

    Where rows' terms differ in their `variances` for a reason that may follow a column, such as
    weights or exposures, a bin counts for as many rows as its variances come to.
    """

    def __init__(self, table: BinnedTable, rows: RowSet, variances: Array | None = None) -> None:
        self.table, self.rows, self.backend = coarse(table), rows, table.backend
        self.n_slots = self.table.n_slots
        xp = table.backend.xp
        self._map = None if rows.indices is None else rows.indices[None]
        ones = xp.ones(table.n_rows if rows.indices is None else len(rows.indices), np.float32)
        self.indices: Array = (
            xp.arange(len(ones), dtype=np.int32) if self._map is None else rows.indices
        )
        self.weights, variances = (
            ones if each is None else (each / each.mean()).astype(np.float32)
            for each in (rows.weights, variances)
        )
        alike = self.weights is ones and variances is ones
        self._per_row = ones[None] if alike else xp.stack([ones, self.weights, variances])
        self._sizes = np.full((table.n_columns, len(self._per_row), self.n_slots), np.nan, "f4")

    def response(self, scores: Array) -> Response:
        """Of outputs x rows. The last, which is the rarest class, is least mixed with others."""
        weights = self.weights
        scores = scores.astype(np.float32, copy=False)
        terms = weights * (scores - row_means(weights * scores))
        products = to_host(terms @ terms.T).astype(float) / len(weights)
        axes = np.empty((0, len(terms)))
        for output in range(len(terms))[::-1]:
            axis = np.eye(len(terms))[output] - axes.T @ axes @ products[output]
            if (left := axis @ products @ axis) > _DEGENERATE * products[output, output] + TINY:
                axes = np.vstack([axes, axis / left**0.5])
        terms = self.backend.asarray(axes, np.float32) @ terms
        levels = zip(*histograms_of(terms, self.backend), strict=True) if len(axes) else ()
        return Response(terms, [Distribution(*each) for each in levels])

    def sums(self, columns: Ints, values: Array, maps: Array | None = None) -> Floats:
        """Maps x columns x values x slots."""
        maps = self._map if maps is None else maps
        return self.table.cells.bin_sums(columns, maps, values, self.n_slots)

    def sizes(self, columns: Ints, maps: Array | None = None) -> tuple[Floats, Floats]:
        """Each bin's weight, and the rows that it counts for: maps x columns x slots."""
        if maps is None and len(new := columns[np.isnan(self._sizes[columns, 0, 0])]):
            self._sizes[new] = self.sums(new, self._per_row)[0]
        found = (
            self._sizes[None, columns] if maps is None else self.sums(columns, self._per_row, maps)
        )
        return found[:, :, len(self._per_row) // 2].astype(float), found[:, :, ::2].max(axis=2)

    def look_up(self, columns: Ints, by_slot: Floats, rows: Array | None = None) -> Array:
        rows = self.indices if rows is None else rows
        return self.table.cells.look_up(columns, rows, by_slot)

    def statistics(
        self, columns: Ints, response: Response, maps: Array | None = None
    ) -> Statistics:
        """`maps` of rows make shadows of the columns."""
        width = (1 if maps is None else len(maps)) * len(response.terms) * self.n_slots
        step = max(1, _BLOCK_SUMS // max(width, 1))
        blocks = (columns[first : first + step] for first in range(0, len(columns), step))
        found = [self._statistics(block, response, maps) for block in blocks]
        return Statistics(*np.concatenate(found, axis=2))

    def _statistics(self, columns: Ints, response: Response, maps: Array | None) -> Statistics:
        weights, counts = (each.reshape(-1, self.n_slots) for each in self.sizes(columns, maps))
        ranks, found, laws = bin_ranks(weights), np.zeros((len(counts), 2)), response.distributions
        n_filled = (counts > 0).sum(axis=1)
        is_flag = n_filled == 2  # missing or not, too; its trend says all, and has the truer tail
        ranks[is_flag] = bin_ranks(np.pad(weights[is_flag], ((0, 0), (0, 1))))[:, :-1]
        if laws:
            sums = self.sums(columns, response.terms, maps).reshape(len(counts), len(laws), -1)
            sums = sums.swapaxes(0, 1)
            trends = [partial(each.statistics, scores=ranks, counts=counts) for each in laws]
            found[:, 0] = over_outputs(trends, (ranks * sums).sum(axis=2))
            # Where the weights are not the counts, the bins' common mean is not quite 0.
            pulls = weights / (counts + TINY)
            sums -= (
                weights * ((pulls * sums).sum(axis=2) / (pulls * weights).sum(axis=1))[..., None]
            )
            bins = [partial(each.deviances, counts=counts) for each in laws]
            found[:, 1] = np.where(is_flag, found[:, 0], over_outputs(bins, sums).sum(axis=1))
        freedom = np.column_stack([np.ones(len(counts)), np.maximum(n_filled - 1, 1)])
        freedom *= max(len(laws), 1)
        return Statistics(*np.reshape([found, freedom], (2, -1, len(columns), 2)))
