"""Random choices among rows, and the maps that shadows are read through: made on the device, and
the same on both backends.
"""

from functools import cached_property

import numpy as np

from gpusel._backend.base import Backend, UniformValues, draw_keys
from gpusel._plan import Purpose, Seeds
from gpusel._probes.structure import Shuffle
from gpusel._table.binned import BinnedTable
from gpusel._table.dependence import GroupOrder
from gpusel._types import Array, Ints

_SPANS_PER_RUN = 6
_MIN_RUNS = 4  # with fewer, the shadow of a trend is little more than the trend


class Draws:
    """The host draws only keys, so its work does not grow with the rows."""

    def __init__(self, backend: Backend, rng: np.random.Generator) -> None:
        self._backend, self.rng = backend, rng

    def distinct(self, count: int, below: int) -> Array:
        """`count` different int32 numbers, in random order."""
        return self._backend.distinct_numbers(count, below, draw_keys(self.rng, 1)[0])

    def permutation(self, count: int) -> Array:
        return self.distinct(count, count)

    def coins(self, count: int) -> Array:
        tosses = self._backend.xp.empty(count, np.uint8)
        self._backend.uniform_column(
            tosses, None, draw_keys(self.rng, 1)[0, :2], UniformValues(2, 0, 1)
        )
        return tosses == 1


def draws_for(backend: Backend, seeds: Seeds, index: int, purpose: Purpose) -> Draws:
    return (seeds.draws or Draws)(backend, seeds.rng(index, purpose))


def flexibility_for(n_runs: int, n_rows: int) -> int:
    """The one whose shadows have about `n_runs` runs."""
    return max(round(np.log2(n_rows / (_SPANS_PER_RUN * n_runs))), 0)


class RowMaps:
    def __init__(self, table: BinnedTable, groups: Ints | None) -> None:
        self._backend, self._groups = table.backend, groups
        self._n_rows = table.n_rows

    def draw(self, shuffle: int, flexibility: int, rows: Array | None, draws: Draws) -> Array:
        """The source row of each of `rows`, as int32."""
        if shuffle == Shuffle.ROWS:
            return self._permuted(rows, draws.rng)
        rows = self._numbers[0] if rows is None else rows
        if shuffle == Shuffle.GROUPS:
            return self._swapped_groups(rows, draws).astype(np.int32)
        if shuffle == Shuffle.RUNS:
            return self._shuffled_runs(rows, flexibility, draws).astype(np.int32)
        by_group, places, *_ = self._by_group
        return by_group[self._shuffled_runs(places[rows], flexibility, draws)].astype(np.int32)

    @cached_property
    def _numbers(self) -> Array:
        return self._backend.xp.arange(self._n_rows, dtype=np.int32).reshape(1, -1)

    @cached_property
    def _by_group(self) -> tuple[Array, ...]:
        """The rows in group order; each row's place there and its group; the groups' extents."""
        assert self._groups is not None
        order = GroupOrder.of(self._groups)
        arrays = order.rows, np.argsort(order.rows), self._groups, order.starts, order.sizes
        return tuple(self._backend.asarray(array, np.int64) for array in arrays)

    def _permuted(self, rows: Array | None, rng: np.random.Generator) -> Array:
        mapped = self._backend.xp.empty((1, self._n_rows if rows is None else len(rows)), np.int32)
        first = np.zeros(1, np.intp)
        self._backend.gather_columns(mapped, first, self._numbers, first, rows, draw_keys(rng, 1))
        return mapped[0]

    def _swapped_groups(self, rows: Array, draws: Draws) -> Array:
        """Each group reads another's rows in order, repeating or skipping some if sizes differ."""
        by_group, places, groups, starts, sizes = self._by_group
        own = groups[rows]
        donor = draws.permutation(len(sizes))[own]
        return by_group[starts[donor] + (places[rows] - starts[own]) * sizes[donor] // sizes[own]]

    def _shuffled_runs(self, places: Array, flexibility: int, draws: Draws) -> Array:
        """A permutation: cut the circle of rows into runs, reorder them, and reverse about half."""
        n_rows, xp = self._n_rows, self._backend.xp
        n_runs = min(n_rows, max(_MIN_RUNS, n_rows // (_SPANS_PER_RUN * 2**flexibility)))
        cuts = xp.sort(draws.distinct(n_runs, n_rows)).astype(np.int64)
        order = draws.permutation(n_runs)
        lengths = (xp.concatenate([cuts[1:], cuts[:1] + n_rows]) - cuts)[order]
        reverse = draws.coins(n_runs).astype(np.int64)
        firsts, steps = cuts[order] + reverse * (lengths - 1), 1 - 2 * reverse
        ends, places = xp.cumsum(lengths), places.astype(np.int64)
        run = xp.searchsorted(ends, places, side="right")
        sources = (firsts - steps * (ends - lengths))[run] + steps[run] * places
        return xp.where(sources < n_rows, sources, sources - n_rows)
