"""A generalised additive model of one output, fitted to all rows by Newton's method.

Its *factors* are columns, or the joint cells of sets. Each has a few *terms*, which are functions
of its byte code. So the margin is a sum of look-ups and the gradient comes from histograms, on
every row. Only the hessian needs the terms themselves, and a sample is enough for that.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg

from gpusel._backend.base import N_CODES
from gpusel._backend.containers import to_host
from gpusel._screens.interactions.cells import JointCells
from gpusel._screens.interactions.links import Link, Working
from gpusel._screens.rows import RowBlock, Rows
from gpusel._screens.tails import TINY
from gpusel._table.cells import Cells
from gpusel._types import Array, Floats, Ints

# The ridge penalty on each term, for a squared error and for other losses. The second is a normal
# prior with a standard deviation of 3 in log odds, which keeps a separable class finite.
_LINEAR_PENALTY = 1e-3
_PENALTY = 0.1

# The hessian's diagonal is raised by this share, which is well above the rounding of float32.
_DAMPING = 1e-5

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
_ROWS_PER_SAMPLED_ROW = 32
_MIN_SAMPLED_ROWS = 2**12
_MAX_SAMPLED_ROWS = 2**14

# The factors x rows that are looked up at a time. It bounds memory, and changes only rounding.
_BLOCK_CELLS = 2**21


class Factor(NamedTuple):
    """A column, by its position in the table, or the cells of one set, with its terms."""

    source: int | JointCells
    terms: Floats  # Terms x N_CODES.


class Sums(NamedTuple):
    """Sums over rows, each times the rows' weights."""

    residuals: Floats  # Factors x N_CODES.
    hessians: Floats  # Likewise, if they were asked for.
    hessian: float
    deviance: float
    # These two have the weights squared.
    squared_residuals: float
    variance: float
    n_rows: float  # Those that take part.


