"""Lets a rule that knows only single columns decide on blocks, beside columns that are kept."""

from dataclasses import replace

import numpy as np

from gpusel._findings import Evidence, Rule
from gpusel._plan import UNIFORM, Outcome, Plan
from gpusel._table.units import Units
from gpusel._types import Floats, Ints

# A column is compared with shadows up to one flexibility above its own, so this gap is the smallest
# that keeps the shadows of one kind away from the kind below.
_SEPARATING_GAP = 2

# The flexibility and the width of an ordinary single column.
_PLAIN_COLUMN = (0, 1)


def unit_flexibilities(units: Units, per_usable: Ints) -> Ints:
    """Return the flexibility of each tested unit, from those of the usable columns.

    A unit's *kind* is the flexibility of its most flexible column, with its width. A wider block
    fits more noise, so each kind of block is numbered well apart from its neighbours, and gets
    shadows of its own. Single columns stay at least as far apart as they were.
    """
    if units.are_columns:
        return per_usable

    kinds = []
    tested_members = units.members[: units.n_tested]
    for flexibility, members in zip(units.to_units(per_usable, max), tested_members, strict=True):
        if len(members) > 1:
            flexibility = max(flexibility, 0)
        kinds.append((flexibility, len(members)))

    # Only the kinds above a plain column get new numbers.
    numbers = {}
    number = 0
    previous_flexibility, previous_width = _PLAIN_COLUMN
    for flexibility, width in sorted({kind for kind in kinds if kind > _PLAIN_COLUMN}):
        min_gap = _SEPARATING_GAP if width > 1 or previous_width > 1 else 0
        number += max(flexibility - previous_flexibility, min_gap)
        numbers[flexibility, width] = number
        previous_flexibility = flexibility
        previous_width = width

    renumbered = [numbers.get((flexibility, width), flexibility) for flexibility, width in kinds]
    return np.array(renumbered, int)


class BlockRule:
    """Translates between a rule, which sees the tested units, and trials, which see columns.

    A block's importance is the sum of its columns' importances, and its shadow's likewise. The kept
    units join every trial without the inner rule's knowledge, and their importances are appended to
    its history.
    """

    def __init__(self, rule: Rule, units: Units) -> None:
        self._rule = rule
        # A uniform probe passes through as if it were a unit of one column.
        self._members = dict(enumerate(units.members)) | {UNIFORM: [UNIFORM]}
        self._unit_by_first_column = {members[0]: unit for unit, members in self._members.items()}
        self._kept_units = tuple(range(units.n_tested, len(units)))
        self._kept_history: list[Floats] = []

    def next_plan(self, ahead: int = 0) -> Plan | None:
        unit_plan = self._rule.next_plan(ahead)
        if unit_plan is None:
            return None
        columns = self._columns_of(unit_plan.columns + self._kept_units)
        return Plan(unit_plan.index, columns, self._columns_of(unit_plan.probes))

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        planned_units = self._units_of(plan.columns)
        tested_units = tuple(unit for unit in planned_units if unit not in self._kept_units)
        unit_plan = Plan(plan.index, tested_units, self._units_of(plan.probes))

        importances = self._sum_by_unit(tested_units + self._kept_units, outcome.real)
        tested_importances, kept_importances = np.split(importances, [len(tested_units)])
        probe_importances = self._sum_by_unit(unit_plan.probes, outcome.probes)

        self._kept_history.append(kept_importances)
        self._rule.observe(unit_plan, Outcome(tested_importances, probe_importances))

    def progress(self) -> tuple[Ints, int]:
        return self._rule.progress()

    def evidence(self) -> Evidence:
        evidence = self._rule.evidence()
        n_trials = len(evidence.history)
        kept_history = np.reshape(self._kept_history, (n_trials, len(self._kept_units)))
        return replace(evidence, history=np.hstack([evidence.history, kept_history]))

    def _columns_of(self, units: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(column for unit in units for column in self._members[unit])

    def _units_of(self, columns: tuple[int, ...]) -> tuple[int, ...]:
        """Undo `_columns_of`."""
        unit_of = self._unit_by_first_column
        return tuple(unit_of[column] for column in columns if column in unit_of)

    def _sum_by_unit(self, units: tuple[int, ...], per_column: Floats) -> Floats:
        """Return one sum for each of `units`, from values in the order of `_columns_of(units)`."""
        widths = [len(self._members[unit]) for unit in units]
        unit_positions = np.repeat(np.arange(len(units)), widths)
        return np.bincount(unit_positions, weights=per_column).astype(float)
