"""What the columns must explain of a block of outputs: their normal scores, and their spread."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from gpusel._backend.base import N_CODES, Backend
from gpusel._backend.containers import array_module, row_squares, to_host
from gpusel._screens.histograms import bin_ranks
from gpusel._screens.pairs.covariates import Covariates, inner_products
from gpusel._table.cells import Cells
from gpusel._types import Array, Floats, Ints, Mask

# An output needs so many rows beyond the covariates' terms.
MIN_ROWS = 8

# Of an output with less than this share of its variance left, only rounding is.
_ROUNDING_SHARE = 1e-4

# These are judgements, which `benchmarks/each.py` guards. Where the covariates explain more than
# the first share of an output, their effects may not add up. A row's variance is at least the
# second share of the mean.
_MIN_SHARE_FOR_CURVES = 0.01
_MIN_RELATIVE_VARIANCE = 0.25
_CURVE_DEGREES = 3

# No smooth fit follows a kink or a step exactly, and on many rows the flaws show. If the covariates
# explained all of an output and of a column, the two fits' flaws could be correlated by about this.
# It is a judgement, set on the benchmark's `strong covariates`.
_CORRELATION_OF_FLAWS = 0.02

_MIN_RANK = 1e-9
_TINY = 1e-20


def normal_scores(counts: Floats) -> Floats:
    """Return the normal quantile of each bin's mid-rank, given the bins' `counts`.

    The slots are the last axis of both arrays. Missing values, in the last slot, get 0.
    """
    ranks = (bin_ranks(counts) + 0.5).clip(_MIN_RANK, 1 - _MIN_RANK)
    return special.ndtri(ranks) * (counts > 0)


@dataclass(frozen=True)
class Scores:
    """Some outputs as numbers. Device arrays are float32, as outputs x rows."""

    values: Array
    present: Array | None  # It is 0 in an output's gaps, and else 1. None if there are none.
    n_rows: Floats  # Without the gaps.
    has_spread: Mask  # The output has more than two values, so its spread may tell more.
    misfits: Floats | None = None  # For residuals, the `Responses.misfits` of their outputs.

    @classmethod
    def of_codes(cls, codes: Array, backend: Backend) -> "Scores":
        """Return the normal scores of outputs x rows `codes`. No outlier can rule those."""
        cells = Cells.of(backend, codes)
        outputs = np.arange(len(codes))
        rows = backend.xp.arange(codes.shape[1], dtype=np.int32)
        ones = backend.xp.ones((1, len(rows)), np.float32)
        counts = cells.bin_sums(outputs, None, ones, N_CODES)[0, :, 0]

        present = None
        if counts[:, -1].any():
            is_a_bin = np.arange(N_CODES) < N_CODES - 1
            present = cells.look_up(outputs, rows, np.tile(1.0 * is_a_bin, (len(codes), 1)))
        return cls(
            values=cells.look_up(outputs, rows, normal_scores(counts)),
            present=present,
            n_rows=counts[:, :-1].sum(axis=1),
            has_spread=np.count_nonzero(counts[:, :-1], axis=1) > 2,
        )


@dataclass(frozen=True)
class Responses:
    """A response for each output's level, followed by one for each spread that is tested.

    Attributes
    ----------
    terms : device array of shape (n_responses, n_rows)
        The residuals times the weights. Each has a mean of 0 and a variance of 1 outside its gaps.
    outputs : array of shape (n_responses,)
        The output that each belongs to.
    is_usable : mask of shape (n_responses,)
        Whether there is anything to explain. If not, the terms are 0.
    n_rows : array of shape (n_responses,)
        The rows outside the gaps.
    min_rows : int
        The fewest of those that a usable response has.
    overfit : array of shape (n_responses,)
        The factor by which the covariates' fit has shrunk the variance.
    misfits : array of shape (n_responses,)
        What that fit's flaws may add to a statistic's mean, if the covariates explain its column.
    present, weights, variances : device arrays of shape (n_outputs, n_rows), or (1, n_rows)
        Whether a row counts, its weight, and the variance of its term on any scale. One vector
        stands for all outputs where they agree.
    are_alike : bool
        Whether the rows that count all have one weight and one variance.
    """

    terms: Array
    outputs: Ints
    is_usable: Mask
    n_rows: Floats
    min_rows: int
    overfit: Floats
    misfits: Floats
    present: Array
    weights: Array
    variances: Array
    are_alike: bool

    @cached_property
    def squares(self) -> Floats:
        """Each response's sum of squared residuals, under weights that average 1."""
        if self.are_alike:
            return self.n_rows
        of_weights = self.outputs.clip(max=len(self.weights) - 1)
        weights = self.weights[array_module(self.weights).asarray(of_weights)]
        mean_weights = to_host(weights.sum(axis=1)) / self.n_rows.clip(1)
        return inner_products(self.terms / (weights + _TINY), self.terms)[:, 0] * mean_weights

    def of(self, by_output: Array, response: int) -> Array:
        """Return one response's vector of `present`, `weights` or `variances`, as 1 x rows."""
        output = min(int(self.outputs[response]), len(by_output) - 1)
        return by_output[output : output + 1]

    def residuals(self, response: int) -> Array:
        """Return one response without its weights, as 1 x rows."""
        return self.terms[response : response + 1] / (self.of(self.weights, response) + _TINY)


