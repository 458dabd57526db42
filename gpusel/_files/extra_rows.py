"""Drops the rows of a spreadsheet that are no observations."""

import numpy as np
import pandas as pd

from gpusel._warnings import warn

_FEWEST_TERMS = 3  # fewer add up to the next row by chance
_ROUNDING = 1e-3


def without_extra_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Without rows that hold only marks for missing values, and without a last row of totals."""
    if (blank := table.isna().all(axis=1)).any():
        table = table[~blank]
    if len(table) > _FEWEST_TERMS and _ends_in_totals(table):
        message = f"Row {table.index[-1]} holds the totals of the rows above, and is left out."
        warn(message)
        return table.iloc[:-1]
    return table


def _ends_in_totals(table: pd.DataFrame) -> bool:
    """By its numbers, as its label may be in any language. Some columns may hold means instead."""
    are_sums = []
    for _, column in table.select_dtypes("number").items():
        if pd.notna(last := column.iloc[-1]):
            above = column.iloc[:-1].to_numpy(float, na_value=0)
            is_sum = np.isclose(last, above.sum(), rtol=_ROUNDING, atol=0)
            # A total that is also among the values, such as 0, shows nothing.
            are_sums.append(
                is_sum and np.count_nonzero(above) >= _FEWEST_TERMS and last not in above
            )
    return bool(2 * sum(are_sums) >= max(len(are_sums), 1))
