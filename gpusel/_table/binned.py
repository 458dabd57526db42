"""The table that tests and trials draw on. It knows nothing of any target."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gpusel._backend.base import MISSING_CODE, N_CODES, Backend
from gpusel._backend.containers import array_module, to_host, widened
from gpusel._backend.fine_cuts import FINEST_GRID, LANDMARK
from gpusel._readers.columns import Kind
from gpusel._table.cells import Cells
from gpusel._types import Array, Floats, Ints, Mask

# Constant columns are sought on ever more rows, in blocks of cells. These change no result.
_FIRST_ROWS_COMPARED = 256
_GROWTH_OF_ROWS_COMPARED = 16
_BLOCK_CELLS = 2**23


class Originals(NamedTuple):
    """The caller's own values of one column, for a model that does its own preprocessing."""

    numbers: Floats  # The distinct cells of the column, rising.
    values: Any  # A series of the value behind each of those.

    def behind(self, cells: Array) -> "pd.Series[Any]":
        """Return the caller's value behind each of these cells."""
        return self.values.iloc[self.numbers.searchsorted(cells)].reset_index(drop=True)


class Numbers(NamedTuple):
    """Some columns' own values, standardised, with the missing ones at 0."""

    columns: Ints  # Rising.
    cells: Cells  # Of float32.


