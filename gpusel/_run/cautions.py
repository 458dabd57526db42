"""What a user should know before trusting a finished run."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpusel._backend.base import Backend
from gpusel._plan import Verdict
from gpusel._probes.structure import FEW_GROUPS
from gpusel._run.setup import Setup
from gpusel._table.dependence import drifting_with_target
from gpusel._table.rows import RowData
from gpusel._table.source import Source
from gpusel._types import Ints

_LEAK_CANDIDATES = 5  # a leak is always among the most important columns
_SAMPLE_ROWS = 20_000
_FEWEST_ROWS = 50
_LEAKING_SHARE = 0.95  # of the target's variance


def cautions(
    verdict: Verdict, results: pd.DataFrame, history: pd.DataFrame, setup: Setup, source: Source
) -> Iterator[str]:
    table, selected = setup.table, np.flatnonzero(results["decision"] == "selected")
    yield from dict.fromkeys(verdict.warnings)
    if not len(verdict.history):
        if not len(table.usable):
            yield "Every column is constant or empty, so there was nothing to select."
        return
    if not np.nansum(np.abs(verdict.history)) and not verdict.thresholds.any():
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
    in_source = backend.asarray(picked if rows.kept is None else rows.kept[picked])
    found = []
    for position in candidates.tolist():
        order = backend.xp.argsort(
            backend.asarray(source.column(position))[in_source], kind="stable"
        )
        for target in rows.target[picked].T:
            ordered = backend.asarray(target)[order]
            if rows.classes:
                by_chance = 1 - ((np.bincount(target) / len(target)) ** 2).sum()
                between_neighbours = float((ordered[1:] != ordered[:-1]).mean())
            else:
                ordered = ordered / np.abs(target).max()
                by_chance = 2 * (target / np.abs(target).max()).var()
                steps = ordered[1:] - ordered[:-1]
                between_neighbours = float((steps * steps).mean())
            if between_neighbours < (1 - _LEAKING_SHARE) * by_chance:
                found.append(position)
                break
    return found
