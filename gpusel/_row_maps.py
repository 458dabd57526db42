"""Maps from each row to the row that its shadow is read from, built on the device.

All randomness is drawn on the host, for groups or runs and never per row, so both backends
make the same map.
"""

from functools import cached_property

import numpy as np

from gpusel._backend.base import PERMUTATION_KEYS
from gpusel._structure import GroupOrder, Shuffle
from gpusel._table.table import Table
from gpusel._types import Array, Ints

_SPANS_PER_RUN = 6
_FEWEST_RUNS = 4  # with fewer, the shadow of a trend is little more than the trend


def draw_keys(rng: np.random.Generator, count: int) -> Ints:
    return rng.integers(2**32, size=(count, PERMUTATION_KEYS), dtype=np.uint32)


class RowMaps:
    def __init__(self, table: Table) -> None:
        self._backend, self._groups = table.backend, table.rows.groups
        self._n_rows = len(table.rows)

    def draw(self, shuffle: int, level: int, rows: Array | None, rng: np.random.Generator) -> Array:
        """The source row of each of `rows`, as int32."""
        if shuffle == Shuffle.ROWS:
            return self._permuted(rows, rng)
        rows = self._numbers[0] if rows is None else rows
        if shuffle == Shuffle.GROUPS:
            return self._swapped_groups(rows, rng).astype(np.int32)
        if shuffle == Shuffle.RUNS:
            return self._shuffled_runs(rows, level, rng).astype(np.int32)
        by_group, places, _ = self._on_device
        return by_group[self._shuffled_runs(places[rows], level, rng)].astype(np.int32)

    @cached_property
    def _numbers(self) -> Array:
        return self._backend.xp.arange(self._n_rows, dtype=np.int32).reshape(1, -1)

    @cached_property
    def _order(self) -> GroupOrder:
        assert self._groups is not None
        return GroupOrder.of(self._groups)

    @cached_property
    def _on_device(self) -> tuple[Array, ...]:
        """The rows in group order, each row's place in that order, and each row's group."""
        arrays = self._order.rows, np.argsort(self._order.rows), self._groups
        return tuple(self._backend.asarray(array, np.int64) for array in arrays)

    def _permuted(self, rows: Array | None, rng: np.random.Generator) -> Array:
        mapped = self._backend.xp.empty((1, self._n_rows if rows is None else len(rows)), np.int32)
        first = np.zeros(1, np.intp)
        self._backend.shuffle_columns(mapped, first, self._numbers, first, rows, draw_keys(rng, 1))
        return mapped[0]

    def _swapped_groups(self, rows: Array, rng: np.random.Generator) -> Array:
        """Each group reads another's rows in order, repeating or skipping some if sizes differ."""
        by_group, places, groups = self._on_device
        starts, sizes = map(self._backend.asarray, (self._order.starts, self._order.sizes))
        own = groups[rows]
        donor = self._backend.asarray(rng.permutation(len(sizes)))[own]
        return by_group[starts[donor] + (places[rows] - starts[own]) * sizes[donor] // sizes[own]]

    def _shuffled_runs(self, places: Array, level: int, rng: np.random.Generator) -> Array:
        """A permutation: cut the circle of rows into runs, reorder them, and reverse about half."""
        n_rows, backend = self._n_rows, self._backend
        n_runs = min(n_rows, max(_FEWEST_RUNS, n_rows // (_SPANS_PER_RUN * 2**level)))
        cuts = np.sort(rng.choice(n_rows, n_runs, replace=False))
        order = rng.permutation(n_runs)
        sources, lengths = cuts[order], np.diff(cuts, append=cuts[0] + n_rows)[order]
        reverse = rng.random(n_runs) < 0.5
        firsts, steps, starts = map(
            backend.asarray,
            (sources + reverse * (lengths - 1), 1 - 2 * reverse, np.cumsum(lengths) - lengths),
        )
        places = places.astype(np.int64)
        run = backend.xp.searchsorted(starts, places, side="right") - 1
        return (firsts[run] + steps[run] * (places - starts[run])) % n_rows
