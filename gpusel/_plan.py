"""What passes between a rule and its trials: plans, seeds, layouts and outcomes.

A *trial* trains one model, and measures the importance of its columns. Beside the real columns the
model may get *probes*, which are known to be useless. A probe is either a *shadow*, a shuffled copy
of its source column, or a column of uniform random numbers.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from gpusel._types import Floats, Ints

UNIFORM = -1
"""Stands for the source column of a probe that is drawn at random, and so has none."""


@dataclass(frozen=True)
class Plan:
    """The description of one trial. Columns are numbered among the table's usable ones.

    Attributes
    ----------
    index : int
        The trial's position in the run. It also fixes its split, its row sample and all its seeds.
    columns : tuple of int
        The real columns that the model gets.
    probes : tuple of int
        The source column of each probe, or UNIFORM.
    fold : int, optional
        Fixes the split, the row sample and the seeds in place of `index`, so that a rule can
        compare sets of columns on the same folds. Without it, the folds take turns.
    imposed : bool
        Whether the plan is handed to the rule, which might not have made it itself.
    """

    index: int
    columns: tuple[int, ...]
    probes: tuple[int, ...]
    fold: int | None = None
    imposed: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Outcome:
    """What one trial measured.

    Attributes
    ----------
    real, probes : arrays
        The importances of the plan's columns and of its probes, in the plan's order.
    score : float, optional
        The model's score on the held-out rows, if the method asks for one.
    failure : str, optional
        Why a user's model could not be fitted on so few columns.
    """

    real: Floats
    probes: Floats
    score: float | None = None
    failure: str | None = None


class Purpose(IntEnum):
    """The uses of randomness, each with its own stream. Every seeded result rests on the values."""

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
    OUTPUTS = 10


# Raise this with any change to how a seed becomes cuts, layouts, probes, splits or samples, and
# keep the old way in `_migrations`, for the checkpoints that name it.
GENERATOR_VERSION = 2


@dataclass(frozen=True)
class Seeds:
    """The source of a run's randomness, with an independent stream for each trial and purpose.

    Attributes
    ----------
    entropy : int
        The seed of the whole run.
    draws : class, optional
        Takes the place of `Draws`, where a checkpoint calls for that.
    shard : int
        Which part of the rows this process holds, if they are spread over a cluster. All shards
        train one model on one layout, but each draws its own probes and rows.
    """

    entropy: int
    draws: Any = None
    shard: int = 0

    def rng(self, index: int, purpose: Purpose) -> np.random.Generator:
        """Return a new generator at the start of the stream for this trial and purpose."""
        spawn_key = [index, int(purpose)]
        if self.shard and purpose not in (Purpose.LAYOUT, Purpose.MODEL):
            spawn_key.append(self.shard)
        sequence = np.random.SeedSequence(self.entropy, spawn_key=tuple(spawn_key))
        return np.random.default_rng(sequence)

    def integer(self, index: int, purpose: Purpose) -> int:
        """Return a seed from that stream, for a library that takes a signed 32-bit integer."""
        return int(self.rng(index, purpose).integers(2**31 - 1))


def history_row(values: Floats, columns: tuple[int, ...], n_columns: int) -> Floats:
    """Return an array of shape (n_columns,), with `values` at `columns` and NaN elsewhere."""
    row = np.full(n_columns, np.nan)
    row[list(columns)] = values
    return row


@dataclass(frozen=True)
class Layout:
    """Where each column lies in a design matrix. Only position tells a probe from a real column.

    Attributes
    ----------
    real_slots, probe_slots : arrays of int
        The *slots*, or positions in the matrix, of the plan's columns and of its probes.
    sources : array of shape (n_slots,)
        The table column behind each slot, or UNIFORM.
    """

    real_slots: Ints
    probe_slots: Ints
    sources: Ints

    def by_slot(self, per_column: Ints, for_uniform: float) -> Ints:
        """Return a property of the table's columns for each slot, with shape (n_slots,).

        A shadow gets the value of its source column, and a uniform probe gets `for_uniform`.
        """
        return np.where(self.sources == UNIFORM, for_uniform, per_column[self.sources])
