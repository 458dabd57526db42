"""Settles by new fits which column to give up, where a wanted size forces a real loss.

A rise in loss tells what one model leans on. New trees may recover much of that from the others.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpusel._stats import standard_error
from gpusel._types import Floats, Ints

# So many rivals meet the folds before this one; only those that lead go on.
_HEATS = ((9, 1), (4, 2), (2, None))
_SURE_LEAD = 1.5  # standard errors: on a small table, the best of many is mostly the luckiest


@dataclass
class Stage:
    """A set of units, with what its folds have shown so far."""

    active: Ints  # the kept units too
    removed: list[int]  # to get here
    scores: list[Any] = field(default_factory=list)
    rises: list[Floats] = field(default_factory=list)  # of every unit; NaN unless it is active
    is_imposed: bool = False  # some of its fits were not of the rule's own choosing


Fit = tuple[Stage, int]  # and its fold


def most_fits(n_folds: int) -> int:
    reached = [len(range(n_folds)[:end]) for _, end in _HEATS]
    return int(np.diff(reached, prepend=0) @ [n_rivals for n_rivals, _ in _HEATS])


class Race:
    """Each rival keeps the last unit that the holder removed, and gives up one of `others`."""

    def __init__(self, holder: Stage, last: int, others: list[int]) -> None:
        self._holder, self._heats = holder, iter(_HEATS)
        with_last = np.union1d(holder.active, last)
        self._rivals = [
            Stage(
                np.setdiff1d(with_last, other),
                [other if unit == last else unit for unit in holder.removed],
            )
            for other in others[: _HEATS[0][0]]
        ]

    def next_fits(self) -> list[Fit]:
        """None are left at the end."""
        for n_rivals, end in self._heats:
            self._rivals = self._leading()[:n_rivals]
            folds = range(len(self._holder.scores))[:end]
            fits = [(rival, fold) for rival in self._rivals for fold in folds[len(rival.scores) :]]
            if fits:
                return fits
        return []

    def winner(self) -> Stage:
        for rival in self._leading():
            leads = self._leads(rival)
            if len(leads) == 1 or leads.mean() > _SURE_LEAD * standard_error(leads):
                return rival
        return self._holder

    def _leading(self) -> list[Stage]:
        """The best first. One that no fold has scored yet keeps its place."""
        means = [each.mean() if len(each) else np.inf for each in map(self._leads, self._rivals)]
        order = np.argsort(-np.array(means), kind="stable")
        return [self._rivals[at] for at in order if means[at] > 0]

    def _leads(self, rival: Stage) -> Floats:
        """On the folds that have a score. A fit that failed is behind by any margin."""
        own, held = np.array(rival.scores, float), np.array(self._holder.scores, float)
        scored = np.isfinite(held[: len(own)])
        return np.where(np.isfinite(own), own - held[: len(own)], -np.inf)[scored]
