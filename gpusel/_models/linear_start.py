"""A ridge fit for trees to start from: they are poor at sums of small or collinear effects."""

from dataclasses import dataclass

import numpy as np

from gpusel._backend.containers import row_squares, to_host
from gpusel._backend.linear_algebra import Ridge
from gpusel._models.link import Link
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._table.terms import Terms
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints

# The penalties that are tried, as multiples of the mean eigenvalue. There are three to a decade,
# from almost no shrinkage to almost no fit.
_RELATIVE_PENALTIES = np.logspace(-9, 3, 37)

# Newton's method, for a link other than the identity. Each step costs one decomposition, and a full
# step overshoots where events are rare. The values are judgements, which `benchmarks/minimal.py`
# guards.
_MAX_NEWTON_STEPS = 4
_MIN_CHANGE = 0.1  # A step that moves the margins less is the last: the next is about its square.
_MAX_MARGIN_CHANGE = 4.0  # in one step
_MIN_CURVATURE = 1e-4  # as a residual is divided by the curvature

# Budgets of time, which limit the training rows. They are judgements: more rows fit a little
# better, and the Gram matrix and its decomposition take longer.
_MAX_TRAINING_ROWS = 2**15
_MAX_GRAM_PRODUCTS = 2**33  # terms x terms x rows
_MAX_GRAM_SIDE = 2048  # the terms or the rows, whichever are fewer

# The cells of the terms that are held at a time for a prediction. It changes only rounding.
_BLOCK_CELLS = 2**23