@dataclass(frozen=True, eq=False)
class BinnedTable:
    """Each column as byte codes, which number its bins in rising order. 255 is a missing value.

    `select`, `take`, `join` and `with_bins` give views, which share the codes. For a model that
    cannot learn from codes, the cells hold real values instead, and `n_bins` is None.

    The stored codes are usually those of the fine cuts. The cells show them in a learner's bins,
    and `with_bins` shows them in any other.
    """

    names: list[Hashable]
    kinds: Ints  # The `Kind` of each column.
    cells: Cells
    n_bins: Ints | None  # Of each column.
    empty: Mask  # Columns without any value.
    constant: Mask  # Columns with one value or none.
    marks: Ints | None = None  # Columns x N_CODES: the mark of each stored bin, as in `fine_cuts`.
    # For each column that `keys` found to be one, how many values it repeats, and else 0.
    key_sizes: Ints | None = None
    fine_grid: int = FINEST_GRID  # The even bins that tests use. Views of fewer rows keep it.
    # The table in its fine codes, where the cells have bins that are no view of those.
    fine: "BinnedTable | None" = None
    originals: list[Originals] | None = None
    numbers: Numbers | None = None  # For a linear model, for which codes would be too coarse.
    # For each column with more levels than bins: each row's level.
    levels: Mapping[int, Array] = field(default_factory=dict)
    levels_are_encoded: bool = False  # Those columns' codes then rise with the target.

    @property
    def backend(self) -> Backend:
        return self.cells.backend

    @property
    def n_rows(self) -> int:
        return self.cells.shape[1]

    @property
    def n_columns(self) -> int:
        return self.cells.shape[0]

    @property
    def n_slots(self) -> int:
        """The length of a histogram: the most bins of any column, and one for missing values."""
        assert self.n_bins is not None
        return int(self.n_bins.max()) + 1

    @cached_property
    def usable(self) -> Ints:
        """The positions of the columns that take part in tests and trials."""
        return np.flatnonzero(~self.constant)

    def take(self, rows: Ints) -> Self:
        """Return a view of some rows. The cuts, and which columns count as constant, stay."""
        numbers = self.numbers and Numbers(self.numbers.columns, self.numbers.cells.take(rows))
        levels = {
            column: values[self.backend.asarray(rows)] for column, values in self.levels.items()
        }
        fine = self.fine and self.fine.take(rows)
        return replace(self, cells=self.cells.take(rows), fine=fine, numbers=numbers, levels=levels)

    def select(self, columns: Ints) -> Self:
        """Return a view of some columns' codes, without any numbers, levels or `fine` table."""
        assert self.n_bins is not None
        assert self.marks is not None
        return type(self)(
            names=[self.names[column] for column in columns],
            kinds=self.kinds[columns],
            cells=self.cells.select(columns),
            n_bins=self.n_bins[columns],
            empty=self.empty[columns],
            constant=self.constant[columns],
            marks=self.marks[columns],
            key_sizes=None if self.key_sizes is None else self.key_sizes[columns],
            fine_grid=self.fine_grid,
        )

    def join(self, other: Self) -> Self:
        """Return a view with the codes of `other`, which was binned alike, after these."""
        assert self.n_bins is not None
        assert other.n_bins is not None
        assert self.marks is not None
        assert other.marks is not None
        key_sizes = None
        if self.key_sizes is not None and other.key_sizes is not None:
            key_sizes = np.concatenate([self.key_sizes, other.key_sizes])
        return type(self)(
            names=self.names + other.names,
            kinds=np.concatenate([self.kinds, other.kinds]),
            cells=self.cells.join(other.cells),
            n_bins=np.concatenate([self.n_bins, other.n_bins]),
            empty=np.concatenate([self.empty, other.empty]),
            constant=np.concatenate([self.constant, other.constant]),
            marks=np.vstack([self.marks, other.marks]),
            key_sizes=key_sizes,
            fine_grid=self.fine_grid,
        )

    def with_columns_replaced(self, columns: Ints, other: Self) -> Self:
        """Return a view in which the codes of `other` stand in the place of `columns`."""
        order = np.arange(self.n_columns)
        order[columns] = self.n_columns + np.arange(len(columns))
        codes = self.join(other).select(order)
        return replace(
            self,
            cells=codes.cells,
            n_bins=codes.n_bins,
            empty=codes.empty,
            constant=codes.constant,
            marks=codes.marks,
        )

    def with_bins(self, grid: int, landmarks: bool = False) -> Self:
        """Return a view with the very codes that cutting at one of the `GRIDS` would give.

        With `landmarks`, the view has those cuts too. A column without fine cuts keeps its bins.
        """
        assert self.marks is not None
        is_cut = self.marks & (grid | LANDMARK if landmarks else grid) != 0
        recoding = is_cut.cumsum(axis=1, dtype=np.uint8)
        n_bins = recoding[:, -1].astype(np.int32) + 1
        cells = self.cells.as_stored()
        if np.count_nonzero(is_cut) < np.count_nonzero(self.marks & (FINEST_GRID | LANDMARK)):
            recoding[:, MISSING_CODE] = MISSING_CODE
            cells = cells.recoded(recoding)
        return replace(self, cells=cells, n_bins=n_bins)

    def stored_codes(self) -> Array:
        """Return the codes as they are stored, columns x rows, whatever bins the view shows."""
        return self.cells.as_stored().array()

    def with_stored_codes(self, codes: Array) -> Self:
        """Return this view of other rows, given the `stored_codes` that the same cuts gave them."""
        cells = replace(Cells.of(self.backend, codes), recoding=self.cells.recoding)
        return replace(self, cells=cells)

    def among_blanks(self, names: list[Hashable], positions: Ints) -> Self:
        """Return a view in which these columns stand at `positions` among all of `names`.

        The other columns are constant, and share one column of zeros.
        """
        zeros = self.backend.xp.zeros((1, self.n_rows), np.uint8)
        blank = type(self)(
            names=[None],
            kinds=np.array([Kind.NUMBER], np.int32),
            cells=Cells.of(self.backend, zeros),
            n_bins=np.ones(1, np.int32),
            empty=np.zeros(1, bool),
            constant=np.ones(1, bool),
            marks=np.zeros((1, N_CODES), np.uint8),
            key_sizes=np.zeros(1, np.int32),
        )
        order = np.full(len(names), self.n_columns)
        order[positions] = np.arange(self.n_columns)
        return replace(self.join(blank).select(order), names=names)

    def on(self, backend: Backend) -> Self:
        """Return this table on another backend. What is on its device already is not copied."""
        numbers = self.numbers and Numbers(self.numbers.columns, self.numbers.cells.on(backend))
        levels = {column: backend.asarray(values) for column, values in self.levels.items()}
        fine = self.fine and self.fine.on(backend)
        cells = self.cells.on(backend)
        return replace(self, cells=cells, fine=fine, numbers=numbers, levels=levels)

    def compact(self) -> Self:
        """Return this table with cells of its own, which hold no other rows or columns."""
        numbers = self.numbers and Numbers(self.numbers.columns, self.numbers.cells.compact())
        fine = self.fine and self.fine.compact()
        return replace(self.with_stored_codes(self.stored_codes()), fine=fine, numbers=numbers)

    def gather(self, columns: Ints, rows: Array | None = None) -> Array:
        """Return a copy of these cells, columns x rows. `rows` may be on either device."""
        return self.cells.gather(columns, rows)

    def counts(self, columns: Ints, rows: Ints) -> Floats:
        """Return columns x slots: how often each code occurs in `rows`, with missing ones last."""
        maps = self.backend.asarray(rows[None].astype(np.int32))
        ones = self.backend.asarray(np.ones(maps.shape, np.float32))
        return self.cells.bin_sums(columns, maps, ones, self.n_slots)[0, :, 0]

    def unit_vectors(self, columns: Ints, rows: Ints, exact: bool = False) -> Array:
        """Return these cells, columns x rows, centred and of length 1.

        So their products are correlations. A missing value counts as a column's largest. Codes
        become float32, unless `exact` asks for float64.
        """
        if exact or self.n_bins is None:
            values = centred(self.gather(columns, rows))
            return values / ((values * values).sum(axis=1, keepdims=True) ** 0.5 + 1e-300)

        counts = self.counts(columns, rows)
        codes = np.arange(float(self.n_slots))
        highest_code = ((counts > 0) * codes)[:, :-1].max(axis=1, keepdims=True)
        by_slot = np.minimum(codes, highest_code + 1)
        by_slot -= (counts * by_slot).sum(axis=1, keepdims=True) / len(rows)
        by_slot /= (counts * by_slot**2).sum(axis=1, keepdims=True) ** 0.5 + 1e-30
        rows_on_device = self.backend.asarray(rows.astype(np.int32))
        return self.cells.look_up(columns, rows_on_device, by_slot * (counts > 0))


