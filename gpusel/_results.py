"""A verdict as the tables that users read, over all of the input's columns."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._plan import DECISION_NAMES, REJECTED, Verdict
from gpusel._table.table import Table
from gpusel._types import Floats, Ints


@dataclass(frozen=True)
class Results:
    names: list[Hashable]
    decisions: Ints
    table: pd.DataFrame
    history: pd.DataFrame
    thresholds: "pd.Series[float]"

    def decided_as(self, decision: int) -> list[Hashable]:
        return [self.names[at] for at in np.flatnonzero(self.decisions == decision)]


def tabulate(verdict: Verdict, table: Table) -> Results:
    n_columns, usable = len(table.names), table.usable

    def widened(values: Any, filler: float) -> Any:
        full = np.full((*values.shape[:-1], n_columns), filler, values.dtype)
        full[..., usable] = values
        return full

    decisions = widened(verdict.decisions, REJECTED)
    importance = widened(comparable_importance(verdict.history, verdict.decisions), 0)
    rank = np.empty(n_columns, np.int64)
    rank[np.lexsort((table.constant, -importance, decisions))] = np.arange(1, n_columns + 1)
    figures = {
        name: widened(
            values, 1 if name.endswith("_value") else np.nan if values.dtype.kind == "f" else 0
        )
        for name, values in verdict.figures.items()
    }
    columns = {
        "decision": np.array(DECISION_NAMES)[decisions],
        "importance": importance,
        "rank": rank,
        **figures,
        "reason": np.where(table.empty, "empty", np.where(table.constant, "constant", "")),
    }
    names = pd.Index(table.names, name="column", tupleize_cols=False)
    trials = pd.RangeIndex(1, len(verdict.history) + 1, name="trial")
    # Under cudf.pandas these would be proxies, which unpickle only where cuDF is installed.
    return Results(
        table.names,
        decisions,
        to_host(pd.DataFrame(columns, index=names)),
        to_host(pd.DataFrame(widened(verdict.history, np.nan), index=trials, columns=names)),
        to_host(pd.Series(verdict.thresholds, index=trials, name="threshold", dtype=float)),
    )


def comparable_importance(history: Floats, decisions: Ints) -> Floats:
    """Each column's mean over the trials that all columns with its decision took part in.

    Importances grow as rivals are dropped, so a mean over a longer life would be flattered.
    """
    importance = np.zeros(len(decisions))
    for decision in np.unique(decisions):
        alike = history[:, decisions == decision]
        importance[decisions == decision] = alike[~np.isnan(alike).any(axis=1)].mean(axis=0)
    return importance
