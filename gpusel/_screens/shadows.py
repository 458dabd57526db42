"""Corrects the tests of grouped and drifting columns by comparing them with their own shadows.

The tests in `alternatives` take the rows to be independent. Where both a column and the response
are alike within groups or over time, chance alone gives larger statistics than those tests expect.
Shadows that are shuffled group by group, or in runs of time, show how much larger.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._probes.draws import Draws, RowMaps, flexibility_for
from gpusel._probes.structure import IN_RUNS, Shuffle, Structure, shuffle_of_rows
from gpusel._screens.alternatives import SCANS, Alternative, Statistics, combine_alternatives
from gpusel._screens.column_tests import ColumnTests, joined
from gpusel._screens.group_tails import GroupTails
from gpusel._screens.pools import Pools, pooled_response, rows_per_pool
from gpusel._screens.response import Response
from gpusel._screens.tails import tail_among_shadows
from gpusel._table.binned import BinnedTable
from gpusel._table.dependence import GroupOrder
from gpusel._types import Array, Floats, Ints

# These are judgements. `benchmarks.promises` guards them with grouped and drifting noise.
# More shadows would give sharper tails, at the cost of a histogram each.
_N_SHADOWS = 64
# The runs in a shadow of a column that only rises or only falls. A few long pieces of a trend are
# still a trend, while short ones are a fair test of its slope.
_RUNS_OF_MONOTONE_SHADOW = 32
# Shadows can only raise a p-value, so none are spent on one that is above this.
_MAX_CHECKED_P_VALUE = 0.1

# Budgets of memory: 64 MiB for the maps that are kept between screens, and 16 MiB of histograms.
_MAX_KEPT_MAP_CELLS = 2**24
_BLOCK_SUMS = 2**21


class _Kind(NamedTuple):
    """What the shadows of some columns have in common, as `Structure` describes."""

    shuffle: int
    flexibility: int


class _Groups:
    """What the checks need of one set of groups. Each part is made when it is first needed."""

    def __init__(self, groups: Ints, table: BinnedTable) -> None:
        self._groups = groups
        self._backend = table.backend

    @cached_property
    def order(self) -> GroupOrder:
        return GroupOrder.of(self._groups)

    @cached_property
    def pools(self) -> Pools:
        return Pools.of_groups(self.order, self._backend)

    @cached_property
    def tails(self) -> GroupTails:
        return GroupTails(self.order, self._backend)


class ShadowCheck:
    """Turns the statistics of columns into p-values that allow for dependent rows."""

    def __init__(
        self, table: BinnedTable, structure: Structure, groupings: dict[int, Ints], draws: Draws
    ) -> None:
        self._table = table
        self._structure = structure
        self._groupings = groupings
        self._groups = {shuffle: _Groups(groups, table) for shuffle, groups in groupings.items()}
        self._row_maps = RowMaps(table, groupings)
        self._draws = draws
        self._kept: dict[_Kind, tuple[Pools, Array]] = {}
        self._kinds_of_windows: dict[tuple[int, range], _Kind] = {}

    def p_values(
        self,
        tests: ColumnTests,
        columns: Ints,
        response: Response,
        statistics: Statistics,
        bounds: Floats,
    ) -> Floats:
        """Return one p-value for each of `columns`, given their `statistics` against `response`.

        A column with independent rows keeps the p-value of those. Any other must also stand out
        among its shadows, and with the groups as its units. It is given 1 if even without those
        checks it is not below its entry in `bounds`.
        """
        p_values = statistics.p_values()
        has_order = tests.has_order[columns]
        shuffles = self._structure.shuffles[columns]
        flexibilities = self._structure.flexibilities[columns]

        # A column that only rises or only falls is tested for a trend alone.
        is_monotone = self._structure.monotone[columns]
        p_values[is_monotone, Alternative.TREND + 1 :] = 1
        flexibilities[is_monotone] = flexibility_for(_RUNS_OF_MONOTONE_SHADOW, self._table.n_rows)

        as_independent = combine_alternatives(p_values, has_order)
        if not self._groups and not self._structure.time_ordered:
            return as_independent
        may_matter = as_independent < bounds.clip(max=_MAX_CHECKED_P_VALUE)

        # A column's best window may lie in a few groups or bursts, though its other rows do not.
        is_plain = shuffles == Shuffle.ROWS
        rests_on_a_window = p_values[:, SCANS].min(axis=1) <= p_values.min(axis=1)
        for place in np.flatnonzero(may_matter & rests_on_a_window & is_plain).tolist():
            scan = SCANS[p_values[place, SCANS].argmin()]
            window = range(statistics.first_slots[place, scan], statistics.stop_slots[place, scan])
            shuffles[place], flexibilities[place] = self._kind_of_window(columns[place], window)

        is_dependent = shuffles != Shuffle.ROWS
        p_values[is_dependent & ~may_matter] = 1

        # Columns that need the same kind of shadow share its maps.
        is_checked = is_dependent & may_matter
        floors = p_values.copy()
        kinds = np.column_stack([shuffles, flexibilities])
        for kind in map(_Kind._make, np.unique(kinds[is_checked], axis=0).tolist()):
            of_kind = is_checked & (kinds == kind).all(axis=1)
            of_shadows = self._shadow_statistics(tests, columns[of_kind], response, kind)
            observed = statistics.select(of_kind)
            # This shows a tail that one group or one stretch of time makes heavier.
            share_reaching = (of_shadows.chi_squared >= observed.chi_squared).mean(axis=0)
            floors[of_kind] = np.maximum(p_values[of_kind], share_reaching)
            p_values[of_kind] = np.maximum(floors[of_kind], _fitted_p_values(observed, of_shadows))

        # An exact tail over groups can take the place of a fitted one, but knows nothing of time.
        is_in_runs = np.isin(shuffles, IN_RUNS)
        floors[is_in_runs] = p_values[is_in_runs]
        is_checked &= combine_alternatives(p_values, has_order) < _MAX_CHECKED_P_VALUE
        for place in np.flatnonzero(is_checked & bool(self._groups)).tolist():
            groups = self._groups.get(shuffles[place], self._groups[Shuffle.GROUPS])
            own = statistics.select(place)
            p_values[place] = groups.tails.p_values(
                p_values[place], floors[place], tests, columns[place], response, own
            )

        p_values[is_monotone] = p_values[is_monotone, Alternative.TREND, None]
        return combine_alternatives(p_values, has_order)

    def _kind_of_window(self, column: int, slots: range) -> _Kind:
        """Return the kind of shadow that the rows in these slots of a column need."""
        if (column, slots) not in self._kinds_of_windows:
            codes = to_host(self._table.gather(np.array([column]))[0])
            slot_of_row = np.minimum(codes, np.uint8(self._table.n_slots - 1))
            is_among = (slots.start <= slot_of_row) & (slot_of_row < slots.stop)
            kind = shuffle_of_rows(is_among, self._groupings, self._structure.time_ordered)
            self._kinds_of_windows[column, slots] = _Kind(*kind)
        return self._kinds_of_windows[column, slots]

    def _shadow_statistics(
        self, tests: ColumnTests, columns: Ints, response: Response, kind: _Kind
    ) -> Statistics:
        """Return the statistics of the columns' shadows, as shadows x columns x alternatives."""
        pools, maps = self._pools_and_maps(kind)
        pooled = tests.rows.add_up(partial(pooled_response, pools, response))
        values = self._table.backend.xp.ascontiguousarray(pooled)

        n_outputs = len(response.distributions)
        n_slots = self._table.n_slots
        width = max(1, _BLOCK_SUMS // (_N_SHADOWS * len(values) * n_slots))
        parts: list[Statistics] = []
        for first in range(0, len(columns), width):
            block = columns[first : first + width]
            sums = self._table.cells.bin_sums(block, maps, values, n_slots)
            sums = sums.swapaxes(0, 1).reshape(-1, len(values), n_slots)
            sums, sizes = np.hsplit(sums, [n_outputs])
            parts.append(tests.statistics_of_sums(block.repeat(_N_SHADOWS), sums, sizes, response))

        shape = (len(columns), _N_SHADOWS, len(Alternative))
        statistics = Statistics._make(part.reshape(shape).swapaxes(0, 1) for part in joined(parts))
        if kind.shuffle in self._groups and rows_per_pool(self._table.n_rows) > 1:
            # Such a shadow is constant in each pool, even if its column varies within groups. No
            # inflation exceeds the column's span, which is below the next power of two.
            excess = _inflation(statistics).max(axis=1) / 2 ** (kind.flexibility + 1)
            statistics.chi_squared[:] /= np.maximum(excess, 1)[:, None]
        return statistics

    def _pools_and_maps(self, kind: _Kind) -> tuple[Pools, Array]:
        """Return the pools of one kind of shadow, and its maps as shadows x pools.

        A map names the row whose code each pool gets. The maps cost more than the statistics, so as
        many as fit are kept for the later screens.
        """
        if kind in self._kept:
            return self._kept[kind]

        backend = self._table.backend
        span = 2**kind.flexibility
        if kind.shuffle in self._groups:
            pools = self._groups[kind.shuffle].pools
        elif kind.shuffle == Shuffle.RUNS:
            pools = Pools.of_runs(np.arange(self._table.n_rows), span, backend)
        else:
            pools = Pools.of_runs(self._groups[Shuffle.GROUPS].order.rows, span, backend)

        rows = pools.representatives
        maps = backend.xp.stack(
            [self._row_maps.draw(*kind, rows, self._draws) for _ in range(_N_SHADOWS)]
        )
        if (len(self._kept) + 1) * maps.size <= _MAX_KEPT_MAP_CELLS:
            self._kept[kind] = (pools, maps)
        return pools, maps


def _inflation(of_shadows: Statistics) -> Floats:
    """Return columns x alternatives: the factor by which the shadows' mean exceeds chance.

    A scan's statistic has no known mean, and a few rows that belong together can make it large. So
    it gets the largest factor of the other tests.
    """
    inflation = (of_shadows.chi_squared / of_shadows.degrees_of_freedom).mean(axis=0).clip(1)
    inflation[:, SCANS] = np.delete(inflation, SCANS, axis=1).max(axis=1, keepdims=True)
    return inflation


def _fitted_p_values(observed: Statistics, of_shadows: Statistics) -> Floats:
    """Return the larger of two p-values of each `observed` statistic: columns x alternatives.

    For the first, the statistic is divided by the shadows' inflation, as in genomic control. The
    second is its tail in a law that is fitted to the shadows.
    """
    return np.maximum(
        observed.p_values(_inflation(of_shadows)),
        tail_among_shadows(observed.chi_squared, of_shadows.chi_squared),
    )
