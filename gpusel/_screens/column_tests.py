"""Tests single columns against responses, from histograms that add up over blocks of rows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from gpusel._readers.columns import Kind
from gpusel._screens.alternatives import Statistics, statistics_of
from gpusel._screens.histograms import histograms_of
from gpusel._screens.response import Response, Terms
from gpusel._screens.rows import RowBlock, Rows
from gpusel._table.binned import BinnedTable
from gpusel._types import Floats, Ints

# The sums that one pass over the rows makes, and those that are tested at a time. They bound
# memory, keep the tests' arrays in the cache, and change no result.
_SUMS_PER_PASS = 2**21
_SUMS_PER_BATCH = 2**15


class ColumnTests:
    """Tests the columns of a `table` on some `rows` of it.

    All methods take `columns` as positions in the table.

    Attributes
    ----------
    has_order : mask of shape (n_columns,)
        The columns whose bins are in a meaningful order.
    """

    def __init__(self, table: BinnedTable, rows: Rows) -> None:
        self.table = table
        self.rows = rows
        self.has_order = table.kinds == Kind.NUMBER
        if table.levels_are_encoded:
            self.has_order[list(table.levels)] = True

        # The sums of `RowBlock.sizes` by bin, as they become known: columns x vectors x slots.
        self._sizes = np.empty((0, 0, 0))
        self._has_sizes = np.zeros(table.n_columns, bool)

    def statistics(self, columns: Ints, responses: Sequence[Response]) -> list[Statistics]:
        """Return the columns' tests against each response. All share each pass over the rows."""
        borders = np.cumsum([len(response.distributions) for response in responses])
        all_terms = [response.terms for response in responses if len(response.distributions)]
        by_response: list[list[Statistics]] = [[] for _ in responses]
        for block in self._blocks(columns, n_vectors=borders[-1] + 1):
            sums = np.split(self._sums(block, all_terms), borders[:-1], axis=1)
            for response, own_sums, parts in zip(responses, sums, by_response, strict=True):
                parts.append(self.statistics_of_sums(block, own_sums, self._sizes[block], response))
        return list(map(joined, by_response))

    def statistics_of_sums(
        self, columns: Ints, sums: Floats, sizes: Floats, response: Response
    ) -> Statistics:
        """Return the tests of some histograms. `columns` has the column of each.

        `sums` and `sizes` are histograms x vectors x slots.
        """

        def test(batch: slice) -> Statistics:
            histograms = histograms_of(sums[batch], sizes[batch])
            return statistics_of(histograms, response.distributions, self.has_order[columns[batch]])

        width = max(1, _SUMS_PER_BATCH // (self.table.n_slots * max(sums.shape[1], 1)))
        batches = [slice(first, first + width) for first in range(0, len(columns), width)]
        if len(batches) == 1:
            return test(batches[0])
        with ThreadPoolExecutor(self.table.backend.n_threads) as pool:
            return joined(list(pool.map(test, batches)))

    def histogram(self, column: int, response: Response) -> Floats:
        """Return one column's histogram of a response, as vectors x slots."""
        columns = np.array([column])
        return histograms_of(self._sums(columns, [response.terms]), self._sizes[columns])[0]

    def bin_weights(self, columns: Ints) -> Floats:
        """Return the sum of the rows' weights in each bin, as columns x slots."""
        for block in self._blocks(columns[~self._has_sizes[columns]], n_vectors=1):
            self._sums(block, [])
        sizes = self._sizes[columns]
        return sizes[:, min(1, sizes.shape[1] - 1)].astype(float)

    def _blocks(self, columns: Ints, n_vectors: int) -> list[Ints]:
        """Divide the columns into as few blocks as memory allows."""
        width = max(1, _SUMS_PER_PASS // (n_vectors * self.table.n_slots))
        return [columns[first : first + width] for first in range(0, len(columns), width)]

    def _sums(self, columns: Ints, all_terms: list[Terms]) -> Floats:
        """Return the terms' sums by bin, as columns x vectors x slots, and note the bins' sizes."""
        needs_sizes = not self._has_sizes[columns].all()
        if not (all_terms or needs_sizes):
            return np.empty((len(columns), 0, self.table.n_slots))

        sums = self.rows.add_up(partial(_sums_of_block, columns, all_terms, needs_sizes))
        n_outputs = sum(terms.n_outputs for terms in all_terms)
        if needs_sizes:
            if not self._has_sizes.any():
                shape = (self.table.n_columns, sums.shape[1] - n_outputs, self.table.n_slots)
                self._sizes = np.zeros(shape, np.float32)
            self._sizes[columns] = sums[:, n_outputs:]
            self._has_sizes[columns] = True
        return sums[:, :n_outputs]


def joined(parts: Sequence[Statistics]) -> Statistics:
    """Return the statistics of all `parts`, one after another."""
    return Statistics(*map(np.concatenate, zip(*parts, strict=True)))


def _sums_of_block(
    columns: Ints, all_terms: list[Terms], with_sizes: bool, block: RowBlock
) -> Floats:
    vectors = [block.value_of(terms) for terms in all_terms]
    if with_sizes:
        vectors.append(block.sizes())
    values = vectors[0] if len(vectors) == 1 else block.table.backend.xp.concatenate(vectors)
    return block.bin_sums(columns, values)
