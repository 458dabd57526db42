"""Which units to remove first, allowing for those that stand in for one another.

A model shares its work among copies, so each looks needed. In a linear model, dropping a column
and fitting again costs its rise in loss times the share of its variance that no other explains.
"""

from collections.abc import Iterator

import numpy as np

from gpusel._table.binned import BinnedTable
from gpusel._table.duplicates import NEARLY_THE_SAME, correlations
from gpusel._table.units import Units
from gpusel._types import Floats, Ints

_MAX_COMPARED = 2048  # columns; among more, most are unused and go first anyway
_MAX_REGRESSED = 64
_EXACT = 1 - 1e-9


class Redundancy:
    def __init__(self, table: BinnedTable, units: Units) -> None:
        self._table, self._units = table, units
        self._known: tuple[Ints, Floats] | None = None
        self._owners: Ints = np.empty(0, int)  # of the columns whose correlations these are
        self._correlations: Floats = np.empty((0, 0))

    def copies(self, active: Ints) -> list[int]:
        """The tested units that repeat a kept or an earlier one."""
        if (explained := self._explained(active)) is None:
            return []
        stays = np.ones(len(active), bool)
        for at in np.flatnonzero(active < self._units.n_tested)[::-1]:
            stays[at] = explained[at, stays].max() < _EXACT
        return active[~stays].tolist()

    def cheapest_first(self, active: Ints, rises: Floats) -> Iterator[tuple[int, float]]:
        """The tested units and their costs. Each hands its part on to its closest stand-in."""
        left, explained = active < self._units.n_tested, self._explained(active)
        if explained is None:
            order = np.flatnonzero(left)[np.argsort(rises[left], kind="stable")]
            yield from zip(active[order].tolist(), rises[order], strict=True)
            return
        rises, closest, every = rises.copy(), explained.argmax(axis=1), np.arange(len(active))
        while left.any():
            shares = explained[every, closest]
            stays = left | (active >= self._units.n_tested)
            own = 1 - shares
            own[stays] = np.minimum(own[stays], self._unexplained(active[stays]))
            costs = np.where(rises > 0, rises * own, rises)
            at = np.where(left, costs, np.inf).argmin()
            yield int(active[at]), costs[at]
            heir = closest[at]
            if rises[at] > 0 and rises[heir] > 0:
                rises[heir] = (rises[heir] ** 0.5 + (shares[at] * rises[at]) ** 0.5) ** 2
            left[at], explained[:, at] = False, 0
            closest[closest == at] = explained[closest == at].argmax(axis=1)

    def effective_size(self, active: Ints) -> float:
        """How many distinct columns these come to: those that repeat one another count as one."""
        places = np.flatnonzero(np.isin(self._owners, active))
        repeats = (self._correlations[np.ix_(places, places)] ** 2).sum(axis=1)
        return max(float((1 / np.maximum(repeats, 1)).sum()), 1)

    def _unexplained(self, active: Ints) -> Floats:
        """What all the other units together leave of each, where they are few enough to tell."""
        places = np.flatnonzero(np.isin(self._owners, active))
        if len(places) > _MAX_REGRESSED:
            return np.ones(len(active))
        ridge = np.eye(len(places)) * (1e-3 + len(places) / self._table.n_rows / 4)
        inverse = np.linalg.inv(self._correlations[np.ix_(places, places)] + ridge)
        owners = active.searchsorted(self._owners[places])
        left = np.diag(np.linalg.inv(inverse * (owners[:, None] == owners)))
        return np.bincount(owners, left) / np.bincount(owners)

    def _explained(self, active: Ints) -> Floats | None:
        """The share of each unit's variance that each other one explains, column by column."""
        if self._known is None or not np.isin(active, self._known[0]).all():
            members = [self._units.members[unit] for unit in active]
            columns: Ints = np.concatenate(members)
            widths = np.array(list(map(len, members)))
            if len(columns) > _MAX_COMPARED:
                return None
            starts = np.cumsum(widths) - widths
            self._owners = np.repeat(active, widths)
            self._correlations = correlations(self._table, self._units.usable[columns])
            pairs = self._correlations**2
            explained = np.add.reduceat(np.maximum.reduceat(pairs, starts, axis=1), starts)
            explained /= widths[:, None]
            explained[explained < NEARLY_THE_SAME**2] = 0  # trees gain from looser proxies
            self._known = (active, np.minimum(explained, 1) * (1 - np.eye(len(active))))
        places = np.searchsorted(self._known[0], active)
        return self._known[1][np.ix_(places, places)]
