"""What passes between a rule and its trials: plans, outcomes and the verdict."""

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
MODEL, KEEP = "model", "keep"  # in `found_by`; the other words are the screens' names


@dataclass(frozen=True)
class Plan:
    """One trial. Its index also fixes its split, its row sample and all its seeds.

    Columns are numbered among the table's usable ones.
    """

    index: int
    columns: tuple[int, ...]
    probes: tuple[int, ...]  # each probe's source column, or UNIFORM


@dataclass(frozen=True)
class Outcome:
    """The importances of a plan's columns and of its probes, in the plan's order."""

    real: Floats
    probes: Floats
    score: float | None = None  # on the held-out rows, where the method asks for one


class Step(NamedTuple):
    """One size on a path of elimination."""

    n_columns: int
    score: float
    score_se: float  # of its difference from the best size's
    removed: list[int]  # the units that went to reach it


@dataclass(frozen=True)
class Verdict:
    """By unit: a column, or a block."""

    decisions: Ints
    history: Floats  # trials x columns, NaN once dropped
    thresholds: Floats
    figures: dict[str, NDArray[Any]]  # `p_value` and the method's other columns of `results_`
    stop_reason: str
    warnings: list[str] = field(default_factory=list)
    settled: Ints | None = None  # the decisions if the tentative columns had to be settled now
    screening: "Screening | None" = None  # the decisions above are the model's own
    reasons: NDArray[np.str_] | None = None
    lifetimes: Ints | None = None  # ranks the columns before their importance does
    path: list[Step] | None = None
    levels: dict[str, Floats] = field(default_factory=dict)  # more figures, which come last


@dataclass(frozen=True)
class Screening:
    """What the screens found before the first trial."""

    p_values: Floats  # allowing for all columns and all screens
    found_by: NDArray[np.str_]  # the first screen that selected the column, or ""

    @classmethod
    def within(cls, budget: float, by_screen: dict[str, Floats]) -> "Screening":
        p_values = np.array(list(by_screen.values()))
        passed = p_values <= budget
        first = np.array(list(by_screen))[passed.argmax(axis=0)]
        return cls(p_values.min(axis=0), np.where(passed.any(axis=0), first, ""))

    @property
    def found(self) -> Mask:
        return self.found_by != ""


class Rule(Protocol):
    def next_plan(self, ahead: int = 0) -> Plan | None:
        """The trial that follows from the outcomes so far, or None at the end.

        With `ahead`, a guess at a later trial, which holds if nothing is decided before it.
        """

    def observe(self, plan: Plan, outcome: Outcome) -> None: ...

    def progress(self) -> tuple[Ints, int]:
        """The decisions so far, and the most trials that are in sight."""

    def verdict(self) -> Verdict:
        """The result so far; a rule that still has a plan was stopped by `max_duration`."""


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
