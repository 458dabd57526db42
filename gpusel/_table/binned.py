"""The table that a fit's trials draw on: byte codes for XGBoost, real values for other models."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._backend.base import MISSING_CODE, MISSING_KEY, Backend, Cuts
from gpusel._backend.containers import array_module, row_means, to_host, widened
from gpusel._readers.base import Reader
from gpusel._readers.columns import Kind
from gpusel._readers.snapshot import HeldSource
from gpusel._table.binning import Encoding, binned_blocks, values_on
from gpusel._target.target import Target
from gpusel._types import Array, Floats, Ints, Mask

_MAX_NUMBERS = 2**25
_MIN_RELATIVE_EXTENT = 2.0**-14  # below it, float32 has under a thousand values for the column


class Originals(NamedTuple):
    """Of one column."""

    numbers: Floats  # distinct and rising
    values: Any

    @classmethod
    def of(cls, source: Reader, position: int, cells: Array, rows: Any) -> "Originals":
        numbers, firsts = np.unique(to_host(cells), return_index=True)
        series = to_host(source.series(position))
        return cls(numbers, series.iloc[rows].iloc[firsts].reset_index(drop=True))

    def behind(self, cells: Array) -> "pd.Series[Any]":
        return self.values.iloc[self.numbers.searchsorted(cells)].reset_index(drop=True)


class Numbers(NamedTuple):
    """Some columns' own values, standardised, with missing ones at 0."""

    columns: Ints  # rising
    cells: Array  # columns x rows, float32


@dataclass(frozen=True)
class BinnedTable:
    backend: Backend
    names: list[Hashable]
    kinds: Ints
    cells: Array  # columns x rows
    n_bins: Ints | None  # of each column, where the cells are codes
    empty: Mask
    constant: Mask
    rows: Target
    originals: list[Originals] | None = None
    numbers: Numbers | None = None  # for a linear model, which codes would be too coarse for
    levels: Mapping[int, Array] = field(
        default_factory=dict
    )  # of columns whose codes stand for many
    levels_are_encoded: bool = False  # their codes then rise with the target

    @property
    def usable(self) -> Ints:
        """The positions of the columns that take part in trials."""
        return np.flatnonzero(~self.constant)

    def on(self, backend: Backend) -> "BinnedTable":
        numbers = self.numbers and self.numbers._replace(cells=backend.asarray(self.numbers.cells))
        cells, levels = (
            backend.asarray(self.cells),
            {at: backend.asarray(each) for at, each in self.levels.items()},
        )
        return replace(self, backend=backend, cells=cells, numbers=numbers, levels=levels)

    def subset(self, indices: Ints) -> "BinnedTable":
        """Some of the rows, under the same cuts."""
        cells, numbers = self.gather(np.arange(len(self.cells)), indices), self.numbers
        if numbers is not None:
            every = np.arange(len(numbers.columns))
            numbers = numbers._replace(cells=self.gather(every, indices, numbers.cells))
        levels = {at: each[self.backend.asarray(indices)] for at, each in self.levels.items()}
        rows = self.rows.subset(indices)
        return replace(self, cells=cells, rows=rows, numbers=numbers, levels=levels)

    def counts(self, columns: Ints, rows: Ints) -> Floats:
        """Of each code in those rows, with the missing ones last."""
        assert self.n_bins is not None
        maps = self.backend.asarray(rows[None].astype(np.int32))
        ones = self.backend.asarray(np.ones(maps.shape, np.float32))
        n_slots = int(self.n_bins.max()) + 1
        return self.backend.bin_sums(self.cells, columns, maps, ones, n_slots)[0, :, 0]

    def unit_vectors(self, columns: Ints, rows: Ints, exact: bool = False) -> Array:
        """Those cells, centred and of length 1. Codes become float32, unless `exact`."""
        if exact or self.n_bins is None:
            values = centred(self.gather(columns, rows))
            return values / ((values * values).sum(axis=1, keepdims=True) ** 0.5 + 1e-300)
        counts, codes = self.counts(columns, rows), np.arange(self.n_bins.max() + 1.0)
        by_code = np.minimum(codes, ((counts > 0) * codes)[:, :-1].max(axis=1, keepdims=True) + 1)
        by_code -= (counts * by_code).sum(axis=1, keepdims=True) / len(rows)
        by_code /= (counts * by_code**2).sum(axis=1, keepdims=True) ** 0.5 + 1e-30
        on_device = self.backend.asarray(rows.astype(np.int32))
        return self.backend.look_up(self.cells, columns, on_device, by_code * (counts > 0))

    def gather(self, columns: Ints, rows: Array | None, cells: Array = None) -> Array:
        """A copy of those cells. `rows` may be on either device; None is all."""
        backend, cells = self.backend, self.cells if cells is None else cells
        rows = None if rows is None else backend.asarray(rows.astype(np.int32, copy=False))
        found = backend.xp.empty(
            (len(columns), len(self.rows if rows is None else rows)), cells.dtype
        )
        backend.gather_columns(found, np.arange(len(columns)), cells, columns, rows)
        return found


