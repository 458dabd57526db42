"""The one place that decides. Screens and trials only give evidence."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusel._backend.containers import to_host
from gpusel._plan import (
    DECISION_NAMES,
    FORCED,
    GIVEN,
    KEEP,
    MODEL,
    REJECTED,
    SELECTED,
    TENTATIVE,
    Evidence,
)
from gpusel._run.result import column_index, found_by_of
from gpusel._run.setup import Setup
from gpusel._stats import ErrorLevel, medians
from gpusel._types import Floats, Ints


def decide(evidence: Evidence, screens: dict[str, Floats], setup: Setup) -> pd.DataFrame:
    """`results_`, but for `duplicate_of`. `screens` holds each screen's p-values of the units."""
    spec, table, units = setup.spec, setup.table, setup.units
    level = spec.method.error_level(bool(screens))
    votes, found_by, figures, later = spend(level, evidence, screens)

    def by_column(per_unit: dict[str, Any]) -> dict[str, Any]:
        return {
            name: np.where(units.kept, np.nan, units.widened(values, 1))
            if name.endswith("_value") and not np.isnan(values).any()
            else units.widened(values, np.nan if values.dtype.kind == "f" else 0)
            for name, values in per_unit.items()
        }

    untested = [
        units.given,
        units.kept,
        table.empty,
        table.constant,
        setup.set_aside & ~units.take_part,
    ]
    reasons = "" if evidence.reasons is None else units.widened(evidence.reasons, "")
    names, last = column_index(table.names), by_column(later)
    columns = {
        "decision": np.array(DECISION_NAMES)[units.widened(votes, REJECTED)],
        **dict.fromkeys(("importance", "rank"), 0),
        **by_column(figures),
        **_of_screens(setup),
        "reason": np.select(untested, [GIVEN, KEEP, "empty", "constant", "nuisance"], reasons),
        "duplicate_of": None,
        "found_by": units.widened(found_by, ""),
        **{name: last.pop(name) for name in last.keys() & {"screen_p_value"}},
        "block": to_host(pd.Series(units.blocks, names, object)),
        **last,
    }
    return settle(
        to_host(pd.DataFrame(columns, index=names)),
        units.widened(evidence.history, np.nan),
        bool(spec.value_of("rough_fix")),
        spec.max_features,
        None if evidence.lifetimes is None else units.widened(evidence.lifetimes, 0),
    )


def _of_screens(setup: Setup) -> dict[str, Any]:
    found, usable = setup.screened.found.figures if setup.screened else {}, setup.table.usable
    columns = {}
    for name, values in found.items():
        whole = np.full(len(setup.table.names), None if values.dtype == object else np.nan)
        whole[usable] = values
        columns[name] = to_host(pd.Series(whole, column_index(setup.table.names), whole.dtype))
    return columns


def needed_p_values(level: ErrorLevel, screens: dict[str, Floats]) -> Floats:
    """What each unit needs from the trials to be sure of selection; 1 if the screens suffice."""
    p_values = np.min(list(screens.values()), axis=0) / (1 - level.trials_share)
    cutoff = level.cutoff(np.minimum(p_values, 1))
    return np.where(p_values <= cutoff, 1, cutoff * level.trials_share)


