"""Deals with what misleads trees in a table, and says what it found."""

from dataclasses import replace

import numpy as np

from gpusel._models.training import Training
from gpusel._run.executor import Executor
from gpusel._run.spec import RunSpec
from gpusel._table.copies import copy_groups
from gpusel._table.levels import with_levels_encoded
from gpusel._table.rows import REGRESSION
from gpusel._table.table import Table
from gpusel._table.wild import tame_range
from gpusel._warnings import warn


def repaired(table: Table, spec: RunSpec, training: Training, executor: Executor) -> Table:
    if table.rows.task == REGRESSION:
        _warn_of_wild_values(executor, training.clips)
    repairs = spec.screens and executor.sampled_rows is None
    independent = table.rows.groups is None and not spec.time_ordered
    if independent and (groups := copy_groups(executor.source, table)) is not None:
        remedy = (
            "Each set of copies is treated as one group."
            if repairs
            else "They make noise look relevant: drop the copies, or pass them as groups."
        )
        warn(
            f"{1 - (groups.max() + 1) / len(groups):.1%} of the rows are copies of other rows, as "
            f"after oversampling. {remedy}"
        )
        table = replace(table, rows=replace(table.rows, groups=groups)) if repairs else table
    if repairs and training.is_own and training.encoding.bins:
        return with_levels_encoded(table, executor.source, training.encoding, spec.time_ordered)
    return table


def _warn_of_wild_values(executor: Executor, clips: bool) -> None:
    target, (low, high) = executor.rows.target, tame_range(executor.rows.target)
    beyond = np.maximum(low - target, target - high) / (high - low)
    if n_wild := (beyond > 0).any(axis=1).sum():
        at, output = np.unravel_index(beyond.argmax(), beyond.shape)
        numbers = executor.rows.kept if executor.sampled_rows is None else executor.sampled_rows
        effect = "is clipped to that range for selection" if clips else "can hide every signal"
        warn(
            f"The target is {target[at, output]:g} in row {at if numbers is None else numbers[at]} "
            f"(counting from 0), far beyond the usual {low[output]:.4g} to {high[output]:.4g}. "
            f"Such a value {effect}; {n_wild} row(s) have one."
        )
