"""Reads real values into a table, for the models that cannot learn from byte codes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusel._backend.base import MISSING_KEY, Backend
from gpusel._backend.containers import array_module, row_means, to_host, widened
from gpusel._readers.base import Reader
from gpusel._readers.columns import Kind
from gpusel._table.binned import BinnedTable, Numbers, Originals
from gpusel._table.binning import Encoding, values_on
from gpusel._table.cells import Cells
from gpusel._types import Array, Ints, Mask

# A budget of memory: 128 MiB of float32. Past it, a linear model gets ranks in place of values.
_MAX_NUMBER_CELLS = 2**25

_ROWS_TO_TELL_CODES = 64  # It saves reads, and changes no result.

# float32 has 24 bits, so a range below this share of a column's size has under 1,000 values.
_MIN_RELATIVE_EXTENT = 2.0**-14

# Infinities are put this share of a column's range beyond its finite values. Any positive share
# gives trees the same order; a small one keeps them from swaying a linear model.
_MARGIN_OF_INFINITIES = 1 / 16


def table_of_values(
    reader: Reader, encoding: Encoding, backend: Backend, rows: Ints | None = None
) -> BinnedTable:
    """Return a table whose cells are finite floats, with NaN for a missing value.

    `rows` are the reader's rows that the table is to have; by default all.
    """
    xp = backend.xp
    wanted = slice(None) if rows is None else rows
    n_rows = reader.n_rows if rows is None else len(rows)
    cells = xp.zeros((reader.n_columns, n_rows), np.float32)
    kinds = np.zeros(reader.n_columns, np.int32)
    empty = xp.zeros(reader.n_columns, bool)
    constant = xp.zeros(reader.n_columns, bool)
    for block in reader.blocks(wanted):
        span = block.span
        values = values_on(backend, block, encoding)
        if values.dtype != np.float32:
            cells = cells.astype(np.float64, copy=False)
        kinds[span] = block.kinds
        cells[span] = _as_floats(values).T
        empty[span] = xp.isnan(cells[span]).all(axis=1)
        constant[span] = empty[span] | (cells[span] == cells[span, :1]).all(axis=1)

    if encoding.keeps_declared_order or encoding.ordered_as_levels:
        for position, series in _categories(reader, cells, kinds):
            if encoding.ordered_as_levels:
                kinds[position] = Kind.CATEGORY
            if encoding.keeps_declared_order:
                codes = series.cat.codes.to_numpy()[wanted]
                cells[position] = backend.asarray(np.where(codes < 0, np.nan, codes), cells.dtype)

    originals = None
    if encoding.keeps_originals:
        originals = [
            _originals(reader, position, column, wanted) for position, column in enumerate(cells)
        ]
    return BinnedTable(
        names=reader.names,
        kinds=kinds,
        cells=Cells.of(backend, cells),
        n_bins=None,
        empty=to_host(empty),
        constant=to_host(constant),
        originals=originals,
    )


def with_numbers(
    table: BinnedTable, reader: Reader, wanted: Mask, rows: Ints | None = None
) -> BinnedTable:
    """Return the table with the standardised values of its `wanted` columns of numbers.

    They are read again, from those `rows` of the reader that the table has. Past a limit on their
    size, the table is returned as it is.
    """
    backend = table.backend
    xp = backend.xp
    columns = np.flatnonzero(wanted & ~table.constant & (table.kinds == Kind.NUMBER))
    if not 0 < len(columns) * table.n_rows <= _MAX_NUMBER_CELLS:
        return table

    cells = xp.zeros((len(columns), table.n_rows), np.float32)
    for block in reader.only(columns).blocks(slice(None) if rows is None else rows):
        values = xp.ascontiguousarray(widened(_as_floats(backend.asarray(block.values))).T)
        is_known = xp.isfinite(values)
        values = xp.where(is_known, values, 0)
        values /= xp.abs(values).max(axis=1, keepdims=True) + 1e-300  # So no square overflows.
        values -= is_known * (values.sum(axis=1) / is_known.sum(axis=1))[:, None]
        cells[block.span] = values / (row_means(values * values) ** 0.5 + 1e-300)
    return replace(table, numbers=Numbers(columns, Cells.of(backend, cells)))


def _categories(
    reader: Reader, cells: Array, kinds: Ints
) -> Iterator[tuple[int, "pd.Series[Any]"]]:
    """Yield the position and the values, on the host, of each column that is declared a category.

    An ordered one was read as numbers, so all columns of whole numbers from 0 are looked at.
    """
    for position in np.flatnonzero(kinds != Kind.TEXT).tolist():
        first_values = to_host(cells[position, :_ROWS_TO_TELL_CODES])
        if not ((first_values < 0) | (first_values % 1 > 0)).any():
            series = reader.series(position)
            if str(series.dtype) == "category":
                yield position, to_host(series)


def _originals(reader: Reader, position: int, cells: Array, rows: slice | Ints) -> Originals:
    numbers, first_rows = np.unique(to_host(cells), return_index=True)
    series = to_host(reader.series(position))
    return Originals(numbers, series.iloc[rows].iloc[first_rows].reset_index(drop=True))


def _as_floats(values: Array) -> Array:
    """Return rows x columns as other models can take them: finite, and distinct in float32.

    A column whose offset would swamp its range has its minimum taken off.
    """
    xp = array_module(values)
    is_integer = values.dtype.kind == "i"
    is_finite = values != MISSING_KEY if is_integer else xp.isfinite(values)
    limits = np.iinfo(np.int64) if is_integer else np.finfo(values.dtype)
    low = xp.where(is_finite, values, limits.max).min(axis=0)
    high = xp.where(is_finite, values, limits.min).max(axis=0)
    has_no_finite = low > high
    low = xp.where(has_no_finite, 0, low)
    high = xp.where(has_no_finite, 0, high)

    extent = high.astype(np.float64) - low.astype(np.float64)
    offset = xp.where(extent < _MIN_RELATIVE_EXTENT * xp.abs(low.astype(np.float64)), low, 0)
    if is_integer:
        return xp.where(is_finite, (values - offset).astype(np.float64), np.nan)
    margin = (xp.maximum(extent, 1) * _MARGIN_OF_INFINITIES).astype(values.dtype)
    return xp.minimum(xp.maximum(values - offset, low - offset - margin), high - offset + margin)
