"""Decisions and evidence as the result that users read, with what they should know before they
trust it.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.base import Backend
from gpusel._backend.containers import row_means, to_host
from gpusel._log import RunLog
from gpusel._plan import Evidence
from gpusel._probes.structure import FEW_GROUPS
from gpusel._run.decide import settle
from gpusel._run.executor import Executor
from gpusel._run.result import Result
from gpusel._run.setup import Setup
from gpusel._table.copies import group_leaders
from gpusel._table.dependence import drifting_with_target
from gpusel._table.fit_table import FitTable
from gpusel._table.row_data import RowData
from gpusel._table.source import Source
from gpusel._types import Ints, Mask

_LEAK_CANDIDATES = 5  # a leak is always among the most important columns
_SAMPLE_ROWS = 20_000
_FEWEST_ROWS = 50
_LEAKING_SHARE = 0.95  # of the target's variance


def tabulate(
    results: pd.DataFrame, evidence: Evidence, setup: Setup, executor: Executor, log: RunLog
) -> Result:
    spec, table, names = setup.spec, setup.table, results.index
    trials = pd.RangeIndex(1, len(evidence.history) + 1, name="trial")
    importances, once_settled = setup.units.widened(evidence.history, np.nan), None
    if spec.value_of("rough_fix") is False and (results["decision"] == "tentative").any():
        # For a later rough fix, when the table is no longer at hand.
        once_settled = _duplicate_of(settle(results, importances, True, spec.max_features), table)
    results = results.assign(duplicate_of=_duplicate_of(results, table))
    # Under cudf.pandas these would be proxies, which unpickle only where cuDF is installed.
    history = to_host(pd.DataFrame(importances, index=trials, columns=names))
    thresholds = to_host(pd.Series(evidence.thresholds, trials, float, "threshold"))
    explainer = min(log.explainers - {spec.explainer}, default=spec.explainer)
    return Result(
        *(spec.name, spec.wording, dict(spec.given), table.names, results, history, thresholds),
        stop_reason=evidence.stop_reason,
        task=table.rows.task,
        device=executor.device.name,
        n_workers=executor.n_workers,
        explainer=explainer if spec.importance == "shap" else None,
        seed=setup.seeds.entropy,
        timings=log.seconds,
        warnings=list(cautions(evidence, results, history, setup, executor.source)),
        duplicates_once_settled=once_settled,
        path=path_table(evidence, setup),
        duration=log.elapsed,
    )


def _duplicate_of(results: pd.DataFrame, table: FitTable) -> "pd.Series[Any]":
    leaders = np.full(len(results), None)
    best_first = np.argsort(results["rank"].to_numpy())[: (results["decision"] == "selected").sum()]
    for member, leader in group_leaders(table, best_first).items():
        leaders[member] = table.names[leader]
    return to_host(pd.Series(leaders, results.index, object, "duplicate_of"))


def path_table(evidence: Evidence, setup: Setup) -> pd.DataFrame | None:
    if evidence.path is None:
        return None
    names, steps = setup.table.names, evidence.path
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


def after_first_run(result: Result, passed: Mask, first: Result | None) -> Result:
    """Joins a minimal set's result to that of the selector that ran before it."""
    results = result.results
    left_out = ~passed & (results["reason"] == "").to_numpy() & result.history.isna().all().values
    results = results.assign(reason=results["reason"].mask(left_out, "screen"))
    if first is None:
        return replace(result, results=results)
    ranks = results["rank"].to_numpy().copy()
    by_first_rank = np.flatnonzero(left_out)[np.argsort(first.results["rank"].to_numpy()[left_out])]
    ranks[by_first_rank] = np.sort(ranks[left_out])
    # The second run's clock started with the first, so its `prepare` holds all of that one.
    timings = {stage: first.timings[stage] + spent for stage, spent in result.timings.items()}
    timings["prepare"] -= first.duration
    results = results.assign(rank=ranks, p_value=first.results["p_value"])
    warnings = list(dict.fromkeys(first.warnings + result.warnings))
    return replace(result, results=results, timings=timings, warnings=warnings)


def cautions(
    evidence: Evidence, results: pd.DataFrame, history: pd.DataFrame, setup: Setup, source: Source
) -> Iterator[str]:
    table, selected = setup.table, np.flatnonzero(results["decision"] == "selected")
    yield from dict.fromkeys(evidence.warnings)
    if not len(evidence.history):
        if not len(table.usable):
            yield "Every column is constant or empty, so there was nothing to select."
        return
    if not np.nansum(np.abs(evidence.history)) and not evidence.thresholds.any():
        yield (
            "The model made no split in any trial: every importance is 0. There may be too few "
            "rows, or too much regularisation."
        )
    if table.rows.groups is not None and (n_groups := table.rows.groups.max() + 1) < FEW_GROUPS:
        yield (
            f"There are only {n_groups} groups. With fewer than {FEW_GROUPS}, a column that "
            "varies mostly between groups can hardly be told from chance."
        )
    independent = table.rows.groups is None and not setup.spec.time_ordered
    if independent and len(drifting := drifting_with_target(table, selected)):
        yield (
            f"The rows look dependent: neighbours are alike in the target and in {len(drifting)} "
            f"selected column(s), such as {table.names[drifting[0]]!r}, so chance may have tied "
            "them. Pass time_ordered=True if the rows are in time order, or groups if several "
            "belong together."
        )
    strongest = table.usable[np.argsort(-history.to_numpy()[0, table.usable])[:_LEAK_CANDIDATES]]
    for position in leaking(source, table.rows, strongest, table.backend):
        yield (
            f"Column {table.names[position]!r} alone nearly determines the target: a possible "
            "leak, such as an ID in a sorted file. It can hide every other signal."
        )


def leaking(source: Source, rows: RowData, candidates: Ints, backend: Backend) -> list[int]:
    """In such a column's order, neighbouring rows have nearly the same target."""
    if len(rows) < _FEWEST_ROWS:
        return []
    # Shuffled, so that the order of a sorted file cannot show through a column's ties.
    picked = np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE_ROWS), replace=False)
    in_source = backend.asarray(rows.in_source(picked))
    found = []
    for position in candidates.tolist():
        values = backend.asarray(source.column(position))[in_source]
        order = backend.xp.argsort(values, kind="stable")
        for target in rows.target[picked].T:
            if rows.classes:
                by_chance = 1 - ((np.bincount(target) / len(target)) ** 2).sum()
            else:
                scaled = target / np.abs(target).max()
                target = (scaled - scaled.min()) / (np.ptp(scaled) or 1)
                by_chance = 2 * target.var()
            ordered = backend.asarray(target.astype(np.float32))[order]
            steps = (ordered[1:] - ordered[:-1])[None]
            steps = backend.xp.minimum(steps * steps, 1)  # any two classes are one step apart
            if to_host(row_means(steps)).item() < (1 - _LEAKING_SHARE) * by_chance:
                found.append(position)
                break
    return found
