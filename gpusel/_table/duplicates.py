"""Finds near-duplicate columns, by their correlations on a sample of the rows.

Between byte codes, a correlation is that of the ranks, so a monotone transform counts as a copy.
So does a category under other labels.
"""

import math

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._table.binned import BinnedTable
from gpusel._table.relabelled import representatives
from gpusel._types import Array, Floats, Ints

# Two columns are near-duplicates from this absolute correlation on, where one explains nine tenths
# of the other's variance. It is a judgement: a lower value would also join mere proxies.
NEAR_DUPLICATE_CORRELATION = 0.95

# The sample is a budget of time. On this many rows, a normal pair's correlation of 0.95 has a
# standard error of about 0.0015. `correlations` takes more rows as long as they fit in the cells.
_SAMPLE_ROWS = 4096
_SAMPLE_CELLS = 2**22

# This many columns are compared with all others at once. It bounds memory, and changes no answer.
_BATCH_COLUMNS = 512

_NO_LEADER = -1


def correlations(table: BinnedTable, columns: Ints) -> Floats:
    """Return the float64 correlation matrix of `columns`, with shape (n_columns, n_columns)."""
    max_rows = max(_SAMPLE_ROWS, _SAMPLE_CELLS // len(columns))
    vectors = _unit_vectors(table, columns, max_rows, exact=True)
    return to_host(vectors @ vectors.T)


def similarities(table: BinnedTable, columns: Ints, among: Ints) -> Floats:
    """Return the absolute correlations of `columns` with `among`, with shape (columns, among)."""
    vectors = _unit_vectors(table, np.concatenate([columns, among]), _SAMPLE_ROWS)
    return abs(to_host(vectors[: len(columns)] @ vectors[len(columns) :].T))


def group_leaders(table: BinnedTable, best_first: Ints) -> dict[int, int]:
    """Group near-duplicates, and map each member of a group to the group's leader.

    `best_first` holds positions in the table, and so does the result. In that order, each column
    that is in no group yet leads a group of its near-duplicates that are in none either. A leader
    maps to itself, and a column without a group is left out.
    """
    if len(best_first) < 2:
        return {}

    vectors = _unit_vectors(table, best_first, _SAMPLE_ROWS)
    leader_ranks = np.full(len(best_first), _NO_LEADER)
    for start in range(0, len(vectors), _BATCH_COLUMNS):
        batch = vectors[start : start + _BATCH_COLUMNS]
        are_duplicates = abs(to_host(batch @ vectors.T)) >= NEAR_DUPLICATE_CORRELATION
        for rank, duplicates in enumerate(are_duplicates, start):
            members = duplicates & (leader_ranks == _NO_LEADER)
            if leader_ranks[rank] == _NO_LEADER and members.sum() > 1:
                leader_ranks[members] = rank

    in_a_group = leader_ranks != _NO_LEADER
    leaders = best_first[leader_ranks[in_a_group]]
    return dict(zip(best_first[in_a_group].tolist(), leaders.tolist(), strict=True))


def twins(table: BinnedTable, columns: Ints, among: Ints, units: Ints) -> dict[int, int]:
    """Map each of `columns` to its closest near-duplicate in `among`, if it has one.

    All are positions in the table. `units` gives the unit of each of the table's columns, and
    columns of the same unit do not count as twins.
    """
    if not (len(columns) and len(among)):
        return {}

    rows = _sampled_rows(table, _SAMPLE_ROWS)
    compared = np.union1d(columns, among)
    stand_in = np.arange(table.n_columns)
    stand_in[compared] = representatives(table, compared, rows)

    candidates = table.unit_vectors(stand_in[among], rows)
    twin_of: dict[int, int] = {}
    for batch in np.array_split(columns, math.ceil(len(columns) / _BATCH_COLUMNS)):
        similarity = abs(to_host(table.unit_vectors(stand_in[batch], rows) @ candidates.T))
        similarity[units[batch, None] == units[among]] = 0
        has_twin = similarity.max(axis=1) >= NEAR_DUPLICATE_CORRELATION
        closest = among[similarity[has_twin].argmax(axis=1)]
        twin_of.update(zip(batch[has_twin].tolist(), closest.tolist(), strict=True))
    return twin_of


def _unit_vectors(table: BinnedTable, columns: Ints, max_rows: int, exact: bool = False) -> Array:
    """Return columns x sampled rows, centred and of length 1. Relabelled copies get equal ones."""
    rows = _sampled_rows(table, max_rows)
    return table.unit_vectors(representatives(table, columns, rows), rows, exact)


def _sampled_rows(table: BinnedTable, max_rows: int) -> Ints:
    """Return a sample that is the same every time."""
    return np.random.default_rng(0).choice(table.n_rows, min(table.n_rows, max_rows), replace=False)
