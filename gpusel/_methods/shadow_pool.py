"""Chooses the columns that have shadows in a trial, and derives thresholds from those shadows.

A noise column that survives is the luckiest of all columns, so it must beat the luckiest of as
many shadows. The classic pool shrinks with the active columns, and lets such noise through.

A column's *flexibility* tells how well it can fit noise, and a shadow has that of its source.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from gpusel._plan import Plan, Purpose, Seeds
from gpusel._types import Floats, Ints, Mask

SHADOW_POOLS = ("sampled", "all", "active")

# Every column is compared with at least this many shadows, which is Boruta's own minimum.
_MIN_SHADOWS = 5

# The size of a sampled pool, for each flexibility. With a shortlist the screens decide, so fewer
# shadows will do. These are judgements, which trade the time of a trial against the precision of
# its threshold. `benchmarks.trust` measures how much noise gets through.
MIN_SAMPLED_SHADOWS = 64
_MIN_SAMPLED_SHADOWS_ON_SHORTLIST = 12
_ACTIVE_COLUMNS_PER_SHADOW = 4

# The tail of a sampled pool is extrapolated from this many of its highest shadows. It is a
# judgement between noise and bias, and must be below both minimum sizes of a sample.
_N_TAIL_SHADOWS = 10


def comparable_shadows(
    column_flexibilities: Ints, shadow_flexibilities: Ints
) -> Iterator[tuple[Mask, Mask]]:
    """Yield a mask of the columns of each flexibility, with a mask of the shadows they must beat.

    Those are the shadows that fit noise hardly better than the columns do. The shadow of a trend or
    of a group ID can predict well, and must not lift the threshold for all columns.
    """
    for flexibility in np.unique(column_flexibilities):
        yield column_flexibilities == flexibility, shadow_flexibilities <= flexibility + 1


def count_alike(flexibilities: Ints, flexibility: int) -> int:
    """Return how many of `flexibilities` are about the same as `flexibility`: within one of it."""
    return int((np.abs(flexibilities - flexibility) <= 1).sum())


def topped_up(sources: Ints, flexibilities: Ints) -> tuple[int, ...]:
    """Return the source columns, repeated so that each has enough shadows of about its flexibility.

    `sources` indexes `flexibilities`, which has shape (n_columns,).
    """
    source_flexibilities = flexibilities[sources]
    n_copies = {
        flexibility: math.ceil(_MIN_SHADOWS / count_alike(source_flexibilities, flexibility))
        for flexibility in np.unique(source_flexibilities)
    }
    repeats = [n_copies[flexibility] for flexibility in source_flexibilities]
    return tuple(np.repeat(sources, repeats).tolist())


@dataclass(frozen=True)
class ShadowPool:
    """The shadows of Boruta's trials.

    Attributes
    ----------
    kind : str
        "all" shadows every column, and "active" those that are not rejected. "sampled" shadows a
        random sample of all columns, and estimates the thresholds that "all" would give.
    flexibilities : array of shape (n_columns,)
        Those of all columns, active or not.
    seeds : Seeds
        The source of the samples.
    shortlisted : bool
        Whether the trials hold only a shortlist of the columns.
    with_active : bool
        Whether a sample also holds all active columns. A model may favour one column for its
        scale, its many values or its collinearity, and only that column's own shadow shows it.
    """

    kind: str
    flexibilities: Ints
    seeds: Seeds
    shortlisted: bool = False
    with_active: bool = False

    def sources(self, index: int, active: Ints) -> tuple[int, ...]:
        """Return the source column of each shadow in trial `index`, whose columns are `active`."""
        if self.kind == "sampled":
            sources = self._sample(index, active)
        elif self.kind == "active":
            sources = active
        else:
            sources = np.arange(len(self.flexibilities))
        return topped_up(sources, self.flexibilities)

    def thresholds(self, plan: Plan, shadows: Floats, percentile: float) -> Floats:
        """Return the importance that each of the plan's columns must exceed for a hit.

        `shadows` holds the importances of the plan's probes. Those of each flexibility give one
        percentile, and a column's threshold is the highest among those that it is compared with.
        """
        shadow_flexibilities = self.flexibilities[list(plan.probes)]
        distinct_flexibilities = np.unique(shadow_flexibilities)
        percentiles = np.empty(len(distinct_flexibilities))
        for position, flexibility in enumerate(distinct_flexibilities):
            importances = shadows[shadow_flexibilities == flexibility]
            pool_size = int((self.flexibilities == flexibility).sum())
            if self.kind == "sampled" and len(importances) < pool_size:
                percentiles[position] = _percentile_of_pool(importances, percentile, pool_size)
            else:
                percentiles[position] = np.percentile(importances, percentile)

        column_flexibilities = self.flexibilities[list(plan.columns)]
        thresholds = np.empty(len(plan.columns))
        for columns, compared in comparable_shadows(column_flexibilities, distinct_flexibilities):
            thresholds[columns] = percentiles[compared].max()
        return thresholds

    def _sample(self, index: int, active: Ints) -> Ints:
        """Return a sorted sample of all columns, stratified by flexibility."""
        if self.shortlisted:
            min_size = _MIN_SAMPLED_SHADOWS_ON_SHORTLIST
            strata = np.unique(self.flexibilities[active])
        else:
            min_size = MIN_SAMPLED_SHADOWS
            strata = np.unique(self.flexibilities)

        rng = self.seeds.rng(index, Purpose.SHADOW_SOURCES)
        samples: list[Ints] = []
        for flexibility in strata:
            columns = np.flatnonzero(self.flexibilities == flexibility)
            n_active = int(np.isin(active, columns).sum())
            size = max(min_size, n_active // _ACTIVE_COLUMNS_PER_SHADOW)
            samples.append(rng.choice(columns, min(size, len(columns)), replace=False))
        if self.with_active:
            samples.append(active)
        return np.unique(np.concatenate(samples))


def _percentile_of_pool(sample: Floats, percentile: float, pool_size: int) -> float:
    """Estimate a percentile of `pool_size` shadows, from the importances of a smaller `sample`.

    Ranks count from 1 for the highest. A rank that falls within the sample is interpolated, and one
    above its highest value is extrapolated along an exponential tail.
    """
    sampled_share = len(sample) / pool_size
    rank_in_pool = 1 + (1 - percentile / 100) * (pool_size - 1)
    rank_in_sample = (rank_in_pool - 0.5) * sampled_share + 0.5
    descending = np.sort(sample)[::-1]
    if rank_in_sample >= 1:
        return float(np.interp(rank_in_sample - 1, np.arange(len(descending)), descending))

    # In an exponential tail, the maximum grows by the mean excess for each e-fold of draws. The
    # value of rank k is expected to lie digamma(k) - digamma(1) mean excesses below the maximum.
    mean_excess = descending[:_N_TAIL_SHADOWS].mean() - descending[_N_TAIL_SHADOWS]
    below_maximum = special.digamma(rank_in_pool) - special.digamma(1)
    e_folds = -math.log(sampled_share) - below_maximum
    return float(descending[0] + mean_excess * e_folds)
