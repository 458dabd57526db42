"""A generalised additive model of one output, fitted to all rows by Newton's method.

The gradient is that of every row. Only the hessian comes from a sample.
"""

from itertools import pairwise

import numpy as np
from scipy import linalg

from gpusel._screens.interactions.factors import Factor, Fitted, design_of
from gpusel._screens.interactions.hessian import Hessian, top_up
from gpusel._screens.interactions.links import Link
from gpusel._screens.rows import RowBlock, Rows
from gpusel._screens.tails import TINY
from gpusel._types import Floats

# The ridge penalty on each term, for a squared error and for other losses. The second is a normal
# prior with a standard deviation of 3 in log odds, which keeps a separable class finite.
_LINEAR_PENALTY = 1e-3
_PENALTY = 0.1

# The hessian is worked out again after a step that gains this share of the deviance.
_GAIN_THAT_OUTDATES = 0.02

# Unless the loss is a squared error, no coefficient moves further than this in one step.
_MAX_MOVE = 2
_MAX_STEPS = 12
_MAX_TRIES = 4
_MIN_SHORTENING = 0.1

# A fit ends when a step would gain less deviance than this for each term, or for each row up to a
# limit. It need not be exact, as the tests take the gradient that is left into account.
_TOLERANCE_PER_TERM = 0.05
_TOLERANCE_PER_ROW = 1e-3
_MAX_TOLERANCE = 800

# The hessian's sample. A larger one takes longer, but needs fewer steps on all rows.
_SAMPLED_ROWS_PER_TERM = 24
_ROWS_PER_SAMPLED_ROW = 128
_MIN_SAMPLED_ROWS = 2**12
_MAX_SAMPLED_ROWS = 2**16