@dataclass(frozen=True, eq=False)
class Fitted:
    """Gives a block's `Working` under some factors' effects, which are factors x N_CODES."""

    link: Link
    factors: Sequence[Factor]
    effects: Floats

    def __call__(self, block: RowBlock) -> Working:
        xp = block.table.backend.xp
        margin = xp.zeros(block.n_rows, np.float32)
        height = max(_BLOCK_CELLS // block.n_rows, 1)
        for places, cells, columns, rows in _sources(self.factors, block):
            used = np.flatnonzero(self.effects[places].any(axis=1))
            for first in range(0, len(used), height):
                some = used[first : first + height]
                effects = cells.look_up(columns[some], rows, self.effects[places[some]])
                margin += effects[0] if len(some) == 1 else effects.sum(axis=0)
        return self.link.working(block, margin)

    def weighted(self, block: RowBlock, *vectors: Array) -> Array:
        """Return some vectors times the weights of a block's rows, as one matrix."""
        weights = block.value_of(self.link).weights
        values = block.table.backend.xp.stack(vectors)
        return values if weights is None else values * weights

    def residuals(self, block: RowBlock) -> Array:
        """Return a block's weighted residuals, as 1 x rows."""
        return self.weighted(block, block.value_of(self).residuals)

    def moments(self, block: RowBlock) -> Array:
        """Return four vectors: the weighted residuals and hessians, and the variance of the first.

        That is given as the residuals show it, and then as the model expects it, up to a factor.
        """
        working = block.value_of(self)
        both = self.weighted(block, working.residuals, working.hessians)
        variances = [both[:1] * both[:1], self.weighted(block, both[1])]
        return block.table.backend.xp.concatenate([both, *variances])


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
        self._design = _design(factors, sample)
        self._coefficients = np.zeros(len(self._design))
        self._hessian: Floats | None = None
        self._is_sampled = False
        self._fit(sample)
        if sample.n_rows < rows.n_rows:
            self._is_sampled = True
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
        xp = self._sample.table.backend.xp
        self.factors += factors
        self._design = xp.concatenate([self._design, _design(factors, self._sample)])
        n_new = len(self._design) - len(self._coefficients)
        self._coefficients = np.append(self._coefficients, np.zeros(n_new))
        self._fit(self._rows)

    def explained(self) -> Floats:
        """Return about how much deviance each factor's effect explains, beyond chance."""
        weights = self.sums.hessians
        effects = self.fitted.effects
        means = (weights * effects).sum(axis=1, keepdims=True) / (self.sums.hessian + TINY)
        by_chance = self.dispersion * np.array([len(factor.terms) - 1 for factor in self.factors])
        return ((weights * (effects - means) ** 2).sum(axis=1) - by_chance).clip(0)

    def variance_of_margin(self) -> float:
        """Return the variance of the fitted margin, by the sample's hessians."""
        margin = self._sample.table.backend.asarray(self._coefficients, np.float32) @ self._design
        hessians = self._sample_hessians()[0]
        mean = float((hessians * margin).sum()) / self.sums.hessian
        return float((hessians * (margin - mean) ** 2).sum()) / self.sums.hessian

    def beyond(self, factors: list[Factor], scores: Floats) -> tuple[Floats, Floats]:
        """Return the efficient scores of some further terms, and their information matrix.

        Those are what is left of their `scores` and their hessian once the model's own terms are
        regressed out. Each factor's terms must be orthonormal by the hessians of all rows.
        """
        design = _design(factors, self._sample)
        weighted = design * self._sample_hessians()
        among_them = to_host(weighted @ design.T).astype(float)
        with_model = to_host(weighted @ self._design.T).astype(float)
        if self._is_sampled:
            _top_up(among_them, [len(factor.terms) for factor in factors])

        lower = self._factorised_hessian()
        shared = linalg.solve_triangular(lower, with_model.T, lower=True, check_finite=False)
        left = linalg.solve_triangular(lower, self._gradient(self.sums), lower=True)
        return scores - shared.T @ left, among_them - shared.T @ shared

    def _fit(self, rows: Rows) -> None:
        """Take Newton's steps on these rows, each shortened until it overshoots by little."""
        self._move(rows, self._coefficients)
        self._hessian = None
        n_terms = len(self._coefficients)
        by_rows = min(_TOLERANCE_PER_ROW * rows.n_rows, _MAX_TOLERANCE)
        tolerance = max(_TOLERANCE_PER_TERM * n_terms, by_rows)

        for _ in range(_MAX_STEPS):
            start = self._coefficients
            gradient = self._penalised_gradient()
            step = linalg.cho_solve(
                (self._factorised_hessian(), True), gradient, check_finite=False
            )
            if gradient @ step < tolerance * self.dispersion:
                break
            if not self.link.is_linear:
                step = step.clip(-_MAX_MOVE, _MAX_MOVE)

            slope_before = gradient @ step
            for _ in range(_MAX_TRIES):
                self._move(rows, start + step)
                slope_after = self._penalised_gradient() @ step
                if slope_after > -slope_before / 2:
                    break
                # The secant gives the top of a parabola.
                shortening = max(slope_before / (slope_before - slope_after), _MIN_SHORTENING)
                step *= shortening
                slope_before *= shortening
            else:
                self._move(rows, start)
                break

    def _move(self, rows: Rows, coefficients: Floats) -> None:
        """Take these coefficients, and measure them on these rows."""
        self._coefficients = coefficients
        sizes = [len(factor.terms) for factor in self.factors]
        by_factor = np.split(coefficients, np.cumsum(sizes)[:-1])
        effects = [own @ factor.terms for own, factor in zip(by_factor, self.factors, strict=True)]
        self.fitted = Fitted(self.link, tuple(self.factors), np.array(effects))
        self.sums = Sums(*rows.add_up(partial(_sums_of_block, self.fitted)))
        if not self.link.is_linear:
            self._hessian = None

    def _gradient(self, sums: Sums) -> Floats:
        by_factor = zip(self.factors, sums.residuals, strict=True)
        return np.concatenate([factor.terms @ by_code for factor, by_code in by_factor])

    def _penalised_gradient(self) -> Floats:
        return self._gradient(self.sums) - self._penalty * self._coefficients

    def _sample_hessians(self) -> Array:
        """Return the sample's weighted hessians, scaled to the total of the last measured rows."""
        working = self._sample.value_of(self.fitted)
        hessians = self.fitted.weighted(self._sample, working.hessians)
        return hessians * (self.sums.hessian / (float(hessians.sum()) + TINY))

    def _factorised_hessian(self) -> Floats:
        """Return the lower Cholesky factor of the penalised hessian."""
        if self._hessian is None:
            of_rows = self._sample_hessians()
            scaled = self._design * of_rows**0.5
            hessian = to_host(scaled @ scaled.T).astype(float)
            ridge = _DAMPING * hessian.diagonal() + self._penalty
            if self._is_sampled:
                # A level or a tail that the sample lacks may still have about one row's share.
                ridge += float((of_rows * of_rows).sum()) / self.sums.hessian
            hessian[np.diag_indices_from(hessian)] += ridge
            self._hessian = linalg.cholesky(hessian, lower=True, check_finite=False)
        return self._hessian


def _top_up(hessian: Floats, sizes: list[int]) -> None:
    """Raise each diagonal block of a sample's hessian to at least the identity, which is exact.

    Otherwise a cell that the sample lacks would seem to have no rows.
    """
    for first, stop in pairwise(np.cumsum([0, *sizes])):
        own = slice(first, stop)
        shortfalls, directions = np.linalg.eigh(np.eye(stop - first) - hessian[own, own])
        hessian[own, own] += directions * shortfalls.clip(0) @ directions.T


def _sources(
    factors: Sequence[Factor], block: RowBlock
) -> Iterator[tuple[Ints, Cells, Ints, Array]]:
    """Yield the places of some factors, with the cells, columns and rows that hold their codes."""
    is_column = np.array([isinstance(factor.source, int) for factor in factors])
    places = np.flatnonzero(is_column)
    if len(places):
        columns = np.array([factors[place].source for place in places])
        yield places, block.table.cells, columns, block.indices
    for place in np.flatnonzero(~is_column):
        source: Callable[[RowBlock], Cells] = factors[place].source  # type: ignore[assignment]
        rows = block.table.backend.xp.arange(block.n_rows, dtype=np.int32)
        yield np.array([place]), block.value_of(source), np.arange(1), rows


def _design(factors: Sequence[Factor], block: RowBlock) -> Array:
    """Return all terms on a block's rows, as terms x rows. Columns must come before sets."""
    parts = []
    for places, cells, columns, rows in _sources(factors, block):
        terms = [factors[place].terms for place in places]
        parts.append(cells.look_up(columns.repeat(list(map(len, terms))), rows, np.vstack(terms)))
    return parts[0] if len(parts) == 1 else block.table.backend.xp.concatenate(parts)


def _sums_of_block(fitted: Fitted, block: RowBlock) -> tuple[object, ...]:
    working = block.value_of(fitted)
    values = fitted.weighted(block, working.residuals, working.hessians)
    by_code = np.empty((len(fitted.factors), 2, N_CODES))
    for places, cells, columns, rows in _sources(fitted.factors, block):
        maps = None if len(rows) == cells.shape[1] else rows[None]
        by_code[places] = cells.bin_sums(columns, maps, values, N_CODES)[0]

    weights = block.value_of(fitted.link).weights
    hessian = by_code[0, 1].sum()
    return (
        by_code[:, 0],
        by_code[:, 1],
        hessian,
        float((working.deviances if weights is None else working.deviances * weights).sum()),
        float((values[0] * values[0]).sum()),
        hessian if weights is None else float((values[1] * weights).sum()),
        block.n_rows if weights is None else _effective_rows(weights),
    )


def _effective_rows(weights: Array) -> float:
    """Return Kish's effective number of rows."""
    return float(weights.sum()) ** 2 / (float((weights * weights).sum()) + TINY)
