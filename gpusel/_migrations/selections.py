"""Upgrades a selector that an earlier release pickled or saved as JSON.

What was stored stays as it is. What is added is true of the stored run, or else missing.

Pickles of the first release name their classes by the modules `gpusel._selectors.boruta`,
`gpusel._selectors.powershap` and `gpusel._selectors.shadow_fdr`, and the pickle of a loaded
selector may name `gpusel._selectors.plain.Unsaved`. All of these must stay importable.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._findings import KEEP, MODEL

# The version of what a selector's parameters mean. It is stored beside them, and is 1 if absent.
PARAMETERS_VERSION = 2
PARAMETERS_VERSION_KEY = "parameters_version"

# The defaults of version 1 that are now "auto". Today, such a value is a choice of the user's.
_FORMER_DEFAULTS = {
    "percentile": 100,
    "test": "binomial",
    "correction": "two-step",
    "null_guard": True,
    "shadows": "independent",
    "tolerance": "1se",
}


def upgrade_parameters(parameters: dict[str, Any], version: int | None) -> dict[str, Any]:
    """Return stored parameters with today's default wherever they have a former one."""
    if version is not None:
        return parameters
    at_default = [name for name, was in _FORMER_DEFAULTS.items() if parameters.get(name) == was]
    return parameters | dict.fromkeys(at_default, "auto")


def upgrade_document(document: dict[str, Any], result_keys: Iterable[str]) -> dict[str, Any]:
    """Return a saved JSON document with None for any of today's `result_keys` that it lacks.

    The attributes that are read from it must still go through `upgrade_results`.
    """
    return dict.fromkeys(result_keys) | document


def upgrade_pickled(
    state: dict[str, Any], defaults: dict[str, Any], result_attributes: Iterable[str]
) -> dict[str, Any]:
    """Return a pickled selector's attributes in today's form.

    A parameter that it lacks gets its value in `defaults`. If it is fitted, any of today's
    `result_attributes` that it lacks is None, as they cannot be worked out without the data.
    """
    state = defaults | state
    version = state.pop(PARAMETERS_VERSION_KEY, None)
    state = upgrade_parameters(state, version)
    if "results_" not in state:
        return state
    return upgrade_results(dict.fromkeys(result_attributes) | state)


def upgrade_results(state: dict[str, Any]) -> dict[str, Any]:
    """Return a fitted selector's attributes with all of today's tables, and columns in them."""
    if state["max_order_"] is None:
        state = state | _no_interactions()
    results = state["results_"]
    if "adjusted_p_value" not in results:  # It came with 0.2.0.
        state = state | {"_deciding_p_values": _deciding_p_values(results)}
        results = _with_columns_of_0_2(results, state["threshold_history_"])
    if "gini" not in results:
        results = _with_measures(results, state["warnings_"])
    if state["_effects"] is not None and "kind" not in state["_effects"]:
        state = state | _with_bands(state["_effects"], state["_output_names"], state["task_"])
    return state | {"results_": results}


def _with_bands(effects: pd.DataFrame, names: list[str], task: str) -> dict[str, Any]:
    """Return effects and their outputs' names that claim no more than 0.2.0 stored.

    It labelled a band by one typical value, and scaled rates to the mean exposure. It did not note
    whether it had taken an offset out of a quantity.
    """
    labels = effects["label"].astype(str)
    is_number = effects["value"].notna()
    is_time = labels.str.fullmatch(r"\d{4}-\d\d-\d\d( [\d:.+-]+)?")
    kinds = np.select(
        [labels == "(missing)", labels == "(others)", is_number, is_time],
        ["missing", "others", "numbers", "ranks"],
        "level",
    )
    effects = effects.assign(
        label=labels.mask(is_number | is_time, "around " + labels).astype(object),
        kind=pd.Series(kinds, effects.index, object),
    )
    if task in ("count", "survival"):
        names = ["mean number of events at the mean exposure"]
    return {"_effects": to_host(effects), "_output_names": names}


def _with_measures(results: pd.DataFrame, warnings: list[str]) -> pd.DataFrame:
    """Return `results` with the columns that came with 0.3.0. Only the leaks are known."""
    of_leaks = [warning for warning in warnings if "a possible leak" in warning]
    return results.assign(
        gini=np.nan,
        information_value=np.nan,
        psi=np.nan,
        over_time=None,
        possible_leak=[
            any(warning.startswith(f"Column {name!r} ") for warning in of_leaks)
            for name in results.index
        ],
    )


def _no_interactions() -> dict[str, Any]:
    """Return the attributes of a run that listed no interactions, as none did up to 0.2.0."""
    shown = {
        "columns": object,
        "order": int,
        "strength": float,
        "p_value": float,
        "adjusted_p_value": float,
    }
    types = shown | {"is_pure": bool, "seats": object}
    empty = to_host(pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in types.items()}))
    return {"max_order_": 1, "_interactions": empty, "interactions_": empty[list(shown)]}


def _with_columns_of_0_2(results: pd.DataFrame, thresholds: "pd.Series[float]") -> pd.DataFrame:
    """Return `results` with the columns of 0.2.0 that it lacks appended, in their order."""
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
        found_by_a_screen = ~results["found_by"].isin(["", MODEL, KEEP])
        p_values = p_values.mask(found_by_a_screen, results["screen_p_value"])
    return p_values.rename("p_value")
