"""Tail probabilities of sums that a few rows may carry, by the saddlepoint approximation.

A sum of fixed scores times draws from a known distribution is far from normal where a rare value
meets a rare class. Its true tail is found by tilting the distribution exponentially, until the
observed sum is the expected one.

Results are given as the chi-squared statistics of one degree of freedom that have the same tails,
so that they can be added up. All of this runs on the host.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from gpusel._types import Floats

# Keeps divisors above 0. It is far below any count, and any variance that matters.
TINY = 1e-12

# Up to this statistic the p-value is above 0.1, and the normal tail will do.
_MAX_NORMAL_STATISTIC = 2.7

# These trade accuracy against time. They are a judgement, which the tests check against exact
# hypergeometric tails. The tilts are those at which a distribution is tabulated, in units of one
# over the range of its values. They are densest near 0, and none is 0.
_TILT_GRID = np.sinh(np.linspace(-6.5, 6.5, 512))
_SEARCHED_OCTAVES = 12  # On either side of the tilt that a normal distribution would need.
_BISECTIONS = 13  # They find the tilt to about 0.1%.

# What each further output may add to the statistic of a sum that one row carries. A judgement,
# which the tests check by shuffling targets with rare classes.
_OUTPUTS_PER_UNIT_OF_SLACK = 3


class Distribution:
    """A discrete distribution, moved to a mean of 0, that tests sums of draws from itself.

    It takes each of `values` with a probability in proportion to its entry in `counts`. Its
    cumulant generating function K(t) and the first three derivatives are tabulated over the
    tilt t. The derivatives are the mean, variance and third central moment under that tilt.
    """

    def __init__(self, values: Floats, counts: Floats) -> None:
        occurs = counts > 0
        probabilities = counts[occurs] / counts.sum()
        values = values[occurs] - probabilities @ values[occurs]

        self._variance = max(float(probabilities @ values**2), TINY)
        skewness = probabilities @ values**3 / self._variance**1.5
        kurtosis = probabilities @ values**4 / self._variance**2
        # The mean deviance of a sum of n draws is about 1 + this / n.
        self._bartlett_coefficient = (5 * skewness**2 - 3 * (kurtosis - 3)) / 12

        tilts = _TILT_GRID / max(np.ptp(values), TINY)
        tilted = probabilities * np.exp(tilts[:, None] * values)  # Tilts x values.
        normalisers = tilted.sum(axis=1)
        means = tilted @ values / normalisers
        second_moments = tilted @ values**2 / normalisers
        third_moments = tilted @ values**3 / normalisers
        variances = np.maximum(second_moments - means**2, 0)

        self._tilts = tilts
        self._tilted_means = means
        self._tilted_variances = variances
        self._tilted_third_moments = third_moments - means * (3 * variances + means**2)
        # Unlike K(t) and the deviance of one draw, K(t) / t and the deviance's signed root are
        # nearly linear in the tilt, so they can be interpolated.
        self._cgf_over_tilt = np.log(normalisers) / tilts
        deviances = 2 * np.abs(tilts * (means - self._cgf_over_tilt))
        self._deviance_roots = np.sign(tilts) * np.sqrt(deviances)

    def deviances(self, sums: Floats, counts: Floats) -> Floats:
        """Return the likelihood ratio statistic of each sum, with Bartlett's correction.

        Each of `sums` adds up as many draws as its entry in `counts`, and is tested for a mean of
        0. Both arrays and the result have one shape.
        """
        counts = np.maximum(counts, TINY)
        deviances = counts * np.interp(sums / counts, self._tilted_means, self._deviance_roots) ** 2

        # The second-order term and the cap are those of Poisson counts. For coin tosses the cap
        # rises to 0.38, as the deviance of one toss is 2 log 2.
        first_order = self._bartlett_coefficient / counts
        cap = 0.18 + 0.1 / max(self._bartlett_coefficient, 0.5)
        return deviances / (1 + np.clip(first_order + 6 * first_order**2, 0, cap))

    def linear_statistics(self, sums: Floats, scores: Floats, counts: Floats) -> Floats:
        """Return the chi-squared statistic of each of n sums of scores times draws.

        `scores` and `counts` are n x levels. In ``sums[i]``, each ``scores[i, j]`` multiplies
        ``counts[i, j]`` draws. Small statistics come from the normal approximation, and the others
        from the saddlepoint.
        """
        variances = self._variance * (counts * scores**2).sum(axis=1) + TINY
        statistics = sums**2 / variances

        in_tail = statistics > _MAX_NORMAL_STATISTIC
        if in_tail.any():
            # A lower tail is the upper tail of the negated scores.
            scores = scores[in_tail] * np.sign(sums[in_tail, None])
            sums = np.abs(sums[in_tail])
            counts = counts[in_tail]
            tilts = self._saddlepoints(sums, scores, counts, start=sums / variances[in_tail])
            statistics[in_tail] = self._tail_statistics(sums, scores, counts, tilts)
        return statistics

    def _saddlepoints(self, sums: Floats, scores: Floats, counts: Floats, start: Floats) -> Floats:
        """Return the tilts that make positive `sums` the expected ones, by bisection in log(t)."""
        tilts = start
        for step in range(1, _BISECTIONS + 1):
            expected = self._sum_over_draws(self._tilted_means, tilts, scores, counts, power=1)
            direction = np.where(expected < sums, 1, -1)
            tilts = tilts * 2.0 ** (direction * _SEARCHED_OCTAVES / 2**step)
        return tilts

    def _tail_statistics(
        self, sums: Floats, scores: Floats, counts: Floats, tilts: Floats
    ) -> Floats:
        """Return the chi-squared statistics of positive `sums`, given their saddlepoints.

        The tail is Chernoff's bound times Esscher's factor.
        """
        cgf_over_tilt = self._sum_over_draws(self._cgf_over_tilt, tilts, scores, counts, power=1)
        variances = self._sum_over_draws(self._tilted_variances, tilts, scores, counts, power=2)
        third_moments = self._sum_over_draws(
            self._tilted_third_moments, tilts, scores, counts, power=3
        )
        deviations = np.sqrt(variances + TINY)

        log_chernoff_bounds = tilts * (cgf_over_tilt - sums)
        esscher_factors = special.erfcx(tilts * deviations / 2**0.5) / 2
        # If a sum can take only a few values, the observed one has a probability of its own.
        point_masses = np.abs(third_moments) / deviations**3 / np.sqrt(2 * np.pi)
        log_tails = log_chernoff_bounds + np.log(np.minimum(esscher_factors + point_masses, 1))
        return special.ndtri_exp(np.minimum(log_tails, np.log(0.5))) ** 2

    def _sum_over_draws(
        self, by_tilt: Floats, tilts: Floats, scores: Floats, counts: Floats, power: int
    ) -> Floats:
        """Return a cumulant of each tilted sum, given that of one draw as a table `by_tilt`.

        Cumulants add up over independent draws. A score multiplies its draw's tilt, and scales
        the cumulant by its own `power`.
        """
        of_one_draw = np.interp(tilts[:, None] * scores, self._tilts, by_tilt)
        return (counts * scores**power * of_one_draw).sum(axis=1)


def combine_outputs(tests: Sequence[Callable[[Floats], Floats]], sums: Floats) -> Floats:
    """Return the total of the chi-squared statistics of uncorrelated outputs.

    ``tests[i]`` turns ``sums[i]``, which is of output i, into statistics of the same shape. The
    result has that shape too.

    Uncorrelated is not independent: one rare row can carry the sums of several outputs, and must
    count only once. So the total is capped, with a little slack, at the statistic that the output
    with the largest sum would have if that sum were the Euclidean length of all. It is never below
    any single output's statistic.
    """
    by_output = np.array([test(output_sums) for test, output_sums in zip(tests, sums, strict=True)])
    if len(tests) < 2:
        return by_output.sum(axis=0)

    lengths = np.sqrt((sums**2).sum(axis=0))
    largest_output = np.abs(sums).argmax(axis=0)
    # Each output is given the whole length where its sum is the largest, and 0 elsewhere.
    of_lengths = [
        test(np.sign(sums[output]) * lengths * (largest_output == output))
        for output, test in enumerate(tests)
    ]
    cap = np.sum(of_lengths, axis=0) + (len(tests) - 1) / _OUTPUTS_PER_UNIT_OF_SLACK
    return np.clip(cap, by_output.max(axis=0), by_output.sum(axis=0))


def tail_among_shadows(observed: Floats, of_shadows: Floats) -> Floats:
    """Return the chance that one more shadow would reach each `observed` chi-squared statistic.

    `of_shadows` has one more axis in front, for the shadows. Cube roots of chi-squared statistics
    are nearly normal (Wilson and Hilferty), so a further one follows Student's t about their mean.
    """
    n_shadows = len(of_shadows)
    roots = np.cbrt(of_shadows)
    prediction_error = roots.std(axis=0, ddof=1) * np.sqrt(1 + 1 / n_shadows)
    shortfall = roots.mean(axis=0) - np.cbrt(observed)
    return special.stdtr(n_shadows - 1, shortfall / (prediction_error + TINY))
