"""Reads an array or a frame that is in the memory of the host or of a GPU."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from gpusel._backend.containers import (
    array_module,
    device_of,
    is_cudf,
    is_device_array,
    on_device,
    to_host,
    without_proxy,
)
from gpusel._readers.base import BLOCK_CELLS, Block, Reader
from gpusel._readers.columns import Kind, exact_dtype, is_plain
from gpusel._readers.labels import labels_of
from gpusel._readers.sources import is_source
from gpusel._types import Array, Ints

# These suit the reads to the CPU's caches, and change no result.
_MIN_ARRAY_COLUMNS = 16  # A cache line of each row of a C-ordered float32 array.
_MAX_ROWS_IN_STRIPS = 2**16  # Up to here, a block of all rows is at least 128 columns wide.
_MIN_SPAN_ROWS = 2**12  # Each block indexes its columns' cuts anew.
_MIN_RUN_COLUMNS = 8  # Fewer columns of a frame are quicker in one block with their neighbours.


class MemoryReader(Reader):
    """Reads NumPy, pandas, polars, Arrow, SciPy sparse, CuPy and cuDF tables, where they are."""

    def __init__(self, X: Any) -> None:
        self.data = _as_table(without_proxy(X))
        self.device = device_of(self.data)  # A cuDF frame cannot tell this later.
        self.is_frame = hasattr(self.data, "columns")
        if len(self.data.shape) != 2:
            raise ValueError(
                f"X must be a table of rows and columns, but has shape {self.data.shape}. Reshape "
                "your data with X.reshape(-1, 1) if it is a single column."
            )
        self._is_sparse = sparse.issparse(self.data)
        self._by_column = self.is_frame or not (self._is_sparse or is_plain(self.data.dtype))
        names = self.data.columns if self.is_frame else range(self.data.shape[1])
        super().__init__(int(self.data.shape[0]), names)

    def series(self, position: int) -> Any:
        if isinstance(self.data, nw.DataFrame):
            return pandas_series(self.data[:, position])
        if self.is_frame:
            return self.data.iloc[:, position]
        return pd.Series(to_host(self._array_column(position)))

    def column(self, position: int) -> Array:
        return super().column(position) if self._by_column else self._array_column(position)

    def some_values(self, position: int, rows: Ints) -> "pd.Series[Any]":
        if self._by_column:
            return super().some_values(position, rows)
        with on_device(self.device):
            values = self._array_column(position)
            indices = array_module(values).asarray(rows, np.int64)
            return pd.Series(to_host(values[indices]))

    def row_labels(self) -> Any:
        return labels_of(self.data)

    def row_spans(self, n_rows: int) -> list[slice]:
        """A tall C-ordered array is read by rows, as strips of its columns would be slow."""
        if self._by_column or self._is_sparse or n_rows <= _MAX_ROWS_IN_STRIPS:
            return super().row_spans(n_rows)
        row_stride, column_stride = map(abs, self.data.strides)
        if row_stride <= column_stride:
            return super().row_spans(n_rows)
        step = max(BLOCK_CELLS // max(self.n_columns, 1), _MIN_SPAN_ROWS)
        return [slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step)]

    def _array_column(self, position: int) -> Array:
        if self._is_sparse:
            return self.data.tocsc()[:, [position]].toarray()[:, 0]
        return self.data[:, position]

    def _blocks(self, rows: slice | Ints) -> Iterator[Block]:
        if isinstance(self.data, pd.DataFrame):
            return self._frame_blocks(rows)
        return super()._blocks(rows) if self._by_column else self._array_blocks(rows)

    def _frame_blocks(self, rows: slice | Ints) -> Iterator[Block]:
        """Read neighbours of one plain type at once: without a copy, if pandas stores them so."""
        positions = self.positions
        width = self._block_width
        n_read = 0
        for run in _plain_runs(self.data.dtypes.iloc[positions]):
            yield from self._single_columns(np.arange(n_read, run.start), rows)
            for first in run[::width]:
                columns = np.arange(first, min(first + width, run.stop))
                values = _columns_of(self.data, positions[columns]).to_numpy()[rows]
                yield Block(columns, exact_dtype(values), [Kind.NUMBER] * len(columns))
            n_read = run.stop
        yield from self._single_columns(np.arange(n_read, self.n_columns), rows)

    def _single_columns(self, columns: Ints, rows: slice | Ints) -> Iterator[Block]:
        for block in Reader._blocks(self.only(columns), rows):
            yield replace(block, positions=columns[block.positions])

    def _array_blocks(self, rows: slice | Ints) -> Iterator[Block]:
        if self._is_sparse:  # Its columns are made dense in all rows.
            data = self.data.tocsc()
            n_rows = self.n_rows
        else:
            data = self.data
            n_rows = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        width = max(BLOCK_CELLS // n_rows, _MIN_ARRAY_COLUMNS)
        for first in range(0, self.n_columns, width):
            span = slice(first, first + width)
            columns = span if self._positions is None else self._positions[span]
            if self._is_sparse:
                values = data[:, columns].toarray()[rows]
            elif isinstance(rows, slice) or isinstance(columns, slice):
                values = data[rows, columns]
            else:
                values = data[rows[:, None], columns]
            values = exact_dtype(values)
            count = values.shape[1]
            yield Block(np.arange(first, first + count), values, [Kind.NUMBER] * count)


def pandas_series(series: "nw.Series[Any]") -> "pd.Series[Any]":
    """Convert through Arrow, without letting nulls turn large integers into floats."""
    nullable = {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}
    return series.to_arrow().to_pandas(types_mapper=lambda kind: nullable.get(str(kind)))


def with_fields_as_columns(frame: Any) -> Any:
    """Return a narwhals frame with a column such as "weather.rain" for each field of a struct."""
    schema = frame.collect_schema()
    if not any(isinstance(kind, nw.Struct) for kind in schema.values()):
        return frame
    columns = []
    for name, kind in schema.items():
        if isinstance(kind, nw.Struct):
            fields = [field.name for field in kind.fields]
            columns += [nw.col(name).struct.field(each).alias(f"{name}.{each}") for each in fields]
        else:
            columns.append(nw.col(name))
    return with_fields_as_columns(frame.select(columns))


def _columns_of(frame: pd.DataFrame, positions: Ints) -> pd.DataFrame:
    """Return some columns, as a view if they are neighbours."""
    if (np.diff(positions) == 1).all():
        return frame.iloc[:, positions[0] : positions[-1] + 1]
    return frame.iloc[:, positions]


def _plain_runs(dtypes: Iterable[Any]) -> Iterator[range]:
    """Yield the long stretches of columns that have one plain type."""
    first = 0
    for dtype, alike in groupby(dtype.str if is_plain(dtype) else None for dtype in dtypes):
        run = range(first, first + len(list(alike)))
        if dtype is not None and len(run) >= _MIN_RUN_COLUMNS:
            yield run
        first = run.stop


def _as_table(X: Any) -> Any:
    if is_source(X):
        raise TypeError(
            "X must be an array or a data frame here. gpusel.Table(X) reads Parquet, a query or a "
            "stream; or collect it first."
        )
    if isinstance(X, pd.DataFrame) or is_cudf(X) or is_device_array(X) or sparse.issparse(X):
        return X
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame: collect it first.")
    if isinstance(frame, nw.DataFrame):
        return with_fields_as_columns(frame)
    if np.ma.isMaskedArray(X):
        return np.ma.filled(X.astype(np.float64), np.nan)
    array = np.asarray(X)
    if array.ndim == 0:
        raise TypeError(f"X must be an array or a data frame, not {type(X).__name__}")
    if isinstance(X, list | tuple) and array.dtype.kind == "U":
        # A list of mixed rows would otherwise become text throughout.
        return np.array(X, object)
    return array
