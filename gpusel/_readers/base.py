"""The caller's data, in whatever container: the table as blocks of ordered numbers, and what is
given for each row.
"""

import copy
import os
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from tqdm.auto import tqdm

from gpusel._backend.base import MAX_ROWS
from gpusel._backend.checksums import column_sums
from gpusel._backend.containers import (
    array_module,
    device_of,
    is_cudf,
    is_device_array,
    on_device,
    own_device,
    to_host,
    without_proxy,
)
from gpusel._log import is_watched
from gpusel._readers.columns import Kind, exact_dtype, many_levels, read_column
from gpusel._types import Array, Ints

MAX_COLUMNS = 5_000_000
_BLOCK_CELLS = 2**23
_ROWS_WORTH_A_BLOCK = 2**21  # such a column is not copied to join others
_BATCH_CELLS = 2**23  # of a file
_MIN_ARRAY_COLUMNS = 16  # a cache line of each row of a C-ordered float32 array
_MAX_ROWS_IN_STRIPS = 2**16  # up to here a block of all rows is 128 columns wide, or more


class SourceChangedError(ValueError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"Real values are needed, but {what} has changed since the table was read. Make a new "
            "Table, from data that stays as it is."
        )


@dataclass(frozen=True)
class Block:
    """Neighbouring columns as rows x columns float32, float64 or int64, on either device."""

    positions: Ints
    values: Array
    kinds: list[Kind]

    @property
    def span(self) -> slice:
        return slice(int(self.positions[0]), int(self.positions[-1]) + 1)

    def checksums(self, first_row: int) -> Ints:
        with own_device(self.values):
            return to_host(column_sums(self.values, first_row + np.arange(len(self.values))))


