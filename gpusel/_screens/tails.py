"""Tail probabilities of sums that a few rows may carry, by the saddlepoint approximation.

A sum of fixed scores times draws from a known distribution is far from normal where a rare value
meets a rare class. Its true tail is found by tilting the distribution exponentially, until the
observed sum is the expected one.

Results are given as the chi-squared statistics of one degree of freedom that have the same tails,
so that they can be added up. All of this runs on the host, mostly in compiled loops.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from gpusel._backend.host import compiled, inner
from gpusel._types import Floats

# Keeps divisors above 0. It is far below any count, and any variance that matters.
TINY = 1e-12

# Up to this statistic the p-value is above 0.1, and the normal tail will do.
MAX_NORMAL_STATISTIC = 2.7

# These trade accuracy against time. They are a judgement, which the tests check against exact
# hypergeometric tails. The tilts are those at which a distribution is tabulated, in units of one
# over the range of its values. They are densest near 0, and none is 0.
_TILT_GRID = np.sinh(np.linspace(-6.5, 6.5, 512))
_SEARCHED_FACTOR = 2.0**12  # On either side of the tilt that a normal distribution would need.
_TILT_TOLERANCE = 1e-3
_MAX_TILT_STEPS = 30

# A distribution's values were rounded, so a real one may lie past the outermost. This share of the
# geometric mean of that value's size and the largest size is over twice the rounding.
_ROUNDING_SHARE = 0.02

# What each further output may add to the statistic of a sum that one row carries. A judgement,
# which the tests check by shuffling targets with rare classes.
_OUTPUTS_PER_UNIT_OF_SLACK = 3

# Past this, erfc underflows, and the first term of its expansion is within 0.1%.
_MAX_ERFC_ARGUMENT = 25
_MAX_QUANTILE_STEPS = 8
_QUANTILE_TOLERANCE = 1e-3  # The error that is left is about the square of this.

_DISTRIBUTION = np.dtype(
    [
        ("variance", float),
        ("bartlett_coefficient", float),  # The mean deviance of n draws is about 1 + this / n.
        ("limits", float, 2),  # No draw is below the first, or above the second.
        ("tilts", float, len(_TILT_GRID)),
        ("tilted_means", float, len(_TILT_GRID)),
        ("tilted_variances", float, len(_TILT_GRID)),
        ("tilted_third_moments", float, len(_TILT_GRID)),
        # Unlike K(t) and the deviance of one draw, K(t) / t and the deviance's signed root are
        # nearly linear in the tilt, so they can be interpolated.
        ("cgf_over_tilt", float, len(_TILT_GRID)),
        ("deviance_roots", float, len(_TILT_GRID)),
    ]
)

Distribution = Any
"""A NumPy record that describes a discrete distribution, moved to a mean of 0.

