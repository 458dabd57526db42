"""Drops the rows of a spreadsheet that are no observations."""

import numpy as np
import pandas as pd

from gpusel._warnings import warn

_FEWEST_TERMS = 3  # fewer add up to the next row by chance
_ROUNDING = 1e-3
_FEWEST_SIGNS = 2
_MOST_COLUMNS = 200


def without_extra_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Without rows that hold only marks for missing values, and without a last row of totals."""
    first = table.iloc[:, :_MOST_COLUMNS]
    blank = first.isna().all(axis=1).to_numpy().copy()
    if blank.any():
        blank[blank] = table[blank].isna().all(axis=1)
        table, first = table[~blank], first[~blank]
    if len(table) > _FEWEST_TERMS and _ends_in_totals(first):
        warn(f"Row {table.index[-1]} holds the totals of the rows above, and is left out.")
        return table.iloc[:-1]
    return table


def _ends_in_totals(table: pd.DataFrame) -> bool:
    """By its numbers, as its label may be in any language. Some columns may hold means instead.

    One sum may be chance. It takes a second, or a cell unlike all above it.
    """
    are_sums, is_odd = [], False
    for _, column in table.items():
        above, last = column.iloc[:-1], column.iloc[-1]
        if pd.isna(last):
            is_odd |= bool(above.notna().all())
        elif column.dtype.kind in "if":
            terms = above.to_numpy(float, na_value=0)
            is_sum = np.isclose(last, terms.sum(), rtol=_ROUNDING, atol=0)
            # A total that is also among the values, such as 0, shows nothing.
            are_sums.append(
                is_sum and np.count_nonzero(terms) >= _FEWEST_TERMS and last not in terms
            )
        elif not above.isin([last]).any():
            is_odd |= bool(above.duplicated(keep=False).all())
    n_sums = sum(are_sums)
    return bool(2 * n_sums >= len(are_sums) and n_sums + is_odd >= _FEWEST_SIGNS)
