"""Tells the rows that oversampling made from the original ones, where that can be done."""

from typing import NamedTuple

import numpy as np

from gpusel._readers.base import Reader
from gpusel._repairs.oversampling import MIN_RATIO_TO_CHANCE, probed_rows, suspect_classes
from gpusel._repairs.segments import Points
from gpusel._table.binned import BinnedTable
from gpusel._target.target import Target
from gpusel._types import Ints, Mask

# Scattered rows are told apart only if the values leave at most the first share of them in doubt,
# and at most the second share of lines lead to a missing row. Both are judgements.
_MAX_DOUBTFUL_SHARE = 0.02
_MAX_ASTRAY_SHARE = 0.003

# A shorter run of one class at the end of a table may be chance.
_MIN_ROWS_OF_A_BLOCK = 8

# Budgets of time. Each row is compared with all others of its class, so the time grows as their
# square. More lanes find a row whose parents are far from it.
_MAX_COMPARED_ROWS = 2**14
_BATCH_ROWS = 256
_FEW_LANES = 8
_MANY_LANES = 64
_TRIPLES_PER_PASS = 2**24


class MadeRows(NamedTuple):
    """What oversampling added to a table."""

    classes: list[object]  # The caller's labels of those that were filled up.
    rows: Ints | None  # None if they cannot be told from the originals.


def made_rows(reader: Reader, table: BinnedTable, target: Target) -> MadeRows | None:
    """Return the rows that were made from others, or None if there are none.

    `table` must show its stored codes.
    """
    classes = []
    rows: list[Ints] = []
    for suspect in suspect_classes(reader, table, target):
        is_made = _appended(suspect.rows, _clearest(suspect.ladder))
        # In coarse values, only a block of such rows after the others rules out another cause.
        if is_made is None and not suspect.is_clear:
            continue
        classes.append(suspect.label)
        if is_made is None:
            is_made = _scattered(suspect.ladder)
        if is_made is not None:
            rows.append(suspect.rows[is_made])
    if not classes:
        return None
    return MadeRows(classes, np.concatenate(rows) if len(rows) == len(classes) else None)


def _clearest(ladder: list[Points]) -> Points:
    """Return the points at the narrowest tolerances that find as many rows as any do."""
    probes = probed_rows(ladder[0].n_rows)
    return max(ladder, key=lambda points: points.share_between(probes, _FEW_LANES))


def _appended(rows: Ints, points: Points) -> Mask | None:
    """Return which rows were made, if those are a block after the originals, as SMOTE leaves them.

    Not every row of the block need then be seen to lie between two others.
    """
    breaks = np.flatnonzero(np.diff(rows) > 1) + 1
    run_start = int(breaks[-1]) if len(breaks) else 0
    if points.n_rows - run_start < _MIN_ROWS_OF_A_BLOCK:
        return None
    first_made = _first_between(points, run_start)
    if first_made is None:
        return None

    in_block = first_made + probed_rows(points.n_rows - first_made)
    before_block = probed_rows(first_made)
    originals = points.take(slice(first_made))
    in_block_rates = np.divide(points.count_between(in_block, _FEW_LANES), len(in_block))
    original_rates = np.divide(originals.count_between(before_block, _FEW_LANES), len(before_block))
    if (original_rates * MIN_RATIO_TO_CHANCE >= in_block_rates).all():
        return None

    # If the rows were shuffled and then sorted by class, the block would hold most parents too.
    if 2 * originals.share_on_segments(points.values[:, in_block], _FEW_LANES) < in_block_rates[0]:
        return None
    return np.arange(points.n_rows) >= first_made


def _first_between(points: Points, start: int) -> int | None:
    """Return the first row from `start` on that lies between two rows up to about its own."""
    for first in range(start, min(start + _MAX_COMPARED_ROWS, points.n_rows), _BATCH_ROWS):
        batch = np.arange(first, min(first + _BATCH_ROWS, points.n_rows))
        is_between = points.take(slice(batch[-1] + 1)).far_ends(batch, _MANY_LANES) >= 0
        if is_between.any():
            return int(batch[is_between][0]) or None
    return None


def _scattered(ladder: list[Points]) -> Mask | None:
    """Return which rows were made, by testing each one. That needs fine values, and all parents."""
    points = ladder[0]
    if points.n_rows > _MAX_COMPARED_ROWS or not np.isfinite(points.values).all():
        return None

    ends = np.full(points.n_rows, -1)
    for wider in ladder:
        left = wider.take(ends < 0)
        probes = probed_rows(left.n_rows, _BATCH_ROWS)
        by_chance = left.share_by_chance(probes, _FEW_LANES) + 1 / len(probes)
        if wider is points or left.share_between(probes, _FEW_LANES) > 2 * by_chance:
            points = wider
            _find_ends(points, ends)
    # A row that was made next to its parent lies on no segment that is long enough to tell.
    left_rows = np.flatnonzero(ends < 0)
    near_copies = left_rows[ladder[0].take(left_rows).near_copies()]
    ends[near_copies[:, 1]] = near_copies[:, 0]

    originals = points.take(ends < 0)
    by_chance = originals.share_by_chance(probed_rows(originals.n_rows), _MANY_LANES)
    if by_chance + len(near_copies) / points.n_rows > _MAX_DOUBTFUL_SHARE:
        return None
    fine = points.without_coarse_columns()
    if fine is None or fine.share_from_missing_rows(ends) > _MAX_ASTRAY_SHARE:
        return None
    return ends >= 0


def _find_ends(points: Points, ends: Ints) -> None:
    """Write the far end of each row that lies on a segment to `ends`, where that is still -1.

    A made row leaves the search as soon as it is found. Its parents stay, and so come to be among
    the nearest rows of their other children.
    """
    for min_lanes in (_FEW_LANES, _FEW_LANES, _MANY_LANES):
        untold = np.flatnonzero(ends < 0)
        n_lanes = max(min_lanes, min(_TRIPLES_PER_PASS // len(untold) ** 2, len(untold)))
        for batch in np.split(untold, range(_BATCH_ROWS, len(untold), _BATCH_ROWS)):
            left = np.flatnonzero(ends < 0)
            found = points.take(left).far_ends(left.searchsorted(batch), n_lanes)
            ends[batch] = np.where(found < 0, -1, left[found])
