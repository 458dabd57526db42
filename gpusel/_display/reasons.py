"""Why a column got its decision, and which way it acts, in one sentence."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from gpusel._display.categories import (
    BY_A_SCREEN,
    BY_ANY_SCREEN,
    JOINT_SCREENS,
    WITH_PARTNERS,
    category_of,
)
from gpusel._display.direction import direction_text
from gpusel._display.error_rate import NO_RATE, lacks_rate
from gpusel._display.names import printable
from gpusel._display.over_time import failure_clauses
from gpusel._display.partners import Company, companies
from gpusel._display.presentation import presentation_of
from gpusel._display.prose import DECISION_WORDS
from gpusel._findings import FORCED, WORN_OUT
from gpusel._run.result import Result, Row
from gpusel._screens.stages import SCREENS
from gpusel._types import Floats
from gpusel._words import in_words, quoted

SMALLEST_SHOWN_P_VALUE = 1e-15
_MAX_NAMED_OUTPUTS = 3

_REASONS_WITHOUT_A_TEST = {
    "keep": "it was named in keep, and so was not tested",
    "given": "it was given as known, and so was not tested",
    "empty": "it has no values",
    "constant": "it has the same value in every row",
    "nuisance": "it drives only the censoring, exposure, offset or gaps, and not the target itself",
    "duplicate": "another column holds the very same information",
    **dict.fromkeys(WORN_OUT, "only columns that still work were candidates"),
}


def explain(result: Result, column: Hashable) -> str:
    """Return the sentence that gives one column's decision and its reason."""
    if column not in result.names:
        listed = ", ".join(map(repr, result.names[:5]))
        raise ValueError(f"There is no column {column!r}. The columns begin with {listed}.")
    ranked = result.ranked
    (row,) = explained(result, ranked[ranked["position"] == result.names.index(column)])
    why = row["why"]
    if row["decision"] == "selected" and row["reason"] not in FORCED and lacks_rate(result):
        why += f"; {NO_RATE}"
    return printable(f"{quoted(row['name'])} is {DECISION_WORDS[row['decision']]}: {why}.")


def explained(result: Result, ranked: pd.DataFrame) -> Iterator[Row]:
    """Yield these rows of `result.ranked` as mappings, each with five more entries.

    - `name` is the column's name.
    - `measured_importance` is its importance, or NaN if it was in no trial.
    - `p` is the p-value that decided, or NaN.
    - `has_rate` tells whether that p-value is an adjusted one.
    - `why` is the reason for the decision, as a sentence without its capital and full stop.
    """
    history = result.history.to_numpy()
    has_rate = result.has_rate
    effects = _effects_to_tell(result)
    company_of = companies(result)
    outputs_of = _outputs_to_tell(result)
    failures = failure_clauses(result)

    for row in ranked.to_dict("records"):
        position = row["position"]
        importances = history[:, position]
        importances = importances[np.isfinite(importances)]
        was_in_a_trial = len(importances) > 0

        row["name"] = result.names[position]
        row["measured_importance"] = row["importance"] if was_in_a_trial else np.nan
        row["p"] = _deciding_p_value(row, has_rate, was_in_a_trial)
        row["has_rate"] = has_rate
        row["why"] = _why(
            result,
            row,
            importances,
            effects.get(position),
            company_of.get(position),
            outputs_of.get(position, []),
            failures.get(position),
        )
        yield row


def p_text(p_value: float) -> str:
    if p_value < SMALLEST_SHOWN_P_VALUE:
        return f"p < {SMALLEST_SHOWN_P_VALUE:g}"
    return f"p = {p_value:.2g}"


def evidence_text(result: Result, row: Row) -> str:
    """Return the p-value that decided, in brackets and after a space, or nothing if none did."""
    p_value = row["p"]
    if pd.isna(p_value):
        return ""
    text = p_text(p_value)
    if not row["has_rate"]:
        return f" ({text})"

    level = result.settings[result.wording.level_name]
    if text == f"p = {level:.2g}":  # Two digits would not show on which side it lies.
        text = f"p = {p_value:.5g}"
    side = "within" if p_value <= level else "above"
    return f" (adjusted {text}, {side} the limit of {level:g})"


