"""One set of units on a path of elimination, and what its cross-validation has shown."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpusel._findings import NextUnit
from gpusel._plan import Outcome
from gpusel._types import Floats, Ints


@dataclass
class Stage:
    """A set of units, with the results of the folds that it has been fitted on so far.

    Attributes
    ----------
    active : array of int
        The units in the set, in ascending order, and with the kept ones.
    removed : list of int
        The units that left the previous stage to give this one.
    scores : list of float
        The held-out score of each fold. It is not finite for a fold that could not be scored.
    rises : list of arrays of shape (n_units,)
        For each fold, how far the held-out loss rises without each unit. NaN unless it is active.
    """

    active: Ints
    removed: list[int]
    scores: list[Any] = field(default_factory=list)
    rises: list[Floats] = field(default_factory=list)

    def impose(self, units: Ints) -> None:
        """Become the set that an imposed plan holds, which may lack other units than `removed`."""
        previous_units = np.union1d(self.active, self.removed).astype(int)
        self.active = np.unique(units)
        still_removed = [unit for unit in self.removed if unit not in self.active]
        newly_removed = np.setdiff1d(previous_units, [*self.active, *still_removed])
        self.removed = still_removed + newly_removed.tolist()


class OneMore:
    """The chosen set with one more unit. Its score is only reported, and changes no choice."""

    def __init__(self, chosen: Stage, unit: int) -> None:
        self.stage = Stage(np.union1d(chosen.active, [unit]), removed=[])
        self._unit = unit
        self._scores_without = chosen.scores

    @property
    def n_pending(self) -> int:
        """The number of folds that it has yet to meet."""
        return len(self._scores_without) - len(self.stage.scores)

    def observe(self, outcome: Outcome) -> None:
        self.stage.scores.append(np.nan if outcome.score is None else outcome.score)

    def addition(self) -> NextUnit | None:
        """Return the unit's mean gain, or None unless each fold that scored the set has told it."""
        if self.n_pending:
            return None
        without = np.array(self._scores_without)
        gains = (np.array(self.stage.scores) - without)[np.isfinite(without)]
        return NextUnit(self._unit, float(gains.mean())) if np.isfinite(gains).all() else None