def centred(cells: Array) -> Array:
    """Return columns x rows less their means. A missing value counts as a column's largest."""
    xp = array_module(cells)
    missing = cells == MISSING_CODE if cells.dtype == np.uint8 else xp.isnan(cells)
    values = widened(xp.where(missing, 0, cells))
    values = xp.where(missing, values.max(axis=1, keepdims=True) + 1, values)
    return values - values.mean(axis=1, keepdims=True)


def empty_and_constant(codes: Cells) -> tuple[Mask, Mask]:
    """Return which columns have only missing codes, and which have only one code.

    Most columns show two codes within a few rows, so only the others are read further.
    """
    n_columns, n_rows = codes.shape
    empty = np.ones(n_columns, bool)
    constant = np.ones(n_columns, bool)
    n_compared = 0
    while n_compared < n_rows and constant.any():
        n_compared = min(n_compared * _GROWTH_OF_ROWS_COMPARED or _FIRST_ROWS_COMPARED, n_rows)
        rows = None if n_compared == n_rows else np.arange(n_compared) * n_rows // n_compared
        suspects = np.flatnonzero(constant)
        width = max(_BLOCK_CELLS // n_compared, 1)
        for first in range(0, len(suspects), width):
            columns = suspects[first : first + width]
            block = codes.gather(columns, rows)
            lowest = to_host(block.min(axis=1))
            constant[columns] = lowest == to_host(block.max(axis=1))
            empty[columns] = lowest == MISSING_CODE
    return empty, constant
