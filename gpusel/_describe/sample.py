"""A sample of the rows, on which a selection is described by histograms of its columns."""

import numpy as np

from gpusel._backend.base import MAX_BINS
from gpusel._plan import Seeds
from gpusel._readers.columns import Kind
from gpusel._screens.histograms import bin_ranks
from gpusel._screens.tails import TINY
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import coarsened
from gpusel._target.target import Target
from gpusel._trial.samples import sampled_rows
from gpusel._types import Floats, Ints

# Both trade precision against time, and are judgements. On this many rows of equal weight, a
# correlation has a standard error of at most 0.006.
_MAX_SAMPLED_ROWS = 2**15
_BINS_OF_REAL_VALUES = MAX_BINS // 4  # for a table that holds real values in place of codes

_MIN_VARIANCE_PRODUCT = 1e-9  # Anything less is taken for a constant's rounding error.
_COLUMNS_PER_BLOCK = 4096  # It bounds memory, and changes no answer.


class Sample:
    """Some rows of a table and its target, weighted so that they stand for all the rows.

    A column's histogram has a slot for each bin, and a last one for missing values.
    """

    def __init__(self, table: BinnedTable, target: Target, seeds: Seeds) -> None:
        self.rows = sampled_rows(target, _MAX_SAMPLED_ROWS, seeds, table.backend)
        self.target = target
        self._rows_in_table = self.rows.indices
        if table.n_bins is None:  # Histograms need codes, and only the sampled rows need them.
            table = coarsened(table.take(self.rows.indices), _BINS_OF_REAL_VALUES)
            self._rows_in_table = np.arange(len(self.rows.indices))
        self._table = table

    def sums(self, columns: Ints, values: Floats) -> Floats:
        """Return histograms: the weighted sums of `values` by the slots of each column.

        `values` is k x sampled rows, and the result is k x columns x slots.
        """
        table = self._table
        n_slots = table.n_slots
        rows = table.backend.asarray(self._rows_in_table[None].astype(np.int32))
        row_maps = None if rows.shape[1] == table.n_rows else rows

        weighted = np.ascontiguousarray(values * self.rows.weights, np.float32)
        sums = table.cells.bin_sums(columns, row_maps, table.backend.asarray(weighted), n_slots)
        return sums[0].swapaxes(0, 1)

    def ranks(self, values: Floats) -> Floats:
        """Return the weighted ranks, from -0.5 to 0.5, of one value for each sampled row."""
        levels = np.unique(values, return_inverse=True)[1]
        level_weights = np.bincount(levels, self.rows.weights)
        with_missing_slot = np.append(level_weights, 0)
        return bin_ranks(with_missing_slot)[levels]

    def correlations(self) -> Floats:
        """Return Spearman's correlation of each column with the target.

        It is taken over the rows in which the column has a value. Two levels count in their sorted
        order. It is NaN for any other column without an order, and for a target of several outputs.
        """
        usable = self._table.usable
        correlations = np.full(len(self._table.names), np.nan)
        if self.target.n_predicted > 1:
            return correlations

        target_ranks = self.ranks(self.rows.take(self.target.values[:, 0]))
        for start in range(0, len(usable), _COLUMNS_PER_BLOCK):
            columns = usable[start : start + _COLUMNS_PER_BLOCK]
            correlations[columns] = self._rank_correlations(columns, target_ranks)
        return correlations

    def _rank_correlations(self, columns: Ints, target_ranks: Floats) -> Floats:
        powers_of_ranks = target_ranks ** np.arange(3)[:, None]
        weights, sums, squares = self.sums(columns, powers_of_ranks)
        column_ranks = bin_ranks(weights)  # They are centred, and 0 in the missing slot.

        # The covariance and variances are all sums: their common divisor would cancel.
        total_weight = weights[:, :-1].sum(axis=1) + TINY
        target_variance = squares[:, :-1].sum(axis=1) - sums[:, :-1].sum(axis=1) ** 2 / total_weight
        column_variance = (weights * column_ranks**2).sum(axis=1)
        covariance = (column_ranks * sums).sum(axis=1)
        variance_product = target_variance * column_variance

        n_levels = (weights[:, :-1] > 0).sum(axis=1)
        has_order = (self._table.kinds[columns] == Kind.NUMBER) | (n_levels == 2)
        is_defined = has_order & (variance_product > _MIN_VARIANCE_PRODUCT)
        return (covariance / np.where(is_defined, variance_product, np.nan) ** 0.5).clip(-1, 1)
