"""Finds columns that say nearly the same."""

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._table.binned import BinnedTable
from gpusel._types import Array, Floats, Ints

NEARLY_THE_SAME = 0.95  # absolute correlation; between byte codes, that of the ranks
_SAMPLE_ROWS = 4096
_SAMPLE_CELLS = 2**22
_BLOCK_COLUMNS = 512


def correlations(table: BinnedTable, columns: Ints) -> Floats:
    values = _unit_vectors(table, columns, max(_SAMPLE_ROWS, _SAMPLE_CELLS // len(columns)), True)
    return to_host(values @ values.T)


def _unit_vectors(table: BinnedTable, columns: Ints, most_rows: int, exact: bool = False) -> Array:
    n_rows = table.n_rows
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, most_rows), replace=False)
    return table.unit_vectors(columns, rows, exact)


def group_leaders(table: BinnedTable, best_first: Ints) -> dict[int, int]:
    """For each member of a group of near-duplicates, the position of the group's best column."""
    if len(best_first) < 2:
        return {}
    values = _unit_vectors(table, best_first, _SAMPLE_ROWS)
    leaders = np.full(len(best_first), -1)
    for start in range(0, len(values), _BLOCK_COLUMNS):
        alike = abs(to_host(values[start : start + _BLOCK_COLUMNS] @ values.T)) >= NEARLY_THE_SAME
        for column, row in enumerate(alike, start):
            members = row & (leaders < 0)
            if leaders[column] < 0 and members.sum() > 1:
                leaders[members] = column
    return {
        int(best_first[at]): int(best_first[leaders[at]]) for at in np.flatnonzero(leaders >= 0)
    }


def twins(table: BinnedTable, columns: Ints, among: Ints, units: Ints) -> dict[int, int]:
    """For those `columns` that have one, the nearest near-duplicate of another unit."""
    if not (len(columns) and len(among)):
        return {}
    others, found = _unit_vectors(table, among, _SAMPLE_ROWS), dict[int, int]()
    for block in np.array_split(columns, -(-len(columns) // _BLOCK_COLUMNS)):
        alike = abs(to_host(_unit_vectors(table, block, _SAMPLE_ROWS) @ others.T))
        alike[units[block, None] == units[among]] = 0
        near = alike.max(axis=1) >= NEARLY_THE_SAME
        found |= zip(block[near].tolist(), among[alike[near].argmax(axis=1)].tolist(), strict=True)
    return found
