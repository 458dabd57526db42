"""Tells a quantity's outliers from the extreme values that a column explains.

A value is *extreme* if it lies outside the target's usual range. A *window* is a tail of a column,
or one of its bins. It explains its extreme values if they fill most of it, far beyond chance.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from gpusel._backend.containers import to_host
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import with_fine_bins
from gpusel._target.quantities import OUTLIER_REACH_IN_WIDTHS
from gpusel._target.scores import design_effect
from gpusel._target.target import Target
from gpusel._types import Floats, Ints, Mask

# The chance that any noise column explains anything, by Bonferroni's bound. It is a judgement, far
# below the usual error levels, so that it adds nothing noticeable to them.
_LEVEL = 1e-3

# The share of a window's rows that must be extreme. Below a half, the column would leave most of
# their squared error unexplained, and that would hide the other signals.
_MIN_EXTREME_SHARE = 0.5

_BLOCK_COLUMNS = 2048  # It bounds memory, and changes no result.


def extreme_values(target: Target) -> Mask:
    """Return which of the target's values lie outside its usual range, as rows x outputs."""
    low, high = target.usual_range
    return (target.values < low) | (target.values > high)


def explained_values(
    table: BinnedTable, target: Target, is_extreme: Mask, spans: Floats, groups: Ints | None
) -> Mask:
    """Return which of the extreme values some column explains, as rows x outputs.

    `spans` gives for each column the number of rows that count as one.
    """
    low, high = target.usual_range
    usual_widths = high - low
    sides = []
    for output, values in enumerate(target.values.T):
        rows = np.flatnonzero(is_extreme[:, output])
        rows = rows[~_are_codes(values[rows], usual_widths[output])]
        is_high = values[rows] > high[output]
        for side in (rows[is_high], rows[~is_high]):
            if len(side) > 1:  # One row alone is never beyond chance.
                sides.append((output, side))

    is_explained = np.zeros_like(is_extreme)
    if not sides or not len(table.usable):
        return is_explained

    windows = _Windows(with_fine_bins(table), _LEVEL / len(sides))
    for output, rows in sides:
        extremes = target.values[rows, output]
        for is_held in windows.explaining(rows, _spans_among(rows, spans, groups)):
            is_explained[rows, output] |= _like_those(is_held, extremes, usual_widths[output])
    return is_explained


class _Windows:
    """The windows of a table's usable columns, which share an error `level` in each search."""

    def __init__(self, table: BinnedTable, level: float) -> None:
        self._table = table
        n_windows = 3 * table.n_slots * len(table.usable)
        self._max_p_value = level / n_windows

        ones = table.backend.xp.ones((1, table.n_rows), np.float32)
        starts = range(_BLOCK_COLUMNS, len(table.usable), _BLOCK_COLUMNS)
        self._blocks = [
            (columns, table.cells.bin_sums(columns, None, ones, table.n_slots)[0, :, 0])
            for columns in np.split(table.usable, starts)
        ]

    def explaining(self, rows: Ints, spans: Floats) -> Iterator[Mask]:
        """Yield for each column that explains any of these extreme rows, which ones it does."""
        table = self._table
        for columns, bin_sizes in self._blocks:
            is_in_window = self._explaining_slots(columns, bin_sizes, rows, spans[columns])
            for place in np.flatnonzero(is_in_window.any(axis=1)):
                codes = to_host(table.gather(columns[[place]], rows))[0]
                yield is_in_window[place, np.minimum(codes, table.n_slots - 1)]

    def _explaining_slots(
        self, columns: Ints, bin_sizes: Floats, rows: Ints, spans: Floats
    ) -> Mask:
        """Return which bins lie in a window that explains its `rows`, as columns x slots."""
        sizes = _window_sums(bin_sizes)
        hits = _window_sums(self._table.counts(columns, rows))
        explains = (hits > 0) & (hits >= _MIN_EXTREME_SHARE * sizes)

        # A binomial tail, in which the rows of a span count as one.
        span = np.broadcast_to(spans[:, None], hits.shape)[explains]
        n_inside = hits[explains] / span
        n_outside = (len(rows) - hits[explains]) / span
        p_values = special.betainc(n_inside, n_outside + 1, sizes[explains] / self._table.n_rows)
        explains[explains.nonzero()] = p_values <= self._max_p_value

        is_single, ends_low_tail, starts_high_tail = explains
        is_in_low_tail = ends_low_tail[:, ::-1].cumsum(axis=1)[:, ::-1] > 0
        is_in_high_tail = starts_high_tail.cumsum(axis=1) > 0
        is_in_high_tail[:, -1] = False
        return is_single | is_in_low_tail | is_in_high_tail


def _window_sums(by_slot: Floats) -> Floats:
    """Return 3 x columns x slots: the sums in each bin, up to it, and from it on.

    The last slot is that of the missing values, which belong to no tail.
    """
    sums = np.zeros((3, *by_slot.shape))
    present = by_slot[:, :-1]
    sums[0] = by_slot
    sums[1, :, :-1] = present.cumsum(axis=1)
    sums[2, :, :-1] = present[:, ::-1].cumsum(axis=1)[:, ::-1]
    return sums


def _are_codes(extremes: Floats, usual_width: float) -> Mask:
    """Return which values are repeated and have no other near them, as a code such as -9999 is.

    A code often comes with a gap in some column, which must not pass for an explanation.
    """
    distinct, places, counts = np.unique(extremes, return_inverse=True, return_counts=True)
    is_wide_gap = np.diff(distinct, prepend=-np.inf, append=np.inf) > usual_width
    is_isolated = is_wide_gap[:-1] & is_wide_gap[1:]
    return (is_isolated & (counts > 1))[places]


def _spans_among(rows: Ints, spans: Floats, groups: Ints | None) -> Floats:
    """Return the columns' spans, raised if `rows` gather in larger groups than others do."""
    if groups is None:
        return spans
    usual_excess = max(design_effect(groups) - 1, 1e-9)
    inflation = max((design_effect(groups[rows]) - 1) / usual_excess, 1)
    return 1 + (spans - 1) * inflation


def _like_those(is_held: Mask, extremes: Floats, usual_width: float) -> Mask:
    """Return which of one side's extreme values a column explains, given those its windows hold."""
    # A value that is far from the other held ones is an outlier even there.
    low, high = np.quantile(extremes[is_held], [0.25, 0.75], method="nearest")
    reach = OUTLIER_REACH_IN_WIDTHS * max(high - low, usual_width)
    is_alike = (low - reach <= extremes) & (extremes <= high + reach)
    is_explained = is_held & is_alike

    # Bins only come close to the true edge of a tail, so a minority of like values may lie outside.
    return is_alike if 2 * is_explained.sum() >= is_alike.sum() else is_explained
