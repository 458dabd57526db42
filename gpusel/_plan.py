"""What passes between a rule and its trials: plans, outcomes and the evidence."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpusel._types import Floats, Ints, Mask

UNIFORM = -1
"""The source of a probe that is drawn, not shuffled from a column."""

SELECTED, TENTATIVE, REJECTED = range(3)
DECISION_NAMES = ("selected", "tentative", "rejected")
MODEL, KEEP, GIVEN = "model", "keep", "given"  # in `found_by`, beside the screens' names
FORCED = KEEP, GIVEN


@dataclass(frozen=True)
class Plan:
    """One trial. Its index also fixes its split, its row sample and all its seeds.

    Columns are numbered among the table's usable ones.
    """

    index: int
    columns: tuple[int, ...]
    probes: tuple[int, ...]  # each probe's source column, or UNIFORM
    fold: int | None = None  # if the rule names one, it takes the index's place in all that


@dataclass(frozen=True)
class Outcome:
    """The importances of a plan's columns and of its probes, in the plan's order."""

    real: Floats
    probes: Floats
    score: float | None = None  # on the held-out rows, where the method asks for one
    failure: str | None = None  # why a user's model could not be fitted on so few columns


class Step(NamedTuple):
    """One size on a path of elimination."""

    n_columns: int
    score: float
    score_se: float  # of its difference from the best size's
    removed: list[int]  # the units that went to reach it


@dataclass(frozen=True)
class Evidence:
    """What the trials say of each unit: a column, or a block."""

    votes: Ints  # the rule's own. Beside `p_values`, they only tell tentative from rejected
    history: Floats  # trials x units, NaN once dropped
    thresholds: Floats
    figures: dict[str, NDArray[Any]]  # `p_value` and the method's other columns of `results_`
    stop_reason: str
    warnings: list[str] = field(default_factory=list)
    p_values: Floats | None = None  # true ones, where the method states a rate
    # The figures that come last, given the p-value that the trials had to reach.
    levels: Callable[[float], dict[str, Floats]] = lambda _: {}
    reasons: NDArray[np.str_] | None = None
    lifetimes: Ints | None = None  # in an elimination; they rank the units before importance does
    path: list[Step] | None = None


class Screened(NamedTuple):
    """What the screens say of each usable column."""

    p_values: dict[str, Floats]  # by screen, each allowing for the others
    shortlisted: bool = False  # the trials may hold only the columns with some evidence
    figures: Mapping[str, NDArray[Any]] = {}  # further columns of `results_`
    modelled: tuple[int, ...] = ()  # the units whose model the columns were tested against


class AfterScreens(NamedTuple):
    """What the screens leave to the trials, for each tested unit."""

    needed: Floats  # the p-value that would select it; 1 if it needs none
    listed: Mask  # whether the trials hold it
    found: Screened = Screened({})


class Rule(Protocol):
    def next_plan(self, ahead: int = 0) -> Plan | None:
        """The trial that follows from the outcomes so far, or None at the end.

        With `ahead`, a guess at a later trial, which holds if nothing is decided before it.
        """

    def observe(self, plan: Plan, outcome: Outcome) -> None: ...

    def progress(self) -> tuple[Ints, int]:
        """The decisions so far, and the most trials that are in sight."""

    def evidence(self) -> Evidence:
        """So far; a rule that still has a plan was stopped by `max_duration`."""


class Purpose(IntEnum):
    """Each use of randomness has its own stream. The numbers are part of every seeded result."""

    LAYOUT = 0
    PROBES = 1
    SPLIT = 2
    EXPLAIN_ROWS = 3
    MODEL = 4
    PERMUTATION = 5
    TRAIN_ROWS = 6
    SHADOW_SOURCES = 7
    REPEAT = 8
    SCREENS = 9


# Raise this with any change to how a seed becomes cuts, layouts, probes, splits or samples, and
# keep the old way for the checkpoints that name it.
GENERATOR_VERSION = 2


@dataclass(frozen=True)
class Seeds:
    entropy: int
    generator: int = GENERATOR_VERSION
    shard: int = 0  # shards train one model on one layout, but draw their own probes and rows

    def rng(self, index: int, purpose: Purpose) -> np.random.Generator:
        own = self.shard and purpose not in (Purpose.LAYOUT, Purpose.MODEL)
        key = (index, int(purpose), self.shard) if own else (index, int(purpose))
        return np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=key))

    def integer(self, index: int, purpose: Purpose) -> int:
        return int(self.rng(index, purpose).integers(2**31 - 1))


def spread(values: Floats, columns: tuple[int, ...], n_columns: int) -> Floats:
    """One row of a history: `values` at `columns`, NaN elsewhere."""
    row = np.full(n_columns, np.nan)
    row[list(columns)] = values
    return row


@dataclass(frozen=True)
class Layout:
    """Where each column lies in a design matrix. Only position tells a probe from a feature."""

    real_slots: Ints
    probe_slots: Ints
    sources: Ints  # the table column behind each slot, or UNIFORM

    def by_slot(self, per_column: Ints, for_uniform: float) -> Ints:
        """A property of the table's columns, passed on to their shadows."""
        return np.where(self.sources == UNIFORM, for_uniform, per_column[self.sources])
