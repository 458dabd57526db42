"""Decisions and evidence as the result that users read, with what they should know before they
trust it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._describe.cautions import cautions
from gpusel._describe.effects import effects_of, output_names
from gpusel._describe.sample import Sample
from gpusel._log import RunLog
from gpusel._plan import Evidence
from gpusel._repairs.copied_rows import group_leaders
from gpusel._run.decide import settle
from gpusel._run.executor import Executor
from gpusel._run.result import Result
from gpusel._run.setup import Setup
from gpusel._table.binned import BinnedTable
from gpusel._types import Mask


def tabulate(
    results: pd.DataFrame, evidence: Evidence, setup: Setup, executor: Executor, log: RunLog
) -> Result:
    spec, table, names = setup.spec, setup.table, results.index
    trials = pd.RangeIndex(1, len(evidence.history) + 1, name="trial")
    importances, once_settled = setup.units.widened(evidence.history, np.nan), None
    if spec.value_of("rough_fix") is False and (results["decision"] == "tentative").any():
        # For a later rough fix, when the table is no longer at hand.
        once_settled = _duplicate_of(settle(results, importances, True, spec.max_features), table)
    sample = Sample(table, setup.seeds)
    results = results.assign(
        duplicate_of=_duplicate_of(results, table), correlation=sample.correlations()
    )
    # Under cudf.pandas these would be proxies, which unpickle only where cuDF is installed.
    history = to_host(pd.DataFrame(importances, index=trials, columns=names))
    thresholds = to_host(pd.Series(evidence.thresholds, trials, float, "threshold"))
    name = executor.data.target_name
    shown = np.argsort(results["rank"].to_numpy())[: (results["decision"] != "rejected").sum()]
    shown = shown[~table.constant[shown]]
    explainer = min(log.explainers - {spec.explainer}, default=spec.explainer)
    return Result(
        *(spec.name, spec.wording, dict(spec.settings), table.names, results, history, thresholds),
        stop_reason=evidence.stop_reason,
        task=table.rows.task,
        device=executor.device.name,
        n_workers=executor.n_workers,
        explainer=explainer if spec.importance == "shap" else None,
        seed=setup.seeds.entropy,
        timings=log.seconds,
        warnings=list(cautions(evidence, results, setup, executor.source, sample)),
        duplicates_once_settled=once_settled,
        path=path_table(evidence, setup),
        target_name=name,
        n_rows=executor.n_rows,
        file=executor.source.file,
        effects=effects_of(
            executor.source, executor.rows, sample, shown, table.kinds, setup.structure.spans
        ),
        output_names=output_names(executor.rows, name),
        duration=log.elapsed,
    )


def _duplicate_of(results: pd.DataFrame, table: BinnedTable) -> "pd.Series[Any]":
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
    results = results.assign(rank=ranks, **first.results[["p_value", "correlation"]])
    warnings = list(dict.fromkeys(first.warnings + result.warnings))
    return replace(result, results=results, timings=timings, warnings=warnings)
