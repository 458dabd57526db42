"""The tests that one histogram gets, each with power for a usual shape of effect.

A test of all bins can see any shape, but spends 31 degrees of freedom on a curve that has two, and
dilutes what happens in a few rows. So there are also Neyman's smooth tests, and scans of the tails
and of single bins. Simes' rule makes one p-value of them all.
"""

import math
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from gpusel._backend.host import compiled, inner
from gpusel._screens import scans
from gpusel._screens.histograms import (
    FIRST_OUTPUT,
    MAX_DEGREE,
    N_ROWS,
    VARIANCES,
    WEIGHTS,
    count_filled,
    merge_bins,
    write_rank_polynomials,
)
from gpusel._screens.tails import (
    TINY,
    Distributions,
    chi_squared_tails,
    combine_outputs,
    deviance,
    linear_statistic,
)
from gpusel._stats import simes
from gpusel._types import Floats, Ints, Mask


class Alternative(IntEnum):
    """What a test looks for. The tests lie along the last axis of statistics and p-values."""

    TREND = 0  # A line in the ranks.
    U_SHAPE = 1  # A parabola about the middle rank, as in Mood's test of scale.
    CURVE = 2  # Any polynomial of degree 2.
    WAVE = 3  # Any polynomial of degree 4.
    BINS = 4  # Any difference between coarse bins.
    TAIL = 5  # An effect in the lowest or the highest values alone.
    SINGLE_BIN = 6  # An effect in one fine bin, such as that of a code or of the missing values.


DEGREES = ((1, 1), (2, 2), (1, 2), (1, MAX_DEGREE))
"""The lowest and the highest degree that each smooth test combines. Those are the first tests."""

# Compiled loops take these as plain numbers.
_BINS = int(Alternative.BINS)
_TAIL = int(Alternative.TAIL)

SCANS = [Alternative.TAIL, Alternative.SINGLE_BIN]
"""The tests that take the best of many sets of rows."""

# These are judgements. `benchmarks.quality` guards the power that they give.
# Each test's part of a column's error level. Unordered levels may still be listed in some order.
_SHARES_WITH_ORDER = np.array([0.35, 0.15, 0.12, 0.08, 0.15, 0.075, 0.075])
_SHARES_WITHOUT_ORDER = np.array([0.1, 0.01, 0.01, 0.02, 0.6, 0.02, 0.24])
# The coarse bins of numbers. More resolve narrower effects, but each costs a degree of freedom.
_COARSE_BINS = 16
_COARSE_BINS_OF_MANY_ROWS = 32
_MANY_ROWS = 10_000
_MAX_COARSE_LEVELS = 48

# Above this p-value by the normal approximation, a smooth test is not worth a saddlepoint tail.
_MAX_REFINED_P_VALUE = 0.1


class Statistics(NamedTuple):
    """The outcome of each histogram's tests. The last axis of each array is the `Alternative`."""

    chi_squared: Floats
    degrees_of_freedom: Floats
    multiplicities: Floats  # Bonferroni's factor, where a test takes the best of several.
    first_slots: Ints  # Where a scan's best window begins.
    stop_slots: Ints  # The slot after its last.

    def p_values(self, inflation: Floats | float = 1) -> Floats:
        """Return the upper tails of the statistics, once they are divided by `inflation`."""
        tails = chi_squared_tails(self.degrees_of_freedom, self.chi_squared / inflation)
        return np.minimum(self.multiplicities * tails, 1)

    def excess(self) -> Floats:
        """Return how far each histogram's best statistic is above its null mean.

        This still ranks columns whose p-values are too small for a float.
        """
        return (self.chi_squared - self.degrees_of_freedom).max(axis=-1)

    def select(self, histograms: Mask | int) -> "Statistics":
        """Return the statistics of some histograms, or of one."""
        return Statistics._make(field[histograms] for field in self)


def combine_alternatives(p_values: Floats, has_order: Mask) -> Floats:
    """Return one p-value for each row of `p_values`, which is columns x alternatives."""
    return simes(p_values.T, shares_of_alternatives(has_order).T)


def shares_of_alternatives(has_order: Mask) -> Floats:
    """Return each test's part of a column's error level, as columns x alternatives."""
    return np.where(has_order[:, None], _SHARES_WITH_ORDER, _SHARES_WITHOUT_ORDER)


