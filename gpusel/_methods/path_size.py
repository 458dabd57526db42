"""Chooses the size that is enough on a path of elimination: a one-standard-error rule.

Arrays run along the path, from the largest set to the smallest. Larger scores are better.
"""

import numpy as np
from scipy import optimize

from gpusel._stats import standard_errors
from gpusel._types import Floats

# The most score that is given up for a smaller set. It is a judgement: on a small table, a whole
# standard error is a loss that users notice. `benchmarks.scores` measures what is lost.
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


def scaled_margin(score: float, margin: float) -> float:
    """Return a margin on the scale of `score`.

    A score up to 1 in size, such as AUC, takes the margin as it is. A larger one has the target's
    units, so there the margin is a share of the score.
    """
    return margin * max(abs(score), 1)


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


def smallest_good_size(mean_scores: Floats, errors: Floats) -> int:
    """Return the position of the smallest set that scores within a standard error of the best.

    Both arrays have shape (n_sizes,). The scores are first smoothed to fall along the path, by
    isotonic regression, so that one lucky size sets no bar for the others.
    """
    smoothed = optimize.isotonic_regression(mean_scores, increasing=False).x
    best_score = smoothed[0]
    # The best size has an error of 0 against itself, but its score is no surer than the others.
    errors = np.maximum.accumulate(errors)
    tolerances = np.minimum(errors, scaled_margin(best_score, _MAX_SCORE_GIVEN_UP))
    return int(np.flatnonzero(smoothed >= best_score - tolerances)[-1])
