"""Tables of sums by the joint cells of a few shapes. A row's cell is numbered in one byte."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpusel._backend.base import N_CODES
from gpusel._screens.interactions.shapes import Shapes
from gpusel._screens.rows import RowBlock
from gpusel._table.cells import Cells
from gpusel._types import Array, Floats, Ints

# The members x rows that are read at a time. It bounds memory, and changes no result.
_BLOCK_CELLS = 2**26


@dataclass(frozen=True, eq=False)
class JointCells:
    """The cells of some sets of shapes, which are all of one order. Categories come first in a set.

    Attributes
    ----------
    members : array of shape (n_sets, order)
        The shapes.
    n_categories : array of shape (n_sets,)
        How many of them are categories.
    positions : array of shape (n_sets, order, n_cells)
        The centred position of each cell of each member. Those of a category are all 1.
    table_columns : array of shape (n_sets, order)
        The members' positions in the table.
    recodings : array of shape (n_sets, order, N_CODES)
        What each code of each member adds to the number of the joint cell.
    """

    members: Ints
    n_categories: Ints
    positions: Floats
    table_columns: Ints
    recodings: Ints

    @classmethod
    def of(cls, shapes: Shapes, sets: Ints) -> Self:
        n_sets, order = sets.shape
        n_cells = cells_per_member(order)
        is_ordered = ~shapes.is_unordered[sets]
        members = np.take_along_axis(sets, is_ordered.argsort(axis=1, kind="stable"), axis=1)
        distinct, places = np.unique(members, return_inverse=True)
        places = places.reshape(n_sets, order)
        cell_of_code, positions = shapes.cells(distinct, n_cells)
        positions[shapes.is_unordered[distinct]] = 1
        strides = (n_cells ** np.arange(order)[::-1]).astype(np.uint8)
        return cls(
            members=members,
            n_categories=(~is_ordered).sum(axis=1),
            positions=positions[places],
            table_columns=shapes.positions[shapes.columns[members]],
            recodings=cell_of_code[places] * strides[:, None],
        )

    def __len__(self) -> int:
        return len(self.members)

    @property
    def order(self) -> int:
        return self.members.shape[1]

    @property
    def table_shape(self) -> tuple[int, ...]:
        """The shape of one set's table, with an axis for each member."""
        return (cells_per_member(self.order),) * self.order

    def take(self, sets: Ints | slice) -> Self:
        """Return the cells of some of the sets."""
        return type(self)(**{name: array[sets] for name, array in vars(self).items()})

    def __call__(self, block: RowBlock) -> Cells:
        """Return the joint cell of each of a block's rows, as sets x rows."""
        return block.table.cells.joint(self.table_columns, self.recodings, block.subset)

    def sums(self, block: RowBlock, values: Array) -> Floats:
        """Return the sums of vectors x rows `values`, as sets x vectors x the `table_shape`."""
        n_cells = int(np.prod(self.table_shape))
        height = max(_BLOCK_CELLS // (block.n_rows * self.order), 1)
        parts = []
        for first in range(0, len(self), height):
            some = self.take(slice(first, first + height))
            parts.append(some(block).bin_sums(np.arange(len(some)), None, values, n_cells)[0])
        return np.concatenate(parts).reshape(len(self), len(values), *self.table_shape)

    def along(self, member: int, by_cell: Floats) -> Floats:
        """Return ... x cells of one member, shaped so that it spreads over the other members."""
        axes = [1] * self.order
        axes[member] = -1
        return by_cell.reshape(*by_cell.shape[:-1], *axes)


def cells_per_member(order: int) -> int:
    """Return the most cells that each member of a set can have: 16 in a pair, and 6 in a triple."""
    return max(n_cells for n_cells in range(2, 17) if n_cells**order <= N_CODES)
