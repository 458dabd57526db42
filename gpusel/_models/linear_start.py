"""A ridge fit for trees to start from: they are poor at sums of small or collinear effects."""

from dataclasses import dataclass

import numpy as np

from gpusel._backend.containers import array_module, to_host
from gpusel._models.link import Link
from gpusel._table.binned import BinnedTable
from gpusel._table.row_set import RowSet
from gpusel._table.terms import Terms
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints

_PENALTIES = np.logspace(-9, 3, 37)  # times the mean eigenvalue
_NEWTON_STEPS, _LONGEST_STEP = 4, 4.0
_MAX_ROWS, _MAX_PRODUCTS, _WIDEST_SQUARE = 2**15, 2**33, 2048
_BLOCK_CELLS = 2**23
_MIN_CURVATURE = 1e-4


@dataclass(frozen=True)
class LinearStart:
    table: BinnedTable
    terms: Terms
    slopes: Array  # outputs x terms
    intercepts: Array  # outputs x 1
    limits: tuple[Array, Array]  # of the training rows' margins: an outlier must not run away

    def margins(self, rows: Array) -> Array:
        """Rows x outputs, on the link scale, without an offset."""
        xp, step = self.table.backend.xp, max(_BLOCK_CELLS // max(len(self.terms.columns), 1), 1)
        blocks = (rows[first : first + step] for first in range(0, len(rows), step))
        found = xp.concatenate([self._values(each).T @ self.slopes.T for each in blocks])
        low, high = self.limits
        return xp.minimum(xp.maximum(found + self.intercepts.T, low), high).astype(np.float32)

    def shap_values(self, rows: Array, sources: Ints) -> Array:
        """Rows x outputs x the slots of `sources`. The terms are centred."""
        xp, order = self.table.backend.xp, np.argsort(sources)
        slots = order[sources[order].searchsorted(self.terms.columns)]
        firsts = np.flatnonzero(np.diff(slots, prepend=-1))
        parts = self._values(rows).T[:, None] * self.slopes
        sums = xp.cumsum(parts, axis=2)
        ends = xp.asarray(np.append(firsts[1:], len(slots)) - 1)
        found = xp.zeros((len(rows), len(self.slopes), len(sources)), np.float32)
        starts = xp.asarray(firsts)
        found[:, :, xp.asarray(slots[firsts])] = sums[:, :, ends] - (sums - parts)[:, :, starts]
        return found

    def _values(self, rows: Array) -> Array:
        return self.terms.values(self.table, rows).astype(np.float64)


def most_rows(n_terms: int) -> int:
    """Either the terms or the rows are few enough to solve for."""
    if n_terms > _WIDEST_SQUARE:
        return _WIDEST_SQUARE
    return int(np.clip(_MAX_PRODUCTS // max(n_terms, 1) ** 2, _WIDEST_SQUARE, _MAX_ROWS))


def fit_linear_start(
    table: BinnedTable, target: Target, terms: Terms, rows: RowSet, link: Link
) -> LinearStart:
    """Newton's steps, in which all outputs share their rows' weights, and so one decomposition."""
    backend = table.backend
    xp = backend.xp

    def of_rows(values: Floats) -> Array:
        return backend.asarray(np.ascontiguousarray(rows.take(values).T), np.float64)

    truth, values = of_rows(target.expected), terms.values(table, rows.indices).astype(np.float64)
    weights = xp.ones(truth.shape[1], np.float64) if rows.weights is None else rows.weights
    weights = weights if target.exposure is None else weights * of_rows(target.exposure)
    offset = 0 if target.offset is None else of_rows(target.offset)
    mean = (truth * weights).sum(axis=1, keepdims=True) / weights.sum()
    margins = 0 * truth + (
        link.margins(mean) if target.offset is None else 0
    )  # it has an intercept
    for _ in range(1 if link is Link.IDENTITY else _NEWTON_STEPS):
        predicted = link.predictions((margins + offset).T).T
        curvature = xp.maximum(link.curvatures(predicted), _MIN_CURVATURE)
        shared = curvature.mean(axis=0)
        scales = (curvature * weights).sum(axis=1, keepdims=True) / (shared * weights).sum()
        working = margins + (truth - predicted) / (scales * shared)
        slopes, intercepts = _ridge(values, working, shared * weights)
        reached = slopes @ values + intercepts
        change = reached - margins
        if link is not Link.IDENTITY:  # a full step overshoots where events are rare
            change = xp.minimum(xp.maximum(change, -_LONGEST_STEP), _LONGEST_STEP)
        margins = margins + change
    low, high = margins.min(axis=1), margins.max(axis=1)
    return LinearStart(table, terms, slopes, intercepts, (low, high))


def _ridge(values: Array, responses: Array, weights: Array) -> tuple[Array, Array]:
    """Each output gets the penalty of the greatest marginal likelihood."""
    xp, (n_terms, n_rows) = array_module(values), values.shape
    shares = weights / weights.sum()
    centres, means = values @ shares, responses @ shares
    terms = (values - centres[:, None]) * shares**0.5
    gaps = (responses - means[:, None]) * shares**0.5
    is_wide = n_terms > n_rows
    sizes, axes = np.linalg.eigh(to_host(terms.T @ terms if is_wide else terms @ terms.T))
    sizes = sizes.clip(0)
    along = to_host(gaps if is_wide else gaps @ terms.T) @ axes
    penalties = _PENALTIES[:, None] * (sizes.sum() / max(len(sizes), 1) + 1e-12)
    explained = (along**2 * (sizes if is_wide else 1)) @ (1 / (sizes + penalties)).T
    total = to_host((gaps * gaps).sum(axis=1))[:, None] + 1e-300
    left = np.maximum(total - explained, 1e-12 * total)
    costs = np.log1p(sizes / penalties).sum(axis=1) + (n_rows - 1) * np.log(left)
    solved = xp.asarray(along / (sizes + penalties[costs.argmin(axis=1)]) @ axes.T)
    slopes = solved @ terms.T if is_wide else solved
    return slopes, (means - slopes @ centres)[:, None]
