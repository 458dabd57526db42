"""Splits that go forward in time: each holds out some periods, and trains on the earlier ones."""

from numbers import Integral
from typing import Any

import numpy as np

from gpusel._plan import Purpose, Seeds
from gpusel._target.target import Target
from gpusel._types import Ints, Mask

# This share of the groups that lie on both sides of a split is held out. It is the customary fifth.
_HELD_OUT_SHARE_OF_GROUPS = 0.2


class ForwardSplits:
    """Divides a target's periods, of which there must be several, into blocks in time order.

    A number of folds makes one more block than that, of about equal size, and each block but the
    first is held out in turn. A share holds out the latest periods once. No period is divided, so
    few periods give fewer folds.
    """

    def __init__(self, target: Target, cv: Any, seeds: Seeds) -> None:
        assert target.periods is not None
        self._periods = target.periods.of_row
        self._groups = target.callers_groups
        self._seeds = seeds

        sizes = np.bincount(self._periods)
        later_periods = np.flatnonzero(sizes)[1:]
        # The first block must have something to learn, such as a row of each of two classes.
        earliest_value = target.values[self._periods.argmin()]
        differs = (target.values != earliest_value).any(axis=1)
        can_be_learnt = later_periods > self._periods[differs].min(initial=len(sizes))
        later_periods = later_periods[can_be_learnt] if can_be_learnt.any() else later_periods[-1:]

        shares_before = sizes.cumsum()[later_periods - 1] / len(target)
        wanted_shares = [1 - cv]
        if isinstance(cv, Integral):
            wanted_shares = np.linspace(0, 1, int(cv) + 2)[1:-1].tolist()
        nearest = [np.abs(shares_before - share).argmin() for share in wanted_shares]
        self._borders = [*np.unique(later_periods[nearest]), len(sizes)]

    @property
    def n_splits(self) -> int:
        return len(self._borders) - 1

    def indices(self, index: int) -> tuple[Ints, Ints]:
        """Return the rising numbers of trial `index`'s training rows, and of its held-out rows."""
        fold = index % self.n_splits
        is_train = self._periods < self._borders[fold]
        is_held_out = ~is_train & (self._periods < self._borders[fold + 1])
        if self._groups is not None:
            is_train, is_held_out = self._with_whole_groups(is_train, is_held_out, fold)
        return np.flatnonzero(is_train), np.flatnonzero(is_held_out)

    def _with_whole_groups(self, is_train: Mask, is_held_out: Mask, fold: int) -> tuple[Mask, Mask]:
        """Leave each group that has rows on both sides with those of one side, drawn at random."""
        groups = self._groups
        assert groups is not None
        on_both_sides = np.intersect1d(groups[is_train], groups[is_held_out])
        on_both_sides = self._seeds.rng(fold, Purpose.SPLIT).permutation(on_both_sides)
        n_held_out = int(np.ceil(_HELD_OUT_SHARE_OF_GROUPS * len(on_both_sides)))
        return (
            is_train & ~np.isin(groups, on_both_sides[:n_held_out]),
            is_held_out & ~np.isin(groups, on_both_sides[n_held_out:]),
        )
