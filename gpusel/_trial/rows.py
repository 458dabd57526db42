"""Which rows a trial trains on, which it holds out, and samples of them."""

import copy
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from gpusel._backend.base import Backend
from gpusel._backend.containers import to_host
from gpusel._plan import Purpose, Seeds
from gpusel._probes.draws import Draws, draws_for
from gpusel._table.row_set import RowSet
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints, Mask

HELD_OUT_SHARE = 0.2
_HELD_OUT_RUNS = 4
_SPLITS_BY_SHARE = 5
_RARE_CLASS_SHARE = 0.5  # of a row sample, kept for classes that would otherwise get too few


class Splitter:
    """Gives trial `index` the same rows whenever it is asked, and in any order."""

    def __init__(
        self,
        rows: Target,
        cv: Any,
        stratify: bool | None,
        time_ordered: bool,
        seeds: Seeds,
        backend: Backend,
    ) -> None:
        if stratify and not rows.classes:
            raise ValueError("stratify=True needs a target of classes")
        self._rows, self._seeds, self._stratify = rows, seeds, stratify is not False
        self._backend, self._xp = backend, backend.xp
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
        if isinstance(self._cv, Real):
            held_out = self._held_out_runs(index) if self._in_runs else self._own_held_out(index)
            train, test = self._xp.flatnonzero(~held_out), self._xp.flatnonzero(held_out)
        else:
            train, test = self._callers_split(index)
        if not len(train) or not len(test):
            raise ValueError(
                f"cv leaves trial {index} with {len(train)} rows to train on and {len(test)} held "
                "out: there are too few rows or groups for it."
            )
        return self._row_set(train), self._row_set(test)

    @property
    def n_splits(self) -> int:
        """In one pass."""
        if isinstance(self._cv, Real):
            return self._n_folds or _SPLITS_BY_SHARE
        return self._n_splits

    def for_early_stopping(self, train: RowSet, index: int) -> tuple[RowSet, RowSet]:
        """Split the training rows again, where the held-out ones must stay unseen."""
        rows, in_runs = self._rows.subset(to_host(train.indices)), self._in_runs
        if len(rows) < 2 or (rows.groups is not None and not rows.groups.any()):
            return train, train
        inner = Splitter(rows, HELD_OUT_SHARE, None, in_runs, self._seeds, self._backend)
        first, second = (
            self._row_set(part.take(train.indices)) for part in inner.split(index) if part
        )
        return first, second

    def _row_set(self, indices: Array | None) -> RowSet:
        if indices is None:
            return RowSet(None, self._weights)
        indices = self._backend.asarray(indices, np.int32)
        return RowSet(indices, None if self._weights is None else self._weights[indices])

    @cached_property
    def _weights(self) -> Array | None:
        return None if self._rows.weights is None else self._backend.asarray(self._rows.weights)

    @cached_property
    def _groups(self) -> Array:
        return self._backend.asarray(self._rows.groups, np.int32)

    @cached_property
    def _unit_strata(self) -> Array:
        """The rarest class of each unit, a row or a group, which a split never divides."""
        strata, groups = self._rows.strata, self._rows.groups
        by_rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
        rarest = by_rarity[strata]
        if groups is not None:
            rarest = np.full(groups.max() + 1, len(by_rarity))
            np.minimum.at(rarest, groups, by_rarity[strata])
        return self._backend.asarray(rarest, np.uint16)

    @cached_property
    def _n_strata(self) -> int:
        return int(self._rows.strata.max()) + 1

    def _wholly_held_out(self, held_out: Array) -> Array:
        """The classes that would not be trained on."""
        untrained = self._xp.zeros(self._n_strata, bool)
        untrained[self._unit_strata[held_out]] = True
        untrained[self._unit_strata[~held_out]] = False
        return untrained

    @property
    def _n_folds(self) -> int | None:
        return int(self._cv) if isinstance(self._cv, Integral) else None

    def _draws(self, index: int) -> Draws:
        """The folds of one pass share their draws."""
        return draws_for(self._backend, self._seeds, index // (self._n_folds or 1), Purpose.SPLIT)

    def _held_out_runs(self, index: int) -> Array:
        """Whole stretches of time. Their borders move from one pass to the next."""
        n_rows, n_folds = len(self._rows), self._n_folds
        place = (self._xp.arange(n_rows) + int(self._draws(index).rng.integers(n_rows))) % n_rows
        if n_folds:
            held_out = place * n_folds // n_rows == index % n_folds
        else:
            held_out = place * _HELD_OUT_RUNS % n_rows < self._cv * n_rows
        return held_out & ~self._wholly_held_out(held_out)[self._unit_strata]

    def _own_held_out(self, index: int) -> Array:
        """Deal shuffled units out like cards, class after class, so that each gets its share."""
        xp, n_folds, strata, draws = self._xp, self._n_folds, self._unit_strata, self._draws(index)
        n_units = len(strata)
        dealt = draws.permutation(n_units)
        if self._stratify:
            dealt = dealt[xp.argsort(strata[dealt], kind="stable")]
        held_out = xp.zeros(n_units, bool)
        if n_folds:
            held_out[dealt[index % n_folds :: n_folds]] = True
        else:
            count = min(math.ceil(self._cv * n_units), n_units - 1)
            places = (xp.arange(count) + draws.rng.random()) * n_units / count
            held_out[dealt[places.astype(np.int64)]] = True
        # A class that would be held out whole gives one unit back to training.
        for stratum in np.flatnonzero(to_host(self._wholly_held_out(held_out))).tolist():
            held_out[xp.flatnonzero(strata == stratum)[:1]] = False
        if not held_out.any():
            held_out[dealt[index % n_units :][:1]] = True
        return held_out if self._rows.groups is None else held_out[self._groups]

    @cached_property
    def _n_splits(self) -> int:
        if isinstance(self._cv, list):
            count = len(self._cv)
        elif hasattr(self._cv, "get_n_splits"):
            count = self._cv.get_n_splits(*self._splitter_arguments())
        else:
            count = sum(1 for _ in self._pass(0))
        if not count:
            raise ValueError("cv gives no splits. If it was a generator, it has been used up.")
        return int(count)

    def _callers_split(self, index: int) -> tuple[Ints, Ints]:
        turn, position = divmod(index, self._n_splits)
        if position == 0 or self._cursor is None or self._cursor[0] != index:
            splits: Iterator[tuple[Ints, Ints]] = islice(self._pass(turn), position, None)
        else:
            splits = self._cursor[1]
        self._cursor = index + 1, splits
        train, test = next(splits)
        given, groups = [self._among_kept(train), self._among_kept(test)], self._rows.groups
        if self._rows.are_copies and groups is not None:  # they go where their first goes
            firsts = np.unique(groups, return_index=True)[1][groups]
            whole = [each[firsts] for each in given]
            given = whole if all(map(np.any, whole)) else given
        return np.flatnonzero(given[0]), np.flatnonzero(given[1])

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
        y = rows.strata if rows.classes or rows.is_event is not None else rows.values[:, 0]
        return np.zeros((len(rows), 1), np.uint8), y, rows.groups

    def _among_kept(self, indices: Ints) -> Mask:
        chosen = np.zeros(len(self._rows.unfiltered or self._rows), bool)
        chosen[indices] = True
        return chosen[self._rows.in_source(slice(None))]


class RowSampler:
    def __init__(self, rows: Target, backend: Backend) -> None:
        self._rows, self._backend = rows, backend

    def sample(self, rows: RowSet, most: int | None, draws: Draws) -> RowSet:
        """At most `most` of `rows`. Rare classes are over-sampled, and weighted back."""
        if most is None or most >= len(self._rows if rows.indices is None else rows.indices):
            return rows
        xp = self._backend.xp
        members, borders = self._all_rows if rows.indices is None else self._by_class(rows.indices)
        present = np.flatnonzero(np.diff(borders))
        starts, sizes = borders[present], np.diff(borders)[present]
        floor = np.minimum(sizes, max(1, int(_RARE_CLASS_SHARE * most / len(sizes))))
        spare = max(most - floor.sum(), 0) * (sizes - floor) // max((sizes - floor).sum(), 1)
        quotas = floor + spare
        by_class = [
            members[start:][draws.distinct(quota, size)]
            for quota, size, start in np.column_stack([quotas, sizes, starts]).tolist()
        ]
        picked = xp.sort(xp.concatenate(by_class))

        # Rare rows keep their weight: a few lighter ones would be too light to make a leaf.
        stand_for = np.zeros(len(borders))
        stand_for[present] = sizes / quotas / (sizes / quotas).min()
        if rows.weights is None and np.ptp(stand_for[present]) == 0:
            return RowSet(picked, None)
        weights = self._backend.asarray(stand_for)[self._strata[picked]]
        if rows.weights is None:
            return RowSet(picked, weights)
        weights *= rows.weights[
            picked if rows.indices is None else xp.searchsorted(rows.indices, picked)
        ]
        return RowSet(picked, None if float(weights.min()) == float(weights.max()) else weights)

    @cached_property
    def _strata(self) -> Array:
        return self._backend.asarray(self._rows.strata, np.uint16)  # NumPy radix-sorts 16 bits

    @cached_property
    def _numbers(self) -> Array:
        """Of each stratum, and one more."""
        return self._backend.xp.arange(int(self._rows.strata.max()) + 2, dtype=np.uint16)

    @cached_property
    def _all_rows(self) -> tuple[Array, Ints]:
        strata = self._rows.strata.astype(np.uint16)
        members = self._backend.asarray(np.argsort(strata, kind="stable").astype(np.int32))
        return members, np.append(0, np.bincount(strata).cumsum())

    def _by_class(self, indices: Array) -> tuple[Array, Ints]:
        """The rows, class after class, and where each class begins and the last one ends."""
        xp, strata = self._backend.xp, self._strata[indices]
        order = xp.argsort(strata, kind="stable")
        return indices[order], to_host(xp.searchsorted(xp.sort(strata), self._numbers))


class Drawn(NamedTuple):
    """Rows on the host, rising."""

    indices: Ints
    weights: Floats

    def take(self, values: Any) -> Any:
        return values[self.indices]


def sampled_rows(target: Target, most: int, seeds: Seeds, backend: Backend) -> Drawn:
    """Rare classes are kept, and the others weigh more to match."""
    rows = target
    every = RowSet(None, None if rows.weights is None else backend.asarray(rows.weights))
    draws = draws_for(backend, seeds, 2, Purpose.SCREENS)
    some = RowSampler(rows, backend).sample(every, most, draws)
    indices = np.arange(len(rows)) if some.indices is None else to_host(some.indices)
    return Drawn(indices, np.ones(len(indices)) if some.weights is None else to_host(some.weights))
