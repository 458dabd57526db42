"""Upgrades a selector that an earlier release pickled or saved as JSON.

What was stored stays as it is. What is added is true of the stored run, or else missing.

Pickles of the first release name their classes by the modules `gpusel._selectors.boruta`,
`gpusel._selectors.powershap` and `gpusel._selectors.shadow_fdr`, and the pickle of a loaded
selector may name `gpusel._selectors.plain.Unsaved`. All of these must stay importable.
"""

from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._findings import MODEL

# What an earlier release may not have stored of a fit. None of it can be worked out afterwards.
_ADDED_ATTRIBUTES = (
    "_duplicates_once_settled",
    "target_name_",
    "n_rows_",
    "_file",
    "_effects",
    "_output_names",
    "_deciding_p_values",
)
_ADDED_KEYS = ("target_name", "n_rows", "file", "effects", "output_names")


def upgrade_document(document: dict[str, Any]) -> dict[str, Any]:
    """Return a saved JSON document with all of today's keys.

    The attributes that are read from it must still go through `upgrade_fitted`.
    """
    return dict.fromkeys(_ADDED_KEYS) | document


def upgrade_pickled(state: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled selector's attributes in today's form.

    A parameter that the stored selector lacks gets its value in `defaults`.
    """
    state = defaults | state
    return upgrade_fitted(state) if "results_" in state else state


def upgrade_fitted(state: dict[str, Any]) -> dict[str, Any]:
    """Return a fitted selector's attributes with all of today's, and today's `results_` columns."""
    state = dict.fromkeys(_ADDED_ATTRIBUTES) | state
    results = state["results_"]
    if "adjusted_p_value" in results:  # The last column to be added.
        return state
    return state | {
        "results_": _with_todays_columns(results, state["threshold_history_"]),
        "_deciding_p_values": _deciding_p_values(results),
    }


def _with_todays_columns(results: pd.DataFrame, thresholds: "pd.Series[float]") -> pd.DataFrame:
    """Return `results` with the columns that it lacks appended, in today's order."""
    added: dict[str, Any] = {
        # The first release had neither screens nor `keep` nor `blocks`.
        "found_by": np.where(results["decision"] == "selected", MODEL, ""),
        "block": to_host(pd.Series([None] * len(results), results.index, object)),
    }

    is_powershap_or_shadow_fdr = "impact" in results or "q_value" in results
    if is_powershap_or_shadow_fdr:
        # The first release showed one threshold for all tested columns: the median of the trials'.
        was_tested = ~results["reason"].isin(["empty", "constant"])
        added["threshold"] = np.where(was_tested, thresholds.median(), np.nan)

    # No earlier run held all of its evidence to one error level, so none is claimed for it.
    added["adjusted_p_value"] = np.nan
    if "screen_p_value" in results:
        added["trial_p_value"] = results["p_value"].to_numpy()  # It left the screens out.
    added["correlation"] = np.nan
    return results.assign(**{name: added[name] for name in added if name not in results})


def _deciding_p_values(results: pd.DataFrame) -> "pd.Series[float]":
    """Return the p-value that decided each column, which earlier releases kept in three places."""
    p_values = results["q_value" if "q_value" in results else "p_value"]
    if "screen_p_value" in results:
        found_by_a_screen = ~results["found_by"].isin(["", MODEL, "keep"])
        p_values = p_values.mask(found_by_a_screen, results["screen_p_value"])
    return p_values.rename("p_value")