def responses_of(
    scores: Scores, row_weights: Array | None, covariates: Covariates | None, backend: Backend
) -> Responses:
    """Return the responses of some outputs. `row_weights` are 1 x rows on the device, if any."""
    xp = backend.xp
    present = scores.present
    if present is None:
        present = xp.ones((1, scores.values.shape[1]), np.float32)
    weights = present if row_weights is None else present * row_weights
    regression = _Regression(weights, covariates, backend)
    centred = regression.centred(scores.values)
    residuals = regression.fit(centred)

    variances = weights * weights
    if covariates is not None:
        # Batches differ in their spread too, and a rare class varies most where it is commonest.
        squares = residuals * residuals
        fitted = squares - regression.residualize(regression.centred(squares))
        floors = _MIN_RELATIVE_VARIANCE * regression.means(squares)
        variances = variances * (xp.maximum(fitted, floors) + _TINY)

    terms = residuals * weights
    whole_squares = row_squares(centred * weights)
    outputs = np.arange(len(terms))
    if scores.has_spread.any():
        with_spread = np.flatnonzero(scores.has_spread)
        distances = regression.residualize(regression.centred(xp.abs(residuals))) * weights
        terms = xp.concatenate([terms, distances[backend.asarray(with_spread)]])
        outputs = np.append(outputs, with_spread)

    n_rows = scores.n_rows[outputs]
    left_squares = row_squares(terms)
    is_usable = left_squares > _ROUNDING_SHARE * whole_squares[outputs] + _TINY
    min_rows = MIN_ROWS + regression.n_terms
    is_usable &= n_rows >= min_rows
    is_usable &= is_usable[outputs]
    scales = is_usable * (n_rows / (left_squares + _TINY)) ** 0.5
    terms *= backend.asarray(scales[:, None], np.float32)
    overfit = n_rows.clip(1) / np.maximum(n_rows - regression.n_terms, 1)
    misfits = scores.misfits
    if misfits is None:
        shares_left = left_squares[outputs] / (whole_squares[outputs] + _TINY)
        misfits = n_rows * _CORRELATION_OF_FLAWS**2 * multiple_correlation(shares_left, overfit)
    return Responses(
        terms=terms,
        outputs=outputs,
        is_usable=is_usable,
        n_rows=n_rows,
        min_rows=min_rows,
        overfit=overfit,
        misfits=misfits,
        present=present,
        weights=weights,
        variances=variances,
        are_alike=row_weights is None and covariates is None,
    )


def multiple_correlation(shares_left: Floats, overfit: Floats) -> Floats:
    """Return how far the covariates go with some vectors, beyond what their fit does by chance."""
    return (1 - shares_left * overfit).clip(0) ** 0.5


class _Regression:
    """Regresses the covariates out of a block of outputs, each in the rows that it has.

    Covariates often act through a link, as on a probability or a count, and normal scores are a
    link too. Their effects then do not add up. So a few curves of each output's own fitted values
    are regressed out as well.
    """

    def __init__(self, weights: Array, covariates: Covariates | None, backend: Backend) -> None:
        self._weights = weights
        self._covariates = covariates
        self._backend = backend
        self._totals = to_host(weights.sum(axis=1, keepdims=True)).astype(float) + _TINY
        self._curves: list[Array] = []  # Each is outputs x rows, and they are orthonormal.

    @property
    def n_terms(self) -> int:
        """The terms of the fit, beside the intercept."""
        if self._covariates is None:
            return 0
        return len(self._covariates.basis) - 1 + _CURVE_DEGREES

    def means(self, values: Array) -> Array:
        """Return each vector's weighted mean, as outputs x 1 on the device."""
        return self._on_device(inner_products(values, self._weights) / self._totals)

    def centred(self, values: Array) -> Array:
        return values - self.means(values)

    def fit(self, centred: Array) -> Array:
        """Return the residuals of the outputs themselves, and note their curves."""
        if self._covariates is None:
            return centred
        residuals = self._covariates.residualize(centred, self._weights)
        fitted = centred - residuals
        explained = self._squares(fitted)
        is_curved = explained > _MIN_SHARE_FOR_CURVES * self._squares(centred)
        if not is_curved.any():
            return residuals

        # The curves are flat beyond the output's own range, where a probability would be 0 or 1.
        xp = self._backend.xp
        lowest = centred.min(axis=1, keepdims=True)
        half_range = (centred.max(axis=1, keepdims=True) - lowest) / 2 + _TINY
        squashed = xp.minimum(xp.maximum((fitted - lowest) / half_range - 1, -1), 1)
        squashed *= self._on_device(1.0 * is_curved)
        power = squashed
        for _ in range(_CURVE_DEGREES):
            curve = self.residualize(self.centred(power))
            squares = self._squares(curve)
            is_new = squares > _ROUNDING_SHARE**2 * self._totals
            self._curves.append(curve * self._on_device(is_new / (squares + _TINY) ** 0.5))
            power = power * squashed
        return self._without_curves(residuals)

    def residualize(self, centred: Array) -> Array:
        """Return the residuals of one further vector for each output."""
        if self._covariates is None:
            return centred
        return self._without_curves(self._covariates.residualize(centred, self._weights))

    def _without_curves(self, values: Array) -> Array:
        weighted = values * self._weights
        for curve in self._curves:
            values = values - curve * self._on_device(inner_products(weighted, curve))
        return values

    def _squares(self, values: Array) -> Floats:
        return inner_products(values * self._weights, values)

    def _on_device(self, values: Floats) -> Array:
        return self._backend.asarray(values, np.float32)