Its cumulant generating function K(t) and the first three derivatives are tabulated over the tilt t.
The derivatives are the mean, variance and third central moment under that tilt.
"""

Distributions = Any
"""An array of such records."""


def distributions_of(values: Floats, counts: Floats) -> Distributions:
    """Return a distribution for each row of `values`, which it takes as often as `counts` says."""
    return np.array(list(map(_tabulated, values, counts)), _DISTRIBUTION)


def _tabulated(values: Floats, counts: Floats) -> tuple[Any, ...]:
    """Return the fields of one distribution."""
    occurs = counts > 0
    probabilities = counts[occurs] / counts.sum()
    values = values[occurs] - probabilities @ values[occurs]
    weighted_powers = probabilities[:, None] * np.vander(values, 5, increasing=True)

    _, _, variance, third_moment, fourth_moment = weighted_powers.sum(axis=0)
    variance = max(variance, TINY)
    skewness = third_moment / variance**1.5
    kurtosis = fourth_moment / variance**2
    bartlett_coefficient = (5 * skewness**2 - 3 * (kurtosis - 3)) / 12

    ends = np.array([values.min(), values.max()])
    limits = ends + _ROUNDING_SHARE * np.sign(ends) * np.sqrt(np.abs(ends) * np.abs(ends).max())

    tilts = _TILT_GRID / max(np.ptp(values), TINY)
    tilted_sums = _tilted_sums(tilts, values, weighted_powers)
    means, second_moments, third_moments = tilted_sums[1:4] / tilted_sums[0]
    variances = np.maximum(second_moments - means**2, 0)
    third_moments -= means * (3 * variances + means**2)
    cgf_over_tilt = np.log(tilted_sums[0]) / tilts
    deviance_roots = np.sign(tilts) * np.sqrt(2 * np.abs(tilts * (means - cgf_over_tilt)))
    by_tilt = (tilts, means, variances, third_moments, cgf_over_tilt, deviance_roots)
    return variance, bartlett_coefficient, limits, *by_tilt


def _tilted_sums(tilts: Floats, values: Floats, weighted_powers: Floats) -> Floats:
    """Return powers x tilts: the sums of the `weighted_powers`, each times exp(tilt x value).

    The tilts are symmetric about 0, and a reciprocal is far quicker than an exponential.
    """
    factors = np.outer(tilts[len(tilts) // 2 :], values)
    of_positive_tilts = np.exp(factors, out=factors) @ weighted_powers
    of_negative_tilts = np.reciprocal(factors, out=factors) @ weighted_powers
    return np.vstack([of_negative_tilts[::-1], of_positive_tilts]).T


@inner
def deviance(drawn: Distribution, total: float, count: float) -> float:
    """Return the likelihood ratio statistic of a `total` of `count` draws, for a mean of 0.

    It has Bartlett's correction.
    """
    count = max(count, TINY)
    root = _interpolate(drawn.deviance_roots, _locate(total / count, drawn.tilted_means))

    # The second-order term and the cap are those of Poisson counts. For coin tosses the cap rises
    # to 0.38, as the deviance of one toss is 2 log 2.
    first_order = drawn.bartlett_coefficient / count
    cap = 0.18 + 0.1 / max(drawn.bartlett_coefficient, 0.5)
    correction = min(max(first_order * (1 + 6 * first_order), 0.0), cap)
    return count * root * root / (1 + correction)


@compiled()
def linear_statistic(drawn: Distribution, total: float, scores: Floats, counts: Floats) -> float:
    """Return the chi-squared statistic of a `total` in which each score multiplies `counts` draws.

    A small statistic comes from the normal approximation, and any other from the saddlepoint. The
    tail is then Chernoff's bound times Esscher's factor.
    """
    variance = TINY
    for level in range(len(scores)):
        variance += drawn.variance * counts[level] * scores[level] * scores[level]
    if total * total <= MAX_NORMAL_STATISTIC * variance:
        return total * total / variance

    # The saddlepoint is the tilt that makes the total the expected one. It has the total's sign.
    # Newton's method finds its size, and bisection takes over where that would leave the bracket.
    sign = math.copysign(1, total)
    size = abs(total) / variance
    low = size / _SEARCHED_FACTOR
    high = size * _SEARCHED_FACTOR
    for _ in range(_MAX_TILT_STEPS):
        tilt = sign * size
        cgf_over_tilt, expected, variance, third_moment = _cumulants(drawn, tilt, scores, counts)
        shortfall = sign * (total - expected)
        if shortfall > 0:
            low = size
        else:
            high = size
        size += shortfall / variance
        if not low <= size <= high:
            size = math.sqrt(low * high)
        if abs(size / abs(tilt) - 1) < _TILT_TOLERANCE:
            break

    log_chernoff_bound = tilt * (cgf_over_tilt - total)
    esscher_factor = _scaled_normal_tail(abs(tilt) * math.sqrt(variance))
    # If a sum can take only a few values, the observed one has a probability of its own.
    point_mass = abs(third_moment) / variance / math.sqrt(2 * math.pi * variance)
    return _statistic_of(log_chernoff_bound + math.log(min(esscher_factor + point_mass, 1.0)))


@inner
def combine_outputs(total: float, largest: float, of_length: float, n_outputs: int) -> float:
    """Return one statistic from those of uncorrelated outputs, given their `total` and `largest`.

    Uncorrelated is not independent: one rare row can carry the sums of several outputs, and must
    count only once. So the total is capped, with a little slack, at `of_length`. That is the
    statistic which the output with the largest sum would have if this sum were the Euclidean length
    of all. The result is never below any single output's statistic.
    """
    cap = of_length + (n_outputs - 1) / _OUTPUTS_PER_UNIT_OF_SLACK
    return min(max(cap, largest), total)


@inner
def _cumulants(
    drawn: Distribution, tilt: float, scores: Floats, counts: Floats
) -> tuple[float, float, float, float]:
    """Return K(t) / t of a tilted sum, and its mean, variance and third central moment.

    Cumulants add up over independent draws. A score multiplies its draw's tilt, and scales each
    cumulant by that power of itself.
    """
    cgf_over_tilt = 0.0
    mean = 0.0
    variance = TINY
    third_moment = 0.0
    for level in range(len(scores)):
        score = scores[level]
        scale = counts[level] * score
        place = _locate(tilt * score, drawn.tilts)
        at_place = _interpolate(drawn.cgf_over_tilt, place)
        if abs(tilt * score) > drawn.tilts[-1]:
            # Past the table, K rises at most as fast as the limit. With less than that, one row
            # that holds the largest value would seem impossible.
            limit = drawn.limits[int(tilt * score > 0)]
            within = drawn.tilts[-1] / abs(tilt * score)
            cgf_over_tilt += scale * (limit + within * (at_place - limit))
            mean += scale * limit
            continue
        cgf_over_tilt += scale * at_place
        mean += scale * _interpolate(drawn.tilted_means, place)
        variance += scale * score * _interpolate(drawn.tilted_variances, place)
        third_moment += scale * score * score * _interpolate(drawn.tilted_third_moments, place)
    return cgf_over_tilt, mean, variance, third_moment


@inner
def _locate(x: float, xs: Floats) -> tuple[int, float]:
    """Return the interval of rising `xs` that is nearest to x, and how far along it x lies.

    The length of `xs` must be a power of two.
    """
    low = 0
    step = len(xs) // 2
    while step:
        low += step * (xs[np.uint64(low + step)] <= x)
        step //= 2
    if low == len(xs) - 1:
        return low - 1, 1.0
    return low, (x - xs[low]) / (xs[low + 1] - xs[low]) if x > xs[low] else 0.0


@inner
def _interpolate(table: Floats, place: tuple[int, float]) -> float:
    low, fraction = place
    return table[low] + fraction * (table[low + 1] - table[low])


@inner
def _scaled_normal_tail(z: float) -> float:
    """Return the normal tail past `z` times exp(z^2 / 2), which does not underflow."""
    x = z / math.sqrt(2)
    if x > _MAX_ERFC_ARGUMENT:
        return 0.5 / (x * math.sqrt(math.pi))
    return 0.5 * math.exp(x * x) * math.erfc(x)


@inner
def _statistic_of(log_tail: float) -> float:
    """Return the square of the normal quantile that has this upper tail, by Newton's method."""
    if log_tail >= math.log(0.5):
        return 0.0
    z = math.sqrt(-2 * log_tail)
    for _ in range(_MAX_QUANTILE_STEPS):
        scaled_tail = _scaled_normal_tail(z)
        step = (math.log(scaled_tail) - z * z / 2 - log_tail) * scaled_tail * math.sqrt(2 * math.pi)
        z += step
        if abs(step) < _QUANTILE_TOLERANCE:
            break
    return z * z


def chi_squared_tails(degrees_of_freedom: Floats, statistics: Floats) -> Floats:
    """Return what SciPy's `chdtrc` does. That is twenty times as slow for one degree of freedom."""
    tails = special.erfc(np.sqrt(statistics / 2))
    has_more = degrees_of_freedom > 1
    tails[has_more] = special.chdtrc(degrees_of_freedom[has_more], statistics[has_more])
    return tails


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
