"""The warnings: what a user should know before trusting a result."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpusel._describe.drift import drifting_with_target
from gpusel._describe.fading import fading_columns
from gpusel._describe.leaks import determining_the_target, marking_a_class
from gpusel._describe.sample import Sample
from gpusel._findings import Evidence
from gpusel._probes.structure import FEW_GROUPS
from gpusel._table.binned import BinnedTable
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints
from gpusel._words import counted

# How many columns are checked or named. These are judgements, which bound the time and the length
# of the list. They change no decision.
_N_LEAK_CANDIDATES = 5  # A leak is always among the most important columns.
_MAX_CHECKED_COLUMNS = 256
_MAX_NAMED_MARKERS = 5


class WarningInputs(NamedTuple):
    """What the warnings look at, beside the evidence and the results."""

    table: BinnedTable
    target: Target
    time_ordered: bool
    first_importances: Floats  # Of the first trial, if there was one: trials x columns.
    sort_keys: Callable[[int, Ints], Array]  # Orders some of the caller's rows by one column.


def cautions(
    evidence: Evidence, results: pd.DataFrame, inputs: WarningInputs, sample: Sample
) -> Iterator[str]:
    """Yield the warnings about a fit, beginning with those that its tests gave."""
    yield from dict.fromkeys(evidence.warnings)  # Each comes once, in its order.
    if not len(inputs.table.usable):
        yield "Every column is constant or empty, so there was nothing to select."
        return

    selected = np.flatnonzero(results["decision"] == "selected")
    by_rank = np.argsort(results["rank"].to_numpy()[selected])
    best_selected = selected[by_rank][:_MAX_CHECKED_COLUMNS]

    yield from _about_an_idle_model(evidence)
    yield from _about_few_groups(inputs.target)
    if inputs.target.callers_groups is None and not inputs.time_ordered:
        yield from _about_dependent_rows(inputs, selected)
    yield from _about_leaks(inputs, sample, best_selected)
    if inputs.time_ordered:
        yield from _about_fading(inputs.table, sample, best_selected)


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
            "The rows look dependent: neighbours are alike in the target and in "
            f"{counted(len(drifting), 'selected column')}, such as {example!r}, so chance "
            "may have tied them. Pass time_ordered=True if the rows are in time order, or groups= "
            "if several belong together."
        )


def _about_leaks(inputs: WarningInputs, sample: Sample, best_selected: Ints) -> Iterator[str]:
    table = inputs.table
    importances = inputs.first_importances[:, table.usable]
    strongest = table.usable[np.argsort(-importances)[:, :_N_LEAK_CANDIDATES].ravel()]
    leaks = determining_the_target(inputs.sort_keys, inputs.target, strongest, table.backend)
    for position in leaks:
        yield (
            f"Column {table.names[position]!r} alone nearly determines the target: a possible "
            "leak, such as an ID in a sorted file. It can hide every other signal."
        )

    not_yet_named = best_selected[~np.isin(best_selected, leaks)]
    for position in marking_a_class(sample, not_yet_named)[:_MAX_NAMED_MARKERS]:
        yield (
            f"Column {table.names[position]!r} singles out most rows of one class, and hardly any "
            "other: a possible leak, such as a field that is filled in after the outcome."
        )


def _about_fading(table: BinnedTable, sample: Sample, best_selected: Ints) -> Iterator[str]:
    for fading in fading_columns(sample, best_selected):
        change = "has reversed its effect" if fading.is_reversed else "has all but stopped working"
        yield (
            f"Column {table.names[fading.position]!r} {change} in about the latest "
            f"{fading.late_share:.0%} of the rows. A model that relies on it may fail on new ones."
        )
