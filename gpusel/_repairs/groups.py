"""Finds the groups of a panel, such as its customers, where the caller has named none.

Rows form groups if they share a key, if other columns are alike in them, and if the target is too.
Chance then ties those columns to the target as if there were only as many rows as groups.

A category such as a region also has columns that are alike within it. But its levels are few and
large, and new rows will have the same ones, so its effect is a signal. Customers are many, and new
rows bring new ones.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpusel._backend.containers import in_rows, to_host
from gpusel._readers.base import Reader, SourceChangedError
from gpusel._readers.columns import Kind
from gpusel._repairs.alike_targets import design_effect_of_target
from gpusel._repairs.joint_keys import hashes_of, joint_key
from gpusel._table.binned import BinnedTable
from gpusel._table.dependence import GroupOrder, group_correlations
from gpusel._table.keys import MIN_KEY_VALUES, is_missing
from gpusel._target.scores import MIN_DESIGN_EFFECT, design_effect
from gpusel._target.target import Target
from gpusel._types import Floats, Ints, Mask

# All of these are judgements. `benchmarks.promises` guards them with panels and with categories.

# Levels are groups if they are at least this many, and more than the rows of one. The states of a
# country and the weeks of a year are fewer.
_MIN_GROUPS_OF_A_PANEL = 60
# Fewer or larger ones are groups if their fixed columns could tell them apart so many times over,
# as when a table of customers was joined on. A region seldom brings more than a code and a place.
_MIN_DESCRIPTIONS_OF_FEW_GROUPS = 6
# Unless so many other columns are fixed with it, a number is a key only if this share of the rows
# have a partner. Otherwise it is a measurement that some rows happen to share.
_MIN_OTHER_FIXED_COLUMNS = 3
_MIN_SHARE_IN_GROUPS = 2 / 3
# A column is fixed within groups from this correlation on, and alike from that.
_FIXED_CORRELATION = 0.95
_ALIKE_CORRELATION = 0.1

# Further groups are needed if some column is this much more correlated within them.
_MIN_EXCESS_OF_CROSSED_GROUPS = 0.3
# A value stands for "unknown" if it is this many times as frequent as any other.
_PLACEHOLDER_RATIO = 10
# Groups that each lie within this share of rows in time order are mere stretches of time.
_MAX_EXTENT_OF_A_STRETCH = 0.05

# Budgets of time.
_MAX_KEYS_TRIED = 4
_SAMPLED_CELLS = 2**18  # Pairs of rows x columns.
_MIN_PAIRS = 128
_MAX_PAIRS = 4096
_ROWS_FOR_BITS = 4096


class FoundGroups(NamedTuple):
    """Groups that the caller did not name."""

    groups: Ints  # Each row's group, numbered from 0.
    key: list[Hashable]  # The columns that tell them apart. Copies of rows have none.


class _Key(NamedTuple):
    columns: Ints
    groups: Ints
    is_a_label: bool  # Its values are text or whole numbers, as those of an ID are.


class _Panel(NamedTuple):
    found: FoundGroups
    harm: float  # The most that the groups raise the variance of a column's test.
    correlations: Floats  # Of each column, within the groups.


def panel_groups(
    reader: Reader, table: BinnedTable, target: Target, time_ordered: bool
) -> list[FoundGroups]:
    """Return the groups that would mislead the tests most, and any that cross those: at most two.

    `table` must show its stored codes.
    """
    panels: list[_Panel] = []
    n_pairs = min(max(_SAMPLED_CELLS // table.n_columns, _MIN_PAIRS), _MAX_PAIRS)
    is_tried = np.zeros(table.n_columns, bool)
    for key in _keys(reader, table, target, is_tried):
        order = GroupOrder.of(key.groups)
        if time_ordered and _are_stretches(order):
            continue
        correlations = group_correlations(table, order, np.random.default_rng(0), n_pairs)
        is_fixed = correlations >= _FIXED_CORRELATION
        is_tried |= is_fixed  # As keys, they would only give these groups again.
        if not _is_a_panel(table, key, correlations):
            continue

        if len(key.columns) == 1:
            correlations[key.columns] = 0
        of_target = design_effect_of_target(table, target, key.groups, ~is_fixed)
        harm = 1 + (of_target - 1) * float(correlations.max())
        if harm > MIN_DESIGN_EFFECT:
            names = [table.names[column] for column in key.columns]
            panels.append(_Panel(FoundGroups(key.groups, names), harm, correlations))

    if not panels:
        return []
    first, *others = sorted(panels, key=lambda panel: -panel.harm)
    crossed = [
        panel.found
        for panel in others
        if (panel.correlations - first.correlations).max() >= _MIN_EXCESS_OF_CROSSED_GROUPS
    ]
    return [first.found, *crossed[:1]]


def _keys(reader: Reader, table: BinnedTable, target: Target, is_tried: Mask) -> Iterator[_Key]:
    """Yield the likeliest keys. A column is passed over if it `is_tried` when its turn comes."""
    assert table.key_sizes is not None
    columns = np.flatnonzero(table.key_sizes)
    is_number = table.kinds[columns] == Kind.NUMBER
    n_yielded = 0
    for column in columns[np.lexsort((-table.key_sizes[columns], is_number))].tolist():
        if is_tried[column] or n_yielded == _MAX_KEYS_TRIED:
            continue
        values = _values_of(reader, table, column)
        if values is not None:
            values = to_host(in_rows(values, target.source_rows))
            is_whole = (values == values.round()) | is_missing(values)
            yield _Key(np.array([column]), _groups_of(values), bool(is_whole.all()))
            n_yielded += 1

    joint = joint_key(table)
    if joint is not None and not is_tried[joint].all():
        hashes = hashes_of(to_host(table.gather(joint))).sum(axis=0)
        yield _Key(joint, pd.factorize(hashes)[0], is_a_label=False)


def _values_of(reader: Reader, table: BinnedTable, column: int) -> Floats | None:
    """Return a column's own values, or None if they were a Table's whose source has gone."""
    try:
        return reader.column(column)
    except SourceChangedError:
        return None if table.kinds[column] == Kind.NUMBER else reader.many_levels(column)


def _groups_of(values: Floats) -> Ints:
    """Number the distinct values from 0. A row whose value is unknown is a group of its own."""
    groups = pd.factorize(values, use_na_sentinel=False)[0]
    is_unknown = is_missing(values)
    sizes = np.bincount(groups[~is_unknown], minlength=2)
    second_largest, largest = np.partition(sizes, -2)[-2:]
    if largest >= _PLACEHOLDER_RATIO * second_largest:
        is_unknown |= groups == sizes.argmax()
    if not is_unknown.any():
        return groups
    return pd.factorize(np.where(is_unknown, -1 - np.arange(len(groups)), groups))[0]


def _are_stretches(order: GroupOrder) -> bool:
    """Tell whether most rows are in groups that span only a short time, as days do."""
    extents = order.rows[order.starts + order.sizes - 1] - order.rows[order.starts]
    mean_extent = np.average(extents, weights=order.sizes - 1 + 1e-9)
    return bool(mean_extent <= _MAX_EXTENT_OF_A_STRETCH * len(order.rows))


def _is_a_panel(table: BinnedTable, key: _Key, correlations: Floats) -> bool:
    """Tell groups from the levels of a category, and from the ties of a rounded measurement.

    `correlations` are those of all columns, between two rows of one group.
    """
    rows_per_group = design_effect(key.groups)
    n_groups = table.n_rows / rows_per_group  # Of equal size, which would tell as much.
    if n_groups < MIN_KEY_VALUES:
        return False

    is_fixed = correlations >= _FIXED_CORRELATION
    if n_groups < max(_MIN_GROUPS_OF_A_PANEL, rows_per_group):
        n_descriptions = _bits(table, np.flatnonzero(is_fixed)) / np.log2(n_groups)
        return bool(n_descriptions >= _MIN_DESCRIPTIONS_OF_FEW_GROUPS)

    if is_fixed.sum() > _MIN_OTHER_FIXED_COLUMNS:
        return True
    share_in_groups = (np.bincount(key.groups)[key.groups] > 1).mean()
    if table.kinds[key.columns[0]] == Kind.NUMBER and share_in_groups < _MIN_SHARE_IN_GROUPS:
        return False
    n_alike = np.count_nonzero(correlations >= _ALIKE_CORRELATION)
    return bool(is_fixed.sum() > 1 or (key.is_a_label and n_alike > 1))


def _bits(table: BinnedTable, columns: Ints) -> float:
    """Return how unlikely it is, in bits, that two rows agree in these columns by chance."""
    if not len(columns):
        return 0
    rows = np.random.default_rng(0).integers(table.n_rows, size=_ROWS_FOR_BITS)
    shares = table.counts(columns, rows) / len(rows)
    return float(-np.log2((shares**2).sum(axis=1)).sum())