def centred(cells: Array) -> Array:
    """Columns x rows less their means. Missing values count as a column's largest."""
    xp = array_module(cells)
    missing = cells == MISSING_CODE if cells.dtype == np.uint8 else xp.isnan(cells)
    values = widened(xp.where(missing, 0, cells))
    values = xp.where(missing, values.max(axis=1, keepdims=True) + 1, values)
    return values - values.mean(axis=1, keepdims=True)


def build_table(
    source: Reader,
    rows: Target,
    encoding: Encoding,
    backend: Backend,
    cuts: Cuts | None = None,
    columns: Ints | None = None,
) -> BinnedTable:
    """`cuts` are those of all columns, on the host; without them, the table finds its own.

    With `columns`, the codes of all others are left at 0.
    """
    if not encoding.bins:
        return _table_of_values(source, rows, encoding, backend)
    names, cells = source.names, backend.xp.zeros((source.n_columns, len(rows)), np.uint8)
    at = np.arange(len(cells)) if columns is None else columns
    source = source if columns is None else source.only(columns)
    kinds, n_bins = np.zeros(len(cells), np.int32), np.ones(len(cells), np.int32)
    if isinstance(source, HeldSource) and source.serves(encoding) and rows.weighted_rows is None:
        kinds[at], n_bins[at] = source.write_codes(cells, at, rows.source_rows, encoding, backend)
    else:
        counts = backend.xp.zeros(len(at), np.int32)
        for block, _, own in binned_blocks(source, rows, [encoding], backend, cells, at, cuts):
            kinds[at[block.span]], counts[block.span] = block.kinds, own[0].counts
        n_bins[at] += to_host(counts)
    low, high = to_host(cells.min(axis=1)), to_host(cells.max(axis=1))
    return BinnedTable(backend, names, kinds, cells, n_bins, low == MISSING_CODE, low == high, rows)


def with_numbers(table: BinnedTable, source: Reader, wanted: Mask) -> BinnedTable:
    """Reads the `wanted` columns again. Past a limit, their ranks must do."""
    backend, xp, rows = table.backend, table.backend.xp, table.rows
    columns = np.flatnonzero(wanted & ~table.constant & (table.kinds == Kind.NUMBER))
    if not 0 < len(columns) * len(rows) <= _MAX_NUMBERS:
        return table
    cells = xp.zeros((len(columns), len(rows)), np.float32)
    for block in source.only(columns).blocks(rows.in_source(slice(None))):
        values = xp.ascontiguousarray(widened(_as_floats(backend.asarray(block.values))).T)
        known = xp.isfinite(values)
        values = xp.where(known, values, 0)
        values /= xp.abs(values).max(axis=1, keepdims=True) + 1e-300
        values -= known * (values.sum(axis=1) / known.sum(axis=1))[:, None]
        cells[block.span] = values / (row_means(values * values) ** 0.5 + 1e-300)
    return replace(table, numbers=Numbers(columns, cells))


def _table_of_values(
    source: Reader, rows: Target, encoding: Encoding, backend: Backend
) -> BinnedTable:
    xp, kinds = backend.xp, np.zeros(source.n_columns, np.int32)
    cells = xp.zeros((source.n_columns, len(rows)), np.float32)
    empty, constant = xp.zeros(len(cells), bool), xp.zeros(len(cells), bool)
    for block in source.blocks(rows.in_source(slice(None))):
        span, values = block.span, values_on(backend, block, encoding)
        if values.dtype != np.float32:
            cells = cells.astype(np.float64, copy=False)
        kinds[span], cells[span] = block.kinds, _as_floats(values).T
        empty[span] = xp.isnan(cells[span]).all(axis=1)
        constant[span] = empty[span] | (cells[span] == cells[span, :1]).all(axis=1)
    table = BinnedTable(
        backend, source.names, kinds, cells, None, to_host(empty), to_host(constant), rows
    )
    if not encoding.keeps_originals:
        return table
    taken = rows.in_source(slice(None))
    return replace(
        table, originals=[Originals.of(source, *each, taken) for each in enumerate(cells)]
    )


def _as_floats(values: Array) -> Array:
    """Values as other models can take them: finite, and still distinct once cast to float32."""
    xp, is_integer = array_module(values), values.dtype.kind == "i"
    finite = values != MISSING_KEY if is_integer else xp.isfinite(values)
    limits = np.iinfo(np.int64) if is_integer else np.finfo(values.dtype)
    low = xp.where(finite, values, limits.max).min(axis=0)
    high = xp.where(finite, values, limits.min).max(axis=0)
    low, high = xp.where(low > high, 0, low), xp.where(low > high, 0, high)
    extent = high.astype(np.float64) - low.astype(np.float64)
    offset = xp.where(extent < _MIN_RELATIVE_EXTENT * xp.abs(low.astype(np.float64)), low, 0)
    if is_integer:
        return xp.where(finite, (values - offset).astype(np.float64), np.nan)
    margin = (xp.maximum(extent, 1) / 16).astype(values.dtype)
    return xp.minimum(xp.maximum(values - offset, low - offset - margin), high - offset + margin)
