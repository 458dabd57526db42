"""Turns decisions into the result that users read, with its effects and warnings."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._describe.by_output import DEFAULT_LEVEL, output_labels, output_test_table
from gpusel._describe.by_period import period_table
from gpusel._describe.cautions import DEPENDENT_ROWS, WarningInputs, cautions, leak_warnings
from gpusel._describe.effects import MAX_COLUMNS, basis_of, effect_table
from gpusel._describe.outputs import Outputs
from gpusel._describe.pair_effects import pair_table, pairs_to_store
from gpusel._describe.ranks import best_first
from gpusel._describe.sample import Sample
from gpusel._measures.profile import Profile
from gpusel._readers.base import SourceChangedError
from gpusel._run.decide import Decisions
from gpusel._run.duplicates import duplicate_of
from gpusel._run.independence import rows_note
from gpusel._run.interactions import interaction_table
from gpusel._run.result import Result, trial_index
from gpusel._run.run import Details, Run
from gpusel._run.settle import settle
from gpusel._run.tabulate import tabulate
from gpusel._run.testing import Tests
from gpusel._screens.pairs.of_target import tests_by_output
from gpusel._target.target import Target
from gpusel._types import Mask

# The last columns of `results_`, in their order, as they stand until they are measured.
_UNMEASURED: dict[str, Any] = {
    "correlation": np.nan,
    "gini": np.nan,
    "information_value": np.nan,
    "psi": np.nan,
    "over_time": None,
    "possible_leak": False,
}


def describe(run: Run, tests: Tests, decisions: Decisions) -> Result:
    """Return the result of a run, with as many details as were asked for."""
    with run.log.stage("decide"):
        interactions = interaction_table(tests, decisions)
        results = tabulate(tests, decisions, interactions)
    setup = tests.setup
    result = _bare_result(run, tests, results.assign(**_UNMEASURED), interactions)
    if setup.profile is not None:
        result = _with_profile(result, setup.profile)
    if run.details == Details.NONE:
        return result

    sample = Sample(setup.table, setup.target, setup.seeds)
    if Details.MEASURES in run.details:
        result = replace(result, results=result.results.assign(correlation=sample.correlations()))
        if setup.profile is None:
            result = _with_profile(result, setup.measure())
    if Details.WARNINGS in run.details:
        result = _with_warnings(result, run, tests, sample)
    if Details.EFFECTS in run.details:
        result = _with_duplicates(result, run, tests)
        result = _with_effects(result, run, tests, sample)
        result = _with_outputs(result, run, tests)
    return replace(result, duration=run.log.elapsed)


def after_screen(result: Result, passed: Mask, screen: Result | None) -> Result:
    """Join a minimal set's result to that of its screen, which is None for another library's."""
    results = result.results
    was_in_no_trial = result.history.isna().all().to_numpy()
    screened_out = ~passed & (results["reason"] == "").to_numpy() & was_in_no_trial
    results = results.assign(reason=results["reason"].mask(screened_out, "screen"))
    if screen is None:
        return replace(result, results=results)

    # The columns that the screen left out keep their places, but in the screen's order.
    ranks = results["rank"].to_numpy().copy()
    screen_ranks = screen.results["rank"].to_numpy()[screened_out]
    ranks[np.flatnonzero(screened_out)[np.argsort(screen_ranks)]] = np.sort(ranks[screened_out])
    results = results.assign(
        rank=ranks,
        possible_leak=results["possible_leak"] | screen.results["possible_leak"],
        **screen.results[["p_value", "correlation", "gini", "information_value"]],
    )

    # The second run's clock started with the first, so its `prepare` holds all of that one.
    timings = {stage: screen.timings[stage] + spent for stage, spent in result.timings.items()}
    timings["prepare"] -= screen.duration
    later_warnings = result.warnings
    if any(each.startswith(DEPENDENT_ROWS) for each in screen.warnings):
        later_warnings = [each for each in later_warnings if not each.startswith(DEPENDENT_ROWS)]
    warnings = list(dict.fromkeys(screen.warnings + later_warnings))
    return replace(
        result,
        results=results,
        max_order=screen.max_order,
        interactions=screen.interactions,
        timings=timings,
        warnings=warnings,
    )


def _bare_result(
    run: Run, tests: Tests, results: pd.DataFrame, interactions: pd.DataFrame
) -> Result:
    """Return all that the run has at hand, without another look at the data."""
    setup = tests.setup
    evidence = tests.evidence
    executor = run.executor
    trials = trial_index(len(evidence.history))
    importances = setup.units.to_columns(evidence.history, np.nan)
    explainer = None
    if run.choices.importance == "shap":  # A trial may have had to fall back on another one.
        chosen = run.choices.explainer
        explainer = min(run.log.explainers - {chosen}, default=chosen)

    # Under cudf.pandas the frames would be proxies, which unpickle only where cuDF is installed.
    return Result(
        method=run.settings.name,
        wording=run.settings.wording,
        settings=dict(run.settings.parameters),
        names=setup.table.names,
        results=results,
        max_order=1 if tests.screened is None else int(tests.screened.max_order),
        interactions=interactions,
        history=to_host(pd.DataFrame(importances, index=trials, columns=results.index)),
        threshold_history=to_host(pd.Series(evidence.thresholds, trials, float, "threshold")),
        stop_reason=evidence.stop_reason,
        task=setup.target.task,
        device=executor.device_name,
        n_workers=executor.n_workers,
        explainer=explainer,
        seed=setup.seeds.entropy,
        timings=run.log.seconds,
        duration=run.log.elapsed,
        warnings=[],
        path=_path(tests),
        next_addition=_next_addition(tests),
        target_name=executor.data.target_name,
        n_rows=len(setup.target) if executor.holds_all_rows else executor.n_rows,
        rows_note=rows_note(setup.target, len(executor.target)),
        file=executor.reader.file,
    )


def _path(tests: Tests) -> pd.DataFrame | None:
    """Return `path_`, if the method eliminates columns step by step."""
    steps = tests.evidence.path
    if steps is None:
        return None
    removed = [_names_in(step.removed, tests) for step in steps]
    sizes = pd.Index([step.n_columns for step in steps], dtype=int, name="n_features")
    columns = {
        "score": pd.Series([step.score for step in steps], sizes, float),
        "score_se": pd.Series([step.score_se for step in steps], sizes, float),
        "removed": pd.Series(removed, sizes, object),
    }
    return to_host(pd.DataFrame(columns))


def _next_addition(tests: Tests) -> pd.DataFrame | None:
    addition = tests.evidence.next_addition
    if addition is None:
        return None
    added = pd.Series([_names_in([addition.unit], tests)], dtype=object)
    return to_host(pd.DataFrame({"added": added, "gain": addition.gain}))


def _names_in(units: list[int], tests: Tests) -> list[Hashable]:
    """Return the names of these units' columns."""
    columns = np.flatnonzero(np.isin(tests.setup.units.of_column, units))
    return [tests.setup.table.names[column] for column in columns]


