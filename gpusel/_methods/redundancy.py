"""Orders units for removal, allowing for those that can stand in for one another.

A model shares its work among copies, so each of them looks needed. In a linear model, dropping a
column and fitting again costs only its rise in loss times the share of its variance that no other
column explains. That product is the *cost* of a unit here.

`active` is always an ascending array of units, which includes the kept ones.
"""

from collections.abc import Iterator

import numpy as np

from gpusel._table.binned import BinnedTable
from gpusel._table.duplicates import NEAR_DUPLICATE_CORRELATION, correlations
from gpusel._table.units import Units
from gpusel._types import Floats, Ints

# Budgets of time. Among more columns, the model leaves most unused, and those go first anyway.
_MAX_CORRELATED_COLUMNS = 2048
# Among more, a unit is only compared with its closest stand-in, and not regressed on all others.
_MAX_REGRESSED_COLUMNS = 64

# The ridge penalty of that regression is a floor, plus a part that grows with the columns per row,
# as chance correlations do. Both are judgements. The floor lets exact copies be inverted.
_MIN_RIDGE_PENALTY = 1e-3
_RIDGE_PENALTY_PER_COLUMN_PER_ROW = 0.25

# A unit is an exact copy if another explains this share of its variance: all of it, up to rounding.
_EXACT_COPY_SHARE = 1 - 1e-9


class Redundancy:
    """Tells how far the units of a shrinking set repeat one another, from their correlations."""

    def __init__(self, table: BinnedTable, units: Units) -> None:
        self._table = table
        self._units = units

        # The correlations are measured once, for the first set that is small enough. They serve
        # all its subsets.
        self._measured_units: Ints = np.empty(0, int)
        self._unit_of_column: Ints = np.empty(0, int)  # For each column of those units.
        self._correlations: Floats = np.empty((0, 0))  # Columns x columns.
        self._explained: Floats = np.empty((0, 0))  # Units x units, as in `_explained_shares`.

    def copies(self, active: Ints) -> list[int]:
        """Return the tested units that exactly repeat a kept or an earlier unit of `active`."""
        explained = self._explained_shares(active)
        if explained is None:
            return []

        stays = np.ones(len(active), bool)
        tested_positions = np.flatnonzero(active < self._units.n_tested)
        for position in tested_positions[::-1]:
            stays[position] = explained[position, stays].max() < _EXACT_COPY_SHARE
        return active[~stays].tolist()

    def cheapest_first(self, active: Ints, rises: Floats) -> Iterator[tuple[int, float]]:
        """Yield each tested unit with its cost, in the order of a greedy removal.

        `rises` has the shape of `active`, and holds the rise in loss without each unit. A unit that
        is removed hands its work on to its closest stand-in, which so becomes dearer.
        """
        is_kept = active >= self._units.n_tested
        is_removable = ~is_kept
        explained = self._explained_shares(active)
        if explained is None:
            order = np.flatnonzero(is_removable)[np.argsort(rises[is_removable], kind="stable")]
            yield from zip(active[order].tolist(), rises[order], strict=True)
            return

        rises = rises.copy()
        stand_ins = explained.argmax(axis=1)
        while is_removable.any():
            explained_by_stand_in = explained[np.arange(len(active)), stand_ins]
            remains = is_removable | is_kept
            unique_shares = 1 - explained_by_stand_in
            unique_shares[remains] = np.minimum(
                unique_shares[remains], self._residual_shares(active[remains])
            )
            costs = np.where(rises > 0, rises * unique_shares, rises)
            cheapest = np.where(is_removable, costs, np.inf).argmin()
            yield int(active[cheapest]), costs[cheapest]

            # A rise grows with the square of a coefficient, so it is the roots that add up.
            heir = stand_ins[cheapest]
            if rises[cheapest] > 0 and rises[heir] > 0:
                inherited = explained_by_stand_in[cheapest] * rises[cheapest]
                rises[heir] = (rises[heir] ** 0.5 + inherited**0.5) ** 2

            is_removable[cheapest] = False
            explained[:, cheapest] = 0
            lost_stand_in = stand_ins == cheapest
            stand_ins[lost_stand_in] = explained[lost_stand_in].argmax(axis=1)

    def effective_size(self, active: Ints) -> float:
        """Return the number of distinct columns that these units amount to, and at least 1.

        Each column counts as 1 over the sum of its squared correlations with all of them, so
        columns that repeat one another count as one together.
        """
        columns = self._measured_columns(active)
        n_repeats = (self._correlations[np.ix_(columns, columns)] ** 2).sum(axis=1)
        return max(float((1 / np.maximum(n_repeats, 1)).sum()), 1)

    def _measured_columns(self, active: Ints) -> Ints:
        """Return the rows of the correlation matrix that belong to these units."""
        return np.flatnonzero(np.isin(self._unit_of_column, active))

    def _residual_shares(self, active: Ints) -> Floats:
        """Return the share of each unit's variance that a ridge fit on all the others leaves.

        The result has the shape of `active`. It is all ones if the columns are too many to regress.
        """
        columns = self._measured_columns(active)
        n_columns = len(columns)
        if n_columns > _MAX_REGRESSED_COLUMNS:
            return np.ones(len(active))

        columns_per_row = n_columns / self._table.n_rows
        penalty = _MIN_RIDGE_PENALTY + _RIDGE_PENALTY_PER_COLUMN_PER_ROW * columns_per_row
        correlation_matrix = self._correlations[np.ix_(columns, columns)]
        precision = np.linalg.inv(correlation_matrix + np.eye(n_columns) * penalty)

        # The inverse of a unit's block of the precision matrix is the covariance of its columns,
        # given all the other columns.
        unit_positions = active.searchsorted(self._unit_of_column[columns])
        in_same_unit = unit_positions[:, None] == unit_positions
        residual_variances = np.diag(np.linalg.inv(precision * in_same_unit))
        return np.bincount(unit_positions, residual_variances) / np.bincount(unit_positions)

    def _explained_shares(self, active: Ints) -> Floats | None:
        """Return a new matrix whose entry [i, j] is the share of unit i's variance that j explains.

        That is the mean, over the columns of i, of the largest squared correlation with a column of
        j. The diagonal is 0. The result is None if the units have too many columns to correlate.
        """
        if not np.isin(active, self._measured_units).all():
            widths = np.array([len(self._units.members[unit]) for unit in active])
            if widths.sum() > _MAX_CORRELATED_COLUMNS:
                return None
            self._measure(active, widths)
        positions = np.searchsorted(self._measured_units, active)
        return self._explained[np.ix_(positions, positions)]

    def _measure(self, active: Ints, widths: Ints) -> None:
        """Measure and store the correlations of these units, which have `widths` columns each."""
        columns = self._units.usable[list(self._units.columns_of(active))]
        self._measured_units = active
        self._unit_of_column = np.repeat(active, widths)
        self._correlations = correlations(self._table, columns)

        first_columns = np.cumsum(widths) - widths
        best_by_unit = np.maximum.reduceat(self._correlations**2, first_columns, axis=1)
        explained = np.add.reduceat(best_by_unit, first_columns)
        explained /= widths[:, None]
        # Only a near-duplicate counts as a stand-in. Trees gain from having a looser proxy too.
        explained[explained < NEAR_DUPLICATE_CORRELATION**2] = 0
        self._explained = np.minimum(explained, 1) * (1 - np.eye(len(active)))
