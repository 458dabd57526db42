"""Measures what makes a shadow a fair comparison: how to shuffle it, and for which columns.

A shadow must have as few independent stretches as its source, so each column is shuffled in the
way that suits it: row by row, group by group, or in runs of time. And columns differ in their
*flexibility*, which is how well they can fit noise, so each is compared only with shadows that are
about as flexible or less.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._table.binned import BinnedTable
from gpusel._table.dependence import GroupOrder, group_spans, periodic_and_monotone, run_spans
from gpusel._target.scores import design_effect
from gpusel._target.target import Target
from gpusel._types import Floats, Ints, Mask

# All of these are judgements. `benchmarks.promises` guards them with noise of each kind.

# With fewer groups, swapping them tells little, and a fit warns.
FEW_GROUPS = 20

# A column that is set in at most this share of the rows is a step less flexible, for each share.
_RARE_SHARES = (0.1, 0.01)
# A column with over this many times the usual number of bins is a step more flexible.
_MANY_BINS_RATIO = 2
# Neighbouring flexibilities are compared with each other, so a step must be 2 to set a kind apart.
_FLEXIBILITY_STEP = 2

# How often the runs of a periodic column are halved. Its span would give runs of a whole period,
# whose shuffle is a mere relabelling.
_PERIODIC_HALVINGS = 3

# A column that is constant within groups has runs of that length too, but runs would be cut across
# the groups' borders. So its span in groups counts this many times when a shuffle is chosen.
_PREFERENCE_FOR_GROUPS = 2

# A few rows count as dependent from this span on, which rounds to a flexibility of 1. Their bursts
# are sought in ever longer stretches of time, for as long as there are enough of those.
_MIN_SPAN_OF_FEW_ROWS = 1.5
_STRETCH_GROWTH = 4
_MIN_STRETCHES = 32

# The random rows on which a column's share of set rows is measured, and those that give its median.
_ROWS_FOR_SHARE = 4096
_ROWS_FOR_MEDIAN = 31

# The columns that are read at a time. It bounds memory, and changes no result.
_BLOCK_COLUMNS = 2048


class Shuffle(IntEnum):
    """How the rows of a column's shadow are rearranged."""

    ROWS = 0  # One by one.
    GROUPS = 1  # Whole groups change places.
    RUNS = 2  # Runs of neighbouring rows are reordered.
    RUNS_WITHIN_GROUPS = 3  # The same, once the rows are sorted by group.
    CROSSED_GROUPS = 4  # The target's crossed groups change places.


IN_RUNS = (Shuffle.RUNS, Shuffle.RUNS_WITHIN_GROUPS)


def groups_by_shuffle(target: Target) -> dict[int, Ints]:
    """Return each row's group, for each shuffle that swaps groups which the target has."""
    by_shuffle = {Shuffle.GROUPS: target.groups, Shuffle.CROSSED_GROUPS: target.crossed_groups}
    return {shuffle: groups for shuffle, groups in by_shuffle.items() if groups is not None}


@dataclass(frozen=True)
class Structure:
    """What each of a table's columns needs of its shadows. All arrays are of shape (n_columns,).

    Attributes
    ----------
    shuffles : array of int
        The `Shuffle` that suits the column.
    flexibilities : array of int
        A plain column has 0, a rarely set one less, and one with many bins more. For a grouped or
        drifting column, about ``2**flexibility`` rows count as one independent row.
    spans : array of float
        The number of rows that count as one, at worst.
    monotone : mask
        The column only rises or only falls with time.
    time_ordered : bool
        Whether neighbouring rows may be alike at all.
    """

    shuffles: Ints
    flexibilities: Ints
    spans: Floats
    monotone: Mask
    time_ordered: bool


def measure_structure(
    table: BinnedTable,
    target: Target,
    time_ordered: bool,
    usual_bins: int | None,
    with_screens: bool = True,
) -> Structure:
    """Return the structure of each of the table's columns.

    `usual_bins` is the number of bins that a numeric column was given, if the table is binned.
    Unless `with_screens`, no allowance is made for periodic or monotone columns, nor for large
    groups of a rare class.
    """
    rng = np.random.default_rng(0)  # The structure is the same whatever the fit's seed.
    spans_by_shuffle = _spans_by_shuffle(table, target, time_ordered, with_screens, rng)
    spans = spans_by_shuffle.max(axis=0)
    flexibilities = np.round(np.log2(spans)).astype(int)

    spans_by_shuffle[list(groups_by_shuffle(target))] *= _PREFERENCE_FOR_GROUPS
    shuffles = np.where(flexibilities > 0, spans_by_shuffle.argmax(axis=0), Shuffle.ROWS)

    monotone = np.zeros(table.n_columns, bool)
    if with_screens:
        in_runs = np.flatnonzero(shuffles == Shuffle.RUNS)
        is_periodic, is_monotone = periodic_and_monotone(table, in_runs)
        monotone[in_runs] = is_monotone
        periodic = in_runs[is_periodic]
        flexibilities[periodic] = np.maximum(flexibilities[periodic] - _PERIODIC_HALVINGS, 1)

    of_values = _flexibilities_of_values(table, usual_bins, rng)
    flexibilities = np.where(flexibilities > 0, np.maximum(flexibilities, of_values), of_values)
    return Structure(shuffles, flexibilities, spans, monotone, time_ordered)


