"""What tests say of the columns. Only `decide` turns that into decisions.

Tests speak of *units*: a unit is a block of columns, or a column that is in no block.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpusel._plan import Outcome, Plan
from gpusel._stats import simes
from gpusel._types import Floats, Ints, Mask

SELECTED, TENTATIVE, REJECTED = range(3)
DECISION_NAMES = ("selected", "tentative", "rejected")

# What `found_by` may hold, beside the names of the screens.
MODEL = "model"
KEEP = "keep"
GIVEN = "given"
FORCED = (KEEP, GIVEN)

# What `over_time` may hold.
STEADY = "steady"
UNSTEADY = "unsteady"
FADED = "faded"
REVERSED = "reversed"
WORN_OUT = (FADED, REVERSED)


@dataclass(frozen=True)
class Finding:
    """What one test says of each unit.

    Attributes
    ----------
    name : str
        What `found_by` calls the test.
    p_values : array of shape (n_units,)
        They do not allow for the number of units.
    share : float
        The test's part of the error level. A share of 0 marks a test that states no error rate,
        whose `votes` then stand.
    votes : array of shape (n_units,), optional
        The test's own SELECTED, TENTATIVE or REJECTED. With a share of the level, they only tell
        the tentative units from the rejected ones.
    credited : mask of shape (n_units,), optional
        Units that count as found by this test if they are selected, whichever test passed them.
    is_required : bool
        Whether a unit must pass this test as well as one of the others. Such a test can only take
        selections away, so it needs no share of the level.
    """

    name: str
    p_values: Floats
    share: float = 1
    votes: Ints | None = None
    credited: Mask | None = None
    is_required: bool = False


class Interaction(NamedTuple):
    """Columns that act together, beyond what their parts do.

    Attributes
    ----------
    columns : tuple of int
        Their rising positions in the table.
    strength : float
        The share that they explain of the deviance which the columns' separate effects leave.
    p_value, adjusted_p_value : float
        The second allows for all sets that could have been listed, and is held to the error level.
    is_pure : bool
        Whether most of what the columns tell is lost unless all of them are there.
    """

    columns: tuple[int, ...]
    strength: float
    p_value: float
    adjusted_p_value: float
    is_pure: bool


class Gains(NamedTuple):
    """By how much each tested unit raises the held-out score. NaN where that was not measured."""

    by_fold: Floats  # Folds x units.
    errors: Floats  # Of their means.
    were_cut_short: bool = False  # `max_duration` left some units untested.


class Screened(NamedTuple):
    """What the screens say of each usable column."""

    findings: list[Finding]
    shortlisted: bool = False  # The trials may hold only the columns with some evidence.
    figures: Mapping[str, NDArray[Any]] = {}  # Further columns of `results_`.
    modelled: tuple[int, ...] = ()  # The units whose model the columns were tested against.
    interactions: tuple[Interaction, ...] = ()  # The strongest first, at any error level.
    max_order: int = 1  # The most columns of which every combination was searched.
    gains: Gains | None = None

    @property
    def p_values(self) -> Floats:
        """Each column's p-value from all the screens, if they had the whole error level."""
        shares = np.array([finding.share for finding in self.findings])
        by_screen = np.array([finding.p_values for finding in self.findings])
        return simes(by_screen, shares / shares.sum())


class AfterScreens(NamedTuple):
    """What the screens leave to the trials, for each tested unit."""

    selected: Mask  # The screens alone select it.
    cutoff: float  # Any other is sure of selection with a p-value of this times its test's share.
    listed: Mask  # The trials hold it.
    modelled: tuple[int, ...] = ()  # As in `Screened`.
    gains: Gains | None = None  # Likewise.


class Step(NamedTuple):
    """One size on a path of elimination."""

    n_columns: int
    score: float
    score_se: float  # Of its difference from the score of the best size.
    removed: list[int]  # The units that went to reach it.


class NextUnit(NamedTuple):
    """The one unit that would join the selected set next."""

    unit: int
    gain: float  # In the cross-validated score.


@dataclass(frozen=True)
class Evidence:
    """What a rule's trials have shown of each unit."""

    finding: Finding | None  # None if the trials only measure what other tests have found.
    history: Floats  # Importances, trials x units. NaN once a unit is dropped.
    thresholds: Floats  # Of each trial.
    figures: dict[str, NDArray[Any]]  # The method's own columns of `results_`.
    stop_reason: str
    warnings: list[str] = field(default_factory=list)
    # Further columns of `results_`, given the p-value that the trials had to reach.
    bars: Callable[[float], dict[str, Floats]] = lambda _: {}
    reasons: NDArray[np.str_] | None = None
    lifetimes: Ints | None = None  # In an elimination. They rank the units before importance does.
    path: list[Step] | None = None
    next_addition: NextUnit | None = None  # Only where the path's own step is a larger one.
    requirement: Finding | None = None  # What a unit must pass beside the other findings.


class Rule(Protocol):
    """Turns the outcomes of the trials so far into the next plan, and at last into evidence."""

    def next_plan(self, ahead: int = 0) -> Plan | None:
        """Return the trial that follows from the outcomes so far, or None at the end.

        With `ahead`, it is a guess at a later trial, which holds if nothing is decided before it.
        """

    def observe(self, plan: Plan, outcome: Outcome) -> None:
        """Take in a finished trial."""

    def progress(self) -> tuple[Ints, int]:
        """Return the votes so far, and the most trials that are in sight."""

    def evidence(self) -> Evidence:
        """Return the evidence so far. If a plan is left, `max_duration` has stopped the rule."""
