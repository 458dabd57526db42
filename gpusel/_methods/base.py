"""The interface between a run and a selection method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from gpusel._findings import AfterScreens, Rule, Screened
from gpusel._methods.blocks import BlockRule, unit_flexibilities
from gpusel._methods.partners import Partners
from gpusel._models.own_learner import AUTO_TRAIN_ROWS
from gpusel._plan import Plan, Seeds
from gpusel._probes.structure import Structure
from gpusel._screens.interactions.search import SearchOptions
from gpusel._screens.stages import screen
from gpusel._screens.state import Elsewhere
from gpusel._stats import ErrorLevel
from gpusel._table.binned import BinnedTable
from gpusel._table.units import Units
from gpusel._target.target import Target
from gpusel._trial.trials import MapTrials, Trials
from gpusel._types import Floats, Ints, Mask

# The most rows in a trial of a shortlist, where the screens decide and the trials mostly rank. It
# is a budget of time, and docs/methods/speed.md has what the shortlist costs.
_MAX_SHORTLIST_TRAIN_ROWS = 2**16


class Inputs(NamedTuple):
    """Everything that a method may use to run its screens and to make its rule."""

    table: BinnedTable
    target: Target
    structure: Structure
    units: Units
    seeds: Seeds
    n_splits: Callable[[], int]  # Returns the number of folds.
    screened: AfterScreens | None  # None until the screens have run, and if none run.
    shortlist: bool | str
    time_ordered: bool
    has_users_model: bool
    map_trials: MapTrials
    search: SearchOptions
    relevant: Mask | None  # The columns that an earlier run found relevant.
    partners: Partners  # The sets that an earlier run found to act together.
    has_worn_out_columns: bool = False  # Whether any has faded or reversed over the periods.
    is_shown: bool = False  # Whether a user will read the result, and not only its decisions.


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """The settings of a selection method, and its answers to what a run needs to know.

    Each field has the name of the selector's parameter that it holds. A subclass must supply
    `start` and `boosting`, and overrides the rest where it differs from the usual.
    """

    shadows: str = "joint"
    stratify: bool | None = None
    rough_fix: bool | None = None  # None if the method has no rough fix.

    # Whether importances are measured on held-out rows, so that every trial needs a split.
    explains_held_out_rows: ClassVar = False
    # Whether its screens add up over blocks of rows. If not, they need their rows in one process.
    screens_add_up: ClassVar = True
    # Whether a row's SHAP values for several outputs count by their largest, and not by their sum.
    takes_row_max: ClassVar = False
    # Whether a trial holds a shadow of each of its columns, which doubles its width.
    shadows_every_column: ClassVar = False
    # The most trials that are worth starting at once. It changes no answer.
    trials_side_by_side: ClassVar = 10
    # The lowest version of the checkpoint format that can hold the method's trials.
    checkpoint_format: ClassVar = 1
    # Whether its rule can observe plans that it would not have made.
    accepts_imposed_plans: ClassVar = True
    # The trials' share of the error level, where screens run. The screens get the rest.
    trials_share: ClassVar = 0.0
    # Whether its tests do arithmetic on the columns, which must then be numbers.
    tests_need_numbers: ClassVar = False
    # Whether a user's model gets several numeric targets on one scale, so that they count alike.
    balances_targets: ClassVar = True
    # Whether its trials' scores count, so that a user's model must get its categories as such.
    scores_the_model: ClassVar = False
    # Whether it chooses columns for a model of the future. Its folds then go forward through any
    # periods, and it leaves out the columns that no longer work.
    looks_ahead: ClassVar = False
    # Whether its scores must be the very ones that the user's own cross-validation would give.
    is_faithful: ClassVar = False
    # Settings of the run that the method fixes, whatever the user asks for.
    fixed: ClassVar[dict[str, Any]] = {}

    @abstractmethod
    def start(self, inputs: Inputs) -> Rule:
        """Return a new rule, which has seen no trial yet."""

    @abstractmethod
    def boosting(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        """Return the settings of gpusel's own learner, for a table of this shape."""

    def automatic(self, n_rows: int, n_columns: int) -> dict[str, Any]:
        """Return what "auto" means in the method's own fields, for a table of this shape."""
        return {}

    def options_against_screens(self) -> dict[str, Any]:
        """Return the options that the user has set, of a rule that decides without screens."""
        return {}

    def trial_limit(self) -> int | None:
        """Return the most trials that the user allows, if that is a fixed number."""
        return None

    def adjusted_figures(self, adjusted_p_values: Floats) -> dict[str, Floats]:
        """Return columns of `results_` that hold the adjusted p-values under the method's names."""
        return {}

    def error_level(self) -> ErrorLevel | None:
        """Return the level for the p-values. With None, no screens run, and the votes stand."""
        return None

    def train_rows(self) -> int:
        """Return the most rows that gpusel's own learner trains on in a trial, by default."""
        return AUTO_TRAIN_ROWS

    def given_columns(self) -> Any:
        """Return the names of the columns that the tests are conditional on, or None."""
        return None

    def screen(self, inputs: Inputs, elsewhere: Elsewhere | None = None) -> Screened:
        """Run the tests that come before the trials, also on any rows that are held `elsewhere`."""
        return screen(
            inputs.table,
            inputs.target,
            inputs.structure,
            inputs.seeds,
            inputs.search,
            inputs.shortlist,
            elsewhere,
        )

    def train_rows_after_screens(self, screened: Screened, selected: Mask) -> int | None:
        """Return a lower limit than `train_rows` if the screens make that enough, or else None.

        `selected` marks the units that the screens alone select.
        """
        return _MAX_SHORTLIST_TRAIN_ROWS if screened.shortlisted else None

    def n_columns_in_trials(self, units: Units, screened: AfterScreens | None) -> int:
        """Return about how many real columns the widest trial holds."""
        n_unlisted = 0 if screened is None else (~screened.listed).sum()
        return int(units.in_a_unit.sum() - n_unlisted)

    def needs_real_values(self) -> bool:
        """Return whether the model must get the table's values, and not its byte codes."""
        return False

    def trials(self, **parts: Any) -> Trials:
        """Return the object that runs the method's plans. `parts` are the fields of `Trials`."""
        return Trials(**parts)

    def trials_for_plan(self, trials: Trials, plan: Plan) -> Trials:
        """Return `trials` with any changes that this one plan needs, such as another learner."""
        return trials


class RelevanceMethod(Method):
    """A method that finds all relevant columns, by comparing their importances with probes'."""

    @abstractmethod
    def rule(self, flexibilities: Ints, seeds: Seeds, screened: AfterScreens | None) -> Rule:
        """Return a rule for as many columns as there are `flexibilities`.

        A column's flexibility tells how well it can fit noise, as `Structure` describes. The rule
        needs to know nothing of blocks or kept columns: each tested unit is one column to it.
        """

    def start(self, inputs: Inputs) -> Rule:
        units = inputs.units
        flexibilities = unit_flexibilities(units, inputs.structure.flexibilities[units.usable])
        rule = self.rule(flexibilities, inputs.seeds, inputs.screened)
        return rule if units.are_columns else BlockRule(rule, units)
