"""Regresses covariates, such as age and batch, out of many vectors, each with its own gaps."""

import operator
from functools import reduce
from itertools import chain, islice

import numpy as np

from gpusel._backend.containers import row_squares, to_host
from gpusel._backend.linear_algebra import Ridge
from gpusel._table.binned import BinnedTable
from gpusel._table.terms import TermMaker, concatenate_terms
from gpusel._types import Array, Floats, Ints

# The covariates' effects may be curved, and depend on one another, as far as the rows can bear it.
# The values are judgements, which `benchmarks/each.py` guards.
_MAX_DEGREE = 9
_MIN_ROWS_PER_FURTHER_TERM = 30
_MAX_FURTHER_TERMS = 256

# What is left of a column that the covariates explain but for this share is mostly the flaws of
# their fit, which a target shares. Its statistics are scaled down in proportion. A judgement.
MIN_SHARE_LEFT = 0.05

# Limits on the terms that cannot be done without: a number's own, and one for each level.
MAX_TERMS = 2048
MAX_CELLS = 2**29

# A direction with less than this share of a term's variance is rounding.
_MIN_EIGENVALUE = 1e-6

# The regression stops once what it could still explain is far less than one row's variance.
_TOLERANCE = 1e-3
_MAX_STEPS = 30
_TINY = 1e-30


class Covariates:
    """A basis of the columns of `table`, with an intercept.

    `weights` are the rows' own, as 1 x rows on the device.

    Attributes
    ----------
    basis : device array of shape (n_terms, n_rows)
        It is orthonormal under the weights.
    """

    def __init__(self, table: BinnedTable, weights: Array) -> None:
        self._backend = table.backend
        self._weights = weights
        terms = _terms_of(table)
        lengths = row_squares(terms * weights**0.5) ** 0.5 + _TINY
        terms *= self._on_device(1 / lengths[:, None])

        decomposed = Ridge(terms * weights**0.5, min_eigenvalue=_TINY)
        is_kept = decomposed.eigenvalues > _MIN_EIGENVALUE
        whitening = (decomposed.term_eigenvectors() / decomposed.eigenvalues**0.5)[:, is_kept]
        self.basis = self._on_device(whitening.T) @ terms

    def residualize_on_all_rows(self, values: Array) -> Array:
        """Return the residuals of vectors x rows `values`, by a regression on all the rows."""
        return values - (values * self._weights) @ self.basis.T @ self.basis

    def residualize(self, values: Array, weights: Array) -> Array:
        """Return the residuals of vectors x rows `values`, each under its own row of `weights`.

        A weight of 0 marks a gap. Solving each vector's own equations would cost the square of the
        number of terms. But they differ little from those of all rows, which the basis solves, so
        a few steps of conjugate gradients do, and all vectors share each step's two products.
        """
        residuals = values
        directions = np.zeros((len(values), len(self.basis)))
        last_squares = np.ones((len(values), 1))
        for _ in range(_MAX_STEPS):
            weighted = residuals * weights
            gradients = to_host(weighted @ self.basis.T).astype(float)
            squares = (gradients**2).sum(axis=1, keepdims=True)
            is_open = squares > _TOLERANCE * inner_products(weighted, residuals) / values.shape[1]
            if not is_open.any():
                break

            directions = gradients + squares / (last_squares + _TINY) * directions
            moves = self._on_device(directions) @ self.basis
            curvatures = inner_products(moves * weights, moves)
            moves *= self._on_device(is_open * squares / (curvatures + _TINY))
            residuals = residuals - moves
            last_squares = squares
        return residuals

    def _on_device(self, values: Floats) -> Array:
        return self._backend.asarray(np.ascontiguousarray(values, np.float32))


def inner_products(first: Array, second: Array) -> Floats:
    """Return the inner product of each vector with its counterpart, as vectors x 1 on the host."""
    return to_host(first[:, None] @ second[:, :, None])[:, 0].astype(float)


def _terms_of(table: BinnedTable) -> Array:
    """Return the intercept and the covariates' numbers and levels, and then what the rows can bear.

    That is curves of single numbers, and products of several covariates' terms, the simplest first.
    """
    backend = table.backend
    xp = backend.xp
    n_rows = table.n_rows
    rows = xp.arange(n_rows, dtype=np.int32)
    maker = TermMaker(table, np.setdiff1d(table.usable, list(table.levels)))
    needed = concatenate_terms(maker.numbers(), maker.levels())
    many_levels = [(levels, np.unique(to_host(levels))) for levels in table.levels.values()]
    n_terms = 1 + len(needed.columns) + sum(len(distinct) for _, distinct in many_levels)
    if n_terms > min(MAX_TERMS, MAX_CELLS // n_rows, n_rows // 2):
        raise ValueError(
            f"given comes to {n_terms:,} terms, with one for each level, which is too many for "
            f"{n_rows:,} rows. Leave some out. Pass a customer or a donor as groups= instead."
        )

    blocks = [xp.ones((1, n_rows), np.float32), needed.values(table, rows)]
    for levels, distinct in many_levels:
        blocks.append((levels == backend.asarray(distinct[:, None])).astype(np.float32))

    # Normal scores and levels are of degree 1, and a cosine is of its number of half periods.
    by_degree = [concatenate_terms(maker.normal_scores(), maker.levels())]
    by_degree += maker.cosines(_MAX_DEGREE - 1)
    factors = concatenate_terms(*by_degree)
    degrees = np.repeat(1 + np.arange(_MAX_DEGREE), [len(each.columns) for each in by_degree])
    room = min(n_rows // _MIN_ROWS_PER_FURTHER_TERM, _MAX_FURTHER_TERMS, MAX_CELLS // n_rows)
    products = _affordable_products(factors.columns, degrees, room + len(maker.levels().columns))
    used = np.unique(np.array(list(chain.from_iterable(products)), int))
    values = factors.select(used).values(table, rows)
    for product in products:
        members = (values[place : place + 1] for place in used.searchsorted(product).tolist())
        blocks.append(reduce(operator.mul, members))
    return xp.concatenate(blocks)


def _affordable_products(columns: Ints, degrees: Ints, room: int) -> list[tuple[int, ...]]:
    """Return at most `room` sets of factors, in each of which no two belong to one column.

    `columns` and `degrees` describe the factors. The sets of one total degree are taken all or not
    at all, and so are the lone factors among them, which may fit where the products do not.
    """
    products: list[tuple[int, ...]] = []
    by_degree: dict[int, list[tuple[int, ...]]] = {}
    crosses = True
    for degree in range(1, _MAX_DEGREE + 1):
        alone = [(factor,) for factor in np.flatnonzero(degrees == degree).tolist()]
        if len(alone) > room - len(products):
            break
        products += alone

        longer = (
            (*product, factor)
            for lower, of_lower in by_degree.items()
            for product in of_lower
            for factor in np.flatnonzero(
                (degrees == degree - lower) & (columns > columns[product[-1]])
            ).tolist()
        )
        crossed = list(islice(longer, room - len(products) + 1)) if crosses else []
        crosses &= len(crossed) <= room - len(products)
        if crosses:
            products += crossed
            by_degree[degree] = alone + crossed
    return products
