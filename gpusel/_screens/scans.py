"""Scans a histogram for the one set of rows that differs most from the others.

Such a set is a *window*: a tail of the column, or one of its bins. Each window and output has a
part of the error level, and a scan reports the one whose p-value is smallest for its part.
"""

import math

from gpusel._backend.host import inner
from gpusel._screens.histograms import FIRST_OUTPUT, N_ROWS, VARIANCES, WEIGHTS, count_filled
from gpusel._screens.tails import TINY, Distributions, deviance, linear_statistic
from gpusel._types import Floats, Ints

# A tail grows bin by bin until it holds this share of the rows. It is a judgement: wider ones would
# add to the windows that a p-value allows for, and the smooth tests see them well.
_MAX_TAIL_SHARE = 1 / 16


@inner
def write_running_sums(histogram: Floats, running: Floats) -> None:
    """Write each vector's sum over the slots below each border. There is one more than slots."""
    for vector in range(len(histogram)):
        running[vector, 0] = 0
        for slot in range(histogram.shape[1]):
            running[vector, slot + 1] = running[vector, slot] + histogram[vector, slot]


@inner
def list_tails(n_rows: Floats, running_rows: Floats, borders: Ints, parts: Floats) -> int:
    """List the sets of lowest and of highest bins, which share the level equally.

    Each window gets its two `borders` and its entry in `parts`. The result is their number.
    """
    n_bins = len(n_rows) - 1
    n_present = running_rows[n_bins]
    n_windows = 0
    for slot in range(n_bins):
        if n_rows[slot] > 0 and running_rows[slot] < _MAX_TAIL_SHARE * n_present:
            borders[n_windows, 0] = 0
            borders[n_windows, 1] = slot + 1
            n_windows += 1
        if n_rows[slot] > 0 and n_present - running_rows[slot + 1] < _MAX_TAIL_SHARE * n_present:
            borders[n_windows, 0] = slot
            borders[n_windows, 1] = n_bins
            n_windows += 1
    for window in range(n_windows):
        parts[window] = 1 / n_windows
    return n_windows


@inner
def list_single_bins(n_rows: Floats, running_rows: Floats, borders: Ints, parts: Floats) -> int:
    """List the filled slots, with that of the missing values, as `list_tails` does.

    Half of the level goes to them in equal parts, and half by their sizes. So a frequent value pays
    little for the many narrow bins beside it.
    """
    n_filled = count_filled(n_rows)
    n_windows = 0
    for slot in range(len(n_rows)):
        if n_rows[slot] > 0:
            borders[n_windows, 0] = slot
            borders[n_windows, 1] = slot + 1
            parts[n_windows] = (1 / n_filled + n_rows[slot] / running_rows[-1]) / 2
            n_windows += 1
    return n_windows


@inner
def best_window(
    running: Floats, distributions: Distributions, borders: Ints, parts: Floats, scratch: Floats
) -> tuple[int, float]:
    """Return the best of some windows, and its chi-squared statistic by the saddlepoint.

    `running` holds the histogram's running sums, and `scratch` is 2 x 2.
    """
    best = 0
    best_output = 0
    best_merit = -math.inf
    for window in range(len(parts)):
        for output in range(len(distributions)):
            total, share, count, _ = _contrast(running, borders[window], output)
            # Likelihood ratios rank them. The divisor allows for drawing without replacement.
            statistic = deviance(distributions[output], total, count) / (1 - share + TINY)
            # A part is at most 1, so most windows are beaten without the logarithm.
            if statistic > best_merit and statistic + 2 * math.log(parts[window]) > best_merit:
                best = window
                best_output = output
                best_merit = statistic + 2 * math.log(parts[window])

    # A window against the other rows is a sum with two scores.
    total, share, count, count_outside = _contrast(running, borders[best], best_output)
    scores = scratch[0]
    scores[0] = 1 - share
    scores[1] = -share
    counts = scratch[1]
    counts[0] = count
    counts[1] = count_outside
    return best, linear_statistic(distributions[best_output], total, scores, counts)


@inner
def _contrast(running: Floats, borders: Ints, output: int) -> tuple[float, float, float, float]:
    """Return a window's centred sum, its share of the weight, and the draws within and outside it.

    A sum counts for as many draws as it has rows, or as their variances come to if that is more.
    """
    start = borders[0]
    stop = borders[1]
    sums = running[FIRST_OUTPUT + output]
    n_rows = running[N_ROWS, stop] - running[N_ROWS, start]
    variance = running[VARIANCES, stop] - running[VARIANCES, start]
    share = (running[WEIGHTS, stop] - running[WEIGHTS, start]) / running[WEIGHTS, -1]
    total = sums[stop] - sums[start] - share * sums[-1]
    return total, share, max(n_rows, variance), running[N_ROWS, -1] - min(n_rows, variance)