def _with_profile(result: Result, profile: Profile) -> Result:
    """Return `result` with each column's measures, and with the periods of those that matter."""
    results = result.results.assign(gini=profile.gini, information_value=profile.information_value)
    by_period = profile.by_period
    if by_period is None:
        return replace(result, results=results)

    over_time = to_host(pd.Series(by_period.over_time, results.index, object))
    has_passed = (results["decision"] != "rejected") | (results["reason"] == "max_features")
    stored = np.flatnonzero(has_passed.to_numpy() | by_period.has_failed.any(axis=0))
    return replace(
        result,
        results=results.assign(psi=by_period.psi.max(axis=0), over_time=over_time),
        period_labels=by_period.labels,
        period_table=period_table(by_period, stored),
    )


def _with_warnings(result: Result, run: Run, tests: Tests, sample: Sample) -> Result:
    """Return `result` with the warnings about the data and the evidence, and its possible leaks."""
    setup = tests.setup
    results = result.results
    inputs = WarningInputs(
        table=setup.table,
        target=setup.target,
        time_ordered=run.settings.time_ordered,
        first_importances=setup.units.to_columns(tests.evidence.history[:1], np.nan),
        sort_keys=partial(run.executor.data.sort_keys, backend=setup.table.backend),
        by_period=setup.profile and setup.profile.by_period,
    )
    leaks = leak_warnings(results, inputs, sample)
    return replace(
        result,
        results=results.assign(possible_leak=np.isin(np.arange(len(results)), list(leaks))),
        warnings=list(cautions(tests.evidence, results, inputs, leaks.values())),
    )


