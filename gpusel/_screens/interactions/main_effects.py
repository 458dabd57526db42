"""The terms by which each column acts alone: a linear spline, or a mean for each value."""

import numpy as np
from scipy import special

from gpusel._screens.histograms import bin_ranks
from gpusel._screens.interactions.factors import Factor
from gpusel._screens.interactions.model import Model
from gpusel._screens.interactions.shapes import by_code
from gpusel._types import Floats, Ints, Mask

# The model's size. The first two are budgets of time, and the others are judgements that
# `benchmarks.interactions` guards: too few knots would leave a curve for a set to explain.
_MAX_COLUMNS = 128
_MAX_TERMS = 640
_ROWS_PER_TERM = 4
_MIN_KNOTS = 4
_MAX_KNOTS = 8

# A smaller chi-squared statistic of a column's bins, less their number, may be chance. If it is
# not, it is too little for a set to explain.
_MIN_MISSED_STATISTIC = 100


def main_effects(positions: Ints, weights: Floats, has_order: Mask, n_rows: float) -> list[Factor]:
    """Return a factor for as many of the first columns as the rows allow, and for at least two.

    `positions` are those in the table, and `weights` is columns x slots.
    """
    is_filled = weights > 0
    n_values = is_filled[:, :-1].sum(axis=1)

    def sizes(n_knots: int) -> Ints:
        return np.where(has_order, n_values.clip(max=n_knots), n_values) + is_filled[:, -1]

    # Every factor spans the constant, so each has one term that costs no freedom.
    max_terms = min(n_rows / _ROWS_PER_TERM, _MAX_TERMS)
    n_affordable = int(((sizes(_MIN_KNOTS) - 1).cumsum() <= max_terms).sum())
    n_columns = min(max(n_affordable, 2), _MAX_COLUMNS, len(positions))
    knots = range(_MIN_KNOTS, _MAX_KNOTS + 1)
    n_knots = max(
        (each for each in knots if (sizes(each) - 1)[:n_columns].sum() <= max_terms),
        default=_MIN_KNOTS,
    )

    factors = []
    for column in range(n_columns):
        terms = np.eye(weights.shape[1])[is_filled[column]]
        if has_order[column] and n_values[column] > n_knots:
            terms = np.vstack([_hats(weights[column], n_knots), terms[n_values[column] :]])
        factors.append(Factor(int(positions[column]), by_code(terms)))
    return factors


def missed_effects(model: Model) -> list[Factor]:
    """Return a further term for each column whose spline clearly misses its effect, as at a step.

    The term is the mean residual in each of the column's bins.
    """
    residuals = model.sums.residuals
    hessians = model.sums.hessians
    means = residuals / (hessians + 1)
    excess = (means * residuals).sum(axis=1) / model.dispersion - (hessians > 0).sum(axis=1)
    missed = np.flatnonzero(excess > _MIN_MISSED_STATISTIC)
    return [Factor(model.factors[place].source, means[place, None]) for place in missed]


def _hats(weights: Floats, n_knots: int) -> Floats:
    """Return knots x slots: the basis of a linear spline in a column's normal scores.

    The knots are even in the mean of the rank and the normal score. So the tails, in which a skewed
    column's values change most, get more of them than their rows would.
    """
    filled = np.flatnonzero(weights[:-1])
    ranks = bin_ranks(weights)[filled]
    scores = special.ndtri((ranks + 0.5).clip(1e-9, 1 - 1e-9))
    evenness = (ranks - ranks[0]) / np.ptp(ranks) + (scores - scores[0]) / np.ptp(scores)
    places = np.abs(evenness - np.linspace(0, 2, n_knots)[:, None]).argmin(axis=1)
    knots = np.unique(scores[places])

    hats = np.zeros((len(knots), len(weights)))
    for knot, heights in enumerate(np.eye(len(knots))):
        hats[knot, filled] = np.interp(scores, knots, heights)
    return hats
