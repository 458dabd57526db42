"""Sees to it that rows which are no separate evidence are not tested as if they were.

Rows that oversampling made are left out. Copies of a row, and the rows of one customer, become a
group. A run without screens states no error level, and so only warns. One whose rows are spread
over workers can repair nothing, and is refused.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gpusel._backend.fine_cuts import FINEST_GRID
from gpusel._readers.base import Reader, SourceChangedError
from gpusel._repairs.copied_rows import copy_groups
from gpusel._repairs.groups import FoundGroups, panel_groups
from gpusel._repairs.made_rows import MadeRows, made_rows
from gpusel._run.run import Run
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import FINEST, bin_table, suited_to_its_rows, with_fine_bins
from gpusel._target.scores import design_effect
from gpusel._target.target import Target
from gpusel._warnings import warn
from gpusel._words import in_words, quoted

_MAX_NAMED = 4  # Columns or classes in a message.

_Codes = Callable[[BinnedTable, Target], BinnedTable]  # Gives `_in_stored_codes`, made only once.


def with_independent_units(
    run: Run, table: BinnedTable, target: Target, may_repair: bool
) -> tuple[BinnedTable, Target]:
    """Return the table and the target without made rows, and with any groups that were found.

    What the first run's table shows serves later runs on the same data, which bin only some
    columns. A caller who names the groups is taken at their word.
    """
    if target.groups is not None:
        return table, target
    data = run.executor.data
    key = (run.executor.target, run.settings.time_ordered, run.choices.finds_dependent_rows)
    codes = cache(partial(_in_stored_codes, run))

    made = data.once(("made rows", key), lambda: _made_rows(run, table, target, codes))
    if made is not None:
        table, target = _without_made_rows(run, table, target, made, may_repair)

    found = data.once(("groups", key, len(target)), lambda: _groups(run, table, target, codes))
    for each in found:
        fact, repair, remedy = about_groups(each)
        _tell(run, fact, repair if may_repair else None, remedy)
    if found and may_repair:
        crossed_groups = found[1].groups if found[1:] else None
        groups, key_names = found[0]
        target = replace(
            target, groups=groups, group_key=tuple(key_names), crossed_groups=crossed_groups
        )
    return table, target


def rows_note(target: Target, n_rows_read: int) -> str | None:
    """Return what a summary says of the repairs that gave this `target`, or None."""
    sentences = []
    if len(target) < n_rows_read:
        n_made = n_rows_read - len(target)
        sentences.append(f"{n_made:,} rows that oversampling had made were left out.")
    if target.groups is not None and target.group_key is not None:
        names = in_words([quoted(name) for name in target.group_key], _MAX_NAMED)
        groups = f"{target.groups.max() + 1:,} groups"
        kind = f"that agree in {names}" if names else "of copies"
        sentences.append(f"The rows were tested as {groups} {kind}.")
    return " ".join(sentences) or None


def _in_stored_codes(run: Run, table: BinnedTable, target: Target) -> BinnedTable:
    """Return the table in all its fine bins, with its keys, whatever its learner sees."""
    if table.fine is None and table.n_bins is not None and table.key_sizes is None:
        # Its cuts are a learner's own, or those that all workers share.
        table = bin_table(run.executor.reader, FINEST, table.backend, rows=target.source_rows)
    return with_fine_bins(table).with_bins(FINEST_GRID, landmarks=True)


def _made_rows(run: Run, table: BinnedTable, target: Target, codes: _Codes) -> MadeRows | None:
    """Rows in time order may well lie between their neighbours, and are not oversampled."""
    if run.settings.time_ordered or not (target.classes and run.choices.finds_dependent_rows):
        return None
    try:
        return made_rows(run.executor.reader, codes(table, target), target)
    except SourceChangedError:
        return None  # Only values can show them, and a Table whose source has gone has none.


def _without_made_rows(
    run: Run, table: BinnedTable, target: Target, made: MadeRows, may_repair: bool
) -> tuple[BinnedTable, Target]:
    labels = in_words([quoted(label) for label in made.classes], _MAX_NAMED)
    classes = f"the class {labels}" if len(made.classes) == 1 else f"the classes {labels}"
    fact = f"of {classes} lie between two others, as after SMOTE."
    remedy = "Select on the rows as they were before oversampling, and oversample afterwards."
    if not may_repair:
        _tell(run, f"Rows {fact}", None, remedy)
        return table, target
    if made.rows is None:
        raise ValueError(
            f"Rows {fact} They would make noise look relevant, and cannot be told from the "
            "original rows once they are shuffled and then split or rounded, or are very many. "
            f"{remedy} If no rows were made, pass groups= with another value in each row."
        )

    originals = np.delete(np.arange(len(target)), made.rows)
    warn(
        f"{len(made.rows):,} rows {fact} They are no new evidence, so only the other "
        f"{len(originals):,} rows were used."
    )
    return _suited(table.take(originals)), target.subset(originals)


def _tell(run: Run, fact: str, repair: str | None, remedy: str) -> None:
    """Say what was found, and how it was repaired if it was."""
    if repair is not None:
        warn(f"{fact} {repair}")
    elif not run.choices.screens:
        warn(f"{fact} That makes noise look relevant. {remedy}")
    else:
        raise ValueError(
            f"{fact} That makes noise look relevant, and cannot be allowed for with the rows "
            "spread over workers. Pass the table computed, with fewer rows if need be; or pass "
            "screens=False, for a selection without an error rate."
        )


def _suited(table: BinnedTable) -> BinnedTable:
    if table.n_bins is None:
        return table
    return replace(suited_to_its_rows(table), fine=table.fine and suited_to_its_rows(table.fine))


def _groups(run: Run, table: BinnedTable, target: Target, codes: _Codes) -> list[FoundGroups]:
    stored = partial(codes, table, target) if run.choices.finds_dependent_rows else None
    return found_groups(run.executor.reader, table, target, stored, run.settings.time_ordered)


def found_groups(
    reader: Reader,
    table: BinnedTable,
    target: Target,
    in_stored_codes: Callable[[], BinnedTable] | None,
    time_ordered: bool,
) -> list[FoundGroups]:
    """Return the groups of a panel, or the sets of copies if those are about as large.

    Panels are sought only with `in_stored_codes`, which gives the table in all its fine bins.
    """
    panels = []
    if in_stored_codes is not None:
        with suppress(SourceChangedError):
            panels = panel_groups(reader, in_stored_codes(), target, time_ordered)
    copies = None if time_ordered else copy_groups(reader, table, target)
    if copies is None or (panels and design_effect(panels[0].groups) > 2 * design_effect(copies)):
        return panels
    return [FoundGroups(copies, [])]


def about_groups(found: FoundGroups) -> tuple[str, str, str]:
    """Return a sentence each on what was found, on its repair, and on what a caller can do."""
    n_groups = found.groups.max() + 1
    if not found.key:
        share_of_copies = 1 - n_groups / len(found.groups)
        return (
            f"{share_of_copies:.1%} of the rows are copies of other rows, as after oversampling.",
            "Each set of copies is treated as one group.",
            "Drop the copies, or mark them with groups=.",
        )
    names = in_words([quoted(name) for name in found.key], _MAX_NAMED)
    return (
        f"Rows that agree in {names} belong together: they are alike in other columns, and in the "
        "target.",
        f"They are treated as {n_groups:,} groups. To name others, pass groups=; with another "
        "value in each row, there are none.",
        "Mark them with groups=.",
    )
