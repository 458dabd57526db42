"""Corrects the tests of grouped and drifting columns by comparing them with their own shadows.

The tests in `histograms` take the rows to be independent. Where both a column and the response are
alike within groups or over time, chance alone gives larger statistics than those tests expect.
Shadows that are shuffled group by group, or in runs of time, show how much larger.
"""

import numpy as np

from gpusel._probes.draws import Draws, RowMaps, flexibility_for
from gpusel._probes.structure import Shuffle, Structure
from gpusel._screens.histograms import (
    BINS,
    ColumnTests,
    Response,
    Statistics,
    combine_trend_and_bins,
)
from gpusel._screens.tails import tail_among_shadows
from gpusel._types import Array, Floats, Ints

# These are judgements. `benchmarks.promises` guards them with grouped and drifting noise.
# More shadows would give sharper tails, at the cost of a histogram each.
_N_SHADOWS = 64
# The runs in a shadow of a column that only rises or only falls. A few long pieces of a trend are
# still a trend, while short ones are a fair test of its slope.
_RUNS_OF_MONOTONE_SHADOW = 32
# Shadows can only raise a p-value, so none are spent on one that is above this.
_MAX_CHECKED_P_VALUE = 0.1

# A budget of memory for the maps that are kept between screens: 64 MiB of int32.
_MAX_KEPT_MAP_CELLS = 2**24


class ShadowCheck:
    """Turns the statistics of columns into p-values that allow for dependent rows."""

    def __init__(
        self, tests: ColumnTests, structure: Structure, groups: Ints | None, draws: Draws
    ) -> None:
        self._tests = tests
        self._structure = structure
        self._row_maps = RowMaps(tests.table, groups)
        self._draws = draws
        self._kept_maps: dict[tuple[int, int], Array] = {}

    def p_values(
        self, columns: Ints, response: Response, statistics: Statistics, bounds: Floats
    ) -> Floats:
        """Return the p-values of `columns`, as columns x (TREND, BINS).

        `statistics` are the columns' own, against `response`. A column with independent rows keeps
        the p-values of those. Any other must also stand out among its shadows, and is given 1 if
        even without them it is not below its entry in `bounds`.
        """
        p_values = statistics.p_values()[0]
        shuffles = self._structure.shuffles[columns]
        flexibilities = self._structure.flexibilities[columns]

        # A column that only rises or only falls is tested for a trend alone.
        is_monotone = self._structure.monotone[columns]
        p_values[is_monotone, BINS] = 1
        flexibilities[is_monotone] = flexibility_for(
            _RUNS_OF_MONOTONE_SHADOW, self._tests.table.n_rows
        )

        is_dependent = shuffles != Shuffle.ROWS
        may_matter = combine_trend_and_bins(p_values) < bounds.clip(max=_MAX_CHECKED_P_VALUE)
        p_values[is_dependent & ~may_matter] = 1

        # Columns that need the same kind of shadow share its maps.
        is_checked = is_dependent & may_matter
        kinds = np.column_stack([shuffles, flexibilities])
        for shuffle, flexibility in np.unique(kinds[is_checked], axis=0).tolist():
            of_kind = is_checked & (shuffles == shuffle) & (flexibilities == flexibility)
            observed = Statistics(
                statistics.chi_squared[0, of_kind], statistics.degrees_of_freedom[0, of_kind]
            )
            of_shadows = self._tests.statistics(
                columns[of_kind], response, self._shadow_maps(shuffle, flexibility)
            )
            among_shadows = _p_values_among_shadows(observed, of_shadows.chi_squared)
            p_values[of_kind] = np.maximum(p_values[of_kind], among_shadows)
        return p_values

    def _shadow_maps(self, shuffle: int, flexibility: int) -> Array:
        """Return shadows x tested rows: the maps of one kind of shadow.

        They cost more than the statistics, so as many as fit are kept for the later screens.
        """
        kind = (shuffle, flexibility)
        if kind in self._kept_maps:
            return self._kept_maps[kind]

        rows = self._tests.sample.indices
        maps = self._tests.backend.xp.stack(
            [
                self._row_maps.draw(shuffle, flexibility, rows, self._draws)
                for _ in range(_N_SHADOWS)
            ]
        )
        if (len(self._kept_maps) + 1) * maps.size <= _MAX_KEPT_MAP_CELLS:
            self._kept_maps[kind] = maps
        return maps


def _p_values_among_shadows(observed: Statistics, of_shadows: Floats) -> Floats:
    """Return the larger of two p-values of each `observed` statistic, which are columns x tests.

    `of_shadows` holds chi-squared statistics, as shadows x columns x tests. For one p-value, the
    statistic is divided by the factor by which the shadows' mean exceeds chance, as in genomic
    control. The other is its tail in the shadows' own distribution.
    """
    inflation = np.maximum(of_shadows.mean(axis=0) / observed.degrees_of_freedom, 1)
    return np.maximum(
        observed.p_values(inflation), tail_among_shadows(observed.chi_squared, of_shadows)
    )
