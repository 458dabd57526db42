"""Recognizes a last row that holds the totals of the rows above it."""

from typing import Any

import numpy as np
import pandas as pd

# These are judgements. Each trades leaving out a real row against keeping a row of totals as data.
_MIN_TERMS = 3  # fewer values than this add up to the next one by chance
_SUM_TOLERANCE = 1e-3  # relative, because totals and their terms are rounded
_MIN_CLUES = 2  # one sum may be chance


def ends_in_totals(table: pd.DataFrame) -> bool:
    """Return whether the last row holds totals.

    This goes by the row's numbers, since its label may be in any language. At least half of them
    must be sums, as some columns may hold means instead. It takes two sums, or one sum and a cell
    that is unlike all above it.
    """
    if len(table) <= _MIN_TERMS:
        return False

    n_numbers = 0
    n_sums = 0
    has_odd_cell = False
    for _, column in table.items():
        above = column.iloc[:-1]
        last = column.iloc[-1]
        if pd.isna(last):  # the only gap in a column
            has_odd_cell |= bool(above.notna().all())
        elif column.dtype.kind in "if":
            n_numbers += 1
            n_sums += _is_sum_of(last, above)
        elif not above.isin([last]).any():  # a new label, where every other label repeats
            has_odd_cell |= bool(above.duplicated(keep=False).all())

    n_clues = n_sums + 1 if has_odd_cell else n_sums
    return 2 * n_sums >= n_numbers and n_clues >= _MIN_CLUES


def _is_sum_of(total: Any, values: "pd.Series[Any]") -> bool:
    terms = values.to_numpy(float, na_value=0)
    if not np.isclose(total, terms.sum(), rtol=_SUM_TOLERANCE, atol=0):
        return False
    # A total that is also among the values, such as 0, shows nothing.
    return bool(np.count_nonzero(terms) >= _MIN_TERMS and total not in terms)