def statistics_of(histograms: Floats, distributions: Distributions, has_order: Mask) -> Statistics:
    """Return all tests of each histogram, given the distribution of each output's terms.

    `has_order` tells for each histogram whether its column holds numbers.
    """
    shape = (len(has_order), len(Alternative))
    statistics = Statistics(
        np.zeros(shape), np.ones(shape), np.ones(shape), np.zeros(shape, int), np.zeros(shape, int)
    )
    if not len(distributions):
        return statistics

    max_bins = max_coarse_bins(histograms[0, N_ROWS].sum(), has_order)
    critical_values = _critical_values(MAX_DEGREE * len(distributions))
    scratch = _Scratch.for_shape(*histograms.shape[1:])
    _test_each(histograms, distributions, max_bins, critical_values, scratch, statistics)

    # A flag has one contrast, which all tests would repeat. Its trend has the truest tail.
    is_flag = np.count_nonzero(histograms[:, N_ROWS], axis=1) == 2
    for field in (statistics.chi_squared, statistics.degrees_of_freedom, statistics.multiplicities):
        field[is_flag] = field[is_flag, Alternative.TREND, None]
    return statistics


def max_coarse_bins(n_rows: float, has_order: Mask) -> Ints:
    """Return the most bins that the smooth tests and the test of bins see in each column."""
    bins_of_numbers = _COARSE_BINS_OF_MANY_ROWS if n_rows >= _MANY_ROWS else _COARSE_BINS
    return np.where(has_order, bins_of_numbers, _MAX_COARSE_LEVELS)


@cache
def _critical_values(max_degrees_of_freedom: int) -> Floats:
    """Return the least statistic that is worth a saddlepoint tail, by its degrees of freedom."""
    return special.chdtri(np.arange(max_degrees_of_freedom + 1).clip(1), _MAX_REFINED_P_VALUE)


class _Scratch(NamedTuple):
    """The arrays that the tests of one histogram work in, as compiled loops allocate nothing."""

    coarse: Floats  # A histogram.
    counts: Floats  # The draws that each coarse sum counts for.
    polynomials: Floats  # Degrees x slots.
    components: Floats  # Outputs x degrees: the response's sums over the polynomials.
    scores: Floats  # By slot.
    means: Floats  # By output.
    running: Floats  # Vectors x borders of the slots.
    borders: Ints  # Windows x 2.
    parts: Floats  # By window.
    contrast: Floats

    @classmethod
    def for_shape(cls, n_vectors: int, n_slots: int) -> "_Scratch":
        return cls(
            coarse=np.zeros((n_vectors, n_slots)),
            counts=np.zeros(n_slots),
            polynomials=np.zeros((MAX_DEGREE, n_slots)),
            components=np.zeros((n_vectors - FIRST_OUTPUT, MAX_DEGREE)),
            scores=np.zeros(n_slots),
            means=np.zeros(n_vectors - FIRST_OUTPUT),
            running=np.zeros((n_vectors, n_slots + 1)),
            borders=np.zeros((2 * n_slots, 2), int),
            parts=np.zeros(2 * n_slots),
            contrast=np.zeros((2, 2)),
        )


@compiled()
def _test_each(
    histograms: Floats,
    distributions: Distributions,
    max_bins: Ints,
    critical_values: Floats,
    scratch: _Scratch,
    out: Statistics,
) -> None:
    """Write the tests of each histogram to `out`."""
    coarse = scratch.coarse
    n_outputs = len(distributions)
    for place in range(len(histograms)):
        fine = histograms[place]
        n_slots = merge_bins(fine, max_bins[place], coarse)
        counts = scratch.counts[:n_slots]
        for slot in range(n_slots):
            counts[slot] = max(coarse[N_ROWS, slot], coarse[VARIANCES, slot])
        n_filled = count_filled(counts)

        # Missing values have no rank, but they may be one of the two sides of a flag.
        n_ranked = n_slots if n_filled == 2 else n_slots - 1
        write_rank_polynomials(coarse[WEIGHTS], counts, n_ranked, scratch.polynomials)
        _write_components(coarse, scratch.polynomials, n_slots, scratch.components)
        max_degree = count_filled(counts[:n_ranked]) - 1
        for test in range(len(DEGREES)):
            lowest, highest = DEGREES[test]
            degrees_of_freedom = max(min(highest, max_degree) - lowest + 1, 1) * n_outputs
            out.degrees_of_freedom[place, test] = degrees_of_freedom
            out.chi_squared[place, test] = _smooth_test(
                scratch.components,
                scratch.polynomials,
                DEGREES[test],
                counts,
                distributions,
                critical_values[degrees_of_freedom],
                scratch.scores[:n_slots],
            )

        out.chi_squared[place, _BINS] = _g_test(coarse, counts, distributions, scratch.means)
        out.degrees_of_freedom[place, _BINS] = max(n_filled - 1, 1) * n_outputs

        running = scratch.running
        borders = scratch.borders
        scans.write_running_sums(fine, running)
        for test in range(_TAIL, out.chi_squared.shape[1]):
            if test == _TAIL:
                n_windows = scans.list_tails(fine[N_ROWS], running[N_ROWS], borders, scratch.parts)
            else:
                n_windows = scans.list_single_bins(
                    fine[N_ROWS], running[N_ROWS], borders, scratch.parts
                )
            if n_windows:
                parts = scratch.parts[:n_windows]
                best, statistic = scans.best_window(
                    running, distributions, borders, parts, scratch.contrast
                )
                out.chi_squared[place, test] = statistic
                out.multiplicities[place, test] = n_outputs / parts[best]
                out.first_slots[place, test] = borders[best, 0]
                out.stop_slots[place, test] = borders[best, 1]


