"""The table that every trial draws on: byte codes for XGBoost, real values for other models."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._backend.base import MISSING_CODE, MISSING_KEY, Backend, Cuts
from gpusel._backend.containers import array_module, to_host, widened
from gpusel._table.columns import Kind
from gpusel._table.row_data import RowData, RowSet
from gpusel._table.source import Block, Source
from gpusel._types import Array, Floats, Ints, Mask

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
    keeps_originals: bool = False


class Originals(NamedTuple):
    """Of one column."""

    numbers: Floats  # distinct and rising
    values: Any

    @classmethod
    def of(cls, source: Source, position: int, cells: Array, rows: Any) -> "Originals":
        numbers, firsts = np.unique(to_host(cells), return_index=True)
        series = to_host(source.series(position))
        return cls(numbers, series.iloc[rows].iloc[firsts].reset_index(drop=True))

    def behind(self, cells: Array) -> "pd.Series[Any]":
        return self.values.iloc[self.numbers.searchsorted(cells)].reset_index(drop=True)


@dataclass(frozen=True)
class FitTable:
    backend: Backend
    names: list[Hashable]
    kinds: Ints
    cells: Array  # columns x rows
    n_bins: Ints | None  # of each column, where the cells are codes
    empty: Mask
    constant: Mask
    rows: RowData
    originals: list[Originals] | None = None

    @property
    def usable(self) -> Ints:
        """The positions of the columns that take part in trials."""
        return np.flatnonzero(~self.constant)

    def on(self, backend: Backend) -> "FitTable":
        return replace(self, backend=backend, cells=backend.asarray(self.cells))

    def subset(self, indices: Ints) -> "FitTable":
        """Some of the rows, under the same cuts."""
        cells = self.gather(np.arange(len(self.cells)), indices)
        return replace(self, cells=cells, rows=self.rows.subset(indices))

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

    def gather(self, columns: Ints, rows: Array | None) -> Array:
        """A copy of those cells. `rows` may be on either device; None is all."""
        backend, cells = self.backend, self.cells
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
    source: Source,
    rows: RowData,
    encoding: Encoding,
    backend: Backend,
    cuts: Cuts | None = None,
    columns: Ints | None = None,
) -> FitTable:
    """`cuts` are those of all columns, on the host; without them, the table finds its own.

    With `columns`, the codes of all others are left at 0.
    """
    if not encoding.bins:
        return _table_of_values(source, rows, encoding, backend)
    names, cells = source.names, backend.xp.zeros((source.n_columns, len(rows)), np.uint8)
    at = np.arange(len(cells)) if columns is None else columns
    source = source if columns is None else source.only(columns)
    kinds, counts = np.zeros(len(cells), np.int32), backend.xp.zeros(len(at), np.int32)
    sample, spans = _cut_sample(len(rows)), source.row_spans(len(rows))
    if cuts is None and len(spans) > 1 and len(at):
        sampled = source.blocks(rows.in_source(slice(None) if sample is None else sample))
        cuts = _joined_cuts(sampled, encoding, sample is not None, backend)
    known = cuts and Cuts(*map(backend.asarray, cuts))
    picked = slice(None) if sample is None or known else backend.asarray(sample)

    for span in spans:
        for block in source.blocks(rows.in_source(span)):
            values = _values(block, encoding, backend)
            if known:
                own = Cuts(*(field[block.span] for field in known))
            else:
                bins = _max_bins(block, encoding)
                own = backend.find_cuts(values[picked], bins, sample is not None)
            backend.apply_cuts(values, own, cells, at[block.positions], span.start)
            kinds[at[block.span]], counts[block.span] = block.kinds, own.counts

    n_bins = np.ones(len(cells), np.int32)
    n_bins[at] += to_host(counts)
    low, high = to_host(cells.min(axis=1)), to_host(cells.max(axis=1))
    return FitTable(backend, names, kinds, cells, n_bins, low == MISSING_CODE, low == high, rows)


def cuts_of(sample: Source, encoding: Encoding, backend: Backend) -> Cuts:
    """Cuts, on the host, for a table of which `sample` holds some rows."""
    return Cuts(*map(to_host, _joined_cuts(sample.blocks(), encoding, True, backend)))


def _table_of_values(
    source: Source, rows: RowData, encoding: Encoding, backend: Backend
) -> FitTable:
    xp, kinds = backend.xp, np.zeros(source.n_columns, np.int32)
    cells = xp.zeros((source.n_columns, len(rows)), np.float32)
    empty, constant = xp.zeros(len(cells), bool), xp.zeros(len(cells), bool)
    for block in source.blocks(rows.in_source(slice(None))):
        span, values = block.span, _values(block, encoding, backend)
        if values.dtype != np.float32:
            cells = cells.astype(np.float64, copy=False)
        kinds[span], cells[span] = block.kinds, _as_floats(values).T
        empty[span] = xp.isnan(cells[span]).all(axis=1)
        constant[span] = empty[span] | (cells[span] == cells[span, :1]).all(axis=1)
    table = FitTable(
        backend, source.names, kinds, cells, None, to_host(empty), to_host(constant), rows
    )
    if not encoding.keeps_originals:
        return table
    taken = rows.in_source(slice(None))
    return replace(
        table, originals=[Originals.of(source, *each, taken) for each in enumerate(cells)]
    )


def _joined_cuts(
    blocks: Iterable[Block], encoding: Encoding, open_ended: bool, backend: Backend
) -> Cuts:
    found = [
        backend.find_cuts(_values(block, encoding, backend), _max_bins(block, encoding), open_ended)
        for block in blocks
    ]
    return Cuts(*map(backend.xp.concatenate, zip(*found, strict=True)))


def _max_bins(block: Block, encoding: Encoding) -> Ints:
    return np.where(np.equal(block.kinds, Kind.NUMBER), encoding.bins or 0, encoding.level_bins)


def _cut_sample(n_rows: int) -> Ints | None:
    """Random rows, as evenly spaced ones could keep step with a period. The seed is fixed."""
    if n_rows <= CUT_SAMPLE_ROWS:
        return None
    return np.sort(np.random.default_rng(0).choice(n_rows, CUT_SAMPLE_ROWS, replace=False))


def _values(block: Block, encoding: Encoding, backend: Backend) -> Array:
    """The block on the device, with the model's marker of missing numbers blanked."""
    values = backend.asarray(block.values)
    if np.isnan(encoding.missing):
        return values
    if values.dtype.kind == "i":
        marked, blank = values == encoding.missing, values.dtype.type(MISSING_KEY)
    else:
        marker, blank = values.dtype.type(encoding.missing), values.dtype.type(np.nan)
        marked = widened(values) == float(marker)
    is_number = backend.asarray(np.equal(block.kinds, Kind.NUMBER))
    return backend.xp.where(marked & is_number, blank, values)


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


@dataclass(frozen=True)
class Design:
    cells: Array  # slots x rows
    rows: RowSet
