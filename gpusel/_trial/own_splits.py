"""The splits that gpusel draws itself, where `cv` is a number of folds or a held-out share."""

import math
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._plan import Purpose, Seeds
from gpusel._probes.draws import Draws, draws_for
from gpusel._target.target import Target
from gpusel._types import Array

# Where `cv` is a share, so many draws of it count as one pass. It is the customary number of
# folds, and scikit-learn's default.
_SPLITS_PER_PASS_OF_A_SHARE = 5

# In time order, a held-out share is made of so many evenly spaced stretches of rows. It is a
# judgement: more stretches cover more periods, but put more held-out rows beside training rows.
_HELD_OUT_STRETCHES = 4


class OwnSplits:
    """Draws each trial's split on the device.

    A split never divides a *unit*, which is a group or, without groups, a row. Every class keeps
    a unit among the training rows.
    """

    def __init__(
        self,
        target: Target,
        cv: Any,
        *,
        stratify: bool,
        time_ordered: bool,
        seeds: Seeds,
        backend: Backend,
    ) -> None:
        self._target = target
        self._n_folds = int(cv) if isinstance(cv, Integral) else None
        self._share = cv  # It counts only where there are no folds.
        self._stratify = stratify
        self._holds_out_stretches = time_ordered and target.callers_groups is None
        # Groups that were only found give way to the order of time, which the caller has named.
        self._unit_of_row = None if self._holds_out_stretches else target.groups
        self._seeds = seeds
        self._backend = backend

        if self._n_folds is not None and self._n_folds > len(self._unit_strata):
            units = "rows" if self._unit_of_row is None else "groups"
            raise ValueError(f"cv={cv} folds need as many {units}, not {len(self._unit_strata)}")

    @property
    def n_splits(self) -> int:
        return self._n_folds or _SPLITS_PER_PASS_OF_A_SHARE

    def indices(self, index: int) -> tuple[Array, Array]:
        """Return the rising numbers of trial `index`'s training rows, and of its held-out rows."""
        xp = self._backend.xp
        if self._holds_out_stretches:
            is_held_out = self._held_out_stretches(index)
        elif self._unit_of_row is None:
            is_held_out = self._held_out_units(index)
        else:
            is_held_out = self._held_out_units(index)[self._groups]
        return xp.flatnonzero(~is_held_out), xp.flatnonzero(is_held_out)

    def _held_out_stretches(self, index: int) -> Array:
        """Return a mask of whole stretches of time, whose borders move from pass to pass."""
        n_rows = len(self._target)
        shift = int(self._draws(index).rng.integers(n_rows))
        positions = (self._backend.xp.arange(n_rows) + shift) % n_rows
        if self._n_folds:
            is_held_out = positions * self._n_folds // n_rows == index % self._n_folds
        else:
            is_held_out = positions * _HELD_OUT_STRETCHES % n_rows < self._share * n_rows

        # A class that would be held out whole stays among the training rows.
        return is_held_out & ~self._wholly_held_out(is_held_out)[self._unit_strata]

    def _held_out_units(self, index: int) -> Array:
        """Return a mask of the held-out units.

        The shuffled units are dealt out like cards, class after class, so that every class has
        its share held out.
        """
        xp = self._backend.xp
        strata = self._unit_strata
        n_units = len(strata)
        draws = self._draws(index)
        deck = draws.permutation(n_units)
        if self._stratify:
            deck = deck[xp.argsort(strata[deck], kind="stable")]

        is_held_out = xp.zeros(n_units, bool)
        if self._n_folds:
            is_held_out[deck[index % self._n_folds :: self._n_folds]] = True
        else:  # Systematic sampling: evenly spaced positions, from a random start.
            n_held_out = min(math.ceil(self._share * n_units), n_units - 1)
            positions = (xp.arange(n_held_out) + draws.rng.random()) * n_units / n_held_out
            is_held_out[deck[positions.astype(np.int64)]] = True

        # A class that would be held out whole gives one unit back to training.
        for stratum in np.flatnonzero(to_host(self._wholly_held_out(is_held_out))).tolist():
            is_held_out[xp.flatnonzero(strata == stratum)[:1]] = False
        # If that leaves nothing to score, one unit is held out all the same.
        if not is_held_out.any():
            is_held_out[deck[index % n_units :][:1]] = True
        return is_held_out

    def _wholly_held_out(self, is_held_out: Array) -> Array:
        """Return a mask of the strata that have units, but none to train on."""
        is_untrained = self._backend.xp.zeros(self._n_strata, bool)
        is_untrained[self._unit_strata[is_held_out]] = True
        is_untrained[self._unit_strata[~is_held_out]] = False
        return is_untrained

    def _draws(self, index: int) -> Draws:
        """Return trial `index`'s random draws. The folds of one pass share theirs."""
        pass_number = index // (self._n_folds or 1)
        return draws_for(self._backend, self._seeds, pass_number, Purpose.SPLIT)

    @cached_property
    def _unit_strata(self) -> Array:
        """The rarest class in each unit, with the classes numbered from the rarest up."""
        strata = self._target.strata
        groups = self._unit_of_row
        rarity_ranks = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
        if groups is None:
            return self._backend.asarray(rarity_ranks[strata], np.uint16)

        rarest = np.full(groups.max() + 1, len(rarity_ranks))
        np.minimum.at(rarest, groups, rarity_ranks[strata])
        return self._backend.asarray(rarest, np.uint16)

    @cached_property
    def _n_strata(self) -> int:
        return int(self._target.strata.max()) + 1

    @cached_property
    def _groups(self) -> Array:
        return self._backend.asarray(self._unit_of_row, np.int32)
