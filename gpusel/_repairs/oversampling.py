"""Finds the classes that were filled up with rows between two others, as SMOTE does.

Such rows are no new evidence. They repeat whatever chance put into a few originals, and vary less
than those in every column, so that any noise seems to tell the class.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._backend.fine_cuts import FINEST_GRID
from gpusel._backend.linear_algebra import gram_schmidt
from gpusel._readers.base import Reader
from gpusel._readers.columns import Kind
from gpusel._repairs.segments import Between, Points
from gpusel._table.binned import BinnedTable
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints

# All of these are judgements. `benchmarks.promises` guards them with oversampled tables.

# The columns that give each row its point. Those with fewer values are too coarse to tell.
_MAX_COLUMNS = 8
_MIN_VALUES = 16
_MIN_UNEXPLAINED_SHARE = 0.01  # Of a column's variance, by the earlier ones.
_MIN_ROWS_OF_A_CLASS = 12

# A class is oversampled if so many of its probed rows lie between two others,
_MIN_ROWS_BETWEEN = 5
MIN_RATIO_TO_CHANCE = 8
"""Made rows lie between two others at least this many times as often as other rows do."""
# and another class, of at least this share of its size, has none beyond chance. Where all classes
# have such rows, they come from a grid, a smooth path or filled gaps.
_MIN_SHARE_OF_OTHER_CLASS = 0.5

# Budgets of time. The rows of a large class are searched in a slab: those that are lowest in one
# column. A made row's parents are near it, and so often in the slab too.
_PROBES_PER_CLASS = 48
_MAX_PROBES = 480
_N_LANES = 8
_SLAB_SHARE = 1 / 16
_MIN_SLAB_ROWS = 2048
_MAX_SLAB_ROWS = 2**17
_ROWS_FOR_SCALES = 32

# At the first look, values may have been rounded to this share of their spread.
_WIDEST_RELATIVE_TOLERANCE = 1e-2


class Oversampled(NamedTuple):
    """One class that seems to have been filled up."""

    rows: Ints  # Rising.
    # Those rows, at each set of tolerances that shows it, the narrowest first.
    ladder: list[Points]
    is_clear: bool  # If not, the values are too coarse to rule out another cause.
    label: object


def suspect_classes(reader: Reader, table: BinnedTable, target: Target) -> list[Oversampled]:
    """Return the classes that have rows between two others. Mostly there are none.

    `table` must show its stored codes.
    """
    assert table.n_bins is not None
    if len(target.classes) != 1:
        return []
    columns: Ints = np.flatnonzero((table.kinds == Kind.NUMBER) & (table.n_bins >= _MIN_VALUES))
    columns = columns[np.argsort(-table.n_bins[columns].clip(max=FINEST_GRID), kind="stable")]
    columns = columns[:_MAX_COLUMNS]
    by_class = np.split(target.rows_by_stratum, target.stratum_sizes.cumsum()[:-1])
    by_class = [rows for rows in by_class if len(rows) >= _MIN_ROWS_OF_A_CLASS]
    if len(columns) < 2 or len(by_class) < 2:
        return []

    slabs = _slabs(table, columns[0], by_class)
    values = _values(reader, table, columns, target.source_positions(np.concatenate(slabs)))
    columns, values = _first_look(table, columns, values, slabs)
    if not len(columns):
        return []

    values = to_host(values)
    is_finite = np.isfinite(values).all(axis=0)
    class_of_row = np.repeat(np.arange(len(slabs)), list(map(len, slabs)))[is_finite]
    if np.bincount(class_of_row, minlength=len(slabs)).min() < _MIN_ROWS_BETWEEN:
        return []
    # Rows are in line in a column that follows from others for that reason alone.
    _, kept = gram_schmidt(np.cov(values[:, is_finite]), min_share=_MIN_UNEXPLAINED_SHARE)
    if len(kept) < 2:
        return []
    columns = columns[kept]

    sizes = np.array(list(map(len, by_class)))
    suspects = _filled_classes(values[kept][:, is_finite], class_of_row, sizes, table.backend)
    found = []
    for place, (ladder, is_clear) in suspects.items():
        rows = by_class[place]
        of_class = to_host(_values(reader, table, columns, target.source_positions(rows)))
        ladder = [replace(points, values=of_class) for points in ladder]
        found.append(Oversampled(rows, ladder, is_clear, target.labels[rows[0]].tolist()[0]))
    return found


def probed_rows(n_rows: int, n_probes: int = _PROBES_PER_CLASS) -> Ints:
    """Return a few of so many rows: evenly spaced ones, and the last, where made rows are put."""
    spaced = np.linspace(0, n_rows, 3 * n_probes // 4, endpoint=False).astype(int)
    last = np.arange(max(n_rows - n_probes // 4, 0), n_rows)
    return np.union1d(spaced[spaced < n_rows], last)


def _slabs(table: BinnedTable, column: int, by_class: list[Ints]) -> list[Ints]:
    """Return the rising rows of each class that are searched."""
    if max(map(len, by_class)) <= _MIN_SLAB_ROWS:
        return by_class
    codes = to_host(table.gather(np.array([column])))[0]
    slabs = []
    for rows in by_class:
        n_wanted = int(np.clip(_SLAB_SHARE * len(rows), _MIN_SLAB_ROWS, _MAX_SLAB_ROWS))
        own_codes = codes[rows]
        highest_code = np.searchsorted(np.bincount(own_codes).cumsum(), n_wanted)
        lowest = rows[own_codes <= highest_code]
        slabs.append(lowest[:: max(len(lowest) // n_wanted, 1)])
    return slabs


def _values(reader: Reader, table: BinnedTable, columns: Ints, rows: Ints) -> Array:
    """Return the caller's values in some of the caller's rows, as float64 columns x rows."""
    backend = table.backend
    values = backend.xp.empty((len(columns), len(rows)), np.float64)
    for block in reader.only(columns).blocks(rows):
        values[block.span] = backend.asarray(block.values).T
    return values


def _first_look(
    table: BinnedTable, columns: Ints, values: Array, slabs: list[Ints]
) -> tuple[Ints, Array]:
    """Return the columns that can tell and their values, or none if no row is between two others.

    This settles most tables on their own device, with the widest tolerances that might be needed.
    """
    step = -(-values.shape[1] // _ROWS_FOR_SCALES)
    sample = to_host(values[:, ::step])
    rows = np.concatenate(slabs)[::step]
    # SMOTE takes no missing values, and a row number may have been added after it.
    is_a_row_number = (np.diff(sample[:, np.argsort(rows)]) > 0).all(axis=1)
    can_tell = (np.abs(sample) < 2**62).all(axis=1) & ~is_a_row_number
    can_tell[can_tell] = np.ptp(sample[can_tell], axis=1) > 0
    if can_tell.sum() < 2:
        return columns[:0], values
    if not can_tell.all():
        values = values[table.backend.asarray(np.flatnonzero(can_tell))]
        sample = sample[can_tell]

    spreads = sample.std(axis=1)
    smallest_gaps = np.array([np.diff(np.unique(column)).min() for column in sample])
    tolerances = np.maximum(smallest_gaps, _WIDEST_RELATIVE_TOLERANCE * spreads)
    probes = np.vstack(list(map(np.column_stack, _probes_by_class(slabs))))
    ends = table.backend.segment_ends(values, tolerances, spreads, probes, _N_LANES)
    return columns[can_tell if (ends >= 0).any() else slice(0)], values


def _probes_by_class(slabs: list[Ints]) -> list[tuple[Ints, Ints, Ints]]:
    """Return each slab's probes, first row and stop, as they are numbered in all slabs together."""
    n_probes = max(min(_PROBES_PER_CLASS, _MAX_PROBES // len(slabs)), _MIN_ROWS_BETWEEN)
    by_class = []
    first = 0
    for rows in slabs:
        probes = first + probed_rows(len(rows), n_probes)
        stop = first + len(rows)
        by_class.append((probes, np.full(len(probes), first), np.full(len(probes), stop)))
        first = stop
    return by_class


def _filled_classes(
    values: Floats, class_of_row: Ints, sizes: Ints, backend: Backend
) -> dict[int, tuple[list[Points], bool]]:
    """Return the place of each suspect class, with the `ladder` and `is_clear` of `Oversampled`.

    `values` holds the slabs, as columns x rows. `sizes` are those of the whole classes.
    """
    spreads = values.std(axis=1)
    # Each class has tolerances of its own, as made rows leave the grid that the originals are on.
    ladders = [
        Points.at_each_tolerance(values[:, class_of_row == place], spreads, backend)
        for place in range(len(sizes))
    ]
    probes = [probed_rows(ladder[0].n_rows) for ladder in ladders]
    counts = np.array(list(map(_counts_between, ladders, probes)))  # Classes x tolerances x 2.

    found: dict[int, tuple[list[Points], bool]] = {}
    for place, level in zip(*np.nonzero(counts[..., 0] >= _MIN_ROWS_BETWEEN), strict=True):
        points = ladders[place][level]
        is_comparable = sizes >= _MIN_SHARE_OF_OTHER_CLASS * sizes[place]
        by_chance = MIN_RATIO_TO_CHANCE * counts[is_comparable, level].min(axis=0)
        stands_out, is_clear = counts[place, level] >= by_chance.clip(_MIN_ROWS_BETWEEN)
        if not (stands_out or is_clear):
            continue
        n_decoys = points.share_by_chance(probes[place], _N_LANES) * len(probes[place])
        if counts[place, level, 0] >= MIN_RATIO_TO_CHANCE * n_decoys:
            ladder, was_clear = found.get(int(place), ([], False))
            found[int(place)] = ([*ladder, points], was_clear or bool(is_clear))
    return found


def _counts_between(ladder: list[Points], probes: Ints) -> list[Between]:
    """Count the probes at each set of tolerances. On a grid, several sets are one and the same."""
    distinct = {points.tolerances.tobytes(): points for points in ladder}
    counts = {key: points.count_between(probes, _N_LANES) for key, points in distinct.items()}
    return [counts[points.tolerances.tobytes()] for points in ladder]