def spend(
    level: ErrorLevel | None, evidence: Evidence, screens: dict[str, Floats]
) -> tuple[Ints, NDArray[np.str_], dict[str, Any], dict[str, Floats]]:
    """Each unit's decision and what found it; the method's figures, and those that come last."""
    votes, figures = evidence.votes, dict(evidence.figures)
    unstated = {"adjusted_p_value": np.full(len(votes), np.nan)}
    if level is None:
        return votes, np.full(len(votes), MODEL), figures, evidence.levels(0) | unstated

    tests = {name: found / (1 - level.trials_share) for name, found in screens.items()}
    if evidence.p_values is not None:
        tests = {MODEL: evidence.p_values / level.trials_share} | tests
    p_values = np.minimum(np.min(list(tests.values()), axis=0), 1)
    adjusted, cutoff = level.adjusted(p_values), level.cutoff(p_values)
    found_by = np.array(list(tests))[(np.array(list(tests.values())) <= cutoff).argmax(axis=0)]
    later = evidence.levels(cutoff * level.trials_share) | {"adjusted_p_value": adjusted}
    if "p_value" not in figures:  # the trials only measure what the screens have found
        decisions = np.where(adjusted <= level.level, SELECTED, REJECTED)
        return decisions, found_by, {"p_value": p_values} | figures, later
    if screens:
        by_screens = np.min([tests[name] for name in screens], axis=0)
        later["screen_p_value"] = level.adjusted(np.minimum(by_screens, 1))
        later["trial_p_value"] = (
            figures["p_value"] if evidence.p_values is None else evidence.p_values
        )

    if evidence.p_values is None:  # the trials state no rate, so their votes stand
        relied_on, later = votes == SELECTED, later | unstated
        figures["p_value"] = np.minimum(2 * np.minimum(p_values, figures["p_value"]), 1)
    else:
        relied_on = 2 * figures.get("hits", 0) > figures.get("trials", 0)
        votes = np.maximum(votes, TENTATIVE)
        figures |= {"p_value": p_values} | ({"q_value": adjusted} if level.is_share else {})
    decisions = np.where(adjusted <= level.level, SELECTED, votes)
    return decisions, np.where(relied_on, MODEL, found_by), figures, later


def settle(
    results: pd.DataFrame,
    history: Floats,
    rough_fix: bool,
    max_features: int | None,
    lifetimes: Ints | None = None,
) -> pd.DataFrame:
    """Apply `keep`, the rough fix and `max_features`, and rank. Settled results can come again."""
    reasons, found_by = results["reason"].to_numpy(object), found_by_of(results).to_numpy(object)
    kept, was_cut = np.isin(reasons, FORCED), reasons == "max_features"
    decisions = np.where(kept | was_cut, SELECTED, results["decision"].map(DECISION_NAMES.index))
    if rough_fix:
        wins, undecided = medians(history) > results["threshold"].to_numpy(), decisions == TENTATIVE
        decisions = np.where(undecided, np.where(wins, SELECTED, REJECTED), decisions)
        found_by = np.where(undecided, MODEL, found_by)

    cut = (decisions == SELECTED) & ~kept
    room = len(results) if max_features is None else max_features - kept.sum()
    blocks = results["block"].factorize()[0] if "block" in results else np.full(len(cut), -1)
    p_values = results["p_value"].to_numpy()
    ranks = _ranking(history, decisions, lifetimes, p_values)["rank"]
    for column in np.flatnonzero(cut)[np.argsort(ranks[cut])]:
        unit = [column] if blocks[column] < 0 else np.flatnonzero(blocks == blocks[column])
        if cut[column] and len(unit) <= room:
            cut[unit], room = False, room - len(unit)
    decisions[cut] = REJECTED

    found_by = np.select(
        [kept, decisions != SELECTED, found_by == ""], [reasons, "", MODEL], found_by
    )
    reasons = np.select([cut, was_cut], ["max_features", ""], reasons)
    words = {"reason": reasons.astype(str), "found_by": found_by.astype(str)}
    return results.assign(**_ranking(history, decisions, lifetimes, p_values), **words)


def _ranking(
    history: Floats, decisions: Ints, lifetimes: Ints | None, p_values: Floats
) -> dict[str, Any]:
    """Each column's `decision`, `importance` and `rank`. Those in no trial come last, by p-value.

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
    best_first = np.lexsort(
        (p_values, -importance, ~took_part if lifetimes is None else -lifetimes, decisions)
    )
    rank[best_first] = np.arange(1, len(decisions) + 1)
    return {"decision": np.array(DECISION_NAMES)[decisions], "importance": importance, "rank": rank}
