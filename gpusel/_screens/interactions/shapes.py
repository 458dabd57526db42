"""The ways in which a column may take part in a combination.

A *shape* gives each bin of a column a position from 0 to 1. The search sees only its *split*: the
rows above the middle. The tests see the positions in finer *cells*. The levels of a category have
no order, so they are one shape with several splits.
"""

import copy
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpusel._backend.base import N_CODES
from gpusel._screens.histograms import bin_ranks
from gpusel._screens.tails import TINY
from gpusel._types import Floats, Ints, Mask

# More levels than this share a group, so that a pair's cells can be numbered in a byte.
_MAX_GROUPS = 16

# The share of the rows in a tail. A narrower one would suit rarer effects, but have fewer rows to
# show them. It is a judgement.
_TAIL_SHARE = 1 / 8


class ShapeKind(IntEnum):
    """How the position depends on a column's bin."""

    LINE = 0  # The rank.
    LEVELS = 1  # The number of a level's group, which is a name and no quantity.
    CURVE = 2  # The rank's distance from the middle. It tells the value 1 from 0 and 2.
    MISSING = 3
    LOW = 4  # Whether the rank is among the lowest.
    HIGH = 5
    VALUES = 6  # The few values of a number, as if they were levels. They may be codes.


_UNORDERED_KINDS = [ShapeKind.LEVELS, ShapeKind.VALUES]
# These take part only in pairs.
_EXTRA_KINDS = [ShapeKind.LOW, ShapeKind.HIGH, ShapeKind.VALUES]


# How a column's part of the error level is divided among the shapes that it has. It is a judgement
# of how common each is, guarded by `benchmarks.interactions`.
_PRIORS = np.array([6, 6, 2, 1, 0.5, 0.5, 1])


class Shapes:
    """The shapes of some columns, and their splits.

    Parameters
    ----------
    positions : array of shape (n_columns,)
        The columns' positions in the table. Here they are numbered in this order.
    weights : array of shape (n_columns, n_slots)
        The rows' weight in each bin.
    has_order : mask of shape (n_columns,)
        The columns whose bins are in a meaningful order.
    with_tails : array
        The columns whose tails are shapes too.
    max_splits : int
        Numbers with few values are also taken as levels, if that leaves at most so many splits.

    Attributes
    ----------
    columns, kinds, priors : arrays of shape (n_shapes,)
        Each shape's column and `ShapeKind`, and its part of the column's error level.
    is_unordered : mask of shape (n_shapes,)
        The shapes whose positions are names, and no quantities.
    of_split : array of shape (n_splits,)
        Each split's shape. The extra ones come first, and the first one of each column last.
    sides : array of shape (n_splits, N_CODES)
        Each code's side of each split, as 0 or 1.
    n_extra, n_leading : int
        The number of splits at those two ends.
    """

    def __init__(
        self, positions: Ints, weights: Floats, has_order: Mask, with_tails: Ints, max_splits: int
    ) -> None:
        self.positions = positions
        self._shares = weights / weights.sum(axis=1, keepdims=True)
        is_category = ~has_order & ((weights > 0).sum(axis=1) > 2)
        by_kind = _by_kind(self._shares, is_category, with_tails)
        n_as_levels = sum(len(by_kind[kind][0]) for kind in _UNORDERED_KINDS)
        n_shapes = sum(len(columns) for columns, _ in by_kind.values())
        if n_shapes + (_MAX_GROUPS - 2) * n_as_levels > max_splits:
            del by_kind[ShapeKind.VALUES]

        self.columns = np.concatenate([columns for columns, _ in by_kind.values()])
        self.kinds = np.repeat(list(by_kind), [len(columns) for columns, _ in by_kind.values()])
        self.is_unordered = np.isin(self.kinds, _UNORDERED_KINDS)
        self._by_slot = np.vstack([by_slot for _, by_slot in by_kind.values()])

        priors = _PRIORS[self.kinds]
        self.priors = priors / np.bincount(self.columns, priors)[self.columns]

        of_split, sides = self._splits()
        is_extra = np.isin(self.kinds[of_split], _EXTRA_KINDS)
        is_leading = np.zeros(len(of_split), bool)
        is_leading[np.unique(self.columns[of_split], return_index=True)[1]] = True
        order = np.lexsort((~is_extra, is_leading))
        self.of_split = of_split[order]
        self.sides = by_code(sides[order])

    @property
    def n_extra(self) -> int:
        return int(np.isin(self.kinds[self.of_split], _EXTRA_KINDS).sum())

    @property
    def n_leading(self) -> int:
        return int(np.count_nonzero(np.bincount(self.columns[self.of_split])))

    def with_splits_of(self, columns: Ints) -> tuple[Self, Ints]:
        """Return these shapes with only the splits of some columns, and each split's new number.

        That is -1 for a split that is left out.
        """
        stays = np.isin(self.columns[self.of_split], columns)
        fewer = copy.copy(self)
        fewer.of_split = self.of_split[stays]
        fewer.sides = self.sides[stays]
        return fewer, np.where(stays, stays.cumsum() - 1, -1)

    def cells(self, shapes: Ints, n_cells: int) -> tuple[Ints, Floats]:
        """Return the cell of each code, as shapes x N_CODES, and the cells' centred positions."""
        by_slot = self._by_slot[shapes]
        is_category = self.is_unordered[shapes, None]
        cells = np.where(is_category, by_slot % n_cells, by_slot * n_cells).astype(np.uint8)
        cells = cells.clip(max=n_cells - 1)

        shares = self._shares[self.columns[shapes]]
        centred = by_slot - (shares * by_slot).sum(axis=1, keepdims=True)
        places = (cells + n_cells * np.arange(len(shapes))[:, None]).ravel()
        size = n_cells * len(shapes)
        totals = np.bincount(places, (shares * centred).ravel(), size)
        means = totals / (np.bincount(places, shares.ravel(), size) + TINY)
        return by_code(cells), means.reshape(-1, n_cells)

    def _splits(self) -> tuple[Ints, Ints]:
        """Return each split's shape, and its sides by slot.

        The splits of a category are the Walsh functions of its groups' numbers, the most even one
        first. Each has about half of the groups on either side, and together they span all
        differences between them.
        """
        ordered = np.flatnonzero(~self.is_unordered)
        categories = np.flatnonzero(self.is_unordered)
        groups = self._by_slot[categories].astype(np.uint8)
        all_bits = np.bitwise_or.reduce(groups, axis=1)
        places, masks = np.nonzero(np.arange(1, _MAX_GROUPS) <= all_bits[:, None])
        parities = np.array([group.bit_count() % 2 for group in range(_MAX_GROUPS)], np.uint8)
        walsh = parities[groups[places] & (masks[:, None] + 1)]

        shares_above = (walsh * self._shares[self.columns[categories[places]]]).sum(axis=1)
        evenest_first = np.lexsort((np.abs(shares_above - 0.5), places))
        walsh = walsh[evenest_first]
        sides = np.vstack([self._by_slot[ordered] > 0.5, walsh])
        return np.append(ordered, categories[places]), sides


