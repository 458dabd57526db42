"""Which columns have shadows in a trial, and the threshold that those shadows set.

A noise column that survives is the luckiest of all columns, so it must beat the luckiest of as
many shadows. The classic pool shrinks with the active columns, and lets such noise through.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from gpusel._plan import Outcome, Plan, Purpose, Seeds
from gpusel._stats import ShadowTail, medians
from gpusel._types import Floats, Ints, Mask

SHADOW_POOLS = ("sampled", "all", "active")
MIN_SAMPLED = 64
_MIN_ON_A_SHORTLIST = 12
_MIN_SHADOWS = 5
_ACTIVE_COLUMNS_PER_SHADOW = 4
_TAIL_SHADOWS = 10


def comparisons(of_columns: Ints, of_shadows: Ints) -> Iterator[tuple[Mask, Mask]]:
    """Columns of one flexibility, and the shadows to compare: those that fit noise hardly better.

    The shadow of a trend or a group ID can predict well, and must not lift the bar for all.
    """
    for flexibility in np.unique(of_columns):
        yield of_columns == flexibility, of_shadows <= flexibility + 1


def topped_up(sources: Ints, flexibilities: Ints) -> tuple[int, ...]:
    """Repeat `sources` so that each column has several shadows of about its flexibility."""
    own = flexibilities[sources]
    alike = {flexibility: (np.abs(own - flexibility) <= 1).sum() for flexibility in np.unique(own)}
    return tuple(
        np.repeat(sources, [-(-_MIN_SHADOWS // alike[flexibility]) for flexibility in own]).tolist()
    )


@dataclass(frozen=True)
class ShadowPool:
    kind: str
    flexibilities: Ints  # of every column
    seeds: Seeds
    shortlisted: bool = False  # then the screens decide, and fewer shadows will do

    def sources(self, index: int, active: Ints) -> tuple[int, ...]:
        if self.kind != "sampled":
            every = np.arange(len(self.flexibilities))
            return topped_up(active if self.kind == "active" else every, self.flexibilities)
        rng, drawn = self.seeds.rng(index, Purpose.SHADOW_SOURCES), []
        fewest = _MIN_ON_A_SHORTLIST if self.shortlisted else MIN_SAMPLED
        for flexibility in np.unique(self.flexibilities[active if self.shortlisted else ...]):
            columns = np.flatnonzero(self.flexibilities == flexibility)
            size = max(fewest, int(np.isin(active, columns).sum()) // _ACTIVE_COLUMNS_PER_SHADOW)
            drawn.append(rng.choice(columns, min(size, len(columns)), replace=False))
        return topped_up(np.sort(np.concatenate(drawn)), self.flexibilities)

    def thresholds(self, plan: Plan, shadows: Floats, percentile: float) -> Floats:
        """What each column must beat: the highest bar among the shadows it is compared with."""
        of_shadows = self.flexibilities[list(plan.probes)]
        flexibilities, bars = np.unique(of_shadows), []
        for flexibility in flexibilities:
            whole_pool = (
                int((self.flexibilities == flexibility).sum()) if self.kind == "sampled" else 0
            )
            bars.append(_percentile(shadows[of_shadows == flexibility], percentile, whole_pool))
        thresholds = np.empty(len(plan.columns))
        for columns, compared in comparisons(self.flexibilities[list(plan.columns)], flexibilities):
            thresholds[columns] = np.array(bars)[compared].max()
        return thresholds


def _percentile(shadows: Floats, percentile: float, whole_pool: int) -> float:
    """The percentile of the shadows; if they are a sample, an estimate of the whole pool's."""
    if len(shadows) >= whole_pool:
        return float(np.percentile(shadows, percentile))
    rank_in_pool = 1 + (1 - percentile / 100) * (whole_pool - 1)
    share = len(shadows) / whole_pool
    rank = (rank_in_pool - 0.5) * share + 0.5
    falling = np.sort(shadows)[::-1]
    if rank >= 1:
        return float(np.interp(rank - 1, np.arange(len(falling)), falling))
    # In an exponential tail the maximum grows by the mean excess for each e-fold of draws.
    mean_excess = falling[:_TAIL_SHADOWS].mean() - falling[_TAIL_SHADOWS]
    e_folds = -math.log(share) - (special.digamma(rank_in_pool) - special.digamma(1))
    return float(falling[0] + mean_excess * e_folds)


class PooledShadows:
    """The shadows of all trials, as what chance can do for columns of each flexibility."""

    def __init__(self, flexibilities: Ints, follows_tail: bool = True) -> None:
        self._of_columns, self._follows_tail = flexibilities, follows_tail
        self._importances, self._of_shadows = np.empty(0), np.empty(0, int)

    def add(self, plan: Plan, outcome: Outcome) -> None:
        self._importances = np.append(self._importances, outcome.probes)
        self._of_shadows = np.append(self._of_shadows, self._of_columns[list(plan.probes)])

    def _nulls(self) -> Iterator[tuple[Mask, ShadowTail]]:
        counted_as = 0 if self._follows_tail else len(self._importances)
        for columns, compared in comparisons(self._of_columns, self._of_shadows):
            if n_alike := int((np.abs(self._of_shadows - self._of_columns[columns][0]) <= 1).sum()):
                yield columns, ShadowTail(self._importances[compared], n_alike, counted_as)

    def p_values(self, history: Floats) -> Floats:
        """Of each column's median, which is no likelier to be high than one shadow is.

        A mean would not do: where most importances are 0, one lucky trial would lift a noise
        column above nearly every shadow.
        """
        p_values, typical = np.ones(len(self._of_columns)), medians(history, self._follows_tail)
        for columns, null in self._nulls():
            at = columns & np.isfinite(typical)
            p_values[at] = null.p_values(typical[at])
        return p_values

    def importances_for(self, p_value: float) -> Floats:
        """NaN if too few shadows allow no such p-value."""
        found = np.full(len(self._of_columns), np.nan)
        for columns, null in self._nulls():
            found[columns] = null.importance_for(p_value)
        return found