class Reader:
    """A two-dimensional table with unique column names."""

    file: str | None = None  # its name

    def __init__(self, X: Any) -> None:
        self.data = _as_table(without_proxy(X))
        self.device = device_of(self.data)  # noted now: a cuDF frame cannot tell it later
        self.is_frame = hasattr(self.data, "columns")
        if len(self.data.shape) != 2:
            raise ValueError(
                f"X must be a table of rows and columns, but has shape {self.data.shape}. Reshape "
                "your data with X.reshape(-1, 1) if it is a single column."
            )
        # A column of uint64 is shifted by its own largest value, so it is read whole.
        dtype = object if self.is_frame else self.data.dtype
        self._by_column = np.dtype(dtype).kind not in "biuf" or dtype == np.uint64
        self._by_column &= not sparse.issparse(self.data)
        names = self.data.columns if self.is_frame else range(self.data.shape[1])
        self._take_shape(int(self.data.shape[0]), names)

    def _take_shape(self, n_rows: int, names: Collection[Hashable]) -> None:
        self.n_rows, self.n_columns = n_rows, len(names)
        if self.n_rows > MAX_ROWS or self.n_columns > MAX_COLUMNS:
            raise ValueError(
                f"X has {self.n_rows:,} rows x {self.n_columns:,} columns; the limits are "
                f"{MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns."
            )
        self.names: list[Hashable] = list(names)
        self._positions: Ints | None = None
        repeated = [name for name, count in Counter(self.names).items() if count > 1]
        if repeated:
            raise ValueError(f"X has duplicate column names: {repeated}")

    def only(self, columns: Ints) -> Self:
        """A source whose blocks hold just these columns, numbered among them."""
        some = copy.copy(self)
        some._positions, some.n_columns = self.positions[columns], len(columns)
        return some

    @property
    def positions(self) -> Ints:
        """Of the columns that the blocks hold."""
        return np.arange(self.n_columns) if self._positions is None else self._positions

    def some_values(self, position: int, rows: Ints) -> "pd.Series[Any]":
        """On the host."""
        with on_device(self.device):
            if self._by_column:
                return to_host(self.series(position).iloc[rows])
            values = self.column(position)
            return pd.Series(to_host(values[array_module(values).asarray(rows, np.int64)]))

    def row_labels(self) -> Any:
        """The index of a frame that has one."""
        return self.data.index if hasattr(self.data, "iloc") and len(self.data) else None

    def checksums(self) -> Ints:
        sums = np.zeros(self.n_columns, np.uint64)
        for span in self.row_spans(self.n_rows):
            for block in self.blocks(span):
                sums[block.positions] += block.checksums(span.start)
        return sums

    def container(self) -> pd.DataFrame:
        """All values, for another library."""
        columns = (to_host(self.series(at)).reset_index(drop=True) for at in range(len(self.names)))
        return pd.DataFrame(dict(zip(self.names, columns, strict=True)))

    def many_levels(self, position: int) -> Array | None:
        with on_device(self.device):
            return many_levels(self.column(position))

    def check_not_empty(self) -> None:
        shape = f"(shape=({self.n_rows}, {self.n_columns})) while a minimum of"
        if self.n_columns == 0:
            raise ValueError(f"X has no columns: 0 feature(s) {shape} 1 is required.")
        if self.n_rows < 2:
            rows = "only one row" if self.n_rows else "no rows"
            raise ValueError(f"X has {rows}: {self.n_rows} sample(s) {shape} 2 is required.")

    def column(self, position: int) -> Array:
        """One column's ordered numbers."""
        if self._by_column:
            with on_device(self.device):
                return self.read(position)[0]
        if sparse.issparse(self.data):
            return self.data.tocsc()[:, [position]].toarray()[:, 0]
        return self.data[:, position]

    def row_spans(self, n_rows: int) -> list[slice]:
        """Stretches of rows that are quick to read, as strips of a tall C-ordered array are not."""
        by_rows = not (self._by_column or sparse.issparse(self.data)) and abs(
            self.data.strides[0]
        ) > abs(self.data.strides[1])
        tall = by_rows and n_rows > _MAX_ROWS_IN_STRIPS
        step = max(1, _BLOCK_CELLS // max(self.n_columns, 1)) if tall else max(n_rows, 1)
        return [slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step)]

    def blocks(self, rows: slice | Ints = slice(None)) -> Iterator[Block]:
        """All columns of `rows`."""
        n_rows = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        if self._by_column:
            width = _BLOCK_CELLS // self.n_rows if self.n_rows < _ROWS_WORTH_A_BLOCK else 1
            blocks = self._column_blocks(rows, max(1, width))
        else:
            n_read = self.n_rows if sparse.issparse(self.data) else n_rows
            blocks = self._array_blocks(rows, max(_BLOCK_CELLS // n_read, _MIN_ARRAY_COLUMNS))
        while True:
            with on_device(self.device):  # not across the yield: the caller has its own device
                block = next(blocks, None)
            if block is None:
                return
            yield block

    def _array_blocks(self, rows: slice | Ints, width: int) -> Iterator[Block]:
        data = self.data.tocsc() if sparse.issparse(self.data) else self.data
        for first in range(0, self.n_columns, width):
            span = slice(first, first + width)
            columns = span if self._positions is None else self._positions[span]
            if sparse.issparse(data):
                values = data[:, columns].toarray()[rows]
            elif isinstance(rows, slice) or isinstance(columns, slice):
                values = data[rows, columns]
            else:
                values = data[rows[:, None], columns]
            values = exact_dtype(values)
            count = values.shape[1]
            yield Block(np.arange(first, first + count), values, [Kind.NUMBER] * count)

    def _column_blocks(self, rows: slice | Ints, width: int) -> Iterator[Block]:
        columns = ((at, *column) for at, column in enumerate(self._read_columns()))
        for _, alike in groupby(columns, key=lambda column: column[1].dtype):
            while batch := list(islice(alike, width)):
                places, values, kinds = zip(*batch, strict=True)
                stacked = array_module(values[0]).stack(values) if values[1:] else values[0][None]
                yield Block(np.array(places), stacked.T[rows], list(kinds))

    def _read_columns(self) -> Iterator[tuple[Array, Kind]]:
        return map(self.read, self.positions.tolist())

    def read(self, position: int) -> tuple[Array, Kind]:
        return read_column(self.series(position), self.names[position])

    def series(self, position: int) -> Any:
        if isinstance(self.data, nw.DataFrame):
            return pandas_series(self.data[:, position])
        if self.is_frame:
            return self.data.iloc[:, position]
        column = self.column(position) if sparse.issparse(self.data) else self.data[:, position]
        return pd.Series(to_host(column))


class LazyReader(Reader):
    """A frame that is never held whole: `read` gives some of its columns, with all their rows.

    So cuts, levels and types come from the whole column, just as they do in memory.
    """

    def __init__(
        self, names: list[Hashable], n_rows: int, read: Callable[[list[Hashable]], pd.DataFrame]
    ) -> None:
        super().__init__(pd.DataFrame())
        self._take_shape(n_rows, names)
        self._read = read

    def series(self, position: int) -> Any:
        return self._read([self.names[position]]).iloc[:, 0]

    def _read_columns(self) -> Iterator[tuple[Array, Kind]]:
        names, width = (
            [self.names[at] for at in self.positions],
            max(1, _BATCH_CELLS // (self.n_rows + 1)),
        )
        hidden = not is_watched() or len(names) <= width
        with tqdm(
            desc="Reading", total=len(names), unit=" columns", disable=hidden, leave=False
        ) as bar:
            for first in range(0, len(names), width):
                for name, series in self._read(names[first : first + width]).items():
                    yield read_column(series, name)
                    bar.update()


def pandas_series(series: "nw.Series[Any]") -> "pd.Series[Any]":
    """Convert through Arrow, without letting nulls turn large integers into floats."""
    nullable = {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}
    return series.to_arrow().to_pandas(types_mapper=lambda kind: nullable.get(str(kind)))


def _as_table(X: Any) -> Any:
    if isinstance(X, str | os.PathLike):
        raise TypeError("X must be an array or a data frame. gpusel.Table(path) reads Parquet.")
    if isinstance(X, pd.DataFrame) or is_cudf(X) or is_device_array(X) or sparse.issparse(X):
        return X
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame: collect it first.")
    if isinstance(frame, nw.DataFrame):
        return frame
    if np.ma.isMaskedArray(X):
        return np.ma.filled(X.astype(np.float64), np.nan)
    array = np.asarray(X)
    if array.ndim == 0:
        raise TypeError(f"X must be an array or a data frame, not {type(X).__name__}")
    # A list of mixed rows would otherwise become text throughout.
    return np.array(X, object) if isinstance(X, list | tuple) and array.dtype.kind == "U" else array


MemoryReader = Reader
