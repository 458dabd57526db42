"""A verdict as the tables that users read, over all of the input's columns."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._plan import DECISION_NAMES, KEEP, MODEL, REJECTED, SELECTED, TENTATIVE, Verdict
from gpusel._run.result import Result
from gpusel._run.setup import Setup
from gpusel._table.duplicates import group_leaders
from gpusel._table.units import NO_UNIT
from gpusel._types import Floats, Ints, Mask


def tabulate(
    verdict: Verdict, setup: Setup
) -> tuple[pd.DataFrame, pd.DataFrame, "pd.Series[float]"]:
    """The results, the history and the thresholds."""
    table, units, n_columns = setup.table, setup.units, len(setup.table.names)

    def widened(per_unit: Any, filler: Any) -> Any:
        full = np.full((*per_unit.shape[:-1], n_columns), filler, per_unit.dtype)
        covered = (units.of_column != NO_UNIT) & (units.of_column < per_unit.shape[-1])
        full[..., covered] = per_unit[..., units.of_column[covered]]
        return full

    def figure(name: str, per_unit: Any) -> Any:
        if name.endswith("_value"):
            return np.where(units.kept, np.nan, widened(per_unit, 1))
        return widened(per_unit, np.nan if per_unit.dtype.kind == "f" else 0)

    history, screening = widened(verdict.history, np.nan), verdict.screening
    found_by = np.select(
        [units.kept, widened(verdict.decisions, REJECTED) == SELECTED],
        [KEEP, MODEL],
        widened(screening.found_by, "") if screening else "",
    )
    decisions = np.where(found_by == "", widened(verdict.decisions, REJECTED), SELECTED)
    reasons = "" if verdict.reasons is None else widened(verdict.reasons, "")
    columns = {
        **ranking(
            history, decisions, None if verdict.lifetimes is None else widened(verdict.lifetimes, 0)
        ),
        **{name: figure(name, values) for name, values in verdict.figures.items()},
        "reason": np.select(
            [
                units.kept,
                table.empty,
                table.constant,
                setup.set_aside & (units.of_column == NO_UNIT),
            ],
            [KEEP, "empty", "constant", "nuisance"],
            reasons,
        ),
    }
    names = column_index(table.names)
    blocks = to_host(pd.Series(units.blocks, names, object))
    results = to_host(pd.DataFrame(columns, index=names)).assign(block=blocks)
    results = capped(results, history, setup.spec.max_features).drop(columns="block")
    selected = np.flatnonzero(results["decision"] == "selected")
    leaders = np.full(n_columns, None)
    for member, leader in group_leaders(
        table, selected[np.argsort(results["rank"].to_numpy()[selected])]
    ).items():
        leaders[member] = table.names[leader]
    results["duplicate_of"] = to_host(pd.Series(leaders, names, object))
    results["found_by"] = np.where(results["decision"] == "selected", found_by, "")
    if screening:
        results["screen_p_value"] = figure("p_value", screening.p_values)
    results["block"] = blocks
    results = results.assign(**{name: figure(name, at) for name, at in verdict.levels.items()})
    trials = pd.RangeIndex(1, len(verdict.history) + 1, name="trial")
    # Under cudf.pandas these would be proxies, which unpickle only where cuDF is installed.
    return (
        results,
        to_host(pd.DataFrame(history, index=trials, columns=names)),
        to_host(pd.Series(verdict.thresholds, index=trials, name="threshold", dtype=float)),
    )


def duplicates_once_settled(verdict: Verdict, setup: Setup) -> Any:
    """`duplicate_of` for after a rough fix, when the table is no longer at hand."""
    if verdict.settled is None or TENTATIVE not in verdict.decisions:
        return None
    settled = replace(verdict, decisions=verdict.settled)
    return tabulate(settled, setup)[0]["duplicate_of"]


def path_table(verdict: Verdict, setup: Setup) -> pd.DataFrame | None:
    if verdict.path is None:
        return None
    names, steps = setup.table.names, verdict.path
    removed = [
        [names[at] for at in np.flatnonzero(np.isin(setup.units.of_column, step.removed))]
        for step in steps
    ]
    sizes = pd.Index([step.n_columns for step in steps], dtype=int, name="n_features")
    columns = {
        "score": pd.Series([step.score for step in steps], sizes, float),
        "score_se": pd.Series([step.score_se for step in steps], sizes, float),
        "removed": pd.Series(removed, sizes, object),
    }
    return to_host(pd.DataFrame(columns))


def column_index(names: list[Hashable]) -> "pd.Index[Any]":
    return pd.Index(names, name="column", tupleize_cols=False)


def capped(results: pd.DataFrame, history: Floats, max_features: int | None) -> pd.DataFrame:
    """Reject the selected columns past `max_features`, but no kept one and no part of a block."""
    decisions, ranks = decision_numbers(results), results["rank"].to_numpy()
    if max_features is None or (decisions == SELECTED).sum() <= max_features:
        return results
    cut = (decisions == SELECTED) & (results["reason"] != KEEP).to_numpy()
    room = max_features - ((decisions == SELECTED) & ~cut).sum()
    blocks = results["block"].factorize()[0] if "block" in results else np.full(len(cut), -1)
    for column in np.flatnonzero(cut)[np.argsort(ranks[cut])]:
        unit = [column] if blocks[column] < 0 else np.flatnonzero(blocks == blocks[column])
        if cut[column] and len(unit) <= room:
            cut[unit], room = False, room - len(unit)
    reason = np.where(cut, "max_features", results["reason"])
    return results.assign(**ranking(history, np.where(cut, REJECTED, decisions)), reason=reason)


def decision_numbers(results: pd.DataFrame) -> Ints:
    return results["decision"].map(DECISION_NAMES.index).to_numpy(int)


def ranking(history: Floats, decisions: Ints, lifetimes: Ints | None = None) -> dict[str, Any]:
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
    best_first = np.lexsort(
        (-importance, ~took_part if lifetimes is None else -lifetimes, decisions)
    )
    rank[best_first] = np.arange(1, len(decisions) + 1)
    return {"decision": np.array(DECISION_NAMES)[decisions], "importance": importance, "rank": rank}


def after_first_run(result: Result, passed: Mask, first: Result | None) -> Result:
    """Joins a minimal set's result to that of the selector that ran before it."""
    results = result.results
    left_out = (
        ~passed & (results["reason"] == "").to_numpy() & result.history.isna().all().to_numpy()
    )
    results = results.assign(reason=results["reason"].mask(left_out, "screen"))
    if first is None:
        return replace(result, results=results)
    ranks = results["rank"].to_numpy().copy()
    by_first_rank = np.flatnonzero(left_out)[np.argsort(first.results["rank"].to_numpy()[left_out])]
    ranks[by_first_rank] = np.sort(ranks[left_out])
    return replace(
        result,
        results=results.assign(rank=ranks, p_value=first.results["p_value"]),
        timings=_summed(first, result),
        warnings=list(dict.fromkeys(first.warnings + result.warnings)),
    )


def _summed(first: Result, result: Result) -> dict[str, float]:
    """The second run's clock started with the first, so its `prepare` holds all of that one."""
    timings = {stage: first.timings[stage] + spent for stage, spent in result.timings.items()}
    return timings | {"prepare": timings["prepare"] - first.duration}
