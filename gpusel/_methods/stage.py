"""One set of units on a path of elimination, and what its cross-validation has shown."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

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
