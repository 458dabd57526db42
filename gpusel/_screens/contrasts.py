"""The sum over the rows that each test of a histogram found, so that it can be tested again.

A test of several degrees of freedom takes the best of many sums: any curve, or any values by bin.
Its statistic is that of the one which fits the histogram best.
"""

from typing import NamedTuple

import numpy as np

from gpusel._screens.alternatives import DEGREES, SCANS, Statistics, max_coarse_bins
from gpusel._screens.histograms import (
    FIRST_OUTPUT,
    MAX_DEGREE,
    N_ROWS,
    VARIANCES,
    WEIGHTS,
    merge_bins,
    write_rank_polynomials,
)
from gpusel._screens.tails import TINY
from gpusel._types import Floats


class Contrast(NamedTuple):
    """A sum of each output's terms, each times a score that depends on its row's slot."""

    scores: Floats  # Outputs x slots. Their weighted mean is 0.
    totals: Floats  # Of each output.
    squares: Floats  # Of each output's scores, over all rows.


def contrasts_of(histogram: Floats, has_order: bool, statistics: Statistics) -> list[Contrast]:
    """Return a contrast for each `Alternative`, given one histogram and its `statistics`."""
    n_slots = histogram.shape[1]
    max_bins = int(max_coarse_bins(histogram[N_ROWS].sum(), np.array(has_order)))
    # Merging an indicator of each slot along with the histogram tells where each slot went.
    fine = np.vstack([histogram, np.eye(n_slots)])
    merged = np.zeros(fine.shape)
    n_merged = merge_bins(fine, max_bins, merged)
    coarse, membership = np.vsplit(merged[:, :n_merged], [len(histogram)])

    sums = coarse[FIRST_OUTPUT:]
    counts = np.maximum(coarse[N_ROWS], coarse[VARIANCES])
    is_flag = np.count_nonzero(counts) == 2
    polynomials = np.zeros((MAX_DEGREE, n_merged))
    n_ranked = n_merged if is_flag else n_merged - 1
    write_rank_polynomials(coarse[WEIGHTS].copy(), counts, n_ranked, polynomials)

    bases = [polynomials[lowest - 1 : highest] for lowest, highest in DEGREES]
    fits = [sums @ basis.T @ basis for basis in bases]
    fits.append(sums / (counts + TINY))
    scores: list[Floats] = [fit @ membership.T for fit in fits]
    for scan in SCANS:
        window = np.zeros(n_slots)
        window[statistics.first_slots[scan] : statistics.stop_slots[scan]] = 1
        scores.append(_of_the_strongest_output(histogram, window))

    if is_flag:  # It has one contrast, which all its tests repeat.
        scores = scores[:1] * len(scores)
    return [_contrast(histogram, each) for each in scores]


def _of_the_strongest_output(histogram: Floats, window: Floats) -> Floats:
    """Return a window's scores as outputs x slots. A scan takes the best output alone."""
    sums = histogram[FIRST_OUTPUT:]
    scores = np.zeros(sums.shape)
    scores[np.abs(sums @ window).argmax()] = window
    return scores


def _contrast(histogram: Floats, scores: Floats) -> Contrast:
    weights = histogram[WEIGHTS]
    scores = scores - (scores @ weights / weights.sum())[:, None]
    totals = (scores * histogram[FIRST_OUTPUT:]).sum(axis=1)
    return Contrast(scores, totals, scores**2 @ histogram[N_ROWS])
