"""The parts of an additive model, and its fit to any block of rows.

A *factor* is a column, or the joint cells of a set. It has a few *terms*, which are functions of
its byte code. So the margin is a sum of look-ups, and the gradient comes from histograms.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import N_CODES
from gpusel._backend.containers import sum_of_all
from gpusel._screens.interactions.cells import JointCells
from gpusel._screens.interactions.links import Link, Working
from gpusel._screens.rows import RowBlock, Rows
from gpusel._screens.tails import TINY
from gpusel._table.cells import Cells
from gpusel._types import Array, Floats, Ints

# The factors x rows that are looked up at a time. It bounds memory, and changes only rounding.
_BLOCK_CELLS = 2**21


class Factor(NamedTuple):
    """A column, by its position in the table, or the cells of one set, with its terms."""

    source: int | JointCells
    terms: Floats  # Terms x N_CODES.


class Sums(NamedTuple):
    """Sums over rows, each times the rows' weights."""

    residuals: Floats  # Factors x N_CODES.
    hessians: Floats  # Likewise.
    hessian: float
    deviance: float
    # These two have the weights squared.
    squared_residuals: float
    variance: float
    n_rows: float  # The effective number, by Kish's formula.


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
        values = block.table.backend.xp.concatenate([vector[None] for vector in vectors])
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

    def sums(self, rows: Rows) -> Sums:
        """Return the sums over these rows."""
        return Sums(*rows.add_up(self._sums_of_block))

    def _sums_of_block(self, block: RowBlock) -> Sums:
        working = block.value_of(self)
        values = self.weighted(block, working.residuals, working.hessians)
        by_code = np.empty((len(self.factors), 2, N_CODES))
        for places, cells, columns, rows in _sources(self.factors, block):
            maps = None if len(rows) == cells.shape[1] else rows[None]
            by_code[places] = cells.bin_sums(columns, maps, values, N_CODES)[0]

        hessian = float(by_code[0, 1].sum())
        variance = hessian
        n_rows = float(block.n_rows)
        weights = block.value_of(self.link).weights
        if weights is not None:
            variance = sum_of_all(values[1] * weights)
            n_rows = sum_of_all(weights) ** 2 / (sum_of_all(weights * weights) + TINY)
        return Sums(
            residuals=by_code[:, 0],
            hessians=by_code[:, 1],
            hessian=hessian,
            deviance=sum_of_all(self.weighted(block, working.deviances)),
            squared_residuals=sum_of_all(values[0] * values[0]),
            variance=variance,
            n_rows=n_rows,
        )


def design_of(factors: Sequence[Factor], block: RowBlock) -> Array:
    """Return all terms on a block's rows, as terms x rows. Columns must come before sets."""
    parts = []
    for places, cells, columns, rows in _sources(factors, block):
        terms = [factors[place].terms for place in places.tolist()]
        parts.append(cells.look_up(columns.repeat(list(map(len, terms))), rows, np.vstack(terms)))
    return parts[0] if len(parts) == 1 else block.table.backend.xp.concatenate(parts)


def _sources(
    factors: Sequence[Factor], block: RowBlock
) -> Iterator[tuple[Ints, Cells, Ints, Array]]:
    """Yield the places of some factors, with the cells, columns and rows that hold their codes."""
    places = np.flatnonzero([isinstance(factor.source, int) for factor in factors])
    if len(places):
        columns = np.array([factors[place].source for place in places.tolist()])
        yield places, block.table.cells, columns, block.indices
    for place, (source, _) in enumerate(factors):
        if isinstance(source, JointCells):
            rows = block.table.backend.xp.arange(block.n_rows, dtype=np.int32)
            yield np.array([place]), block.value_of(source), np.arange(1), rows