@dataclass(frozen=True)
class LinearStart:
    """A fitted generalised linear model on some terms of a table."""

    table: BinnedTable
    terms: Terms  # Sorted by column.
    slopes: Array  # Outputs x terms.
    intercepts: Array  # Outputs x 1.
    # Each output's lowest and highest margin in training, beyond which an outlier must not run.
    limits: tuple[Array, Array]

    def margins(self, rows: Array) -> Array:
        """Return the margins of the rows with these indices, as rows x outputs in float32.

        They are on the scale of the link, and hold no offset.
        """
        xp = self.table.backend.xp
        step = max(_BLOCK_CELLS // max(len(self.terms.columns), 1), 1)
        blocks = (rows[first : first + step] for first in range(0, len(rows), step))
        effects = xp.concatenate([self._term_values(block).T @ self.slopes.T for block in blocks])

        lowest, highest = self.limits
        clipped = xp.minimum(xp.maximum(effects + self.intercepts.T, lowest), highest)
        return clipped.astype(np.float32)

    def shap_values(self, rows: Array, sources: Ints) -> Array:
        """Return the SHAP values of the rows with these indices, as rows x outputs x slots.

        `sources` gives the table's column in each slot of a design matrix. The terms are centred,
        so a column's SHAP value is the sum of its terms times their slopes.
        """
        xp = self.table.backend.xp
        order = np.argsort(sources)
        slot_of_term = order[sources[order].searchsorted(self.terms.columns)]

        # A column's terms are neighbours, so their sum is a difference of two cumulative sums.
        first_terms = np.flatnonzero(np.diff(slot_of_term, prepend=-1))
        last_terms = np.append(first_terms[1:], len(slot_of_term)) - 1
        firsts = xp.asarray(first_terms)
        lasts = xp.asarray(last_terms)
        slots = xp.asarray(slot_of_term[first_terms])

        effects = self._term_values(rows).T[:, None] * self.slopes  # rows x outputs x terms
        cumulative = xp.cumsum(effects, axis=2)
        values = xp.zeros((len(rows), len(self.slopes), len(sources)), np.float32)
        values[:, :, slots] = cumulative[:, :, lasts] - (cumulative - effects)[:, :, firsts]
        return values

    def _term_values(self, rows: Array) -> Array:
        return self.terms.values(self.table, rows).astype(np.float64)


def max_training_rows(n_terms: int) -> int:
    """Return the most rows to train on, so that the terms or the rows are few enough to solve."""
    if n_terms > _MAX_GRAM_SIDE:
        return _MAX_GRAM_SIDE
    affordable = _MAX_GRAM_PRODUCTS // max(n_terms, 1) ** 2
    return int(np.clip(affordable, _MAX_GRAM_SIDE, _MAX_TRAINING_ROWS))


def fit_linear_start(
    table: BinnedTable, target: Target, terms: Terms, rows: RowSet, link: Link
) -> LinearStart:
    """Fit a generalised linear model of the target on `terms`, with a ridge penalty, on `rows`.

    The method is Newton's, as iteratively reweighted least squares. All outputs share their rows'
    weights, so a step needs only one decomposition.
    """
    backend = table.backend
    xp = backend.xp

    def on_device(per_row: Floats) -> Array:
        """Return the values of the training rows, with the rows along the last axis."""
        return backend.asarray(np.ascontiguousarray(rows.take(per_row).T), np.float64)

    truth = on_device(target.expected)
    term_values = terms.values(table, rows.indices).astype(np.float64)
    offset = 0 if target.offset is None else on_device(target.offset)
    weights = xp.ones(truth.shape[1], np.float64) if rows.weights is None else rows.weights
    if target.exposure is not None:
        weights = weights * on_device(target.exposure)

    # Start from the mean, unless there is an offset, which holds an intercept already.
    # `0 * truth` gives the shape without another kernel for CuPy to compile.
    mean = (truth * weights).sum(axis=1, keepdims=True) / weights.sum()
    margins = 0 * truth + (link.margins(mean) if target.offset is None else 0)

    for _ in range(1 if link is Link.IDENTITY else _MAX_NEWTON_STEPS):
        predicted = link.predictions((margins + offset).T).T
        curvatures = xp.maximum(link.curvatures(predicted), _MIN_CURVATURE)

        # The curvatures, outputs x rows, are taken as a factor per output times one per row.
        row_curvatures = curvatures.mean(axis=0)
        working_weights = row_curvatures * weights
        output_scales = (curvatures * weights).sum(axis=1, keepdims=True) / working_weights.sum()
        working_responses = margins + (truth - predicted) / (output_scales * row_curvatures)

        slopes, intercepts = _weighted_ridge(term_values, working_responses, working_weights)
        change = slopes @ term_values + intercepts - margins
        if link is not Link.IDENTITY:
            change = xp.minimum(xp.maximum(change, -_MAX_MARGIN_CHANGE), _MAX_MARGIN_CHANGE)
        margins = margins + change
        if row_squares(change).max() < _MIN_CHANGE**2 * change.shape[1]:
            break

    limits = (margins.min(axis=1), margins.max(axis=1))
    return LinearStart(table, terms, slopes, intercepts, limits)


def _weighted_ridge(term_values: Array, responses: Array, weights: Array) -> tuple[Array, Array]:
    """Regress responses (outputs x rows) on terms (terms x rows), with a weight for each row.

    Return the slopes, as outputs x terms, and the intercepts, as outputs x 1. The intercepts have
    no penalty.
    """
    shares = weights / weights.sum()
    term_means = term_values @ shares
    response_means = responses @ shares
    centred_terms = (term_values - term_means[:, None]) * shares**0.5
    centred_responses = (responses - response_means[:, None]) * shares**0.5

    ridge = Ridge(centred_terms)
    rotated = ridge.rotate(centred_responses)
    slopes = ridge.coefficients(rotated, _likeliest_penalties(ridge, rotated, centred_responses))
    return slopes, (response_means - slopes @ term_means)[:, None]


def _likeliest_penalties(ridge: Ridge, rotated: Floats, responses: Array) -> Floats:
    """Return each output's penalty of greatest marginal likelihood.

    `responses` are centred, as outputs x rows, and `rotated` is what `ridge.rotate` makes of them.
    The slopes have a normal prior, and the variance of the noise is profiled out.
    """
    n_rows = responses.shape[1]
    eigenvalues = ridge.eigenvalues
    mean_eigenvalue = eigenvalues.sum() / max(len(eigenvalues), 1)
    penalties = _RELATIVE_PENALTIES * (mean_eigenvalue + 1e-12)

    # The tiny numbers keep the logarithm finite for a constant response or a perfect fit.
    total_squares = to_host((responses * responses).sum(axis=1))[:, None] + 1e-300
    residual_squares = total_squares - ridge.explained_squares(rotated, penalties)
    residual_squares = np.maximum(residual_squares, 1e-12 * total_squares)

    # The deviance is -2 times the log likelihood, up to a constant, as outputs x penalties.
    log_determinants = np.log1p(eigenvalues / penalties[:, None]).sum(axis=1)
    deviances = log_determinants + (n_rows - 1) * np.log(residual_squares)
    return penalties[deviances.argmin(axis=1)]
