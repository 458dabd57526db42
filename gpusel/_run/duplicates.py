"""The column `duplicate_of` of the results."""

from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._describe.ranks import best_first
from gpusel._run.result import may_have_duplicates
from gpusel._table.binned import BinnedTable
from gpusel._table.duplicates import group_leaders


def duplicate_of(results: pd.DataFrame, table: BinnedTable) -> "pd.Series[Any]":
    """Return for each column the name of the best among its near-duplicates, or None."""
    leaders = np.full(len(results), None)
    compared = best_first(results, may_have_duplicates(results))
    for member, leader in group_leaders(table, compared).items():
        leaders[member] = table.names[leader]
    return to_host(pd.Series(leaders, results.index, object, "duplicate_of"))
