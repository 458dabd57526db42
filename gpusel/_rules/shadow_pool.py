"""Which columns have shadows in a trial, and the threshold that those shadows set.

A noise column that survives is the luckiest of all columns, so it must face the luckiest of as
many shadows. The classic pool shrinks with the active columns, and lets such noise through.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpusel._plan import Purpose, Seeds
from gpusel._types import Floats, Ints

SHADOW_POOLS = ("sampled", "all", "active")
FEWEST_SAMPLED = 64
_FEWEST_SHADOWS = 5
_ACTIVE_COLUMNS_PER_SHADOW = 4
_TAIL_SHADOWS = 10


@dataclass(frozen=True)
class ShadowPool:
    kind: str
    n_columns: int
    seeds: Seeds

    def sources(self, index: int, active: Ints) -> tuple[int, ...]:
        sources = active if self.kind == "active" else np.arange(self.n_columns)
        size = max(FEWEST_SAMPLED, len(active) // _ACTIVE_COLUMNS_PER_SHADOW)
        if self.kind == "sampled" and size < self.n_columns:
            rng = self.seeds.rng(index, Purpose.SHADOW_SOURCES)
            sources = np.sort(rng.choice(sources, size, replace=False))
        return tuple(np.tile(sources, -(-_FEWEST_SHADOWS // len(sources))).tolist())

    def threshold(self, shadows: Floats, percentile: float) -> float:
        """The percentile of the shadows; for a sample, an estimate of the whole pool's."""
        if self.kind != "sampled" or len(shadows) >= self.n_columns:
            return float(np.percentile(shadows, percentile))
        rank_in_pool = 1 + (1 - percentile / 100) * (self.n_columns - 1)
        rank = rank_in_pool * len(shadows) / self.n_columns
        falling = np.sort(shadows)[::-1]
        if rank >= 1:
            return float(np.interp(rank - 1, np.arange(len(falling)), falling))
        # In an exponential tail the maximum grows by the mean excess for each e-fold of draws.
        mean_excess = falling[:_TAIL_SHADOWS].mean() - falling[_TAIL_SHADOWS]
        return float(falling[0] - mean_excess * math.log(rank))
