"""Pools of rows that belong together, so that a shadow's cost does not grow with the rows.

A shadow of a grouped or drifting column hardly changes within a few rows of one group, or of one
stretch of time. So the response is summed over each such pool, and one row's code stands for it.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpusel._backend.base import Backend
from gpusel._screens.response import Response
from gpusel._screens.rows import RowBlock
from gpusel._table.dependence import GroupOrder
from gpusel._types import Array, Ints

# A budget of time: each shadow needs a map of about this many pools.
_MAX_POOLS = 2**16

# These are judgements. A pool of a drifting column holds at most a quarter of its span, so that the
# shadow keeps the column's autocorrelation. A stretch of pools then holds hundreds of spans.
_POOLS_PER_SPAN = 4
_POOLS_PER_STRETCH = 1024


@dataclass(frozen=True, eq=False)
class Pools:
    """Some sets of a table's rows. Both arrays are int32, on the device.

    Attributes
    ----------
    of_row : array of shape (n_rows,)
        The number of each row's pool. A row that is in none has a number past the last.
    representatives : array of shape (n_pools,)
        The row that stands for each pool.
    """

    of_row: Array
    representatives: Array

    @classmethod
    def of_groups(cls, order: GroupOrder, backend: Backend) -> Self:
        """Return pools that hold all rows: a large group is divided, and small ones are joined.

        Groups are independent, so a sum over several varies as their own sums do together.
        """
        pool_size = rows_per_pool(len(order.rows))
        starts = np.repeat(order.starts, order.sizes)
        sizes = np.repeat(order.sizes, order.sizes)
        offsets = np.arange(len(starts)) - starts
        labels = starts // pool_size + offsets * np.maximum(sizes // pool_size, 1) // sizes
        return cls._of_labels(order.rows, labels, backend)

    @classmethod
    def of_whole_groups(cls, order: GroupOrder, backend: Backend) -> Self:
        """Return one pool for each group, however many there are."""
        labels = np.repeat(order.starts, order.sizes)
        return cls._of_labels(order.rows, labels, backend)

    @classmethod
    def of_runs(cls, rows: Ints, span: int, backend: Backend) -> Self:
        """Return pools of neighbours among all `rows`, for columns that drift over `span` rows.

        A short span allows only small pools. Evenly spaced stretches of those must then do, and
        they show just as well by how much dependence inflates a statistic.
        """
        pool_size = max(min(rows_per_pool(len(rows)), span // _POOLS_PER_SPAN), 1)
        labels = np.arange(len(rows)) // pool_size
        step = math.ceil((labels[-1] + 1) / _MAX_POOLS)
        is_pooled = labels // _POOLS_PER_STRETCH % step == 0
        return cls._of_labels(rows[is_pooled], labels[is_pooled], backend, len(rows))

    @classmethod
    def _of_labels(
        cls, rows: Ints, labels: Ints, backend: Backend, n_rows: int | None = None
    ) -> Self:
        """Return a pool for each run of equal `labels` of `rows`. Its last row stands for it."""
        is_last = np.diff(labels, append=labels[-1] + 1) > 0
        of_row = np.full(n_rows or len(rows), is_last.sum(), np.int32)
        of_row[rows] = is_last.cumsum() - is_last
        return cls(backend.asarray(of_row), backend.asarray(rows[is_last].astype(np.int32)))

    def sums(self, values: Array, block: RowBlock) -> Array:
        """Return the sums by pool of a block's `values`, as float32 vectors x pools."""
        xp = block.table.backend.xp
        order, borders = block.value_of(self)
        running = xp.zeros((len(values), block.n_rows + 1), np.float64)
        running[:, 1:] = xp.cumsum(values[:, order].astype(np.float64), axis=1)
        at_borders = running[:, borders]
        return (at_borders[:, 1:] - at_borders[:, :-1]).astype(np.float32)

    def __call__(self, block: RowBlock) -> tuple[Array, Array]:
        """Return the order that sorts a block's rows by pool, and the pools' borders in it."""
        xp = block.table.backend.xp
        pools = self.of_row[block.indices]
        order = xp.argsort(pools, kind="stable")
        numbers = xp.arange(len(self.representatives) + 1, dtype=np.int32)
        return order, xp.searchsorted(pools[order], numbers)


def pooled_response(pools: Pools, response: Response, block: RowBlock) -> Array:
    """Return a block's sums by pool of the response's terms, and then of the rows' sizes."""
    values = block.table.backend.xp.concatenate([block.value_of(response.terms), block.sizes()])
    return pools.sums(values, block)


def rows_per_pool(n_rows: int) -> int:
    """Return the size of pools that hold all rows within the budget."""
    return math.ceil(n_rows / _MAX_POOLS)
