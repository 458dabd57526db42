"""What passes between a rule and its trials: plans, seeds, layouts and outcomes."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from gpusel._types import Floats, Ints

UNIFORM = -1
"""The source of a probe that is drawn, not shuffled from a column."""


@dataclass(frozen=True)
class Plan:
    """One trial. Its index also fixes its split, its row sample and all its seeds.

    Columns are numbered among the table's usable ones. A rule that compares sets of columns on
    the same folds may name the `fold`, which then takes the index's place in all that; without one,
    the folds take turns. An `imposed` plan is one that the rule is handed, and need not be one that
    it would have made.
    """

    index: int
    columns: tuple[int, ...]
    probes: tuple[int, ...]  # each probe's source column, or UNIFORM
    fold: int | None = None
    imposed: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Outcome:
    """The importances of a plan's columns and of its probes, in the plan's order."""

    real: Floats
    probes: Floats
    score: float | None = None  # on the held-out rows, where the method asks for one
    failure: str | None = None  # why a user's model could not be fitted on so few columns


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
# keep the old way in `_migrations`, for the checkpoints that name it.
GENERATOR_VERSION = 2


@dataclass(frozen=True)
class Seeds:
    entropy: int
    draws: Any = None  # A class to use in place of `Draws`, where a checkpoint calls for one.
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
