"""What a user should know before trusting a result."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpusel._backend.base import Backend
from gpusel._backend.containers import row_means, to_host
from gpusel._describe.drift import drifting_with_target
from gpusel._describe.sample import Sample
from gpusel._findings import Evidence
from gpusel._probes.structure import FEW_GROUPS
from gpusel._table.binned import BinnedTable
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints
from gpusel._words import counted

_LEAK_CANDIDATES = 5  # a leak is always among the most important columns
_SAMPLE_ROWS = 20_000
_MAX_CHECKED, _MAX_NAMED = 256, 5
_MIN_ROWS = 50
_LEAKING_SHARE = 0.95  # of the target's variance


class Examined(NamedTuple):
    """What the warnings look at, beside the evidence and the results."""

    table: BinnedTable
    target: Target
    time_ordered: bool
    first_importances: Floats  # Of the first trial, if there was one: trials x columns.
    sort_keys: Callable[[int], Array]  # Gives numbers that order the caller's rows by one column.


def cautions(
    evidence: Evidence, results: pd.DataFrame, examined: Examined, sample: Sample
) -> Iterator[str]:
    table = examined.table
    target = examined.target
    selected = np.flatnonzero(results["decision"] == "selected")
    best_first = selected[np.argsort(results["rank"].to_numpy()[selected])][:_MAX_CHECKED]
    yield from dict.fromkeys(evidence.warnings)
    if not len(table.usable):
        yield "Every column is constant or empty, so there was nothing to select."
        return
    if (
        len(evidence.history)
        and not np.nansum(np.abs(evidence.history))
        and not evidence.thresholds.any()
    ):
        yield (
            "The model made no split in any trial: every importance is 0. There may be too few "
            "rows, or too much regularisation."
        )
    if target.groups is not None and (n_groups := target.groups.max() + 1) < FEW_GROUPS:
        yield (
            f"There are only {n_groups} groups. With fewer than {FEW_GROUPS}, a column that "
            "varies mostly between groups can hardly be told from chance."
        )
    independent = target.groups is None and not examined.time_ordered
    if independent and len(drifting := drifting_with_target(table, target, selected)):
        yield (
            f"The rows look dependent: neighbours are alike in the target and in "
            f"{counted(len(drifting), 'selected column')}, such as "
            f"{table.names[drifting[0]]!r}, so chance "
            "may have tied them. Pass time_ordered=True if the rows are in time order, or groups= "
            "if several belong together."
        )
    first_trial = examined.first_importances[:, table.usable]
    strongest = table.usable[np.argsort(-first_trial)[:, :_LEAK_CANDIDATES].ravel()]
    leaks = leaking(examined.sort_keys, target, strongest, table.backend)
    for position in leaks:
        yield (
            f"Column {table.names[position]!r} alone nearly determines the target: a possible "
            "leak, such as an ID in a sorted file. It can hide every other signal."
        )
    marks = sample.marking_a_class(best_first[~np.isin(best_first, leaks)])
    for position in marks[:_MAX_NAMED]:
        yield (
            f"Column {table.names[position]!r} singles out most rows of one class, and hardly any "
            "other: a possible leak, such as a field that is filled in after the outcome."
        )
    if examined.time_ordered:
        for position, reverses, share in zip(*sample.fading(best_first), strict=True):
            change = "has reversed its effect" if reverses else "has all but stopped working"
            yield (
                f"Column {table.names[position]!r} {change} in about the latest {share:.0%} of the "
                "rows. A model that relies on it may fail on new ones."
            )


def leaking(
    sort_keys: Callable[[int], Array], rows: Target, candidates: Ints, backend: Backend
) -> list[int]:
    """In such a column's order, neighbouring rows have nearly the same target."""
    if len(rows) < _MIN_ROWS:
        return []
    # Shuffled, so that the order of a sorted file cannot show through a column's ties.
    picked = np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE_ROWS), replace=False)
    in_source = backend.asarray(rows.in_source(picked))
    found = []
    for position in candidates.tolist():
        values = sort_keys(position)[in_source]
        order = backend.xp.argsort(values, kind="stable")
        for target in rows.values[picked].T:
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
