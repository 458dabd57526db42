"""Columns as the terms of a linear model: their numbers, levels and gaps, and shapes of ranks."""

from typing import NamedTuple

import numpy as np
from scipy import special

from gpusel._readers.columns import Kind
from gpusel._table.binned import BinnedTable
from gpusel._types import Array, Floats, Ints, Mask

_COUNTED_ROWS = 2**17


class Terms(NamedTuple):
    """Each is a function of one column's codes, of mean 0, or else that column's own number."""

    columns: Ints
    by_slot: Floats
    is_number: Mask

    def only(self, which: Mask | Ints | slice) -> "Terms":
        return Terms(self.columns[which], self.by_slot[which], self.is_number[which])

    def values(self, table: BinnedTable, rows: Array) -> Array:
        """Terms x rows, as float32."""
        backend, numbers, slots = table.backend, table.numbers, np.flatnonzero(self.is_number)
        if not len(self.columns):
            return backend.xp.zeros((0, len(rows)), np.float32)
        found = table.cells.look_up(self.columns, rows, self.by_slot)
        if numbers is not None and len(slots):
            places = numbers.columns.searchsorted(self.columns[slots])
            numbers.cells.write(found, slots, places, rows)
        return found


def together(*parts: Terms) -> Terms:
    """Column by column, each in the order of `parts`."""
    terms = Terms(*map(np.concatenate, zip(*parts, strict=True)))
    return terms.only(np.argsort(terms.columns, kind="stable"))


class TermMaker:
    """Of `columns`, which rise, in a table of codes. It never looks at the target."""

    def __init__(self, table: BinnedTable, columns: Ints) -> None:
        rows = np.arange(0, table.n_rows, -(-table.n_rows // _COUNTED_ROWS))
        self._columns, self._shares = columns, table.counts(columns, rows) / len(rows)
        self._has_order = (table.kinds[columns] == Kind.NUMBER) | (
            (self._shares[:, :-1] > 0).sum(axis=1) == 2
        )
        self._has_order |= np.isin(columns, list(table.levels)) & table.levels_are_encoded
        self._known = () if table.numbers is None else table.numbers.columns
        present = self._shares[:, :-1]
        self._n_values = (present > 0).sum(axis=1) * self._has_order
        self._ranks = (present.cumsum(axis=1) - present / 2) / (present.sum(axis=1) + 1e-12)[
            :, None
        ]

    def lines(self) -> Terms:
        """Normal scores: near a well-behaved column's values, and blind to outliers."""
        scores = special.ndtri(self._ranks.clip(1e-6, 1 - 1e-6))
        return self._of_values(scores * (self._shares[:, :-1] > 0), 2)

    def numbers(self) -> Terms:
        """Lines stand in where the table holds no numbers."""
        lines = self.lines()
        return lines._replace(is_number=np.isin(lines.columns, self._known))

    def waves(self, count: int) -> list[Terms]:
        """Cosines of the rank, from a U on. A column gets no more than its values can tell."""
        turns = range(2, 2 + count)
        return [self._of_values(np.cos(np.pi * turn * self._ranks), turn + 1) for turn in turns]

    def levels(self) -> Terms:
        """Indicators of each level, and of a missing number. Unscaled, so rare ones shrink most."""
        wanted = (self._shares > 0) & (self._shares < 1)
        wanted[self._has_order, :-1] = False
        places, slots = np.nonzero(wanted)
        by_slot = (slots[:, None] == np.arange(wanted.shape[1])) - self._shares[places, slots, None]
        return Terms(self._columns[places], by_slot.astype(np.float32), np.zeros(len(slots), bool))

    def _of_values(self, by_code: Floats, fewest_values: int) -> Terms:
        """Standardised, with a missing value at the mean."""
        at = self._n_values >= fewest_values
        by_code, shares = by_code[at], self._shares[at, :-1]
        by_code -= ((shares * by_code).sum(axis=1) / shares.sum(axis=1))[:, None]
        by_code /= (shares * by_code**2).sum(axis=1, keepdims=True) ** 0.5 + 1e-6
        by_slot = np.pad(by_code, ((0, 0), (0, 1))).astype(np.float32)
        return Terms(self._columns[at], by_slot, np.zeros(len(by_slot), bool))
