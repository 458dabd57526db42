"""Why a column got its decision, in one sentence."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpusel._display.prose import ECHO, category_of, p_text, p_value_of, printable
from gpusel._run.result import Result, Row
from gpusel._screens.stages import SCREENS
from gpusel._types import Floats

_VERBS = {"selected": "is selected", "tentative": "is undecided", "rejected": "is rejected"}
_WITHOUT_A_TEST = {
    "keep": "it was named in keep, and so was not tested",
    "empty": "it has no values",
    "constant": "it has the same value in every row",
    "nuisance": "it drives only the censoring, exposure or offset, and not the target itself",
    "duplicate": "another column holds the very same information",
}


def explain(result: Result, column: Hashable) -> str:
    if column not in result.names:
        listed = ", ".join(map(repr, result.names[:5]))
        raise ValueError(f"There is no column {column!r}. The columns begin with {listed}.")
    position = result.names.index(column)
    row, reason = next(reasons(result, [position]))
    leader = row["duplicate_of"]
    twin = "" if leader is None or leader == column else f"; it nearly duplicates {leader!r}"
    return printable(f"{result.names[position]!r} {_VERBS[row['decision']]}: {reason}{twin}.")


def reasons(result: Result, positions: Iterable[int]) -> Iterator[tuple[dict[Any, Any], str]]:
    """Each column's row of the results, and the reason for its decision."""
    rows = result.ranked.sort_values("position").iloc[list(positions)]
    history = result.history.to_numpy()
    for row in rows.to_dict("records"):
        scores = history[:, row["position"]]
        reason = _reason(result, row, scores[np.isfinite(scores)])
        in_block = row.get("block") is not None
        yield row, f"as part of block {row['block']!r}, {reason}" if in_block else reason


def _reason(result: Result, row: Row, scores: Floats) -> str:
    if row["reason"] in _WITHOUT_A_TEST:
        return _WITHOUT_A_TEST[row["reason"]]
    if row["reason"] == "max_features":
        most = result.settings["max_features"]
        return f"it passed, but ranks {row['rank']}, and max_features leaves room for {most}"
    if row["reason"] == "screen" or (result.path is not None and not len(scores)):
        p_value = "" if pd.isna(row["p_value"]) else f" ({p_text(row['p_value'])})"
        return f"the screen for relevant columns did not pass it{p_value}"
    if not len(scores):
        return f"the direct tests left it off the trials' shortlist, with {_p_values(result, row)}"
    trials = result.wording.reason(result, row, scores)
    if category_of(row) == ECHO:
        finding = SCREENS[row["found_by"]].finding
        return f"{finding} ({_p_values(result, row)}), though in the model {trials}"
    if not result.has_screens:
        return trials
    has_rate = pd.notna(row.get("adjusted_p_value"))
    if has_rate or (row["decision"] == "selected" and row["screen_p_value"] <= 0.01):
        return f"{trials}, and with the direct tests {_p_values(result, row)}"
    return trials + ", and no direct test ties it to the target" * (row["decision"] == "rejected")


def _p_values(result: Result, row: Row) -> str:
    if pd.isna(adjusted := row.get("adjusted_p_value", np.nan)):
        return p_text(p_value_of(row))
    name = result.wording.level_name
    return (
        f"{p_text(row['p_value'])}; allowing for all columns, it passes from {name} = "
        f"{max(adjusted, 1e-15):.2g}, and {name} is {result.settings[name]:g}"
    )