@inner
def _write_components(histogram: Floats, polynomials: Floats, n_slots: int, out: Floats) -> None:
    """Write the sum of each output over each polynomial, as outputs x degrees."""
    for output in range(len(out)):
        for degree in range(MAX_DEGREE):
            total = 0.0
            for slot in range(n_slots):
                total += polynomials[degree, slot] * histogram[FIRST_OUTPUT + output, slot]
            out[output, degree] = total


@inner
def _smooth_test(
    components: Floats,
    polynomials: Floats,
    degrees: tuple[int, int],
    counts: Floats,
    distributions: Distributions,
    critical_value: float,
    scores: Floats,
) -> float:
    """Return the statistic for any sum of the polynomials from the first of `degrees` to the last.

    The squares of the `components` add up to a chi-squared statistic, unless a few rows carry them.
    So where that is large, the polynomial that fits best gets a saddlepoint tail. That is one
    direction among those which the likelihood ratio takes its largest over, so it errs on the safe
    side. `scores` is scratch space.
    """
    places = range(degrees[0] - 1, degrees[1])
    n_outputs = len(distributions)
    sum_of_squares = 0.0
    for output in range(n_outputs):
        for place in places:
            sum_of_squares += components[output, place] * components[output, place]
    if sum_of_squares <= critical_value:
        return sum_of_squares

    total = 0.0
    largest = 0.0
    longest = 0.0
    of_length = 0.0
    for output in range(n_outputs):
        square = TINY
        for place in places:
            square += components[output, place] * components[output, place]
        length = math.sqrt(square)
        for slot in range(len(scores)):
            scores[slot] = 0
            for place in places:
                scores[slot] += components[output, place] / length * polynomials[place, slot]

        drawn = distributions[output]
        statistic = linear_statistic(drawn, length, scores, counts)
        total += statistic
        largest = max(largest, statistic)
        if n_outputs > 1 and length > longest:
            longest = length
            of_length = linear_statistic(drawn, math.sqrt(sum_of_squares), scores, counts)
    return combine_outputs(total, largest, of_length, n_outputs)


@inner
def _g_test(
    histogram: Floats, counts: Floats, distributions: Distributions, means: Floats
) -> float:
    """Return the likelihood ratio statistic for any difference between the bins.

    The mean that the bins share is fitted by least squares, with the `counts` as the variances of
    the sums. Where the weights are not the counts, it is not quite 0. `means` is scratch space.
    """
    weights = histogram[WEIGHTS]
    n_outputs = len(distributions)
    for output in range(n_outputs):
        weighted_sum = 0.0
        precision = TINY
        for slot in range(len(counts)):
            influence = weights[slot] / (counts[slot] + TINY)
            weighted_sum += influence * histogram[FIRST_OUTPUT + output, slot]
            precision += influence * weights[slot]
        means[output] = weighted_sum / precision

    statistic = 0.0
    for slot in range(len(counts)):
        total = 0.0
        largest = 0.0
        sum_of_squares = 0.0
        farthest = 0.0
        farthest_output = 0
        for output in range(n_outputs):
            excess = histogram[FIRST_OUTPUT + output, slot] - weights[slot] * means[output]
            of_output = deviance(distributions[output], excess, counts[slot])
            total += of_output
            largest = max(largest, of_output)
            sum_of_squares += excess * excess
            if abs(excess) > abs(farthest):
                farthest = excess
                farthest_output = output

        of_length = 0.0
        if n_outputs > 1:
            length = math.copysign(math.sqrt(sum_of_squares), farthest)
            of_length = deviance(distributions[farthest_output], length, counts[slot])
        statistic += combine_outputs(total, largest, of_length, n_outputs)
    return statistic
