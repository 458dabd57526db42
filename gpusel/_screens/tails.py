"""Tail probabilities of sums that a few rows may carry, by the saddlepoint. Host code.

A sum of fixed scores times draws from a known distribution is far from normal where a rare value
meets a rare class. Tilting the distribution until the sum is typical gives its true tail. Results
are the chi-squared statistics of one degree of freedom that have the same tails.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from gpusel._types import Floats

_TILTS = np.sinh(np.linspace(-6.5, 6.5, 512))  # over the range of the values; none is 0
_WORTH_SOLVING = 2.7  # below it, p is above 0.1, and the normal tail will do
_OCTAVES, _HALVINGS = 12, 13  # how far from the normal's tilt the true one is sought
TINY = 1e-12


class Distribution:
    """Of `values`, each seen `counts` times, moved to a mean of 0."""

    def __init__(self, values: Floats, counts: Floats) -> None:
        shares = counts[counts > 0] / counts.sum()
        values = values[counts > 0] - shares @ values[counts > 0]
        self._variance = max(float(shares @ values**2), TINY)
        skewness, kurtosis = (shares @ values**k / self._variance ** (k / 2) for k in (3, 4))
        self._bartlett = (5 * skewness**2 - 3 * (kurtosis - 3)) / 12

        self._tilts = tilts = _TILTS / max(np.ptp(values), TINY)
        tilted = shares * np.exp(tilts[:, None] * values)
        totals = tilted.sum(axis=1)
        self._means, second, third = (tilted @ values**k / totals for k in (1, 2, 3))
        self._variances = np.maximum(second - self._means**2, 0)
        self._thirds = third - self._means * (3 * self._variances + self._means**2)
        # Both are nearly linear in the tilt, so they can be interpolated.
        self._logs = np.log(totals) / tilts
        self._roots = np.sign(tilts) * np.sqrt(2 * np.abs(tilts * (self._means - self._logs)))

    def deviances(self, sums: Floats, counts: Floats) -> Floats:
        """Of sums of `counts` draws: the likelihood ratio's statistic, with Bartlett's factor."""
        counts = np.maximum(counts, TINY)
        found = counts * np.interp(sums / counts, self._means, self._roots) ** 2
        # The second term and the cap are those of Poisson counts; coin tosses go up to 2 log 2.
        excess, most = self._bartlett / counts, 0.18 + 0.1 / max(self._bartlett, 0.5)
        return found / (1 + np.clip(excess + 6 * excess**2, 0, most))

    def statistics(self, sums: Floats, scores: Floats, counts: Floats) -> Floats:
        """Of sums in which each of a row of `scores` multiplies `counts` draws."""
        variances = self._variance * (counts * scores**2).sum(axis=1) + TINY
        found = sums**2 / variances
        if (far := found > _WORTH_SOLVING).any():
            scores, sums = scores[far] * np.sign(sums[far, None]), np.abs(sums[far])
            found[far] = self._solved(sums, scores, counts[far], sums / variances[far])
        return found

    def _solved(self, sums: Floats, scores: Floats, counts: Floats, tilts: Floats) -> Floats:
        def total(table: Floats, power: int) -> Floats:
            at_tilts = np.interp(tilts[:, None] * scores, self._tilts, table)
            return (counts * scores**power * at_tilts).sum(axis=1)

        for halving in range(1, _HALVINGS + 1):
            upwards = np.where(total(self._means, 1) < sums, 1, -1)
            tilts = tilts * 2.0 ** (upwards * _OCTAVES / 2**halving)
        chernoff = tilts * (total(self._logs, 1) - sums)
        spread = np.sqrt(total(self._variances, 2) + TINY)
        # Esscher's factor, and what the observed sum itself may weigh if it has few values.
        atom = np.abs(total(self._thirds, 3)) / spread**3 / np.sqrt(2 * np.pi)
        factor = np.minimum(special.erfcx(tilts * spread / 2**0.5) / 2 + atom, 1)
        return special.ndtri_exp(np.minimum(chernoff + np.log(factor), np.log(0.5))) ** 2


def over_outputs(tests: Sequence[Callable[[Floats], Floats]], sums: Floats) -> Floats:
    """Adds up the statistics of uncorrelated outputs, given each one's test and its `sums`.

    One rare row can carry several of them, so the total is at most what the largest sum's own test
    makes of the length of all, with a little to spare.
    """
    each = np.array([test(own) for test, own in zip(tests, sums, strict=True)])
    if len(tests) < 2:
        return each.sum(axis=0)
    lengths, largest = np.sqrt((sums**2).sum(axis=0)), np.abs(sums).argmax(axis=0)
    alone = [test(np.sign(sums[at]) * lengths * (largest == at)) for at, test in enumerate(tests)]
    return np.clip(np.sum(alone, axis=0) + (len(tests) - 1) / 3, each.max(axis=0), each.sum(axis=0))


def tail_among_shadows(real: Floats, shadows: Floats) -> Floats:
    """The chance that one more shadow would be so large. Cube roots are near normal."""
    n_shadows, roots = len(shadows), np.cbrt(shadows)
    spread = roots.std(axis=0, ddof=1) * np.sqrt(1 + 1 / n_shadows)
    return special.stdtr(n_shadows - 1, (roots.mean(axis=0) - np.cbrt(real)) / (spread + TINY))
