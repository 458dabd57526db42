"""What a run asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from gpusel._methods.blocks import BlockRule, unit_flexibilities
from gpusel._plan import Plan, Rule, Screening, Seeds
from gpusel._probes.structure import Structure
from gpusel._screens.stages import screen
from gpusel._table.table import Table
from gpusel._table.units import Units
from gpusel._trial.trials import Trials
from gpusel._types import Ints


class Inputs(NamedTuple):
    """What a rule may be made from."""

    table: Table
    structure: Structure
    units: Units
    seeds: Seeds
    screens: bool
    n_splits: Callable[[], int]


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """Its fields have the names of the selector's parameters that they hold."""

    shadows: str = "joint"
    stratify: bool | None = None

    threshold_name: ClassVar = "shadow threshold"
    explains_held_out_rows: ClassVar = False
    takes_row_max: ClassVar = False  # of several outputs, and not their sum
    shadows_every_column: ClassVar = False
    trials_side_by_side: ClassVar = 10  # the most that are worth starting at once
    checkpoint_format: ClassVar = 1  # the oldest that can hold its trials

    @abstractmethod
    def start(self, inputs: Inputs) -> tuple[Rule, Screening | None]:
        """The rule, and what was found before its first trial."""

    @abstractmethod
    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        """What it asks of gpusel's own learner."""

    def automatic(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        """What "auto" means in its own fields, on a table of this shape."""
        return {}

    def needs_real_values(self) -> bool:
        return False

    def trials(self, *parts: Any) -> Trials:
        """What runs its plans."""
        return Trials(*parts)

    def adjusted(self, trials: Trials, plan: Plan) -> Trials:
        """The parts that `plan` is to run with."""
        return trials


class RelevanceMethod(Method):
    """Finds all relevant columns, by screens and then by trials against probes."""

    @abstractmethod
    def rule(self, flexibilities: Ints, seeds: Seeds, screening: Screening | None) -> Rule:
        """The rule for as many columns as there are `flexibilities`."""

    def screening_budget(self) -> float:
        """The chance that the screens may take of selecting any noise."""
        return 0.03

    def start(self, inputs: Inputs) -> tuple[Rule, Screening | None]:
        table, structure, units, seeds, *_ = inputs
        screening = None
        if inputs.screens:
            found = screen(table, structure, seeds).items()
            by_unit = {name: units.reduced(p_values, min) for name, p_values in found}
            screening = Screening.within(self.screening_budget(), by_unit)
        flexibilities = unit_flexibilities(units, structure.flexibilities[table.usable])
        rule = self.rule(flexibilities, seeds, screening)
        return rule if units.are_columns else BlockRule(rule, units), screening
