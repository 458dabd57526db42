"""Settles by new fits which unit to give up, where a wanted size forces a real loss.

A rise in loss tells what one model leans on, but new trees may recover much of that from the other
columns. So the set that the rises chose, the *incumbent*, is compared with *rival* sets of its
size. This is successive halving: the rivals are scored fold by fold, and only the best go on.
"""

from typing import NamedTuple

import numpy as np

from gpusel._methods.stage import Fit, Stage
from gpusel._stats import standard_error
from gpusel._types import Floats


class _Heat(NamedTuple):
    """A part of a race, in which up to `n_rivals` are scored until they have met `n_folds`."""

    n_rivals: int
    n_folds: int | None  # None stands for all folds.

    def folds(self, n_available: int) -> range:
        return range(n_available)[: self.n_folds]


# Nine rivals are scored on the first fold. The best four that lead the incumbent go on to the
# second fold, and the best two to all others. It is a budget of time: 19 fits with 5 folds.
_HEATS = (
    _Heat(n_rivals=9, n_folds=1),
    _Heat(n_rivals=4, n_folds=2),
    _Heat(n_rivals=2, n_folds=None),
)

# A rival wins only with a lead of this many standard errors, since on a small table the best of
# many is mostly the luckiest. It is a judgement. `benchmarks.minimal` measures the result.
_WINNING_STANDARD_ERRORS = 1.5


def max_fits_per_race(n_folds: int) -> int:
    """Return the most fits that one race can take."""
    n_fits = 0
    n_folds_before = 0
    for heat in _HEATS:
        n_folds_after = len(heat.folds(n_folds))
        n_fits += heat.n_rivals * (n_folds_after - n_folds_before)
        n_folds_before = n_folds_after
    return n_fits


class Race:
    """Compares the `incumbent` with rivals that differ from it by one exchange.

    Each rival takes back `last_removed`, and gives up one of the `alternatives` instead. Those are
    units of the incumbent, with the cheapest first.
    """

    def __init__(self, incumbent: Stage, last_removed: int, alternatives: list[int]) -> None:
        self._incumbent = incumbent
        self._remaining_heats = iter(_HEATS)
        self._rivals: list[Stage] = []

        with_last_removed = np.union1d(incumbent.active, last_removed)
        for alternative in alternatives[: _HEATS[0].n_rivals]:
            active = np.setdiff1d(with_last_removed, alternative)
            removed = [alternative if unit == last_removed else unit for unit in incumbent.removed]
            self._rivals.append(Stage(active, removed))

    def next_fits(self) -> list[Fit]:
        """Start the next heat that needs any fits, and return those. The list is empty at the end.

        The incumbent must have all its scores, and the rivals those of the earlier heats.
        """
        for heat in self._remaining_heats:
            self._rivals = self._leading_rivals()[: heat.n_rivals]
            folds = heat.folds(len(self._incumbent.scores))
            fits = [
                Fit(rival, fold) for rival in self._rivals for fold in folds[len(rival.scores) :]
            ]
            if fits:
                return fits
        return []

    def winner(self) -> Stage:
        """Return the best rival whose lead is clear, or else the incumbent.

        A single fold gives no standard error, so there any lead wins.
        """
        for rival in self._leading_rivals():
            leads = self._leads(rival)
            if len(leads) == 1 or leads.mean() > _WINNING_STANDARD_ERRORS * standard_error(leads):
                return rival
        return self._incumbent

    def _leading_rivals(self) -> list[Stage]:
        """Return the rivals that lead the incumbent on average, with the best first.

        Rivals that no fold has scored yet all stay, in their present order.
        """
        mean_leads = np.full(len(self._rivals), np.inf)
        for position, rival in enumerate(self._rivals):
            leads = self._leads(rival)
            if len(leads):
                mean_leads[position] = leads.mean()
        best_first = np.argsort(-mean_leads, kind="stable")
        return [self._rivals[position] for position in best_first if mean_leads[position] > 0]

    def _leads(self, rival: Stage) -> Floats:
        """Return the rival's scores less the incumbent's, on the folds where the latter has one.

        A rival's fit that failed is infinitely far behind.
        """
        rival_scores = np.array(rival.scores, float)
        incumbent_scores = np.array(self._incumbent.scores[: len(rival_scores)], float)
        leads = np.where(np.isfinite(rival_scores), rival_scores - incumbent_scores, -np.inf)
        return leads[np.isfinite(incumbent_scores)]
