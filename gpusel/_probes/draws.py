"""Random choices among rows, and the maps of rows that shadows are read through.

Both are made on the device, and are the same on both backends.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import Backend, UniformValues, draw_keys
from gpusel._plan import Purpose, Seeds
from gpusel._probes.structure import Shuffle
from gpusel._table.binned import BinnedTable
from gpusel._table.dependence import GroupOrder
from gpusel._types import Array, Ints

# The shadow of a drifting column is made of runs of its rows. Longer runs keep more of its
# autocorrelation, but also more of its link to the target. These are judgements, guarded by the
# drifting noise of `benchmarks.promises`.
_SPANS_PER_RUN = 6  # The mean length of a run, in spans of the column's autocorrelation.
_MIN_RUNS = 4  # With fewer, the shadow of a trend is little more than the trend.

_COIN = UniformValues(2, 0, 1)


class Draws:
    """Random arrays on the device. The host draws only keys, so its work does not grow."""

    def __init__(self, backend: Backend, rng: np.random.Generator) -> None:
        self._backend = backend
        self.rng = rng

    def distinct(self, count: int, below: int) -> Array:
        """Return `count` different int32 numbers from ``range(below)``, in random order."""
        return self._backend.distinct_numbers(count, below, draw_keys(self.rng, 1)[0])

    def permutation(self, count: int) -> Array:
        """Return the int32 numbers of ``range(count)`` in random order."""
        return self.distinct(count, count)

    def coins(self, count: int) -> Array:
        """Return `count` booleans, each of which is true with a chance of a half."""
        tosses = self._backend.xp.empty(count, np.uint8)
        self._backend.uniform_column(tosses, None, draw_keys(self.rng, 1)[0, :2], _COIN)
        return tosses == 1


def draws_for(backend: Backend, seeds: Seeds, index: int, purpose: Purpose) -> Draws:
    """Return the stream of draws that belongs to this `index` and `purpose`."""
    draws_class = seeds.draws or Draws
    return draws_class(backend, seeds.rng(index, purpose))


def flexibility_for(n_runs: int, n_rows: int) -> int:
    """Return the flexibility at which a shadow of `n_rows` rows has about `n_runs` runs."""
    return max(round(np.log2(n_rows / (_SPANS_PER_RUN * n_runs))), 0)


class _DeviceGroups(NamedTuple):
    """The rows sorted by group, and the way back, as int64 arrays on the device."""

    sorted_rows: Array
    places: Array  # Of each row, in `sorted_rows`.
    groups: Array  # Of each row.
    starts: Array  # Of each group, in `sorted_rows`.
    sizes: Array  # Of each group.


class RowMaps:
    """Draws maps of a table's rows. A shadow's value in a row is its column's in the mapped row."""

    def __init__(self, table: BinnedTable, groupings: dict[int, Ints]) -> None:
        self._backend = table.backend
        self._groupings = groupings  # As `groups_by_shuffle` gives them.
        self._orders: dict[int, _DeviceGroups] = {}
        self._n_rows = table.n_rows

    def draw(self, shuffle: int, flexibility: int, rows: Array | None, draws: Draws) -> Array:
        """Return the source row of each of `rows` under a new random map, as int32 on the device.

        `shuffle` is a `Shuffle`, and `flexibility` sets the length of its runs, if it has any.
        `rows` of None stands for all rows. A row's source does not depend on the other `rows`.
        """
        if shuffle == Shuffle.ROWS:
            return self._permuted_rows(rows, draws.rng)

        rows = self._row_numbers[0] if rows is None else rows
        if shuffle in self._groupings:
            sources = self._swapped_groups(self._group_order(shuffle), rows, draws)
        elif shuffle == Shuffle.RUNS:
            sources = self._shuffled_runs(rows, flexibility, draws)
        else:
            order = self._group_order(Shuffle.GROUPS)
            sources = order.sorted_rows[self._shuffled_runs(order.places[rows], flexibility, draws)]
        return sources.astype(np.int32)

    @cached_property
    def _row_numbers(self) -> Array:
        """A table of 1 column x rows, which holds each row's number."""
        return self._backend.xp.arange(self._n_rows, dtype=np.int32).reshape(1, -1)

    def _group_order(self, shuffle: int) -> _DeviceGroups:
        if shuffle not in self._orders:
            groups = self._groupings[shuffle]
            order = GroupOrder.of(groups)
            places = np.empty_like(order.rows)
            places[order.rows] = np.arange(len(places))
            self._orders[shuffle] = _DeviceGroups(
                sorted_rows=self._backend.asarray(order.rows, np.int64),
                places=self._backend.asarray(places, np.int64),
                groups=self._backend.asarray(groups, np.int64),
                starts=self._backend.asarray(order.starts, np.int64),
                sizes=self._backend.asarray(order.sizes, np.int64),
            )
        return self._orders[shuffle]

    def _permuted_rows(self, rows: Array | None, rng: np.random.Generator) -> Array:
        """Return the sources of `rows` under a plain permutation: a shadow of the row numbers."""
        n_mapped = self._n_rows if rows is None else len(rows)
        sources = self._backend.xp.empty((1, n_mapped), np.int32)
        only_column = np.zeros(1, np.intp)
        self._backend.gather_columns(
            sources, only_column, self._row_numbers, only_column, rows, draw_keys(rng, 1)
        )
        return sources[0]

    def _swapped_groups(self, order: _DeviceGroups, rows: Array, draws: Draws) -> Array:
        """Return the sources of `rows` when each group reads the rows of a random donor group.

        It reads them in order, and repeats or skips some if the two differ in size.
        """
        groups = order.groups[rows]
        donors = draws.permutation(len(order.sizes))[groups]
        offsets = order.places[rows] - order.starts[groups]
        offsets = offsets * order.sizes[donors] // order.sizes[groups]
        return order.sorted_rows[order.starts[donors] + offsets]

    def _shuffled_runs(self, places: Array, flexibility: int, draws: Draws) -> Array:
        """Return the sources of `places` under a permutation that keeps most neighbours together.

        The rows are joined into a circle, which is cut at random into runs. The runs are laid end
        to end in a random order, and about half of them are reversed.
        """
        xp = self._backend.xp
        n_rows = self._n_rows
        mean_length = _SPANS_PER_RUN * 2**flexibility
        n_runs = min(n_rows, max(_MIN_RUNS, n_rows // mean_length))

        cuts = xp.sort(draws.distinct(n_runs, n_rows)).astype(np.int64)
        next_cuts = xp.concatenate([cuts[1:], cuts[:1] + n_rows])
        order = draws.permutation(n_runs)
        is_reversed = draws.coins(n_runs).astype(np.int64)

        # For each run in its new order: the row that it reads first, and which way it goes on.
        lengths = (next_cuts - cuts)[order]
        first_sources = cuts[order] + is_reversed * (lengths - 1)
        directions = 1 - 2 * is_reversed
        ends = xp.cumsum(lengths)
        # Within a run, the source is a linear function of the place.
        intercepts = first_sources - directions * (ends - lengths)

        places = places.astype(np.int64)
        runs = xp.searchsorted(ends, places, side="right")
        sources = intercepts[runs] + directions[runs] * places
        return xp.where(sources < n_rows, sources, sources - n_rows)
