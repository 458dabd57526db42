"""Which columns have shadows in a trial, and the threshold that those shadows set.

A noise column that survives is the luckiest of all columns, so it must face the luckiest of as
many shadows. The classic pool shrinks with the active columns, and lets such noise through.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from gpusel._plan import Plan, Purpose, Seeds
from gpusel._types import Floats, Ints, Mask

SHADOW_POOLS = ("sampled", "all", "active")
FEWEST_SAMPLED = 64
_FEWEST_SHADOWS = 5
_ACTIVE_COLUMNS_PER_SHADOW = 4
_TAIL_SHADOWS = 10


def rivals(column_levels: Ints, shadow_levels: Ints) -> Iterator[tuple[Mask, Mask]]:
    """Columns of one level, and the shadows that they face: those that hardly drift more.

    The shadow of a trend or a group ID can predict well, and must not lift the bar for all.
    """
    for level in np.unique(column_levels):
        yield column_levels == level, shadow_levels <= level + 1


@dataclass(frozen=True)
class ShadowPool:
    kind: str
    levels: Ints  # of every column
    seeds: Seeds

    @property
    def n_columns(self) -> int:
        return len(self.levels)

    def sources(self, index: int, active: Ints) -> tuple[int, ...]:
        sources = active if self.kind == "active" else np.arange(self.n_columns)
        size = max(FEWEST_SAMPLED, len(active) // _ACTIVE_COLUMNS_PER_SHADOW)
        if self._samples and size < self.n_columns:
            rng = self.seeds.rng(index, Purpose.SHADOW_SOURCES)
            sources = np.sort(rng.choice(sources, size, replace=False))
        # Every column faces the shadows of the lowest level, so those are the ones to top up.
        _, lowest = next(rivals(self.levels[active], self.levels[sources]))
        copies = np.where(lowest, -(-_FEWEST_SHADOWS // lowest.sum()), 1)
        return tuple(np.repeat(sources, copies).tolist())

    def thresholds(self, plan: Plan, shadows: Floats, percentile: float) -> Floats:
        """What each of the plan's columns must beat."""
        thresholds = np.empty(len(plan.columns))
        for columns, faced in rivals(
            self.levels[list(plan.columns)], self.levels[list(plan.probes)]
        ):
            thresholds[columns] = self._percentile(shadows[faced], percentile)
        return thresholds

    @property
    def _samples(self) -> bool:
        return self.kind == "sampled" and int(np.ptp(self.levels)) <= 1

    def _percentile(self, shadows: Floats, percentile: float) -> float:
        """The percentile of the shadows; for a sample, an estimate of the whole pool's."""
        if not self._samples or len(shadows) >= self.n_columns:
            return float(np.percentile(shadows, percentile))
        rank_in_pool = 1 + (1 - percentile / 100) * (self.n_columns - 1)
        share = len(shadows) / self.n_columns
        rank = (rank_in_pool - 0.5) * share + 0.5
        falling = np.sort(shadows)[::-1]
        if rank >= 1:
            return float(np.interp(rank - 1, np.arange(len(falling)), falling))
        # In an exponential tail the maximum grows by the mean excess for each e-fold of draws.
        mean_excess = falling[:_TAIL_SHADOWS].mean() - falling[_TAIL_SHADOWS]
        e_folds = -math.log(share) - (special.digamma(rank_in_pool) - special.digamma(1))
        return float(falling[0] + mean_excess * e_folds)
