"""The conditional test of a candidate's tails and single bins, which smooth terms cannot see.

The candidate's histogram of the residuals is scanned for its best window, as in `scans`. That alone
would also pass a stand-in for a known column's tail, where the model fell short. So a promising
window's indicator is tested again, once the known columns' own fine bins are regressed out of it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from gpusel._backend.containers import row_squares, to_host
from gpusel._screens.alternatives import SCANS
from gpusel._screens.column_tests import ColumnTests
from gpusel._screens.covariance import MIN_RESIDUAL_SHARE, Clusters
from gpusel._screens.projection import Projection
from gpusel._screens.residuals import Residuals, additive_effects
from gpusel._screens.response import response_of, value_histograms
from gpusel._screens.rows import RowBlock
from gpusel._screens.tails import TINY, distributions_of
from gpusel._table.binned import BinnedTable
from gpusel._types import Array, Floats, Ints

# The known columns whose bins are regressed out of a window, at most. A budget of time.
_MAX_EXPLAINING_COLUMNS = 8


class Windows(NamedTuple):
    """Some candidates' best windows."""

    p_values: Floats  # They allow for all windows and outputs that were tried.
    multiplicities: Floats  # The factor by which they do so.
    slots: Ints  # Candidates x 2: a window's first slot, and the one after its last.


class WindowTests:
    """Tests candidates' windows against one model's residuals, on some `rows` of a table.

    Parameters
    ----------
    table : BinnedTable
        The table in its fine bins.
    rows, weights : device arrays of shape (n_rows,)
        The indices of the tested rows, and their own weights.
    root_weights : device array of shape (n_rows,)
        What the terms and residuals of a conditional test are multiplied by.
    null_root_weights : device array of shape (n_rows,)
        The same by the curvatures of this model, which lacks the candidate. A model that has learnt
        a window's effect would overstate how much its rows vary by chance.
    """

    def __init__(
        self,
        table: BinnedTable,
        *,
        rows: Array,
        weights: Array,
        root_weights: Array,
        null_root_weights: Array,
    ) -> None:
        self._root_weights = root_weights
        self._null_root_weights = null_root_weights
        squares = null_root_weights * null_root_weights
        self._block = RowBlock(
            table=table,
            subset=rows,
            scores=squares[None],  # Each use puts in its own.
            weights=squares,
            variances=squares * weights,
        )

    def scan(self, columns: Ints, residuals: Array) -> Windows:
        """Return each column's best window, with a p-value that ignores the known columns."""
        block = replace(self._block, scores=residuals * self._root_weights / self._block.weights)
        response = response_of(block, Residuals())
        (statistics,) = ColumnTests(block.table, block).statistics(columns, [response])

        # Each scan gets an equal part of the level.
        p_values = statistics.p_values()
        best = np.arange(len(columns)), np.take(SCANS, p_values[:, SCANS].argmin(axis=1))
        return Windows(
            p_values=np.minimum(len(SCANS) * p_values[best], 1),
            multiplicities=len(SCANS) * statistics.multiplicities[best],
            slots=np.column_stack([statistics.first_slots[best], statistics.stop_slots[best]]),
        )

    def indicator(self, column: int, slots: Ints) -> Array:
        """Return which rows lie in this window of a column, as 1 x rows."""
        all_slots = np.arange(self._block.table.n_slots)
        by_slot = (slots[0] <= all_slots) & (all_slots < slots[1])
        return self._block.look_up(np.array([column]), by_slot[None].astype(float))

    def p_value(
        self,
        column: int,
        slots: Ints,
        *,
        known: Ints,
        residuals: Array,
        residualize: Callable[[Array], Array],
        clusters: Clusters | None,
    ) -> float:
        """Return the p-value of one window of a column, given the `known` columns.

        `residualize` takes their smooth terms out of weighted values. The p-value does not allow
        for the other windows or outputs.
        """
        indicator = self.indicator(column, slots)
        term = residualize(indicator * self._root_weights)

        fits = self._fits_of_known_columns(indicator, known)
        if fits is not None:
            projection = Projection(residualize(fits * self._root_weights))
            term = projection.residualize(term)
            residuals = projection.residualize(residuals)
        if row_squares(term) <= MIN_RESIDUAL_SHARE * row_squares(indicator * self._root_weights):
            return 1.0

        output = int(np.abs(to_host(residuals @ term.T)).argmax())
        spreads = self._null_root_weights / self._root_weights
        residual = residuals[output : output + 1] / spreads
        term = term * spreads
        p_value = max(_if_spreads_differ(term, residual), self._if_spreads_agree(term, residual))
        if clusters is None:
            return p_value
        return max(p_value, special.chdtrc(1, clusters.statistics(term * residual)[0]))

    def _fits_of_known_columns(self, indicator: Array, known: Ints) -> Array | None:
        """Return what the bins of a few known columns explain of an indicator: columns x rows."""
        if not len(known):
            return None
        block = replace(self._block, scores=indicator)
        xp = block.table.backend.xp
        values = block.weighted(xp.concatenate([indicator, 0 * indicator + 1]))
        sums, weights = block.bin_sums(known, values).swapaxes(0, 1)
        explained = (sums**2 / (weights + TINY)).sum(axis=1)
        best = np.argsort(-explained, kind="stable")[:_MAX_EXPLAINING_COLUMNS]
        effects = additive_effects(block, known[best], weights[best])
        return xp.concatenate([effect.on(block) for effect in effects]) if effects else None

    def _if_spreads_agree(self, term: Array, residual: Array) -> float:
        """Return the p-value if all rows' residuals are drawn alike, by the saddlepoint."""
        backend = self._block.table.backend
        (drawn,) = distributions_of(*value_histograms(residual, backend))
        total = float(to_host(term @ residual.T)[0, 0])
        return special.chdtrc(1, value_histograms(term, backend).statistic(0, drawn, total))


def _if_spreads_differ(term: Array, residual: Array) -> float:
    """Return the p-value of Student's t for the slope on `term`, with White's variance.

    The degrees of freedom are those of the few rows that carry the term, by Kish's formula.
    """
    products = term * residual
    squares = term * term
    total = float(products.sum())
    sum_of_squares = float(squares.sum())
    n_effective_rows = sum_of_squares**2 / float(row_squares(squares)[0])
    degrees_of_freedom = max(n_effective_rows - 1, TINY)
    errors = products - squares * (total / sum_of_squares)
    variance = float(row_squares(errors)[0]) * n_effective_rows / degrees_of_freedom
    return 2 * special.stdtr(degrees_of_freedom, -abs(total) / (variance + TINY) ** 0.5)
