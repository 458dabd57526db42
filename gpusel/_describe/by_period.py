"""The table behind `by_period_`, and the words for what it shows."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._describe.ranks import rows_of_selected
from gpusel._findings import FADED, REVERSED
from gpusel._measures.profile import ByPeriod
from gpusel._types import Ints

# The columns of `by_period_` that follow `column` and `period`.
_MEASURES = {"rows": int, "missing": float, "gini": float, "gini_se": float, "psi": float}

_FIRST_YEAR = 1000  # A lower number would not be read as a time.


def period_table(by_period: ByPeriod, columns: Ints) -> pd.DataFrame:
    """Return a row for each of these columns and each period, both by their positions."""
    n_periods = len(by_period.labels)
    fields = {
        "position": columns.repeat(n_periods),
        "period": np.tile(np.arange(n_periods), len(columns)),
        "rows": np.tile(by_period.n_rows, len(columns)),
    }
    for name in ("missing", "gini", "gini_se", "psi", "has_failed"):
        fields[name] = getattr(by_period, name)[:, columns].T.ravel()
    return to_host(pd.DataFrame(fields))


def by_period(
    results: pd.DataFrame,
    names: list[Hashable],
    labels: list[Any] | None,
    table: pd.DataFrame | None,
) -> pd.DataFrame:
    """Return `by_period_`, with the best column first. Without a stored `table` it is empty."""
    if table is None or labels is None:
        types = {"column": object, "period": object} | _MEASURES
        return to_host(pd.DataFrame(columns=list(types)).astype(types))

    table = rows_of_selected(table, "position", results)

    periods: Any = pd.Index(labels)
    if isinstance(labels[0], str):  # As mere text, they would sort by the alphabet.
        periods = pd.Categorical(labels, labels, ordered=True)
    named = table.assign(
        column=pd.Series([names[position] for position in table["position"]], dtype=object),
        period=periods[table["period"].to_numpy()],
    )
    return to_host(named[["column", "period", *_MEASURES]])


def period_text(label: Any) -> str:
    """Return what a sentence calls a period. A date is without its midnight."""
    if isinstance(label, int | float) and label < _FIRST_YEAR:
        return f"period {label}"
    return str(label).removesuffix(" 00:00:00")


def when_it_failed(own: pd.DataFrame, labels: list[Any]) -> str:
    """Return words such as "since 2024" or "in 2021", given one column's rows of the table."""
    first, last = np.flatnonzero(own["has_failed"])[[0, -1]]
    if last == len(labels) - 1:
        return f"since {period_text(labels[first])}"
    if first == last:
        return f"in {period_text(labels[first])}"
    return f"from {period_text(labels[first])} to {period_text(labels[last])}"


def failure_text(over_time: str, own: pd.DataFrame, labels: list[Any]) -> str:
    """Return what is said of a column that is not steady, given its rows of the table.

    The text follows the column's name, and has no full stop.
    """
    when = when_it_failed(own, labels)
    own = own.dropna(subset="gini")
    failed = own[own["has_failed"]]
    gini, usual_gini = (
        round(np.average(part["gini"], weights=part["rows"]), 2) + 0  # The 0 turns -0.0 into 0.0.
        for part in (failed, own[~own["has_failed"]])
    )
    figures = f"with a gini of {gini:.2f} against {usual_gini:.2f}"
    if (failed["missing"] == 1).all():
        figures = "as it is missing in every row"

    if over_time == FADED:
        return f"has all but stopped working {when}, {figures}"
    if over_time == REVERSED:
        return f"has reversed its effect {when}, {figures}"
    return f"was unsteady: it failed {when}, {figures}, and has worked since"
