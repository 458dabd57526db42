"""The functions of single columns that are multiplied to test for interactions."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from gpusel._screens.histograms import bin_ranks
from gpusel._screens.residuals import Effect
from gpusel._screens.tails import TINY
from gpusel._table.binned import BinnedTable
from gpusel._types import Array, Floats, Ints

# The number of the shape that is 1 in every row. It fills the place of an absent factor.
CONSTANT = -1

# The share of the rows in a LOW or HIGH region. A narrower one would suit rarer effects, but have
# fewer rows to show them. It is a judgement.
_REGION_SHARE = 0.1


class ShapeKind(IntEnum):
    """How a shape depends on the rank of a column's bin."""

    LINE = 0  # The rank itself.
    CURVE = 1  # A U-shape: the rank's square, made orthogonal to the rank.
    LOW = 2  # Whether the rank is among the lowest.
    HIGH = 3  # Whether it is among the highest.


class Shapes:
    """Each kind of shape of each usable column, with mean 0 and variance 1 on some rows.

    A shape is known by its number, ``kind * n_columns + column``. Here columns are numbered among
    the `usable` ones. `weights` is columns x slots, and holds those rows' weight in each bin.
    """

    def __init__(self, usable: Ints, weights: Floats) -> None:
        self._usable = usable
        self.n_columns = len(weights)

        # All of these are columns x slots.
        shares = weights / weights.sum(axis=1, keepdims=True)
        ranks = bin_ranks(weights)
        line = _standardised(ranks, shares)
        curve = _standardised(line**2 - _mean(line**3, shares) * line, shares)
        low = _standardised((ranks < _REGION_SHARE - 0.5).astype(float), shares)
        high = _standardised((ranks > 0.5 - _REGION_SHARE).astype(float), shares)
        by_kind = [line, curve, low, high]

        # The constant comes last, where its number finds it.
        self._by_slot = np.vstack([*by_kind, np.ones(weights.shape[1])], dtype=np.float32)
        # A standardised shape has a variance of 1, unless it is flat.
        variances = np.hstack([_mean(shape**2, shares)[:, 0] for shape in by_kind])
        self._varies = variances > 0.5

    def numbers(self, kinds: Sequence[ShapeKind], columns: Ints) -> Ints:
        """Return the numbers of these columns' shapes, kind after kind.

        Flat shapes, such as the curve of a flag, are left out.
        """
        numbers = (self.n_columns * np.array(kinds)[:, None] + columns).ravel()
        return numbers[self._varies[numbers]]

    def columns_of(self, numbers: Ints) -> Ints:
        """Return the column that each shape belongs to. For CONSTANT it is an arbitrary one."""
        return numbers % self.n_columns

    def as_effect(self, number: int) -> Effect:
        """Return one shape as a function of its column in the table."""
        return Effect(int(self._usable[number % self.n_columns]), self._by_slot[number, None])

    def values(self, numbers: Ints, table: BinnedTable, rows: Array) -> Array:
        """Return shapes x rows, on the device. `rows` are numbers in the table."""
        columns = self._usable[self.columns_of(numbers)]
        return table.cells.look_up(columns, rows, self._by_slot[numbers])

    def products(self, pairs: Ints, table: BinnedTable, rows: Array) -> Array:
        """Return pairs x rows: the product of the two shapes in each row of `pairs`."""
        products = self.values(pairs[:, 0], table, rows)
        if (pairs[:, 1] != CONSTANT).any():
            products *= self.values(pairs[:, 1], table, rows)
        return products


def _mean(by_slot: Floats, shares: Floats) -> Floats:
    """Return columns x 1: the mean over rows, given the share of the rows in each slot."""
    return (shares * by_slot).sum(axis=1, keepdims=True)


def _standardised(by_slot: Floats, shares: Floats) -> Floats:
    centred = by_slot - _mean(by_slot, shares)
    return centred / (_mean(centred**2, shares) + TINY) ** 0.5
