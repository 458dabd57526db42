"""Sets of rows on the device, and samples of them."""

from functools import cached_property

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._probes.draws import Draws
from gpusel._table.rows import RowData, RowSet
from gpusel._types import Array, Ints

_RARE_CLASS_SHARE = 0.5  # of a row sample, kept for classes that would otherwise get too few


class RowSampler:
    def __init__(self, rows: RowData, backend: Backend) -> None:
        self._rows, self._backend = rows, backend

    def sample(self, rows: RowSet, most: int | None, draws: Draws) -> RowSet:
        """At most `most` of `rows`. Rare classes are over-sampled, and weighted back."""
        if most is None or most >= len(self._rows if rows.indices is None else rows.indices):
            return rows
        xp = self._backend.xp
        members, borders = self._all_rows if rows.indices is None else self._by_class(rows.indices)
        present = np.flatnonzero(np.diff(borders))
        starts, sizes = borders[present], np.diff(borders)[present]
        floor = np.minimum(sizes, max(1, int(_RARE_CLASS_SHARE * most / len(sizes))))
        spare = max(most - floor.sum(), 0) * (sizes - floor) // max((sizes - floor).sum(), 1)
        quotas = floor + spare
        places = [
            draws.distinct(quota, size) + start
            for quota, size, start in np.column_stack([quotas, sizes, starts]).tolist()
        ]
        picked = xp.sort(members[xp.concatenate(places)])

        # Rare rows keep their weight: a few lighter ones would be too light to make a leaf.
        stand_for = np.zeros(len(borders))
        stand_for[present] = sizes / quotas / (sizes / quotas).min()
        weights = self._backend.asarray(stand_for)[self._strata[picked]]
        if rows.weights is not None:
            within = picked if rows.indices is None else xp.searchsorted(rows.indices, picked)
            weights *= rows.weights[within]
        return RowSet(picked, None if (weights == weights[0]).all() else weights)

    @cached_property
    def _strata(self) -> Array:
        return self._backend.asarray(self._rows.strata, np.uint16)  # NumPy radix-sorts 16 bits

    @cached_property
    def _numbers(self) -> Array:
        """Of each stratum, and one more."""
        return self._backend.xp.arange(int(self._rows.strata.max()) + 2, dtype=np.uint16)

    @cached_property
    def _all_rows(self) -> tuple[Array, Ints]:
        return self._by_class(self._backend.xp.arange(len(self._rows), dtype=np.int32))

    def _by_class(self, indices: Array) -> tuple[Array, Ints]:
        """The rows, class after class, and where each class begins and the last one ends."""
        xp, strata = self._backend.xp, self._strata[indices]
        order = xp.argsort(strata, kind="stable")
        return indices[order], to_host(xp.searchsorted(strata[order], self._numbers))