def _with_duplicates(result: Result, run: Run, tests: Tests) -> Result:
    """Return `result` with the near-duplicates among its selected columns marked."""
    table = tests.setup.table
    results = result.results
    once_settled = None
    if run.choices.method.rough_fix is False and (results["decision"] == "tentative").any():
        # These are for a later rough fix, when the table is no longer at hand.
        settled = settle(
            results,
            result.history.to_numpy(),
            rough_fix=True,
            max_features=run.settings.max_features,
            partners=result.partners,
            is_worn_out=tests.setup.is_worn_out,
        )
        once_settled = duplicate_of(settled, table)
    results = results.assign(duplicate_of=duplicate_of(results, table))
    return replace(result, results=results, duplicates_once_settled=once_settled)


def _with_effects(result: Result, run: Run, tests: Tests, sample: Sample) -> Result:
    """Return `result` with the effects of its best columns, and of pairs that act together."""
    setup = tests.setup
    results = result.results
    target = _in_callers_units(run, tests)
    outputs = Outputs(target, result.target_name, sample.rows)

    varies = ~setup.table.constant
    singles = best_first(results, (results["decision"] != "rejected") & varies)[:MAX_COLUMNS]

    # After a screen, the table holds only the columns that take part.
    is_held = setup.units.in_a_unit & varies
    partners = result.partners if run.candidates is None else run.candidates.partners
    sets = [found.members for found in partners.sets if is_held[list(found.members)].all()]
    pairs = pairs_to_store(sets, best_first(results, (results["decision"] == "selected") & is_held))

    source_rows = target.source_positions(sample.rows.indices)

    @cache
    def values_of(position: int) -> "pd.Series[Any] | None":
        try:
            return run.executor.reader.some_values(position, source_rows)
        except SourceChangedError:  # A Table outlives its source.
            return None

    def columns_at(positions: Iterable[int]) -> dict[int, "pd.Series[Any]"]:
        return {at: values for at in positions if (values := values_of(at)) is not None}

    assert result.n_rows is not None
    is_weighted = target.weights is not None and bool(np.ptp(target.weights))
    return replace(
        result,
        effects=effect_table(columns_at(singles.tolist()), outputs, setup.structure.spans),
        pair_effects=pair_table(columns_at(chain.from_iterable(pairs)), outputs, pairs),
        output_names=outputs.names,
        effect_basis=basis_of(len(source_rows), result.n_rows, is_weighted),
        describes_first_class=outputs.is_first_class[0],
    )


def _with_outputs(result: Result, run: Run, tests: Tests) -> Result:
    """Return `result` with all that `by_output_` is made from."""
    setup = tests.setup
    target = _in_callers_units(run, tests)
    result = replace(result, output_labels=output_labels(target, result.target_name))
    columns = np.flatnonzero(result.results["decision"] != "rejected")
    if target.n_predicted == 1 or not len(columns):
        return result
    tested = tests_by_output(
        setup.table,
        setup.target,
        columns,
        setup.seeds,
        time_ordered=run.settings.time_ordered,
        reports_all=True,
    )
    return replace(
        result, output_tests=output_test_table(columns, tested, tests.level or DEFAULT_LEVEL)
    )


def _in_callers_units(run: Run, tests: Tests) -> Target:
    """Return the target as it was read, in the tested rows.

    Only classes can lose rows to a repair, and those are never rescaled.
    """
    tested = tests.setup.target
    return tested if tested.classes else run.executor.target
