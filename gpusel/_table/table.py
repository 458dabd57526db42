"""The table that every trial draws on: byte codes for XGBoost, real values for other models."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpusel._backend.base import MISSING_CODE, MISSING_KEY, Backend, Cuts
from gpusel._backend.containers import array_module, to_host
from gpusel._table.columns import Kind
from gpusel._table.rows import Rows
from gpusel._table.source import Block, Source
from gpusel._types import Array, Ints, Mask

CUT_SAMPLE_ROWS = 2**16
# Levels have no order that a bin could exploit, so each should have its own. But the shadows of
# columns with very many bins fit noise well, and lift the threshold for all.
_LEVEL_BINS = 48
_LEAST_RELATIVE_EXTENT = 2.0**-14  # below it, float32 has under a thousand values for the column


class Encoding(NamedTuple):
    """How a learner wants its columns."""

    bins: int | None  # None asks for real values
    missing: float = np.nan  # a number that stands for a missing value
    level_bins: int = _LEVEL_BINS


@dataclass(frozen=True)
class Table:
    backend: Backend
    names: list[Hashable]
    kinds: Ints
    cells: Array  # columns x rows
    n_bins: Ints | None  # of each column, where the cells are codes
    empty: Mask
    constant: Mask
    rows: Rows

    @property
    def usable(self) -> Ints:
        """The positions of the columns that take part in trials."""
        return np.flatnonzero(~self.constant)

    def on(self, backend: Backend) -> "Table":
        return replace(self, backend=backend, cells=backend.asarray(self.cells))

    def subset(self, indices: Ints) -> "Table":
        """Some of the rows, under the same cuts."""
        every = np.arange(len(self.cells))
        cells = self.backend.xp.empty((len(every), len(indices)), self.cells.dtype)
        self.backend.gather_columns(
            cells, every, self.cells, every, self.backend.asarray(indices, np.int32)
        )
        return replace(self, cells=cells, rows=self.rows.subset(indices))


def centred(cells: Array) -> Array:
    """Columns x rows less their means. Missing values count as a column's largest."""
    xp = array_module(cells)
    missing = cells == MISSING_CODE if cells.dtype == np.uint8 else xp.isnan(cells)
    values = xp.where(missing, 0, cells).astype(np.float64)
    values = xp.where(missing, values.max(axis=1, keepdims=True) + 1, values)
    return values - values.mean(axis=1, keepdims=True)


def build_table(
    source: Source, rows: Rows, encoding: Encoding, backend: Backend, cuts: Cuts | None = None
) -> Table:
    """`cuts` are those of all columns, on the host; without them, the table finds its own."""
    xp, shape = backend.xp, (source.n_columns, len(rows))
    cells = xp.zeros(shape, np.uint8 if encoding.bins else np.float32)
    kinds, n_bins = np.zeros((2, source.n_columns), np.int32)
    empty, constant = np.zeros((2, source.n_columns), bool)
    sample = _cut_sample(len(rows), backend)
    kept = None if rows.kept is None else backend.asarray(rows.kept)

    for block in source.blocks():
        at = block.positions
        span = slice(int(at[0]), int(at[-1]) + 1)
        values = _values(block, encoding, backend)
        values = values if kept is None else values[kept]
        kinds[at] = block.kinds
        if encoding.bins:
            if cuts is None:
                picked = values if sample is None else values[sample]
                own = _find_cuts(picked, block, encoding, sample is not None, backend)
            else:
                own = Cuts(*(backend.asarray(field[span]) for field in cuts))
            backend.apply_cuts(values, own, cells, at)
            n_bins[at] = to_host(own.counts) + 1
            missing = cells[span] == MISSING_CODE
        else:
            if values.dtype != np.float32:
                cells = cells.astype(np.float64, copy=False)
            cells[span] = _as_floats(values).T
            missing = xp.isnan(cells[span])
        empty[at] = to_host(missing.all(axis=1))
        constant[at] = empty[at] | to_host((cells[span] == cells[span, :1]).all(axis=1))

    bins = n_bins if encoding.bins else None
    return Table(backend, source.names, kinds, cells, bins, empty, constant, rows)


def cuts_of(sample: Source, encoding: Encoding, backend: Backend) -> Cuts:
    """Cuts for a table of which `sample` holds some rows."""
    found = [
        _find_cuts(_values(block, encoding, backend), block, encoding, True, backend)
        for block in sample.blocks()
    ]
    return Cuts(*(np.concatenate(list(map(to_host, field))) for field in zip(*found, strict=True)))


def _find_cuts(
    sample: Array, block: Block, encoding: Encoding, open_ended: bool, backend: Backend
) -> Cuts:
    is_number = np.equal(block.kinds, Kind.NUMBER)
    max_bins = np.where(is_number, encoding.bins or 0, encoding.level_bins)
    ordered = backend.xp.sort(backend.xp.ascontiguousarray(sample.T), axis=1)
    return backend.find_cuts(backend.xp.ascontiguousarray(ordered), max_bins, open_ended)


def _cut_sample(n_rows: int, backend: Backend) -> Array | None:
    """Random rows, as evenly spaced ones could keep step with a period. The seed is fixed."""
    if n_rows <= CUT_SAMPLE_ROWS:
        return None
    picked = np.random.default_rng(0).choice(n_rows, CUT_SAMPLE_ROWS, replace=False)
    return backend.asarray(np.sort(picked))


def _values(block: Block, encoding: Encoding, backend: Backend) -> Array:
    """The block on the device, with the model's marker of missing numbers blanked."""
    values = backend.asarray(block.values)
    if np.isnan(encoding.missing):
        return values
    blank = values.dtype.type(MISSING_KEY if values.dtype.kind == "i" else np.nan)
    is_number = backend.asarray(np.equal(block.kinds, Kind.NUMBER))
    return backend.xp.where((values == encoding.missing) & is_number, blank, values)


def _as_floats(values: Array) -> Array:
    """Values as other models can take them: finite, and still distinct once cast to float32."""
    xp, is_integer = array_module(values), values.dtype.kind == "i"
    finite = values != MISSING_KEY if is_integer else xp.isfinite(values)
    limits = np.iinfo(np.int64) if is_integer else np.finfo(values.dtype)
    low = xp.where(finite, values, limits.max).min(axis=0)
    high = xp.where(finite, values, limits.min).max(axis=0)
    low, high = xp.where(low > high, 0, low), xp.where(low > high, 0, high)
    extent = high.astype(np.float64) - low.astype(np.float64)
    offset = xp.where(extent < _LEAST_RELATIVE_EXTENT * xp.abs(low.astype(np.float64)), low, 0)
    if is_integer:
        return xp.where(finite, (values - offset).astype(np.float64), np.nan)
    margin = (xp.maximum(extent, 1) / 16).astype(values.dtype)
    return xp.minimum(xp.maximum(values - offset, low - offset - margin), high - offset + margin)
