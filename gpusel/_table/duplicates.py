"""Groups columns that say nearly the same."""

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._table.table import Table, centred
from gpusel._types import Array, Floats, Ints

NEARLY_THE_SAME = 0.95  # absolute correlation; between byte codes, that of the ranks
_SAMPLE_ROWS = 4096
_SAMPLE_CELLS = 2**22
_BLOCK_COLUMNS = 512


def squared_correlations(table: Table, columns: Ints) -> Floats:
    values = _unit_vectors(table, columns, max(_SAMPLE_ROWS, _SAMPLE_CELLS // len(columns)))
    return to_host(values @ values.T) ** 2


def _unit_vectors(table: Table, columns: Ints, most_rows: int) -> Array:
    backend, n_rows = table.backend, len(table.rows)
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, most_rows), replace=False)
    values = centred(table.cells[backend.asarray(columns)[:, None], backend.asarray(rows)])
    return values / backend.xp.maximum((values * values).sum(axis=1, keepdims=True) ** 0.5, 1e-300)


def group_leaders(table: Table, best_first: Ints) -> dict[int, int]:
    """For each member of a group of near-duplicates, the position of the group's best column."""
    if len(best_first) < 2:
        return {}
    backend, values = table.backend, _unit_vectors(table, best_first, _SAMPLE_ROWS)
    leaders = np.full(len(best_first), -1)
    for start in range(0, len(values), _BLOCK_COLUMNS):
        alike = to_host(
            backend.xp.abs(values[start : start + _BLOCK_COLUMNS] @ values.T) >= NEARLY_THE_SAME
        )
        for column, row in enumerate(alike, start):
            members = row & (leaders < 0)
            if leaders[column] < 0 and members.sum() > 1:
                leaders[members] = column
    return {
        int(best_first[at]): int(best_first[leaders[at]]) for at in np.flatnonzero(leaders >= 0)
    }
