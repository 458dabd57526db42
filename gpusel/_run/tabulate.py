"""Lays the decisions on units out as `results_`, with a row for each column."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._findings import DECISION_NAMES, FADED, GIVEN, KEEP, REJECTED, REVERSED
from gpusel._run.decide import Decisions, decide
from gpusel._run.duplicates import duplicate_of
from gpusel._run.result import column_index, partners_in
from gpusel._run.settle import settle
from gpusel._run.testing import Tests
from gpusel._table.units import Units
from gpusel._types import Floats


def tabulate(tests: Tests, decisions: Decisions, interactions: pd.DataFrame) -> pd.DataFrame:
    """Return `results_`, up to `correlation`. `duplicate_of` is filled only if it decides.

    `interactions` is what `interaction_table` gives, whose sets `max_features` must respect.
    The columns come in the order of docs/reference/results.md. A new one must be added there too.
    """
    setup = tests.setup
    evidence = tests.evidence
    units = setup.units
    method = setup.choices.method
    names = column_index(setup.table.names)
    adjusted = _p_values_by_column(decisions.adjusted_p_values, units)

    screens_column = {}
    trials_column = {}
    trials_cutoff = 0.0
    if evidence.finding is not None:
        trials_cutoff = decisions.cutoff * evidence.finding.share
    if evidence.finding is not None and tests.screened is not None:
        by_screens = decide(tests.screened.findings, tests.level).adjusted_p_values
        screens_column["screen_p_value"] = _p_values_by_column(by_screens, units)
        trials_column["trial_p_value"] = _p_values_by_column(evidence.finding.p_values, units)

    columns = {
        "decision": np.array(DECISION_NAMES)[units.to_columns(decisions.decisions, REJECTED)],
        "importance": 0,
        "rank": 0,
        "p_value": _p_values_by_column(decisions.p_values, units),
        **method.adjusted_figures(adjusted),
        **_figures_by_column(evidence.figures, units),
        **_figures_of_screens(tests, names),
        "reason": _reasons(tests),
        "duplicate_of": None,
        "found_by": units.to_columns(decisions.found_by, ""),
        **screens_column,
        "block": to_host(pd.Series(units.blocks, names, object)),
        **_figures_by_column(evidence.bars(trials_cutoff), units),
        "adjusted_p_value": adjusted,
        **trials_column,
    }
    settled = partial(
        settle,
        history=units.to_columns(evidence.history, np.nan),
        rough_fix=bool(method.rough_fix),
        max_features=setup.settings.max_features,
        lifetimes=None if evidence.lifetimes is None else units.to_columns(evidence.lifetimes, 0),
        partners=partners_in(interactions),
        is_worn_out=setup.is_worn_out,
    )
    results = settled(to_host(pd.DataFrame(columns, index=names)))
    if (results["reason"] == "max_features").any():
        # Places are scarce, so they are given out again with the near-duplicates known.
        results = settled(results.assign(duplicate_of=duplicate_of(results, setup.table)))
    return results


def _p_values_by_column(p_values: Floats, units: Units) -> Floats:
    """Return each column's p-value: its unit's, or 1 if it was untested, or NaN if it was kept.

    If the units have no p-values, all columns get NaN.
    """
    if np.isnan(p_values).any():
        return units.to_columns(p_values, np.nan)
    return np.where(units.kept, np.nan, units.to_columns(p_values, 1))


def _figures_by_column(figures: dict[str, Any], units: Units) -> dict[str, Any]:
    """Return each figure for every column. An untested column gets NaN, or a count of 0."""
    return {
        name: units.to_columns(values, np.nan if values.dtype.kind == "f" else 0)
        for name, values in figures.items()
    }


def _figures_of_screens(tests: Tests, names: "pd.Index[Any]") -> dict[str, Any]:
    """Return the screens' figures for every column. An empty or constant one has none."""
    figures = {} if tests.screened is None else tests.screened.figures
    columns = {}
    for name, usable_values in figures.items():
        values = np.full(len(names), None if usable_values.dtype == object else np.nan)
        values[tests.setup.table.usable] = usable_values
        columns[name] = to_host(pd.Series(values, names, values.dtype))
    return columns


def _reasons(tests: Tests) -> Any:
    """Return why each column was not tested, or else any reason that the trials give."""
    setup = tests.setup
    units = setup.units
    untested = {
        GIVEN: units.given,
        KEEP: units.kept,
        "empty": setup.table.empty,
        "constant": setup.table.constant,
        "nuisance": setup.only_nuisance & ~units.in_a_unit,
    }
    if setup.profile is not None and setup.profile.by_period is not None:
        was_dropped = setup.is_worn_out & ~units.in_a_unit
        untested[REVERSED] = was_dropped & (setup.profile.by_period.over_time == REVERSED)
        untested[FADED] = was_dropped
    reasons = tests.evidence.reasons
    trials_reasons = "" if reasons is None else units.to_columns(reasons, "")
    return np.select(list(untested.values()), list(untested), trials_reasons)