def _effects_to_tell(result: Result) -> dict[Hashable, pd.DataFrame]:
    """Return each column's rows of the table of effects, by the column's position."""
    if result.effects is None or not presentation_of(result).tells_direction:
        return {}
    return dict(iter(result.effects.groupby("position")))


def _outputs_to_tell(result: Result) -> dict[Hashable, list[int]]:
    """Return the outputs that each column matters for, the surest first, by its position."""
    tests = result.output_tests
    if tests is None:
        return {}
    selected = tests[tests["selected"]].sort_values("p_value", kind="stable")
    return {column: own["output"].tolist() for column, own in selected.groupby("column")}


def _deciding_p_value(row: Row, has_rate: bool, was_in_a_trial: bool) -> float:
    is_powershap = "impact" in row
    if is_powershap and was_in_a_trial and category_of(row) not in BY_ANY_SCREEN:
        return np.nan  # Its p-value is only a share of a few trials, and is told as one.
    return float(row["adjusted_p_value"] if has_rate else row["p_value"])


def _why(
    result: Result,
    row: Row,
    importances: Floats,
    effect: pd.DataFrame | None,
    company: Company | None,
    outputs: list[int],
    failure: str | None,
) -> str:
    """Return what the column does, then its partners and duplicate, and last what decided."""
    was_found_jointly = row["found_by"] in JOINT_SCREENS
    clauses = []

    # Which way a column of a pure set acts depends on its partners' values.
    if effect is not None and not (company and company.is_needed):
        if outputs:  # The other outputs differ between its bands only by chance.
            effect = effect[effect["output"].isin(outputs)]
        clauses.append(direction_text(result, effect, was_found_jointly or company is not None))
    if outputs:
        assert result.output_labels is not None
        labels = [quoted(result.output_labels[output]) for output in outputs]
        clauses.append(f"it matters for {in_words(labels, _MAX_NAMED_OUTPUTS)}")
    if failure:
        clauses.append(failure)
    if row["duplicate_of"] is not None and row["duplicate_of"] != row["name"]:
        clauses.append(f"it nearly duplicates {quoted(row['duplicate_of'])}")

    if company is not None and was_found_jointly:
        reason = f"{company.clause(is_first=True)}{evidence_text(result, row)}"
    else:
        reason = _reason(result, row, importances)
        if company is not None:
            clauses.append(company.clause(is_first=not any(clauses)))
    if row["block"] is not None:
        reason = f"as part of block {quoted(row['block'])}, {reason}"
    return printable("; ".join(filter(None, [*clauses, reason])))


def _reason(result: Result, row: Row, importances: Floats) -> str:
    """Return a reason that all methods share, if one applies, and otherwise the method's own."""
    if row["reason"] in _REASONS_WITHOUT_A_TEST:
        return _REASONS_WITHOUT_A_TEST[row["reason"]]

    evidence = evidence_text(result, row)
    if row["reason"] == "max_features":
        limit = result.settings["max_features"]
        return f"it ranks {row['rank']} and there is room for only {limit}, but it passed{evidence}"

    was_in_no_trial = len(importances) == 0
    was_no_candidate = was_in_no_trial and presentation_of(result).tries_all_candidates
    if row["reason"] == "screen" or was_no_candidate:
        return f"it did not pass the screen that chose the candidates{evidence}"
    if category_of(row) == BY_A_SCREEN:
        return f"{SCREENS[row['found_by']].reason}, though the model does without it{evidence}"
    if category_of(row) == WITH_PARTNERS:
        return f"{SCREENS[row['found_by']].reason}{evidence}"
    if was_in_no_trial and result.has_screens:
        return f"it took no part in the trials, as no direct test ties it to the target{evidence}"
    return result.wording.reason(result, row, importances)
