"""What a run asks of a method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from gpusel._plan import Plan, Rule, Screening, Seeds
from gpusel._trial.trials import Trials
from gpusel._types import Ints


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """Its fields have the names of the selector's parameters that they hold."""

    shadows: str = "joint"
    stratify: bool | None = None

    threshold_name: ClassVar = "shadow threshold"
    explains_held_out_rows: ClassVar = False
    takes_row_max: ClassVar = False  # of several outputs, and not their sum
    shadows_every_column: ClassVar = False

    @abstractmethod
    def rule(self, capacities: Ints, seeds: Seeds, screening: Screening | None) -> Rule:
        """The rule for as many columns as there are `capacities`."""

    @abstractmethod
    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        """What it asks of gpusel's own learner."""

    def screening_budget(self) -> float:
        """The chance that the screens may take of selecting any noise."""
        return 0.03

    def automatic(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        """What "auto" means in its own fields, on a table of this shape."""
        return {}

    def needs_real_values(self) -> bool:
        return False

    def adjusted(self, trials: Trials, plan: Plan) -> Trials:
        """The parts that `plan` is to run with."""
        return trials
