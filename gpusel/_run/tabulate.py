"""A verdict as the tables that users read, over all of the input's columns."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._plan import DECISION_NAMES, MODEL, REJECTED, SELECTED, TENTATIVE, Verdict
from gpusel._table.duplicates import group_leaders
from gpusel._table.table import Table
from gpusel._types import Floats, Ints


def tabulate(
    verdict: Verdict, table: Table, max_features: int | None
) -> tuple[pd.DataFrame, pd.DataFrame, "pd.Series[float]"]:
    """The results, the history and the thresholds."""
    n_columns, usable = len(table.names), table.usable

    def widened(values: Any, filler: Any) -> Any:
        full = np.full((*values.shape[:-1], n_columns), filler, values.dtype)
        full[..., usable] = values
        return full

    history = widened(verdict.history, np.nan)
    figures = {
        name: widened(
            values, 1 if name.endswith("_value") else np.nan if values.dtype.kind == "f" else 0
        )
        for name, values in verdict.figures.items()
    }
    decisions, screening = widened(verdict.decisions, REJECTED), verdict.screening
    screened = widened(screening.found_by, "") if screening else np.full(n_columns, "")
    found_by = np.where(decisions == SELECTED, MODEL, screened)
    columns = {
        **standing(history, np.where(screened == "", decisions, SELECTED)),
        **figures,
        "reason": np.where(table.empty, "empty", np.where(table.constant, "constant", "")),
    }
    names = column_index(table.names)
    results = capped(to_host(pd.DataFrame(columns, index=names)), history, max_features)
    selected = np.flatnonzero(results["decision"] == "selected")
    leaders = np.full(n_columns, None)
    for member, leader in group_leaders(
        table, selected[np.argsort(results["rank"].to_numpy()[selected])]
    ).items():
        leaders[member] = table.names[leader]
    results["duplicate_of"] = to_host(pd.Series(leaders, names, object))
    results["found_by"] = np.where(results["decision"] == "selected", found_by, "")
    if screening:
        results["screen_p_value"] = widened(screening.p_values, 1)
    trials = pd.RangeIndex(1, len(verdict.history) + 1, name="trial")
    # Under cudf.pandas these would be proxies, which unpickle only where cuDF is installed.
    return (
        results,
        to_host(pd.DataFrame(history, index=trials, columns=names)),
        to_host(pd.Series(verdict.thresholds, index=trials, name="threshold", dtype=float)),
    )


def duplicates_once_settled(verdict: Verdict, table: Table, max_features: int | None) -> Any:
    """`duplicate_of` for after a rough fix, when the table is no longer at hand."""
    if verdict.settled is None or TENTATIVE not in verdict.decisions:
        return None
    settled = replace(verdict, decisions=verdict.settled)
    return tabulate(settled, table, max_features)[0]["duplicate_of"]


def column_index(names: list[Hashable]) -> "pd.Index[Any]":
    return pd.Index(names, name="column", tupleize_cols=False)


def capped(results: pd.DataFrame, history: Floats, max_features: int | None) -> pd.DataFrame:
    """Reject the selected columns that rank below `max_features`."""
    decisions = decision_numbers(results)
    cut = (decisions == SELECTED) & (results["rank"].to_numpy() > (max_features or len(results)))
    if not cut.any():
        return results
    reason = np.where(cut, "max_features", results["reason"])
    return results.assign(**standing(history, np.where(cut, REJECTED, decisions)), reason=reason)


def decision_numbers(results: pd.DataFrame) -> Ints:
    return results["decision"].map(DECISION_NAMES.index).to_numpy(int)


def standing(history: Floats, decisions: Ints) -> dict[str, Any]:
    """The `decision`, `importance` and `rank` of each column. Those in no trial come last.

    Importances grow as others are dropped, so a mean over a longer life would be flattered: each
    is taken over the trials that all columns with the same decision took part in.
    """
    importance, took_part = np.zeros(len(decisions)), np.isfinite(history).any(axis=0)
    for decision in np.unique(decisions[took_part]):
        alike = took_part & (decisions == decision)
        importance[alike] = history[np.ix_(np.isfinite(history[:, alike]).all(axis=1), alike)].mean(
            axis=0
        )
    rank = np.empty(len(decisions), np.int64)
    rank[np.lexsort((-importance, ~took_part, decisions))] = np.arange(1, len(decisions) + 1)
    return {"decision": np.array(DECISION_NAMES)[decisions], "importance": importance, "rank": rank}
