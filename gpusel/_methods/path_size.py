"""Chooses the size that is enough on a path of elimination: a one-standard-error rule.

Arrays run along the path, from the largest set to the smallest. Larger scores are better.
"""

import numpy as np

from gpusel._stats import standard_errors
from gpusel._types import Floats

# The most score that is given up for a smaller set. It is a judgement: on a small table, a whole
# standard error is a loss that users notice. docs/methods/minimal.md has what it is worth.
_MAX_SCORE_GIVEN_UP = 0.004

# The scale of the optimism, and the effective size past which a larger set hides no more of it.
# Both were set by what other models lose on unseen rows, on the 42 real tables of `TUNED_ON` in
# benchmarks/scores.py.
_OPTIMISM_FACTOR = 4
_MAX_EFFECTIVE_SIZE = 16


def paired_errors(scores: Floats, best: int) -> Floats:
    """Return the standard error of each size's difference in score from the size in row `best`.

    `scores` has shape (n_sizes, n_folds), and the result (n_sizes,). A single fold gives zeros, so
    that no score is given up.
    """
    n_sizes, n_folds = scores.shape
    if n_folds < 2:
        return np.zeros(n_sizes)
    return standard_errors(scores - scores[best])


def optimism(mean_scores: Floats, effective_sizes: Floats, n_rows: int) -> Floats:
    """Return by how much each size's score looks too good, relative to the largest size's.

    Both arrays and the result have shape (n_sizes,). A set's effective size is the number of
    distinct relevant columns in it.

    The rows that score a set also chose it, so weak columns went where they looked worthless by
    chance. The optimism therefore grows with the logarithm of the effective size that was removed,
    and with what the best model leaves unexplained, and fades with the root of `n_rows`. A column
    that others repeat takes no effective size with it, and so hides no such loss.
    """
    best_score = float(mean_scores.max())
    # A negative score is a loss, which is 0 at best. A positive one is 1 at best.
    unexplained = max(1 - best_score, 0) if best_score > 0 else -best_score
    scale = _OPTIMISM_FACTOR * unexplained / n_rows**0.5

    sizes = np.minimum.accumulate(np.minimum(effective_sizes, _MAX_EFFECTIVE_SIZE))
    return scale * np.log(sizes[0] / sizes)


def auto_tolerances(mean_scores: Floats, errors: Floats) -> Floats:
    """Return the score that each size may give up: a standard error, up to a limit.

    Both arrays and the result have shape (n_sizes,).
    """
    # The best size has an error of 0 against itself, but its score is no surer than the others.
    errors = np.maximum.accumulate(errors)
    # A score past 1 has the target's units, so there the limit is a share of it.
    limit = _MAX_SCORE_GIVEN_UP * max(abs(float(mean_scores.max())), 1)
    return np.minimum(errors, limit)


def last_within(scores: Floats, tolerances: Floats | float) -> int:
    """Return the position of the smallest set that scores within its tolerance of the best."""
    return int(np.flatnonzero(scores >= scores.max() - tolerances)[-1])
