"""Chi-squared statistics of a column's bins against a response."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from gpusel._backend.base import MISSING_CODE, Backend
from gpusel._backend.containers import array_module, to_host
from gpusel._table.source import Source
from gpusel._table.table import Encoding, Table, build_table
from gpusel._types import Array, Floats

TINY = 1e-12
_MOST_BINS = 48


@dataclass(frozen=True)
class Response:
    """What columns are tested against. The terms are uncorrelated, of mean 0 and variance 1."""

    terms: Array  # rows x outputs, weighted
    summed: Array  # for `bin_sums`: 1, the weight, the terms, and their squares
    is_weighted: bool

    @classmethod
    def of(cls, scores: Array, weights: Array | None, backend: Backend) -> "Response":
        xp, n_rows = backend.xp, len(scores)
        ones = xp.ones((n_rows, 1), np.float64)
        column = ones if weights is None else weights[:, None] / weights.mean()
        terms = column * (scores - (column * scores).mean(axis=0))
        variances, axes = np.linalg.eigh(to_host(terms.T @ terms) / n_rows)
        kept = np.flatnonzero(variances > TINY)[::-1]
        terms = (terms @ backend.asarray(axes[:, kept] / np.sqrt(variances[kept]))).astype("f4")
        parts = ones.astype("f4"), column.astype("f4"), terms, terms * terms
        return cls(terms, xp.ascontiguousarray(xp.concatenate(parts, axis=1)), weights is not None)


def coarse(table: Table) -> Table:
    """As byte codes of few enough bins."""
    if table.n_bins is not None and table.n_bins.max() <= _MOST_BINS:
        return table
    encoding = Encoding(_MOST_BINS, np.nan if table.n_bins is None else MISSING_CODE)
    whole = replace(table.rows, kept=None)
    binned = build_table(Source(table.cells.T), whole, encoding, table.backend)
    return replace(table, cells=binned.cells, n_bins=binned.n_bins)


def variance_of_sum(n_rows: Array, squares: Array, cautious: bool) -> Array:
    """Of `n_rows` terms, whose `squares` are summed.

    The mixture is close to a likelihood ratio's, and keeps the tail honest where a rare value meets
    a rare class. The squares alone also hold where the terms' spread depends on the column.
    """
    mixed = (2 * n_rows + squares) / 3
    return array_module(squares).maximum(mixed, squares if cautious else TINY)


def bin_ranks(weights: Array) -> Array:
    """Centred ranks of each column's bins, given their weights. Missing values rank 0."""
    xp, present = array_module(weights), weights[:, :-1]
    total = xp.maximum(present.sum(axis=1, keepdims=True), TINY)
    ranks = xp.zeros(weights.shape, np.float64)
    ranks[:, :-1] = (xp.cumsum(present, axis=1) - present / 2) / total - 0.5
    return ranks


def statistics(
    codes: Array, response: Response, n_slots: int, backend: Backend
) -> tuple[Floats, Floats]:
    """Columns x 2, with their degrees of freedom: for a trend, and for any difference of bins."""
    n_outputs = response.terms.shape[1]
    histograms = backend.bin_sums(codes, response.summed, n_slots)
    counts, weights = histograms[:, :, :1], histograms[:, :, 1:2]
    sums, squares = histograms[:, :, 2 : 2 + n_outputs], histograms[:, :, 2 + n_outputs :]
    variances = variance_of_sum(counts, squares, response.is_weighted) + TINY

    def explained(direction: Array) -> Array:
        along = (direction * sums).sum(axis=1)
        return along * along / ((direction * direction * variances).sum(axis=1) + TINY)

    trend = explained(bin_ranks(weights[:, :, 0])[:, :, None]).sum(axis=1)
    bins = ((sums * sums / variances).sum(axis=1) - explained(weights / variances)).sum(axis=1)
    trend, bins, filled = map(to_host, (trend, bins, (counts[:, :, 0] > 0).sum(axis=1)))
    freedom = np.column_stack([np.ones(len(codes)), np.maximum(filled - 1, 1)])
    return np.column_stack([trend, np.maximum(bins, 0)]), freedom * n_outputs


def tail_among_shadows(real: Floats, shadows: Floats) -> Floats:
    """The chance that one more shadow would be so large. Cube roots are near normal."""
    n_shadows, roots = len(shadows), np.cbrt(shadows)
    spread = roots.std(axis=0, ddof=1) * np.sqrt(1 + 1 / n_shadows)
    return special.stdtr(n_shadows - 1, (roots.mean(axis=0) - np.cbrt(real)) / (spread + TINY))
