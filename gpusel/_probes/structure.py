"""Measures what makes a shadow a fair comparison: how to shuffle it, and for which columns.

A shadow must have as few independent stretches as its source, so each column is shuffled in the
way that suits it: row by row, group by group, or in runs of time. And columns differ in their
flexibility, which is how well they can fit noise, so each is compared only with shadows that are
about as flexible or less.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._table.binned import BinnedTable
from gpusel._table.dependence import GroupOrder, group_spans, periodic_and_monotone, run_spans
from gpusel._target.target import Target, design_effect
from gpusel._types import Floats, Ints, Mask

FEW_GROUPS = 20
_BLOCK_COLUMNS = 2048
_CLEAR_OF_CHANCE = 4  # standard errors
_RARE_SHARES = (0.1, 0.01)
_FLEXIBILITY_STEP = 2  # neighbouring flexibilities are compared
_PERIODIC_STEPS = 3  # a span gives runs of a whole period, whose shuffle is a mere relabelling
_SHARE_ROWS, _MEDIAN_ROWS = 4096, 31


class Shuffle(IntEnum):
    ROWS = 0
    GROUPS = 1
    RUNS = 2
    RUNS_WITHIN_GROUPS = 3


@dataclass(frozen=True)
class Structure:
    """For each column of the table.

    A plain column has flexibility 0, a rarely set one less, and one with many bins more. For a
    grouped or drifting column, about ``2**flexibility`` rows count as one independent row.
    """

    shuffles: Ints
    flexibilities: Ints
    spans: Floats  # the rows that count as one, at worst
    monotone: Mask  # it only rises or only falls with time


def measure_structure(
    table: BinnedTable,
    target: Target,
    time_ordered: bool,
    usual_bins: int | None,
    with_screens: bool = True,
) -> Structure:
    """Without screens, periods and large groups of a rare class are not allowed for."""
    n_columns, n_rows = table.cells.shape
    groups, rng = target.groups, np.random.default_rng(0)
    spans = np.zeros((len(Shuffle), n_columns))
    spans[Shuffle.ROWS] = 1
    if time_ordered:
        spans[Shuffle.RUNS] = run_spans(table, np.arange(n_rows), rng)
    if groups is not None:
        order = GroupOrder.of(groups)
        spans[Shuffle.GROUPS] = group_spans(table, groups, order, rng)
        if with_screens:
            by_rows = max(design_effect(groups) - 1, 1e-9)
            weight = max((design_effect(groups, target) - 1) / by_rows, 1)
            spans[Shuffle.GROUPS] = 1 + (spans[Shuffle.GROUPS] - 1) * weight
        if time_ordered:
            spans[Shuffle.RUNS_WITHIN_GROUPS] = run_spans(table, order.rows, rng)
    # A column that is constant within groups has runs of that length too, but runs would be cut
    # across the groups' borders.
    preference = np.array([1, 2, 1, 1])[:, None]
    flexibilities = np.round(np.log2(spans.max(axis=0))).astype(int)
    shuffles = np.where(flexibilities > 0, (spans * preference).argmax(axis=0), Shuffle.ROWS)
    monotone = np.zeros(n_columns, bool)
    if with_screens:
        in_runs = np.flatnonzero(shuffles == Shuffle.RUNS)
        recurs, monotone[in_runs] = periodic_and_monotone(table, in_runs)
        periodic = in_runs[recurs]
        flexibilities[periodic] = np.maximum(flexibilities[periodic] - _PERIODIC_STEPS, 1)
    plain = -_FLEXIBILITY_STEP * (_unusual_shares(table, rng)[:, None] <= _RARE_SHARES).sum(axis=1)
    if table.n_bins is not None and usual_bins:
        plain[table.n_bins > 2 * usual_bins] = _FLEXIBILITY_STEP
    flexibilities = np.where(flexibilities > 0, np.maximum(flexibilities, plain), plain)
    return Structure(shuffles, flexibilities, spans.max(axis=0), monotone)


def _unusual_shares(table: BinnedTable, rng: np.random.Generator) -> Floats:
    """The share of rows that differ from a column's median: small only for a rarely set column."""
    xp, n_rows = table.backend.xp, table.n_rows
    rows, shares = rng.choice(n_rows, min(n_rows, _SHARE_ROWS), replace=False), []
    for block in np.array_split(np.arange(table.n_columns), -(-table.n_columns // _BLOCK_COLUMNS)):
        if table.n_bins is not None:
            few = table.counts(block, rows[:_MEDIAN_ROWS]).cumsum(axis=1)
            middles = (few > few[:, -1:] // 2).argmax(axis=1)
            shares.append(
                (len(rows) - table.counts(block, rows)[block - block[0], middles]) / len(rows)
            )
            continue
        cells = table.gather(block, rows)
        cells = xp.where(xp.isnan(cells), np.inf, cells)
        few = xp.sort(cells[:, :_MEDIAN_ROWS], axis=1)
        shares.append(
            to_host((cells != few[:, few.shape[1] // 2, None]).astype("f4").sum(axis=1))
            / np.float64(len(rows))
        )
    return np.concatenate(shares)
