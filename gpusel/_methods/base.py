"""What a run asks of a method, and how any rule decides on blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpusel._findings import AfterScreens, Evidence, Rule, Screened
from gpusel._models.training import AUTO_TRAIN_ROWS
from gpusel._plan import UNIFORM, Outcome, Plan, Seeds
from gpusel._probes.structure import Structure
from gpusel._screens.stages import screen
from gpusel._stats import ErrorLevel
from gpusel._table.binned import BinnedTable
from gpusel._table.units import Units
from gpusel._target.target import Target
from gpusel._trial.trials import MapTrials, Trials
from gpusel._types import Floats, Ints, Mask

_SHORTLIST_ROWS = 2**16  # in a trial: the screens decide, and the trials only rank
_APART = 2  # flexibilities that are not compared


class Inputs(NamedTuple):
    """What a rule may be made from."""

    table: BinnedTable
    target: Target
    structure: Structure
    units: Units
    seeds: Seeds
    n_splits: Callable[[], int]
    screened: AfterScreens | None
    shortlist: bool | str
    time_ordered: bool
    map_trials: MapTrials
    relevant: Mask | None  # the columns that an earlier run found


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """Its fields have the names of the selector's parameters that they hold."""

    shadows: str = "joint"
    stratify: bool | None = None
    rough_fix: bool | None = None  # None where the method has none

    explains_held_out_rows: ClassVar = False
    takes_row_max: ClassVar = False  # of several outputs, and not their sum
    shadows_every_column: ClassVar = False
    trials_side_by_side: ClassVar = 10  # the most that are worth starting at once
    checkpoint_format: ClassVar = 1  # the oldest that can hold its trials
    accepts_imposed_plans: ClassVar = True  # its rule can observe plans that it would not make
    trials_share: ClassVar = 0.0  # of the error level, after screens. They get the rest
    tests_need_numbers: ClassVar = False
    fixed: ClassVar[dict[str, Any]] = {}  # fields of the run that the user's settings do not change

    @abstractmethod
    def start(self, inputs: Inputs) -> Rule: ...

    @abstractmethod
    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        """What it asks of gpusel's own learner."""

    def automatic(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        """What "auto" means in its own fields, on a table of this shape."""
        return {}

    def trial_limit(self) -> int | None:
        """The most trials that the user allows, if that is a fixed number."""
        return None

    def adjusted_figures(self, adjusted_p_values: Floats) -> dict[str, Floats]:
        """Columns of `results_` that hold adjusted p-values under the method's own names."""
        return {}

    def error_level(self) -> ErrorLevel | None:
        """What p-values are held to. Without one, the rule's votes stand, and no screens run."""
        return None

    def train_rows(self) -> int:
        """The most in a trial of gpusel's own learner."""
        return AUTO_TRAIN_ROWS

    def given_columns(self) -> Any:
        return None

    def screen(self, inputs: Inputs) -> Screened:
        return screen(inputs.table, inputs.target, inputs.structure, inputs.seeds, inputs.shortlist)

    def rows_after_screens(self, screened: Screened, selected: Mask) -> int | None:
        """For a trial of gpusel's own learner, if fewer than usual will do."""
        return _SHORTLIST_ROWS if screened.shortlisted else None

    def n_columns_in_trials(self, units: Units, screened: AfterScreens | None) -> int:
        return int(units.take_part.sum() - (0 if screened is None else (~screened.listed).sum()))

    def needs_real_values(self) -> bool:
        return False

    def trials(self, **parts: Any) -> Trials:
        """What runs its plans."""
        return Trials(**parts)

    def adjusted(self, trials: Trials, plan: Plan) -> Trials:
        """The parts that `plan` is to run with."""
        return trials


class RelevanceMethod(Method):
    """Finds all relevant columns, by trials against probes."""

    @abstractmethod
    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        """The rule for as many columns as there are `flexibilities`."""

    def start(self, inputs: Inputs) -> Rule:
        units = inputs.units
        flexibilities = unit_flexibilities(units, inputs.structure.flexibilities[units.usable])
        rule = self.rule(flexibilities, inputs.seeds, inputs.screened)
        return rule if units.are_columns else BlockRule(rule, units)


def unit_flexibilities(units: Units, per_usable: Ints) -> Ints:
    """A wider block fits more noise, so each width is a kind of its own, with its own shadows."""
    if units.are_columns:
        return per_usable
    kinds = [
        (max(flexibility, 0) if len(members) > 1 else flexibility, len(members))
        for flexibility, members in zip(units.reduced(per_usable, max), units.members, strict=False)
    ]
    numbers, (below, was_width), number = {}, (0, 1), 0
    for flexibility, width in sorted(kind for kind in set(kinds) if kind > (0, 1)):
        number += max(flexibility - below, _APART * (width > 1 or was_width > 1))
        numbers[flexibility, width], below, was_width = number, flexibility, width
    return np.array([numbers.get(kind, kind[0]) for kind in kinds], int)


class BlockRule:
    """A block's importance is the sum of its columns', and so is that of its shadow."""

    def __init__(self, rule: Rule, units: Units) -> None:
        self._rule, self._members = rule, dict(enumerate(units.members)) | {UNIFORM: [UNIFORM]}
        self._led_by = {members[0]: unit for unit, members in self._members.items()}
        self._kept = tuple(range(units.n_tested, len(units)))
        self._kept_history: list[Floats] = []

    def next_plan(self, ahead: int = 0) -> Plan | None:
        plan = self._rule.next_plan(ahead)
        return plan and Plan(
            plan.index, self._columns(plan.columns + self._kept), self._columns(plan.probes)
        )

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        tested = tuple(unit for unit in self._units(plan.columns) if unit not in self._kept)
        own = Plan(plan.index, tested, self._units(plan.probes))
        real = self._sums(own.columns + self._kept, outcome.real)
        of_tested, kept = np.split(real, [len(own.columns)])
        self._kept_history.append(kept)
        self._rule.observe(own, Outcome(of_tested, self._sums(own.probes, outcome.probes)))

    def progress(self) -> tuple[Ints, int]:
        return self._rule.progress()

    def evidence(self) -> Evidence:
        evidence = self._rule.evidence()
        kept = np.reshape(self._kept_history, (len(evidence.history), len(self._kept)))
        return replace(evidence, history=np.hstack([evidence.history, kept]))

    def _columns(self, units: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(chain.from_iterable(self._members[unit] for unit in units))

    def _units(self, columns: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(self._led_by[column] for column in columns if column in self._led_by)

    def _sums(self, units: tuple[int, ...], per_column: Floats) -> Floats:
        widths = [len(self._members[unit]) for unit in units]
        return np.bincount(np.repeat(np.arange(len(units)), widths), per_column).astype(float)