def sample_size(factors: list[Factor], n_rows: int) -> int:
    """Return the rows that the hessian of these factors needs."""
    n_terms = sum(len(factor.terms) for factor in factors)
    wanted = max(_SAMPLED_ROWS_PER_TERM * n_terms, n_rows // _ROWS_PER_SAMPLED_ROW)
    return int(np.clip(wanted, _MIN_SAMPLED_ROWS, _MAX_SAMPLED_ROWS))


class Model:
    """A model of some `rows`, of which `sample` is a fair part that this process holds, or all.

    Attributes
    ----------
    factors : list of Factor
    fitted : Fitted
    sums : Sums
        Those of the last fit, on all rows.
    """

    def __init__(self, link: Link, factors: list[Factor], rows: Rows, sample: RowBlock) -> None:
        self.link = link
        self.factors = list(factors)
        self._rows = rows
        self._sample = sample
        self._penalty = _LINEAR_PENALTY if link.is_linear else _PENALTY
        self._design = design_of(factors, sample)
        self._move(sample, np.zeros(len(self._design)))
        self._hessian = self._new_hessian()
        self._fit(sample)
        if sample.n_rows < rows.n_rows:
            self._move(rows, self._coefficients)
            self._fit(rows)

    @property
    def dispersion(self) -> float:
        """The residuals' variance over the model's, allowing for the terms that were fitted."""
        sums = self.sums
        n_left = max(sums.n_rows - len(self._coefficients), 1)
        ratio = sums.squared_residuals / (sums.variance + TINY) * sums.n_rows / n_left
        return max(ratio, TINY if self.link.is_linear else 1)

    @property
    def held_by_chance(self) -> float:
        """The share of an unrelated term that the model's terms seem to hold, in the sample."""
        return len(self._coefficients) / self._sample.n_rows

    def add(self, factors: list[Factor]) -> None:
        """Take in more factors, and fit again."""
        # The penalty and the limit of a move are for terms that are at most 1.
        factors = [
            Factor(source, terms / np.abs(terms).max(axis=1, keepdims=True))
            for source, terms in factors
        ]
        design = design_of(factors, self._sample)
        self.factors += factors
        self._design = self._sample.table.backend.xp.concatenate([self._design, design])
        self._hessian.grow(design)
        self._move(self._rows, np.append(self._coefficients, np.zeros(len(design))))
        self._fit(self._rows)

    def explained(self) -> tuple[Floats, float]:
        """Return about how much deviance each factor would explain alone, and all do together.

        The first is how much of the margin a factor's terms hold, beyond chance. Each factor's
        terms must add up to 1, as those of main effects do.
        """
        products = self._hessian.products
        with_margin = products @ self._coefficients
        borders = np.cumsum([0, *(len(factor.terms) for factor in self.factors)])
        squared_mean = with_margin[: borders[1]].sum() ** 2

        alone = np.empty(len(self.factors))
        for place, (first, stop) in enumerate(pairwise(borders)):
            own = slice(first, stop)
            gram = products[own, own] + np.eye(stop - first) / (self.sums.hessian + TINY)
            alone[place] = with_margin[own] @ np.linalg.solve(gram, with_margin[own]) - squared_mean
        by_chance = self.dispersion * (np.diff(borders) - 1)
        together = self._coefficients @ with_margin - squared_mean
        total = self.sums.hessian
        return (total * alone - by_chance).clip(0), max(float(total * together), 0)

    def beyond(self, factors: list[Factor], scores: Floats) -> tuple[Floats, Floats]:
        """Return the efficient scores of some further terms, and their information matrix.

        Those are what is left of their `scores` and their hessian once the model's own terms are
        regressed out. Each factor's terms must be orthonormal by the hessians of all rows.
        """
        with_model, among_them = self._hessian.with_further(design_of(factors, self._sample))
        with_model *= self.sums.hessian
        among_them *= self.sums.hessian
        if self._sample.n_rows < self._rows.n_rows or not self.link.is_linear:
            top_up(among_them, [len(factor.terms) for factor in factors])

        both = np.column_stack([with_model, self._gradient()])
        lower = self._lower_factor(self._rows)
        whitened = linalg.solve_triangular(lower, both, lower=True, check_finite=False)
        shared = whitened[:, :-1]
        return scores - shared.T @ whitened[:, -1], among_them - shared.T @ shared

    def _fit(self, rows: Rows) -> None:
        """Take Newton's steps on the rows that were last measured."""
        by_rows = min(_TOLERANCE_PER_ROW * rows.n_rows, _MAX_TOLERANCE)
        tolerance = max(_TOLERANCE_PER_TERM * len(self._coefficients), by_rows)
        for _ in range(_MAX_STEPS):
            gradient = self._penalised_gradient()
            step = linalg.cho_solve((self._lower_factor(rows), True), gradient, check_finite=False)
            gain = gradient @ step
            if gain < tolerance * self.dispersion:
                break
            if not self.link.is_linear:
                step = step.clip(-_MAX_MOVE, _MAX_MOVE)
            if not self._search_line(rows, step, float(gradient @ step)):
                break
            if not self.link.is_linear and gain > _GAIN_THAT_OUTDATES * self.sums.deviance:
                self._hessian = self._new_hessian()

    def _search_line(self, rows: Rows, step: Floats, slope: float) -> bool:
        """Take as much of a step as overshoots by little, and tell whether any of it did."""
        start = self._coefficients
        for _ in range(_MAX_TRIES if slope > 0 else 0):
            self._move(rows, start + step)
            slope_after = float(self._penalised_gradient() @ step)
            if slope_after > -slope / 2:
                return True
            # The secant gives the top of a parabola.
            shortening = max(slope / (slope - slope_after), _MIN_SHORTENING)
            step = step * shortening
            slope *= shortening
        self._move(rows, start)
        return False

    def _move(self, rows: Rows, coefficients: Floats) -> None:
        """Take these coefficients, and measure them on these rows."""
        self._coefficients = coefficients
        sizes = [len(factor.terms) for factor in self.factors]
        by_factor = np.split(coefficients, np.cumsum(sizes)[:-1])
        effects = [own @ factor.terms for own, factor in zip(by_factor, self.factors, strict=True)]
        self.fitted = Fitted(self.link, tuple(self.factors), np.array(effects))
        self.sums = self.fitted.sums(rows)

    def _gradient(self) -> Floats:
        by_factor = zip(self.factors, self.sums.residuals, strict=True)
        return np.concatenate([factor.terms @ by_code for factor, by_code in by_factor])

    def _penalised_gradient(self) -> Floats:
        return self._gradient() - self._penalty * self._coefficients

    def _new_hessian(self) -> Hessian:
        sample = self._sample
        weights = self.fitted.weighted(sample, sample.value_of(self.fitted).hessians)
        return Hessian(sample.table.backend, self._design, weights)

    def _lower_factor(self, rows: Rows) -> Floats:
        is_sampled = self._sample.n_rows < rows.n_rows
        return self._hessian.factor(self.sums.hessian, self._penalty, is_sampled)
