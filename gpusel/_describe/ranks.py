"""Puts columns, or rows about them, in the order of `rank` in the results."""

import numpy as np
import pandas as pd

from gpusel._types import Ints


def best_first(results: pd.DataFrame, is_wanted: "pd.Series[bool]") -> Ints:
    """Return the positions of the wanted columns, by rank."""
    positions = np.flatnonzero(is_wanted)
    return positions[np.argsort(results["rank"].to_numpy()[positions])]


def rows_of_selected(table: pd.DataFrame, field: str, results: pd.DataFrame) -> pd.DataFrame:
    """Return the table's rows about selected columns, with those of the best column first.

    The table's `field` holds the position of the column that each row is about.
    """
    is_selected = (results["decision"] == "selected").to_numpy()
    table = table[is_selected[table[field].to_numpy()]]
    ranks = results["rank"].to_numpy()[table[field].to_numpy()]
    return table.iloc[np.argsort(ranks, kind="stable")].reset_index(drop=True)
