"""Which size on a path of elimination is enough."""

import numpy as np
from scipy import optimize

from gpusel._types import Floats

# On a small table, a whole standard error is a loss that users notice.
_MAX_GIVEN_UP = 0.004
# Set on real tables, by what other models lose on unseen rows. A broader set hides no more.
_OPTIMISM, _BROADEST = 4, 16


def paired_errors(scores: Floats, best: int) -> Floats:
    """Of sizes x folds: the standard error of each size's difference from the best."""
    gaps, n_folds = scores - scores[best], scores.shape[1]
    return gaps.std(axis=1, ddof=1) / n_folds**0.5 if n_folds > 1 else np.zeros(len(scores))


def in_units_of(score: float, margin: float) -> float:
    """A score past 1 has the target's units, so a margin is a share of it."""
    return margin * max(abs(score), 1)


def optimism(means: Floats, effective_sizes: Floats, n_rows: int) -> Floats:
    """How much too good each size looks, by the breadth of the relevant columns that it holds.

    The rows that score a set also chose it, so weak columns went where they looked worthless by
    chance. A column that others repeat takes no breadth with it, and so hides no such loss.
    """
    best = float(means.max())
    left_to_learn = max(1 - best, 0) if best > 0 else -best  # a loss is negative, and 0 at best
    effective_sizes = np.minimum.accumulate(np.minimum(effective_sizes, _BROADEST))
    return _OPTIMISM * left_to_learn / n_rows**0.5 * np.log(effective_sizes[0] / effective_sizes)


def last_as_good(means: Floats, errors: Floats) -> int:
    """On a path that is smoothed to fall, so that one lucky size sets no bar."""
    smooth = optimize.isotonic_regression(means, increasing=False).x
    errors = np.maximum.accumulate(errors)  # the best has none, but is no surer than the others
    given_up = np.minimum(errors, in_units_of(smooth[0], _MAX_GIVEN_UP))
    return int(np.flatnonzero(smooth >= smooth[0] - given_up)[-1])
