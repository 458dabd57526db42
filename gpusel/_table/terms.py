"""Columns as the terms of a linear model.

A term is a function of one column: its own numbers, the normal scores or a cosine of its ranks, or
the indicator of one level or of a missing value. All but the numbers depend only on the column's
codes, so a term is kept as a table of one value for each bin.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from gpusel._readers.columns import Kind
from gpusel._table.binned import BinnedTable
from gpusel._types import Array, Floats, Ints, Mask

# The bins' shares are counted on at most this many evenly spaced rows. It is a judgement, which
# trades time against the accuracy of the ranks and the chance of missing a very rare level.
_MAX_COUNTED_ROWS = 2**17

# This keeps the normal score of an empty bin at either end finite. It changes no answer.
_MIN_RANK = 1e-6


class Terms(NamedTuple):
    """Some terms, each of mean 0. Every field has one entry for each term."""

    columns: Ints  # The column of the table that the term is a function of.
    by_slot: Floats  # Terms x slots: its value for each bin, and last for a missing value.
    is_number: Mask  # It is the column's own numbers, which take the place of `by_slot`.

    def select(self, which: Mask | Ints | slice) -> "Terms":
        """Return the terms that `which` indexes."""
        return Terms(self.columns[which], self.by_slot[which], self.is_number[which])

    def of_columns(self, columns: Ints) -> "Terms":
        """Return the terms that are functions of any of these columns."""
        return self.select(np.isin(self.columns, columns))

    def values(self, table: BinnedTable, rows: Array) -> Array:
        """Return the values in the rows with these indices, as terms x rows in float32."""
        if not len(self.columns):
            return table.backend.xp.zeros((0, len(rows)), np.float32)

        values = table.cells.look_up(self.columns, rows, self.by_slot)
        number_terms = np.flatnonzero(self.is_number)
        if table.numbers is not None and len(number_terms):
            sources = table.numbers.columns.searchsorted(self.columns[number_terms])
            table.numbers.cells.write(values, number_terms, sources, rows)
        return values


def concatenate_terms(*parts: Terms) -> Terms:
    """Return the terms of all `parts`, one part after another."""
    return Terms(
        columns=np.concatenate([part.columns for part in parts]),
        by_slot=np.concatenate([part.by_slot for part in parts]),
        is_number=np.concatenate([part.is_number for part in parts]),
    )


def merge_by_column(*parts: Terms) -> Terms:
    """Return the terms of all `parts`, sorted by column, and within one in the order of `parts`."""
    terms = concatenate_terms(*parts)
    return terms.select(np.argsort(terms.columns, kind="stable"))


class TermMaker:
    """Makes each kind of term for some `columns` of a table of codes, which must be sorted.

    It never looks at the target. A column gets only the kinds of term that suit it.
    """

    def __init__(self, table: BinnedTable, columns: Ints) -> None:
        self._columns = columns
        self._columns_with_numbers = () if table.numbers is None else table.numbers.columns

        # Columns x slots: the share of the rows in each bin, and last that of the missing values.
        rows = np.arange(0, table.n_rows, math.ceil(table.n_rows / _MAX_COUNTED_ROWS))
        self._shares = table.counts(columns, rows) / len(rows)
        bin_shares = self._shares[:, :-1]
        n_values = (bin_shares > 0).sum(axis=1)

        # Any two levels are in order, and so are levels whose codes rise with the target.
        is_encoded = np.isin(columns, list(table.levels)) & table.levels_are_encoded
        self._has_order = (table.kinds[columns] == Kind.NUMBER) | (n_values == 2) | is_encoded
        self._n_ordered_values = np.where(self._has_order, n_values, 0)

        # Columns x bins: the mid-rank among the rows that have a value, from 0 to 1.
        share_present = bin_shares.sum(axis=1) + 1e-12
        self._ranks = (bin_shares.cumsum(axis=1) - bin_shares / 2) / share_present[:, None]

    def normal_scores(self) -> Terms:
        """Return the normal quantiles of each ordered column's ranks.

        They are close to the values of a well-behaved column, and blind to outliers.
        """
        scores = special.ndtri(self._ranks.clip(_MIN_RANK, 1 - _MIN_RANK))
        is_filled = self._shares[:, :-1] > 0
        return self._standardised(scores * is_filled, min_values=2)

    def numbers(self) -> Terms:
        """Return each ordered column's numbers, or its normal scores if the table holds none."""
        scores = self.normal_scores()
        return scores._replace(is_number=np.isin(scores.columns, self._columns_with_numbers))

    def cosines(self, count: int) -> list[Terms]:
        """Return cosines of the ordered columns' ranks, for `count` rising frequencies.

        The first has the shape of a U, and each further one has another half period. A column gets
        no more of them than its distinct values can tell apart.
        """
        return [
            self._standardised(np.cos(np.pi * half_periods * self._ranks), half_periods + 1)
            for half_periods in range(2, 2 + count)
        ]

    def levels(self) -> Terms:
        """Return centred indicators of each level of an unordered column, and of missing values.

        They are not scaled, so a ridge penalty shrinks the rare ones most.
        """
        has_indicator = (self._shares > 0) & (self._shares < 1)
        has_indicator[self._has_order, :-1] = False
        positions, slots = np.nonzero(has_indicator)

        indicators = slots[:, None] == np.arange(self._shares.shape[1])
        by_slot = (indicators - self._shares[positions, slots, None]).astype(np.float32)
        return Terms(self._columns[positions], by_slot, is_number=np.zeros(len(slots), bool))

    def _standardised(self, by_bin: Floats, min_values: int) -> Terms:
        """Return values of columns x bins as terms of variance 1, with missing values at the mean.

        Only an ordered column with at least `min_values` distinct values gets a term.
        """
        has_term = self._n_ordered_values >= min_values
        by_bin = by_bin[has_term]
        shares = self._shares[has_term, :-1]

        by_bin -= ((shares * by_bin).sum(axis=1) / shares.sum(axis=1))[:, None]
        by_bin /= (shares * by_bin**2).sum(axis=1, keepdims=True) ** 0.5 + 1e-6

        by_slot = np.pad(by_bin, ((0, 0), (0, 1))).astype(np.float32)
        return Terms(self._columns[has_term], by_slot, is_number=np.zeros(len(by_slot), bool))
