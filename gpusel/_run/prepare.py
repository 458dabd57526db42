"""Gets a run's table and target ready for the tests."""

from dataclasses import replace

import numpy as np

from gpusel._readers.base import SourceChangedError
from gpusel._repairs.levels import (
    with_levels_encoded,
    with_levels_encoded_for_tests,
    with_many_levels,
)
from gpusel._repairs.outliers import explained_values, extreme_values
from gpusel._run.independence import with_independent_units
from gpusel._run.run import Run
from gpusel._run.second_look import is_doubtful, widened_if_better
from gpusel._run.setup import Candidates, Setup
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import FINEST
from gpusel._table.units import NamedColumns, named_columns
from gpusel._table.values import with_numbers
from gpusel._target import REGRESSION
from gpusel._target.target import Target
from gpusel._types import Mask
from gpusel._warnings import warn
from gpusel._words import counted


def bin_table(run: Run) -> BinnedTable:
    """Return the run's table. After a screen, only the columns that are still needed are binned."""
    needed = _needed_columns(run)
    if needed is None:
        return run.executor.table(run.choices)

    # The other columns stay usable if they were so for the screen, as plans number them alike.
    assert run.candidates is not None
    reasons = run.candidates.reasons
    table = run.executor.table(run.choices, np.flatnonzero(needed))
    empty = np.where(needed, table.empty, reasons == "empty")
    constant = empty | np.where(needed, table.constant, reasons == "constant")
    return replace(table, empty=empty, constant=constant)


def read_target(run: Run) -> Target:
    """Return the target on the scale that the learner wants."""
    return run.choices.training.rescaled(run.executor.target)


def prepare(run: Run, table: BinnedTable, target: Target, repairs: bool = True) -> Setup:
    """Repair the table for this target, and measure all that the tests need to know of both.

    Without `repairs`, nothing that a model sees has depended on the target.
    """
    if repairs:
        table, target = with_independent_units(run, table, target, _may_repair(run))
        table = _with_levels_repaired(run, table, target)
    else:
        table, target = with_independent_units(run, table, target, may_repair=True)
    table = _with_numbers(run, table, target)

    candidates = _candidates(run, table)
    setup = Setup.of(run.settings, run.choices, table, target, run.choices.seeds, candidates)
    if repairs:
        setup = _with_outliers_told_from_signal(run, setup)
    if repairs and setup.has_periods:
        # A minimal set shares its screen's profile, which is of all columns.
        key = ("profile", run.executor.target, run.settings.time_ordered)
        setup = setup.with_profile(run.executor.data.once(key, setup.measure))
    if _takes_a_second_look(run) and run.choices.training.linear_start:
        return widened_if_better(setup)
    return setup


def _has_imposed_plans(run: Run) -> bool:
    return run.checkpoint is not None and bool(run.checkpoint.imposed_plans)


def _takes_a_second_look(run: Run) -> bool:
    """Tell whether the columns that a screen rejected may get another chance."""
    if run.candidates is None or _has_imposed_plans(run):
        return False
    return is_doubtful(run.candidates, run.executor.n_rows)


def _needed_columns(run: Run) -> Mask | None:
    """Return the columns that are kept or passed the screen, with their blocks; None for all."""
    candidates = run.candidates
    if candidates is None or candidates.reasons is None:
        return None
    if _has_imposed_plans(run) or _takes_a_second_look(run):
        return None
    kept, blocks, _ = _named_columns(run)
    return kept | np.isin(blocks, blocks[candidates.passed])


def _named_columns(run: Run) -> NamedColumns:
    settings = run.settings
    names = run.executor.reader.names
    return named_columns(names, settings.keep, settings.blocks, settings.given_columns)


def _candidates(run: Run, table: BinnedTable) -> Candidates | None:
    """Return the run's candidates, with any others that an imposed first trial holds."""
    candidates = run.candidates
    if candidates is None or candidates.reasons is None or not _has_imposed_plans(run):
        return candidates
    assert run.checkpoint is not None
    passed = candidates.passed.copy()
    passed[table.usable[list(run.checkpoint.imposed_plans[0].columns)]] = True
    return candidates._replace(passed=passed)


