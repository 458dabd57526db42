"""Picks the columns that have enough evidence from the screens to go on to the trials."""

import numpy as np

from gpusel._stats import q_values
from gpusel._types import Floats, Mask

# A longer list makes the trials slower, and a shorter one leaves more to the screens alone. These
# are judgements. `benchmarks.promises` guards the error level with a shortlist.
_LISTED_FDR = 0.3
_EXPECTED_NOISE_LISTED = 4
_MIN_LISTED = 4


def listed(p_values: Floats) -> Mask:
    """Return which columns are on the shortlist, given the p-value of each.

    It holds far more than any usual error level selects: the columns that pass Benjamini-Hochberg
    at a lax rate, those with a p-value that only a few noise columns would reach, and the best few
    in any case.
    """
    is_among_best = np.zeros(len(p_values), bool)
    is_among_best[np.argsort(p_values)[:_MIN_LISTED]] = True
    is_rare_in_noise = p_values * len(p_values) <= _EXPECTED_NOISE_LISTED
    passes_fdr = q_values(p_values) <= _LISTED_FDR
    return is_among_best | is_rare_in_noise | passes_fdr
