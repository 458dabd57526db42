"""Why a column got its decision, in one sentence."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpusel._display.style import ECHO, category_of, p_text, printable
from gpusel._run.result import Result

_VERBS = {"selected": "is selected", "tentative": "is undecided", "rejected": "is rejected"}
_WITHOUT_A_TEST = {
    "keep": "it was named in keep, and so was not tested",
    "empty": "it has no values",
    "constant": "it has the same value in every row",
    "nuisance": "it drives only the censoring, exposure or offset, and not the target itself",
    "duplicate": "another column holds the very same information",
}
_SCREENS = {
    "association": "it is related to the target by itself",
    "spread": "it is related to how widely the target varies",
    "residual": "it is related to what the strongest columns leave unexplained",
    "pair": "it is related to the target together with another column",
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


def _reason(result: Result, row: dict[Any, Any], scores: Any) -> str:
    if row["reason"] in _WITHOUT_A_TEST:
        return _WITHOUT_A_TEST[row["reason"]]
    if row["reason"] == "max_features":
        most = result.settings["max_features"]
        return f"it passed, but ranks {row['rank']}, and max_features leaves room for {most}"
    if row["reason"] == "screen" or not len(scores):
        p_value = "" if pd.isna(row["p_value"]) else f" ({p_text(row['p_value'])})"
        return f"the screen for relevant columns did not pass it{p_value}"
    if result.path is not None:
        return _on_the_path(result, row)
    against = _against_shadows if "hits" in row else _by_rate if "q_value" in row else _by_share
    trials, screen = against(result, row, scores), row.get("screen_p_value", np.nan)
    if category_of(row) == ECHO:
        return f"{_SCREENS[row['found_by']]} ({p_text(screen)}), though in the model {trials}"
    if row["decision"] == "selected":
        return trials + f", and a direct test agrees ({p_text(screen)})" * (screen <= 0.01)
    is_screened_out = row["decision"] == "rejected" and not np.isnan(screen)
    return trials + ", and no direct test ties it to the target" * is_screened_out


def _against_shadows(result: Result, row: dict[Any, Any], scores: Any) -> str:
    median, guard = np.median(scores), row.get("guard", np.nan)
    text = (
        f"it beat the shuffled columns in {row['hits']} of {row['trials']} trials, with a median "
        f"importance of {median:.3g} against their {row['threshold']:.3g}"
    )
    if row["decision"] != "tentative" and pd.isna(row["decided_at"]):
        return f"{text}, which is all that the rough fix goes by"
    if row["decision"] == "selected":
        return text
    if median > row["threshold"] and not np.isnan(guard):
        return f"{text}, but its mean of {scores.mean():.3g} had to lie clearly above {guard:.3g}"
    if row["decision"] == "tentative":
        return f"{text}, which does not yet tell it from chance"
    return text


def _by_share(result: Result, row: dict[Any, Any], _: Any) -> str:
    level = f" of {row['threshold']:.3g}" if "threshold" in row else ""
    text = (
        f"its impact, {row['impact']:.3g} on average, fell below a random column's mean{level} in "
        f"{row['p_value']:.0%} of the trials (the limit is {100 * result.settings['alpha']:g}%)"
    )
    return text + ", but a warning tells why that is not enough" * (row["decision"] == "tentative")


def _by_rate(result: Result, row: dict[Any, Any], scores: Any) -> str:
    text = (
        f"shuffled columns reached its median importance of {np.median(scores):.3g} with "
        f"{p_text(row['p_value'])}"
    )
    if category_of(row) == ECHO:
        return text
    rates = f"{row['q_value']:.2g} (the limit is {result.settings['fdr']:g})"
    return f"{text}, and all its evidence gives a false discovery rate of {rates}"


def _on_the_path(result: Result, row: dict[Any, Any]) -> str:
    path, name = result.path, result.names[row["position"]]
    assert path is not None
    size, scores = (result.results["decision"] == "selected").sum(), path["score"]
    score = f"the cross-validated {result.score_name}"
    for step, removed in enumerate(path["removed"]):
        if step and name in removed:
            before, after = path.index[step - 1], path.index[step]
            change = (
                f"going from {before} to {after} column(s) removed it, and took {score} from "
                f"{scores[before]:.4g} to {scores[after]:.4g}"
            )
            if row["decision"] == "selected":
                return f"it is among the last {size}; {change}"
            return f"{change}, while {size} were found to be enough"
    if row["decision"] == "selected" and size in scores.index:
        return f"it was never removed, and with the {size} selected {score} is {scores[size]:.4g}"
    return f"it ranks {row['rank']}, and the best {size} are selected"
