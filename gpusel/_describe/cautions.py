"""The warnings: what a user should know before trusting a result."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpusel._describe.by_period import failure_text, period_table, period_text
from gpusel._describe.drift import drifting_with_target
from gpusel._describe.leaks import determining_the_target, marking_a_class
from gpusel._describe.ranks import best_first
from gpusel._describe.sample import Sample
from gpusel._findings import STEADY, WORN_OUT, Evidence
from gpusel._measures.divergence import MAJOR_SHIFT
from gpusel._measures.profile import ByPeriod
from gpusel._probes.structure import FEW_GROUPS
from gpusel._table.binned import BinnedTable
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints
from gpusel._words import counted, quoted

# How many columns are checked or named. These are judgements, which bound the time and the length
# of the list. They change no decision.
_N_LEAK_CANDIDATES = 5  # A leak is always among the most important columns.
_MAX_CHECKED_COLUMNS = 256
_MAX_NAMED_MARKERS = 5
_MAX_NAMED_SHIFTS = 10

DEPENDENT_ROWS = "The rows look dependent"


class WarningInputs(NamedTuple):
    """What the warnings look at, beside the evidence and the results."""

    table: BinnedTable
    target: Target
    time_ordered: bool
    first_importances: Floats  # Of the first trial, if there was one: trials x columns.
    sort_keys: Callable[[int, Ints], Array]  # Orders some of the caller's rows by one column.
    by_period: ByPeriod | None


def cautions(
    evidence: Evidence, results: pd.DataFrame, inputs: WarningInputs, of_leaks: Iterable[str]
) -> Iterator[str]:
    """Yield the warnings about a fit, beginning with those that its tests gave."""
    yield from dict.fromkeys(evidence.warnings)  # Each comes once, in its order.
    if not len(inputs.table.usable):
        yield "Every column is constant or empty, so there was nothing to select."
        return

    selected = np.flatnonzero(results["decision"] == "selected")
    yield from _about_an_idle_model(evidence)
    yield from _about_few_groups(inputs.target)
    if inputs.target.callers_groups is None and not inputs.time_ordered:
        yield from _about_dependent_rows(inputs, selected)
    yield from of_leaks
    if inputs.by_period is not None:
        yield from _about_failures(inputs.by_period, inputs.table.names, results)
        yield from _about_shifts(inputs.by_period, inputs.table.names, results)


def leak_warnings(results: pd.DataFrame, inputs: WarningInputs, sample: Sample) -> dict[int, str]:
    """Return the warning about each column that may be a leak, by its position."""
    table = inputs.table
    best_selected = _checked_columns(results, results["decision"] == "selected")
    importances = inputs.first_importances[:, table.usable]
    most_important = table.usable[np.argsort(-importances)[:, :_N_LEAK_CANDIDATES].ravel()]
    # Not every method has trials, and a model needs only one of several copies of a leak.
    suspects = pd.unique(np.append(most_important, best_selected[:_N_LEAK_CANDIDATES]))
    suspects = suspects[(results["reason"].to_numpy() != "nuisance")[suspects]]

    warnings = {}
    determining = determining_the_target(inputs.sort_keys, inputs.target, suspects, table.backend)
    for position, what in determining.items():
        warnings[position] = (
            f"Column {quoted(table.names[position])} alone nearly determines {what}: a "
            "possible leak, such as an ID in a sorted file. It can hide every other signal."
        )

    not_yet_named = best_selected[~np.isin(best_selected, list(warnings))]
    for position in marking_a_class(sample, not_yet_named)[:_MAX_NAMED_MARKERS].tolist():
        warnings[position] = (
            f"Column {quoted(table.names[position])} singles out most rows of one class, and "
            "hardly any other: a possible leak, such as a field that is filled in after the "
            "outcome."
        )
    return warnings


def _checked_columns(results: pd.DataFrame, is_wanted: "pd.Series[bool]") -> Ints:
    """Return the positions of the wanted columns by rank, as many as are checked."""
    return best_first(results, is_wanted)[:_MAX_CHECKED_COLUMNS]


def _about_an_idle_model(evidence: Evidence) -> Iterator[str]:
    if not len(evidence.history):
        return
    if np.nansum(np.abs(evidence.history)) == 0 and not evidence.thresholds.any():
        yield (
            "The model made no split in any trial: every importance is 0. There may be too few "
            "rows, or too much regularisation."
        )


def _about_few_groups(target: Target) -> Iterator[str]:
    if target.groups is None:
        return
    n_groups = target.groups.max() + 1
    if n_groups < FEW_GROUPS:
        yield (
            f"There are only {n_groups} groups. With fewer than {FEW_GROUPS}, a column that "
            "varies mostly between groups can hardly be told from chance."
        )


def _about_dependent_rows(inputs: WarningInputs, selected: Ints) -> Iterator[str]:
    drifting = drifting_with_target(inputs.table, inputs.target, selected)
    if len(drifting):
        example = inputs.table.names[drifting[0]]
        yield (
            f"{DEPENDENT_ROWS}: neighbours are alike in the target and in "
            f"{counted(len(drifting), 'selected column')}, such as {quoted(example)}, so chance "
            "may have tied them. Pass time_ordered=True if the rows are in time order, or groups= "
            "if several belong together."
        )


def _about_failures(
    by_period: ByPeriod, names: list[Hashable], results: pd.DataFrame
) -> Iterator[str]:
    """Yield a warning for each column that passed the tests, but did not work in every period."""
    was_left_out = results["reason"].isin(["max_features", *WORN_OUT])
    has_passed = (results["decision"] == "selected") | was_left_out
    for position in _checked_columns(results, has_passed & (by_period.over_time != STEADY)):
        own = period_table(by_period, np.array([position]))
        over_time = by_period.over_time[position]
        failure = failure_text(over_time, own, by_period.labels)
        warning = f"Column {quoted(names[position])} {failure}."
        if over_time in WORN_OUT:
            share = np.average(own["has_failed"], weights=own["rows"])
            warning += (
                f" That is the latest {max(share, 0.01):.0%} of the rows. A model that relies on "
                "it may fail on new ones."
            )
        yield warning


def _about_shifts(
    by_period: ByPeriod, names: list[Hashable], results: pd.DataFrame
) -> Iterator[str]:
    """Yield a warning for each selected column whose values shifted while it went on working."""
    has_shifted = by_period.has_shifted & ~by_period.has_failed
    shifted = _checked_columns(
        results, (results["decision"] == "selected") & has_shifted.any(axis=0)
    )
    for position in shifted[:_MAX_NAMED_SHIFTS]:
        psi = by_period.psi[:, position] * has_shifted[:, position]
        yield (
            f"The values of column {quoted(names[position])} shifted in "
            f"{period_text(by_period.labels[psi.argmax()])}, with a PSI of {psi.max():.2f} against "
            "the earlier periods. If its units or its source changed, correct that before training."
        )
    if len(shifted) > _MAX_NAMED_SHIFTS:
        yield (
            f"The values of other selected columns shifted too: see those with a psi above "
            f"{MAJOR_SHIFT} in the results."
        )