def by_code(by_slot: NDArray[Any]) -> NDArray[Any]:
    """Return columns x N_CODES from columns x slots, whose last slot holds the missing values."""
    n_columns, n_slots = by_slot.shape
    codes = np.empty((n_columns, N_CODES), by_slot.dtype)
    codes[:, :n_slots] = by_slot
    codes[:, n_slots:] = by_slot[:, -1:]
    return codes


def _by_kind(
    shares: Floats, is_category: Mask, with_tails: Ints
) -> dict[ShapeKind, tuple[Ints, Floats]]:
    """Return, for each kind, the columns that have such a shape, and its positions by slot."""
    is_filled = shares > 0
    n_values = is_filled[:, :-1].sum(axis=1)
    ranks = bin_ranks(shares).astype(np.float32)
    is_missing = np.arange(shares.shape[1]) == shares.shape[1] - 1
    has_tails = np.isin(np.arange(len(shares)), with_tails)

    def where(candidates: Mask, by_slot: NDArray[Any]) -> tuple[Ints, Floats]:
        """Leave out the categories, and any shape whose split has an empty side."""
        is_above = by_slot > 0.5
        divides = (is_filled & is_above).any(axis=1) & (is_filled & ~is_above).any(axis=1)
        columns = np.flatnonzero(candidates & ~is_category & divides)
        return columns, by_slot[columns].astype(np.float32, copy=False)

    def as_levels(candidates: Mask) -> tuple[Ints, Floats]:
        columns = np.flatnonzero(candidates)
        by_size = np.argsort(np.argsort(-shares[columns], axis=1, kind="stable"), axis=1)
        return columns, np.where(is_filled[columns], by_size % _MAX_GROUPS, 0).astype(np.float32)

    distances = np.where(is_missing, np.float32(0.5), 2 * np.abs(ranks))
    return {
        ShapeKind.LINE: where(n_values > 1, ranks + 0.5),
        ShapeKind.LEVELS: as_levels(is_category),
        ShapeKind.CURVE: where(n_values > 2, distances),
        ShapeKind.MISSING: where(n_values > 0, np.broadcast_to(is_missing, shares.shape)),
        ShapeKind.LOW: where(has_tails & (n_values > 3), ranks < _TAIL_SHARE - 0.5),
        ShapeKind.HIGH: where(has_tails & (n_values > 3), ranks > 0.5 - _TAIL_SHARE),
        ShapeKind.VALUES: as_levels(~is_category & (n_values > 3) & (n_values <= _MAX_GROUPS)),
    }