def _may_repair(run: Run) -> bool:
    """Repairs come with the screens, and need all rows in one place."""
    return run.choices.screens and run.executor.holds_all_rows


def _with_levels_repaired(run: Run, table: BinnedTable, target: Target) -> BinnedTable:
    """Note the levels of text that has many, and encode them for screens and own learner."""
    if not _may_repair(run):
        return table
    training = run.choices.training
    encodes = training.is_own and training.encoding.bins is not None
    reader = run.executor.reader
    if encodes or run.choices.method.tests_need_numbers:
        table = with_many_levels(table, reader, training.encoding, target.source_rows)
    elif run.choices.method.error_level() is not None:
        table = with_many_levels(table, reader, FINEST, target.source_rows)
        table = with_levels_encoded_for_tests(table, target, run.settings.time_ordered)
    if encodes:
        table = with_levels_encoded(table, target, training.encoding, run.settings.time_ordered)
    return table


def _with_numbers(run: Run, table: BinnedTable, target: Target) -> BinnedTable:
    """Add the columns' own values, if a linear model will need them."""
    is_needed = run.choices.training.linear_start or run.choices.method.tests_need_numbers
    if not (is_needed and run.executor.holds_all_rows):
        return table
    # Where columns are given, no candidate enters a linear model.
    has_given = run.settings.given_columns is not None
    needed = _named_columns(run).kept if has_given else _needed_columns(run)
    wanted = np.ones(table.n_columns, bool) if needed is None else needed
    try:
        return with_numbers(table, run.executor.reader, wanted, target.source_rows)
    except SourceChangedError:
        warn(
            "The Table's source has changed or gone, so the model's linear part gets ranks "
            "in place of values. The result may differ from that of the source."
        )
        return table


def _with_outliers_told_from_signal(run: Run, setup: Setup) -> Setup:
    """Leave unclipped the extreme values that a column explains, and warn of the others."""
    as_read = run.executor.target
    if as_read.task != REGRESSION:
        return setup
    is_outlier = extreme_values(as_read)

    if run.choices.keeps_extremes and is_outlier.any():
        spans = setup.structure.spans
        is_signal = explained_values(setup.table, as_read, is_outlier, spans, setup.target.groups)
        is_outlier &= ~is_signal
        if is_signal.any() and run.choices.training.clips:
            values = np.where(is_signal, as_read.values, as_read.values.clip(*as_read.usual_range))
            repaired = replace(setup.target, values=values)
            setup = replace(
                setup, target=repaired.kind.standardised(repaired, repaired, clips=False)
            )

    if is_outlier.any():
        _warn_of_outliers(run, is_outlier)
    return setup


def _warn_of_outliers(run: Run, is_outlier: Mask) -> None:
    """Name the farthest of the target's outliers. `is_outlier` is rows x outputs."""
    executor = run.executor
    values = executor.target.values
    low, high = executor.target.usual_range
    rows, outputs = np.nonzero(is_outlier)
    outliers = values[rows, outputs]
    excess = np.maximum(low[outputs] - outliers, outliers - high[outputs]) / (high - low)[outputs]
    row = rows[excess.argmax()]
    output = outputs[excess.argmax()]
    n_outliers = len(np.unique(rows))
    if executor.sampled_rows is None:
        row_number = executor.target.source_positions(row)
    else:
        row_number = executor.sampled_rows[row]
    effect = "can hide every signal from a model"
    if run.choices.training.clips:
        effect = "is clipped to that range for selection"
    warn(
        f"The target is {values[row, output]:g} in row {row_number} "
        f"(counting from 0), far beyond the usual {low[output]:.4g} to {high[output]:.4g}. "
        f"Such a value {effect}; {counted(n_outliers, 'row has', 'rows have')} one."
    )
