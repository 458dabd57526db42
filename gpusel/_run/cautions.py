"""What a user should know before trusting a finished run."""

from collections.abc import Iterator

import numpy as np

from gpusel._plan import Verdict
from gpusel._table.leaks import leaking
from gpusel._table.source import Source
from gpusel._table.table import Table
from gpusel._trial.structure import FEW_GROUPS

_LEAK_CANDIDATES = 5  # a leak is always among the most important columns


def cautions(verdict: Verdict, table: Table, source: Source) -> Iterator[str]:
    yield from dict.fromkeys(verdict.warnings)
    if not len(verdict.history):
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
    strongest = table.usable[np.argsort(-verdict.history[0])[:_LEAK_CANDIDATES]]
    for position in leaking(source, table.rows, strongest, table.backend):
        yield (
            f"Column {table.names[position]!r} alone nearly determines the target: a possible "
            "leak, such as an ID in a sorted file. It can hide every other signal."
        )
