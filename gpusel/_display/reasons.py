"""Why a column got its decision, and which way it acts, in one sentence."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpusel._describe.effect_bins import OTHER_LEVELS
from gpusel._display.names import printable
from gpusel._display.prose import DECISIONS, ECHO, category_of
from gpusel._run.result import Result, Row
from gpusel._screens.stages import SCREENS
from gpusel._types import Floats

_WITHOUT_A_TEST = {
    "keep": "it was named in keep, and so was not tested",
    "given": "it was given as known, and so was not tested",
    "empty": "it has no values",
    "constant": "it has the same value in every row",
    "nuisance": "it drives only the censoring, exposure or offset, and not the target itself",
    "duplicate": "another column holds the very same information",
}
_SMALLEST_P = 1e-15
_CLEAR = 3  # standard errors
_STEADY = 0.6  # of the range of a column's means: so much lies between its first and its last


def explain(result: Result, column: Hashable) -> str:
    if column not in result.names:
        listed = ", ".join(map(repr, result.names[:5]))
        raise ValueError(f"There is no column {column!r}. The columns begin with {listed}.")
    ranked = result.ranked
    row = next(explained(result, ranked[ranked["position"] == result.names.index(column)]))
    return printable(f"{row['name']!r} is {DECISIONS[row['decision']]}: {row['why']}.")


def explained(result: Result, ranked: pd.DataFrame) -> Iterator[dict[Any, Any]]:
    """Those rows, each with its `name`, the `p` that decided, and `why`."""
    history, has_rate = result.history.to_numpy(), result.has_rate
    effects = {} if result.effects is None else dict(iter(result.effects.groupby("position")))
    for row in ranked.to_dict("records"):
        name, scores = result.names[row["position"]], history[:, row["position"]]
        scores = scores[np.isfinite(scores)]
        p_value = _deciding_p_value(row, has_rate, bool(len(scores)))
        row |= {"name": name, "p": p_value, "has_rate": has_rate}
        why = _reason(result, row, scores)
        parts = [why if row.get("block") is None else f"as part of block {row['block']!r}, {why}"]
        if row["duplicate_of"] is not None and row["duplicate_of"] != name:
            parts.append(f"it nearly duplicates {row['duplicate_of']!r}")
        if row["position"] in effects and "partial_correlation" not in row:
            parts += _direction(result, effects[row["position"]])
        yield row | {"why": printable("; ".join(parts))}


def p_text(value: float) -> str:
    return f"p < {_SMALLEST_P:g}" if value < _SMALLEST_P else f"p = {value:.2g}"


def evidence_text(result: Result, row: Row) -> str:
    """The one p-value, in brackets."""
    if pd.isna(row["p"]):
        return ""
    if not row["has_rate"]:
        return f" ({p_text(row['p'])})"
    limit, text = result.settings[result.wording.level_name], p_text(row["p"])
    if text == f"p = {limit:.2g}":
        text = f"p = {row['p']:.5g}"
    return (
        f" (adjusted {text}, {'within' if row['p'] <= limit else 'above'} the limit of {limit:g})"
    )


def _deciding_p_value(row: Row, has_rate: bool, took_part: bool) -> float:
    """Stored results may keep that of the screens apart."""
    if "adjusted_p_value" not in row and category_of(row) == ECHO:
        return float(row["screen_p_value"])
    if "impact" in row and took_part and category_of(row) != ECHO:
        return np.nan  # PowerShap's is a share of a few trials
    return float(row["adjusted_p_value"] if has_rate else row.get("q_value", row["p_value"]))


def _reason(result: Result, row: Row, scores: Floats) -> str:
    if row["reason"] in _WITHOUT_A_TEST:
        return _WITHOUT_A_TEST[row["reason"]]
    evidence = evidence_text(result, row)
    if row["reason"] == "max_features":
        most = result.settings["max_features"]
        return f"it passed{evidence}, but ranks {row['rank']}, and there is room for only {most}"
    if row["reason"] == "screen" or (result.path is not None and not len(scores)):
        return f"the screen for relevant columns found too little evidence of a link{evidence}"
    if category_of(row) == ECHO:
        return f"{SCREENS[row['found_by']].finding}{evidence}, though the model does without it"
    if not len(scores) and result.has_screens:
        return f"no direct test ties it to the target{evidence}, so it took no part in the trials"
    return result.wording.reason(result, row, scores)


def _direction(result: Result, effect: pd.DataFrame) -> list[str]:
    """Of the output that differs most clearly, if any does."""
    assert result.output_names is not None
    best, found = _CLEAR, []
    for output in np.unique(effect["output"]):
        own = effect[effect["output"] == output]
        labels, (values, means, errors) = (
            own["label"].tolist(),
            own[["value", "mean", "se"]].to_numpy().T,
        )
        low, high = (means + errors).argmin(), (means - errors).argmax()
        if (
            clarity := (means[high] - means[low]) / (np.hypot(errors[high], errors[low]) + 1e-300)
        ) <= best:
            continue
        best, what = clarity, result.output_names[output]
        shown = [_mean_text(mean, what) for mean in means]
        ordered = np.flatnonzero(~np.isnan(values))
        rise = means[ordered[-1]] - means[ordered[0]] if len(ordered) else 0
        if abs(rise) > _STEADY * (means[high] - means[low]):
            first, last = ordered[[0, -1]]
            found = [
                f"the {what} {'rises' if rise > 0 else 'falls'} with it, from {shown[first]} at "
                f"{labels[first]} to {shown[last]} at {labels[last]}"
            ]
        else:
            found = [
                f"{'among its commonest levels, ' * (OTHER_LEVELS in labels)}the {what} is highest "
                f"at {labels[high]} ({shown[high]}), and lowest at {labels[low]} ({shown[low]})"
            ]
    return found


def _mean_text(mean: float, what: str) -> str:
    if what.startswith("share"):
        return "100%" if mean >= 0.995 else f"{100 * mean:.2g}%"
    return f"{mean:,.0f}" if 100 <= abs(mean) < 1e15 else f"{mean:.3g}"
