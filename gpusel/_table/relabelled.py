"""Finds columns that are one category under other labels, such as a region's name and its code.

No correlation shows that, as the labels sort in other orders. But such columns divide the rows in
the same way.
"""

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._backend.fine_cuts import FINEST_GRID
from gpusel._readers.columns import Kind
from gpusel._table.binned import BinnedTable
from gpusel._types import Ints

# Any two columns of nearly unique values divide the rows alike, which says nothing. So the levels
# must have this many rows in the mean. It is a judgement.
_MIN_ROWS_PER_LEVEL = 2


def representatives(table: BinnedTable, columns: Ints, rows: Ints) -> Ints:
    """Return for each of `columns` the first category among them that it relabels, or itself.

    They are compared on `rows`. Two columns of numbers are never joined for this reason alone, as a
    model may well gain from both an hour and its sine.
    """
    is_category = table.kinds[columns] != Kind.NUMBER
    if not is_category.any():
        return columns

    exact = table.fine or table
    may_be_a_code = ~is_category
    if exact.n_bins is not None:
        exact = exact.with_bins(FINEST_GRID, landmarks=True)
        assert exact.n_bins is not None
        may_be_a_code &= exact.n_bins[columns] <= FINEST_GRID

    first_with_division: dict[bytes, int] = {}
    found = columns.copy()
    for place in [*np.flatnonzero(is_category), *np.flatnonzero(may_be_a_code)]:
        column = int(columns[place])
        if column in table.levels:
            values = table.levels[column][table.backend.asarray(rows)]
        else:
            values = exact.gather(columns[place, None], rows)[0]
        # Numbered as they first appear, the levels no longer depend on their labels.
        numbers, levels = pd.factorize(to_host(values), use_na_sentinel=False)
        if len(levels) * _MIN_ROWS_PER_LEVEL > len(rows):
            continue
        if is_category[place]:
            first_with_division.setdefault(numbers.tobytes(), column)
        found[place] = first_with_division.get(numbers.tobytes(), column)
    return found
