"""Which rows a trial trains on, and which it explains."""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpusel._plan import Purpose, Seeds
from gpusel._table.rows import CLASSIFICATION, Rows
from gpusel._types import Floats, Ints, Mask

_RARE_CLASS_SHARE = 0.5  # of a row sample, kept for classes that would otherwise get too few
_HELD_OUT_RUNS = 4


@dataclass(frozen=True)
class RowSet:
    """Rows of the table, in their order there, with the weights they stand for."""

    indices: Ints | None  # None is all rows
    weights: Floats | None

    def take(self, values: Any) -> Any:
        return values if self.indices is None else values[self.indices]


class Splitter:
    """Gives trial `index` the same rows whenever it is asked, and in any order."""

    def __init__(
        self, rows: Rows, cv: Any, stratify: bool | None, time_ordered: bool, seeds: Seeds
    ) -> None:
        if stratify and rows.task != CLASSIFICATION:
            raise ValueError("stratify=True needs a target of classes")
        self._rows, self._seeds, self._stratify = rows, seeds, stratify is not False
        self._in_runs = time_ordered and rows.groups is None
        self._cv: Any = list(cv) if isinstance(cv, Iterable) else cv
        self._cursor: tuple[int, Iterator[tuple[Ints, Ints]]] | None = None
        if isinstance(cv, Integral) and int(cv) > len(self._unit_strata):
            units = "rows" if rows.groups is None else "groups"
            raise ValueError(f"cv={cv} folds need as many {units}, not {len(self._unit_strata)}")

    def split(self, index: int) -> tuple[RowSet, RowSet | None]:
        """The training rows, and the held-out rows if there are any."""
        if self._cv is None:
            return self._row_set(None), None
        train: Ints
        test: Ints
        if isinstance(self._cv, Real):
            held_out = self._held_out_runs(index) if self._in_runs else self._own_held_out(index)
            train, test = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        else:
            train, test = self._callers_split(index)
        if not len(train) or not len(test):
            raise ValueError(
                f"cv leaves trial {index} with {len(train)} rows to train on and {len(test)} held "
                "out: there are too few rows or groups for it."
            )
        return self._row_set(train), self._row_set(test)

    def sample(self, rows: RowSet, most: int | None, rng: np.random.Generator) -> RowSet:
        """At most `most` of `rows`. Rare classes are over-sampled, and weighted back."""
        if most is None or most >= len(self._rows if rows.indices is None else rows.indices):
            return rows
        members = self._members if rows.indices is None else self._members_of(rows.indices)
        sizes = np.array([len(stratum) for stratum in members])
        floor = np.minimum(sizes, max(1, int(_RARE_CLASS_SHARE * most / len(sizes))))
        spare = max(most - floor.sum(), 0) * (sizes - floor) // max((sizes - floor).sum(), 1)
        quotas = floor + spare
        picked = np.concatenate(
            [rng.choice(*draw, replace=False) for draw in zip(members, quotas, strict=True)]
        )
        order = np.argsort(picked)
        # Rare rows keep their weight: a few lighter ones would be too light to make a leaf.
        stand_for = sizes / quotas
        weights = np.repeat(stand_for / stand_for.min(), quotas)[order]
        if rows.weights is not None:
            within = (
                picked[order]
                if rows.indices is None
                else np.searchsorted(rows.indices, picked[order])
            )
            weights *= rows.weights[within]
        return RowSet(picked[order], None if np.ptp(weights) == 0 else weights)

    def _row_set(self, indices: Ints | None) -> RowSet:
        weights = self._rows.weights
        return RowSet(indices, weights if weights is None or indices is None else weights[indices])

    @cached_property
    def _members(self) -> list[Ints]:
        return self._members_of(np.arange(len(self._rows)))

    def _members_of(self, indices: Ints) -> list[Ints]:
        strata = self._rows.strata[indices].astype(np.uint16)  # NumPy radix-sorts 16 bits
        parts = np.split(indices[np.argsort(strata, kind="stable")], np.cumsum(np.bincount(strata)))
        return [part for part in parts if len(part)]

    @cached_property
    def _units(self) -> Ints:
        """Each row's unit: what a split never divides."""
        rows = self._rows
        return np.arange(len(rows)) if rows.groups is None else rows.groups

    @cached_property
    def _unit_strata(self) -> Ints:
        """Each unit's rarest class."""
        strata = self._rows.strata
        by_rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
        rarest = np.full(self._units.max() + 1, len(by_rarity))
        np.minimum.at(rarest, self._units, by_rarity[strata])
        return rarest.astype(np.uint16)

    def _held_out_runs(self, index: int) -> Mask:
        """Whole stretches of time. Their borders move from one pass to the next."""
        n_rows, n_folds = len(self._rows), self._n_folds
        rng = self._seeds.rng(index // (n_folds or 1), Purpose.SPLIT)
        place = (np.arange(n_rows) + rng.integers(n_rows)) % n_rows
        if n_folds:
            held_out = place * n_folds // n_rows == index % n_folds
        else:
            period = n_rows / _HELD_OUT_RUNS
            held_out = place % period < self._cv * period
        strata = self._rows.strata
        return held_out & np.isin(strata, strata[~held_out])  # every class is trained on

    @property
    def _n_folds(self) -> int | None:
        return int(self._cv) if isinstance(self._cv, Integral) else None

    def _own_held_out(self, index: int) -> Mask:
        """Deal shuffled units out like cards, class after class, so that each gets its share."""
        n_folds = self._n_folds
        rng = self._seeds.rng(index // (n_folds or 1), Purpose.SPLIT)
        strata = self._unit_strata
        dealt = rng.permutation(len(strata))
        if self._stratify:
            dealt = dealt[np.argsort(strata[dealt], kind="stable")]
        held_out = np.zeros(len(dealt), bool)
        if n_folds:
            held_out[dealt[index % n_folds :: n_folds]] = True
        else:
            count = min(math.ceil(self._cv * len(dealt)), len(dealt) - 1)
            held_out[
                dealt[((np.arange(count) + rng.random()) * len(dealt) / count).astype(int)]
            ] = 1
        # A class that would be held out whole gives one unit back to training.
        for stratum in np.setdiff1d(strata[held_out], strata[~held_out]):
            held_out[np.argmax(strata == stratum)] = False
        if not held_out.any():
            held_out[dealt[index % len(dealt)]] = True
        return held_out[self._units]

    @cached_property
    def _n_splits(self) -> int:
        if isinstance(self._cv, list):
            count = len(self._cv)
        elif hasattr(self._cv, "get_n_splits"):
            count = self._cv.get_n_splits(*self._splitter_arguments())
        else:
            count = sum(1 for _ in self._pass(0))
        if not count:
            raise ValueError("cv gives no splits")
        return int(count)

    def _callers_split(self, index: int) -> tuple[Ints, Ints]:
        turn, position = divmod(index, self._n_splits)
        if position == 0 or self._cursor is None or self._cursor[0] != index:
            splits: Iterator[tuple[Ints, Ints]] = islice(self._pass(turn), position, None)
        else:
            splits = self._cursor[1]
        self._cursor = index + 1, splits
        train, test = next(splits)
        return self._among_kept(train), self._among_kept(test)

    def _pass(self, turn: int) -> Iterator[tuple[Ints, Ints]]:
        """The splitter's splits. One that shuffles is seeded afresh for each further pass."""
        if isinstance(self._cv, list):
            return iter(self._cv)
        splitter = copy.deepcopy(self._cv)
        if hasattr(splitter, "random_state") and (turn or splitter.random_state is None):
            splitter.random_state = self._seeds.integer(turn, Purpose.SPLIT)
        return iter(splitter.split(*self._splitter_arguments()))

    def _splitter_arguments(self) -> tuple[Any, ...]:
        rows = self._rows.unfiltered or self._rows
        y = rows.strata if rows.task == CLASSIFICATION else rows.target[:, 0]
        return np.zeros((len(rows), 1), np.uint8), y, rows.groups

    def _among_kept(self, indices: Ints) -> Ints:
        chosen = np.zeros(len(self._rows.unfiltered or self._rows), bool)
        chosen[indices] = True
        return np.flatnonzero(chosen if self._rows.kept is None else chosen[self._rows.kept])