def shuffle_of_rows(
    is_among: Mask, groupings: dict[int, Ints], time_ordered: bool
) -> tuple[int, int]:
    """Return the shuffle and the flexibility that would suit a flag which is set in these rows.

    `measure_structure` looks at whole columns, and on a sample. So it cannot tell that the few rows
    of one tail or one value all belong to a few groups, or come in bursts. `groupings` is what
    `groups_by_shuffle` gives.
    """
    rows = np.flatnonzero(is_among)
    n_rows = len(is_among)
    share = len(rows) / n_rows

    def span(clusters: Ints, sizes: Ints) -> float:
        """Return by what factor the flag's sums over clusters vary more than chance allows."""
        excess = np.bincount(clusters, minlength=len(sizes)) - share * sizes
        return float(excess @ excess) / max(len(rows) * (1 - share), 1)

    spans: dict[int, float] = {Shuffle.ROWS: 1.0}
    for shuffle, groups in groupings.items():
        spans[shuffle] = span(groups[rows], np.bincount(groups))
    length = _STRETCH_GROWTH
    while time_ordered and length * _MIN_STRETCHES <= n_rows:
        sizes = np.diff(np.arange(0, n_rows, length), append=n_rows)
        spans[Shuffle.RUNS] = max(spans.get(Shuffle.RUNS, 0), span(rows // length, sizes))
        length *= _STRETCH_GROWTH

    preferences = dict.fromkeys(groupings, _PREFERENCE_FOR_GROUPS)
    dependent = [shuffle for shuffle in spans if spans[shuffle] >= _MIN_SPAN_OF_FEW_ROWS]
    shuffle = max(
        dependent, key=lambda each: spans[each] * preferences.get(each, 1), default=Shuffle.ROWS
    )
    return shuffle, round(math.log2(spans[shuffle]))


def _spans_by_shuffle(
    table: BinnedTable,
    target: Target,
    time_ordered: bool,
    with_screens: bool,
    rng: np.random.Generator,
) -> Floats:
    """Return shuffles x columns: the rows that count as one, by the dependence that each keeps.

    It is 0 for a shuffle that does not apply to the table.
    """
    spans = np.zeros((len(Shuffle), table.n_columns))
    spans[Shuffle.ROWS] = 1
    if time_ordered:
        spans[Shuffle.RUNS] = run_spans(table, np.arange(table.n_rows), rng)

    for shuffle, groups in groups_by_shuffle(target).items():
        order = GroupOrder.of(groups)
        spans[shuffle] = group_spans(table, order, rng)
        if with_screens:
            # The rows of a rare class weigh most in a test. If they gather in large groups, the
            # design effect is larger than the groups' sizes alone suggest.
            unweighted_excess = max(design_effect(groups) - 1, 1e-9)
            weighted_excess = design_effect(groups, target) - 1
            inflation = max(weighted_excess / unweighted_excess, 1)
            spans[shuffle] = 1 + (spans[shuffle] - 1) * inflation
        if time_ordered and shuffle == Shuffle.GROUPS:
            spans[Shuffle.RUNS_WITHIN_GROUPS] = run_spans(table, order.rows, rng)
    return spans


def _flexibilities_of_values(
    table: BinnedTable, usual_bins: int | None, rng: np.random.Generator
) -> Ints:
    """Return the flexibility that each column would have if its rows were independent."""
    steps_down = (_set_shares(table, rng)[:, None] <= _RARE_SHARES).sum(axis=1)
    flexibilities = -_FLEXIBILITY_STEP * steps_down
    if table.n_bins is not None and usual_bins:
        flexibilities[table.n_bins > _MANY_BINS_RATIO * usual_bins] = _FLEXIBILITY_STEP
    return flexibilities


def _set_shares(table: BinnedTable, rng: np.random.Generator) -> Floats:
    """Return the share of rows in which each column differs from its median.

    It is small only for a rarely set column, whose usual value is the median of almost any rows.
    """
    rows = rng.choice(table.n_rows, min(table.n_rows, _ROWS_FOR_SHARE), replace=False)
    count_set = _count_set_values if table.n_bins is None else _count_set_codes
    n_blocks = math.ceil(table.n_columns / _BLOCK_COLUMNS)
    blocks = np.array_split(np.arange(table.n_columns), n_blocks)
    return np.concatenate([count_set(table, columns, rows) for columns in blocks]) / len(rows)


def _count_set_codes(table: BinnedTable, columns: Ints, rows: Ints) -> Floats:
    """Return in how many of `rows` each column of codes differs from its median."""
    running_counts = table.counts(columns, rows[:_ROWS_FOR_MEDIAN]).cumsum(axis=1)
    medians = (running_counts > running_counts[:, -1:] // 2).argmax(axis=1)
    return len(rows) - table.counts(columns, rows)[np.arange(len(columns)), medians]


def _count_set_values(table: BinnedTable, columns: Ints, rows: Ints) -> Floats:
    """Return in how many of `rows` each column of real values differs from its median."""
    xp = table.backend.xp
    values = table.gather(columns, rows)
    values = xp.where(xp.isnan(values), np.inf, values)
    first_values = xp.sort(values[:, :_ROWS_FOR_MEDIAN], axis=1)
    medians = first_values[:, first_values.shape[1] // 2, None]
    # A sum of float32 needs no further CuPy kernel, as one of booleans would.
    return to_host((values != medians).astype(np.float32).sum(axis=1)).astype(float)
