"""The scores that the screens test against: the target's own, its spread, and its residuals."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gpusel._backend.containers import to_host
from gpusel._screens.histograms import MAX_DEGREE, write_rank_polynomials
from gpusel._screens.response import Scores, weighted_means
from gpusel._screens.rows import RowBlock
from gpusel._screens.tails import TINY
from gpusel._types import Array, Floats, Ints

# A fit must explain this many times the residual variance for each of its parameters. It is the
# penalty of Mallows' Cp and of Akaike's criterion.
_PENALTY_PER_PARAMETER = 2


class Fit(Protocol):
    """A model of the scores, or one part of an additive model."""

    def on(self, block: RowBlock) -> Array:
        """Return the fitted values in each row of the block, as outputs x rows."""


class Effect(NamedTuple):
    """A function of one column, as a `Fit`."""

    column: int  # Its position in the table.
    by_slot: Floats  # Outputs x slots.

    def on(self, block: RowBlock) -> Array:
        return block.look_up(np.full(len(self.by_slot), self.column), self.by_slot)

    def negated(self) -> "Effect":
        return Effect(self.column, -self.by_slot)


@dataclass(frozen=True, eq=False)
class Residuals:
    """Gives a block's scores less some `fits`, or else what those leave of `earlier` residuals."""

    fits: tuple[Fit, ...] = ()
    earlier: Scores | None = None

    def __call__(self, block: RowBlock) -> Array:
        scores = block.scores if self.earlier is None else block.value_of(self.earlier)
        if not self.fits:
            return scores
        residuals = scores - self.fits[0].on(block)
        for fit in self.fits[1:]:
            residuals -= fit.on(block)
        return residuals


@dataclass(frozen=True, eq=False)
class Distances:
    """Gives the distances of a block's scores from a `centre`, which is outputs x 1."""

    centre: Floats

    def __call__(self, block: RowBlock) -> Array:
        backend = block.table.backend
        return backend.xp.abs(block.scores - backend.asarray(self.centre, np.float32))


def additive_effects(block: RowBlock, columns: Ints, bin_weights: Floats) -> list[Effect]:
    """Return the effects of `columns` on a block's scores, by one pass of backfitting.

    `bin_weights` is columns x slots. A column is left out if it explains too little of what the
    earlier ones left. No cross-fitting is needed, because a noise column is independent of any
    function of these columns.
    """
    means = weighted_means(block, Residuals())
    residuals = block.scores - block.table.backend.asarray(means, np.float32)
    unexplained = to_host((block.weighted(residuals) * residuals).sum(axis=1)).sum()

    effects = []
    for place, column in enumerate(columns.tolist()):
        sums = block.bin_sums(np.array([column]), block.weighted(residuals))[0]
        variance = unexplained / block.n_rows
        by_slot = best_fits(sums[None], bin_weights[place, None], variance)[0]
        if by_slot.any():
            effects.append(Effect(column, by_slot))
            residuals -= effects[-1].on(block)
            unexplained -= (by_slot * sums).sum()
    return effects


def best_fits(sums: Floats, weights: Floats, variance: float) -> Floats:
    """Return the fit of each column that Mallows' Cp prefers, in the shape of `sums`.

    `sums` is columns x outputs x slots, and `weights` is columns x slots. A fit is a sum of the
    first few polynomials of the ranks, if any, or else a mean for each bin.
    """
    n_columns, n_slots = weights.shape
    weights = np.ascontiguousarray(weights, float)
    polynomials = np.zeros((n_columns, MAX_DEGREE, n_slots))
    for of_column, written in zip(weights, polynomials, strict=True):
        write_rank_polynomials(of_column, of_column, n_slots - 1, written)
    components = sums @ polynomials.swapaxes(1, 2)  # Columns x outputs x degrees.
    means = sums / (weights[:, None] + TINY)

    # These are columns x fits. The fits are those of each degree from 0, and then the means.
    penalty = _PENALTY_PER_PARAMETER * variance
    merits = np.zeros((n_columns, MAX_DEGREE + 2))
    merits[:, 1:-1] = np.cumsum((components**2).sum(axis=1) - penalty, axis=1)
    merits[:, -1] = (means * sums).sum(axis=(1, 2)) - penalty * (weights > 0).sum(axis=1)
    best = merits.argmax(axis=1)[:, None, None]
    smooth = (components * (np.arange(MAX_DEGREE) < best)) @ polynomials
    return np.where(best > MAX_DEGREE, means, smooth)
