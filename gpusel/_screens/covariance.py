"""The generalised covariance measure: tests the products of two residuals.

Each sum's variance is the larger of two: its terms' own squares, which hold where the spread
follows a column, and what equal spreads would give, which holds where few rows carry the sum.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from gpusel._backend.containers import array_module, row_means, to_host
from gpusel._types import Array, Floats, Ints, Mask

SHARES = {"trend": 0.7, "shape": 0.15, "interaction": 0.15}
"""Of the error level, by test. A column without an order has no trend, so its shape gets both."""
_TINY = 1e-30

# What is left of a column below this share is mostly rounding, which the model misses too.
_MIN_SHARE = 0.01
_NEW_DIRECTION = 1e-3  # of a term's variance, left once the column's other terms are taken out


class Left(NamedTuple):
    """What the known columns leave of some columns' terms."""

    values: Array  # terms x rows
    owners: Ints  # numbered from 0
    is_line: Mask
    meets_sides: Mask
    shares: Floats  # of each term's variance, that is left

    def only(self, terms: Ints, values: Array) -> "Left":
        facts = self.owners, self.is_line, self.meets_sides, self.shares
        return Left._make([values, *(each[terms] for each in facts)])


class Clusters(NamedTuple):
    """Rows that are not independent."""

    order: Array | None  # that makes each one's rows neighbours
    ends: Array
    freedom: float

    @classmethod
    def of(cls, numbers: Ints, like: Array) -> "Clusters":
        xp, sizes = array_module(like), np.bincount(numbers)
        sizes = sizes[sizes > 0].astype(float)
        order = (
            xp.asarray(np.argsort(numbers, kind="stable")) if np.diff(numbers).min() < 0 else None
        )
        freedom = max(sizes.sum() ** 2 / (sizes**2).sum() - 1, 1)
        return cls(order, xp.asarray(sizes.cumsum().astype(int) - 1), freedom)

    def statistics(self, products: Array) -> Floats:
        """Student's test of the clusters' sums, as a chi-squared of the same tail."""
        products = products if self.order is None else products[:, self.order]
        running = array_module(products).cumsum(products.astype(np.float64), axis=1)
        sums = np.diff(to_host(running[:, self.ends]), prepend=0)
        spread = sums.var(axis=1) * sums.shape[1] * (1 + 1 / self.freedom)
        t = np.abs(sums.sum(axis=1)) / (spread + _TINY) ** 0.5
        return special.ndtri(special.stdtr(self.freedom, -t).clip(1e-300)) ** 2


class Against:
    """The target's `misses`, outputs x rows: alone, and times each of the `sides`.

    A fit to the misses has left them `shrinkage` of their variance.
    """

    def __init__(self, misses: Array, sides: Array, shrinkage: float) -> None:
        xp, self.misses, self.shrinkage, self.n_sides = (
            array_module(misses),
            misses,
            shrinkage,
            len(sides),
        )
        sides = xp.concatenate([0 * misses[:1] + 1, sides])
        self.partners = lru_cache(1)(partial(self._partners, misses, sides))

    @staticmethod
    def _partners(misses: Array, sides: Array, output: int) -> tuple[Array, Array]:
        """And what gives the two variances of a sum of products with them."""
        miss, squares = misses[output : output + 1], sides * sides
        spreads = [squares * (miss * miss), squares * row_means(miss * miss)]
        return sides * miss, array_module(miss).concatenate(spreads)


def p_values(
    left: Left, against: Against, n_columns: int, clusters: Clusters | None = None
) -> Floats:
    """Tests x columns, each allowing for the others."""
    owners, found, misses = left.owners, np.ones((len(SHARES), n_columns)), against.misses
    xp, squares, n_sides = array_module(misses), left.values * left.values, against.n_sides
    meeting = np.flatnonzero(left.meets_sides)
    n_terms, n_meeting, n_lines = (
        np.bincount(each, minlength=n_columns)
        for each in (owners, owners[meeting], owners[left.is_line])
    )
    for at in range(len(misses)):
        miss, (partners, of_spreads) = misses[at : at + 1], against.partners(at)
        sums = to_host(left.values @ partners.T).astype(float)
        spreads = np.maximum(*np.hsplit(to_host(squares @ of_spreads.T), 2))
        statistics = against.shrinkage * sums**2 / (spreads + _TINY)
        statistics *= (left.shares / np.maximum(left.shares, _MIN_SHARE))[:, None]
        alone, together = statistics[:, 0], statistics[:, 1:].max(axis=1, initial=0)
        if clusters is not None:
            alone = np.minimum(alone, clusters.statistics(left.values * miss))
            best = partners[xp.asarray(statistics[:, n_sides > 0 :].argmax(axis=1) + (n_sides > 0))]
            together = np.minimum(together, clusters.statistics(left.values * best))
        strongest = np.zeros(n_columns)
        np.maximum.at(strongest, owners[meeting], together[meeting])
        tails = (
            special.chdtrc(1, np.bincount(owners, alone * left.is_line, n_columns)),
            special.chdtrc(n_terms.clip(1), np.bincount(owners, alone, n_columns)),
            special.chdtrc(1, strongest) * (n_meeting * n_sides).clip(1),
        )
        found = np.minimum(found, len(misses) * np.array(tails))
    shares = np.array([*SHARES.values()])[:, None] * np.ones(n_columns)
    shares[1] += shares[0] * (n_lines == 0)
    return np.minimum(found / shares, 1)


def uncorrelated(left: Left) -> Left:
    """Each of one column's terms, less what the earlier ones say, so that their statistics add."""
    products, axes, kept = to_host(left.values @ left.values.T).astype(float), list[Floats](), []
    for term, axis in enumerate(np.eye(len(products))):
        for earlier in axes:
            axis = axis - (earlier @ products[term]) * earlier
        if (size := axis @ products @ axis) > _NEW_DIRECTION * products[term, term]:
            axes.append(axis / size**0.5)
            kept.append(term)
    turn = array_module(left.values).asarray(
        np.reshape(axes, (len(axes), len(products))), np.float32
    )
    return left.only(np.array(kept, int), turn @ left.values)
