"""`gpusel.Table`: a reader and its binned table, kept together for any number of fits."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from gpusel._backend.base import N_CODES, Backend
from gpusel._backend.containers import is_cudf, is_dask, to_host
from gpusel._backend.devices import choose_backend
from gpusel._migrations.tables import upgrade_table
from gpusel._readers.base import Reader
from gpusel._readers.columns import LEVEL_BINS
from gpusel._readers.labels import labels_of
from gpusel._readers.lazy import LazyReader
from gpusel._readers.memory import MemoryReader
from gpusel._readers.snapshot import Snapshot, SnapshotReader
from gpusel._readers.sources import is_source, name_of, open_source
from gpusel._table.binned import BinnedTable
from gpusel._table.binning import FINEST, Encoding, bin_table
from gpusel._table.units import positions_named
from gpusel._types import Ints
from gpusel._view import View
from gpusel._warnings import warn


class Table:
    """A table that is binned once, for any number of selections. It never changes.

    Every selector's ``fit``, `evaluate` and `stability` take a Table in place of ``X``, and give
    exactly the result that its source would give. A Table stores each cell as a one-byte code. It
    also keeps a reference to the source, for work that needs real values. Such work raises
    ValueError if the source has changed.

    Parameters
    ----------
    source : table in memory, path, list of paths, query or stream
        This may be any table in memory that ``fit`` takes, except Dask's. It may be Parquet, as a
        file, folder, glob or URL, or a list of those. It may also be an Arrow dataset, a polars
        LazyFrame, a DuckDB relation or any Arrow stream, which is read once into temporary files.
    columns : list, optional
        Names (positions, for an array) of the columns to take.
    device : str, default="auto"
        Where the codes are held: "cpu", "cuda" or "cuda:N". A fit follows them to a GPU.
    n_jobs : int, optional
        The number of CPU threads. By default all are used.

    Examples
    --------
    >>> import gpusel
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> table = gpusel.Table(X)
    >>> selector = gpusel.BorutaShap(random_state=0)
    >>> "bmi" in selector.fit(table, y).selected_
    True
    >>> "bmi" in selector.fit(table, y > 200).selected_
    True

    Views of some rows or columns share the codes.

    >>> table.drop(["sex"]).take(range(100)).shape
    (100, 9)
    """

    __module__ = "gpusel"

    _reader: SnapshotReader
    _binned: BinnedTable

    def __init__(
        self, source: Any, *, columns: Any = None, device: str = "auto", n_jobs: int | None = None
    ) -> None:
        self._n_jobs = n_jobs
        if isinstance(source, Table):
            if device not in ("auto", source.device, source.device.partition(":")[0]):
                raise ValueError(f"This Table is on {source.device}: make one from its source.")
            other = source if columns is None else source.select(columns)
            self._reader = other._reader
            self._binned = other._binned
            return

        reader = _open(source, columns)
        backend = choose_backend(device, reader.data, reader.n_rows * reader.n_columns, n_jobs)
        _check_memory(reader, backend)
        snapshot = Snapshot.empty(reader)
        with backend.activated():
            binned = bin_table(reader, FINEST, backend, on_block=partial(snapshot.add, backend))
            backend.synchronize()
        view = View.of(snapshot, reader.n_columns, reader.n_rows)
        self._hold(binned.names, view, binned, reader.is_frame)

    @property
    def columns(self) -> list[Hashable]:
        """The columns' names. An array's columns keep the positions that they had in it."""
        return list(self._reader.names)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self._reader.n_rows, self._reader.n_columns

    @property
    def nbytes(self) -> int:
        """The bytes of memory that it holds. Tables that come from one another share theirs."""
        codes = self._binned.cells.view
        arrays = [*codes.parts, *(rows for rows in codes.part_rows if rows is not None)]
        for snapshot in self._reader.view.parts:
            arrays += snapshot.levels.values()
        distinct = {id(array): int(array.nbytes) for array in arrays}
        n_stored_columns = sum(len(part) for part in codes.parts)
        return sum(distinct.values()) + n_stored_columns * N_CODES  # With the marks of the bins.

    @property
    def device(self) -> str:
        """Where the codes are held: "cpu" or "cuda:N"."""
        return "cpu" if self._reader.device is None else f"cuda:{self._reader.device}"

    def select(self, columns: Any) -> Self:
        """Return a Table of these columns, in this order. Nothing is binned or copied."""
        positions = _positions_in(self._reader.names, columns, "select")
        names = [self._reader.names[position] for position in positions]
        view = self._reader.view.select(positions)
        return self._derived(names, view, self._binned.select(positions))

    def drop(self, columns: Any) -> Self:
        """Return a Table without these columns."""
        dropped = set(_positions_in(self._reader.names, columns, "drop").tolist())
        return self.select([name for at, name in enumerate(self.columns) if at not in dropped])

    def take(self, rows: Any) -> Self:
        """Return a Table of these rows, by positions or a mask.

        It keeps the whole table's bins. If these rows crowd into few bins of a column, a fit bins
        that column again from the source.
        """
        positions = _row_positions(rows, self._reader)
        view = self._reader.view.take(positions)
        return self._derived(self._reader.names, view, self._binned.take(positions))

    def with_columns(self, X: Any) -> Self:
        """Return a Table with the columns of `X` after its own. Only those are binned.

        Rows are paired by position. `X` is refused if it has the Table's labels in another order.
        Columns without names are numbered on from the last position.
        """
        if hasattr(type(X), "to_frame"):
            X = X.to_frame()
        elif getattr(X, "ndim", 2) == 1:
            X = X[:, None]
        other = Table(X, device=self.device, n_jobs=self._n_jobs)
        if len(other) != len(self):
            raise ValueError(f"The Table has {len(self)} rows but X has {len(other)}.")
        self._reader.check_order("X", other._reader.row_labels(), whose="table")

        new_names = other.columns
        if not other._reader.is_frame:
            numbered = [name + 1 for name in self.columns if isinstance(name, int)]
            first = max([self.shape[1], *numbered])
            new_names = list(range(first, first + len(new_names)))
        view = self._reader.view.join(other._reader.view)
        return self._derived(self.columns + new_names, view, self._binned.join(other._binned))

    def read(self, column: Hashable) -> Any:
        """Return one column's own values in this Table's rows, from the source.

        The series has the rows' index labels if the source has any, so it can serve as ``y``.
        """
        (position,) = _positions_in(self._reader.names, [column], "read")
        series = self._reader.series(int(position)).reset_index(drop=True)
        labels = self._reader.row_labels()
        if labels is not None:
            series.index = to_host(labels)
        return series

    def __len__(self) -> int:
        return self._reader.n_rows

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("A Table holds byte codes, not values: pass its source here.")

    def __repr__(self) -> str:
        n_rows, n_columns = self.shape
        size = f"{self.nbytes / 1e6:,.1f} MB on {self.device}"
        return f"<gpusel.Table of {n_rows:,} rows x {n_columns:,} columns, {size}>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgrade_table(state))

    def _derived(self, names: list[Hashable], view: View[Snapshot], binned: BinnedTable) -> Self:
        derived = copy.copy(self)
        derived._hold(names, view, binned, self._reader.is_frame)
        return derived

    def _hold(
        self, names: list[Hashable], view: View[Snapshot], binned: BinnedTable, is_frame: bool
    ) -> None:
        """Once the columns of an array are not all in their places, their positions are names."""
        has_names = is_frame or names != list(range(len(names)))
        self._reader = SnapshotReader(names, view, binned.cells.view.parts[0], has_names)
        self._binned = replace(binned, names=names)


def reader_of(X: Any) -> Reader:
    """Return the reader of anything that ``fit`` takes as X."""
    if isinstance(X, Table):
        return X._reader
    return X if isinstance(X, Reader) else MemoryReader(X)


def held_codes(X: Any, encoding: Encoding = FINEST) -> BinnedTable | None:
    """Return a view of a Table's codes in this encoding; None if X is no Table, or lacks them."""
    is_usual = np.isnan(encoding.missing) and encoding.level_bins == LEVEL_BINS
    if not (isinstance(X, Table) and is_usual and encoding.is_view_of_fine_codes):
        return None
    assert encoding.bins is not None
    return X._binned.with_bins(encoding.bins, encoding.landmarks)


def _open(source: Any, columns: Any) -> Reader:
    """Return a reader whose blocks hold just `columns`."""
    if is_source(source):
        return source_reader(source, columns)
    if is_dask(source):
        raise TypeError("A Table is held on one device: compute X first, or pass it to fit itself.")
    # A shallow copy is free, and keeps its columns and index when the caller's frame gets others.
    if isinstance(source, pd.DataFrame) or is_cudf(source):
        source = source.copy(deep=False)
    elif hasattr(type(source), "clone"):
        source = source.clone()
    reader = reader_of(source)
    if columns is None:
        return reader
    return reader.only(_positions_in(reader.names, columns, "columns"))


def source_reader(source: Any, columns: Any = None, has_target: bool = False) -> Reader:
    """Return a reader of files, a query or a stream.

    If the source `has_target`, no other library's order of its files can matter.
    """
    wanted = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    parts = open_source(source, wanted)
    names = parts.names
    if columns is not None:
        names = [names[position] for position in _positions_in(names, wanted, "columns")]
    if fault := parts.lacking(names):
        raise ValueError(f"{fault} Pass columns= to gpusel.Table to leave them out.")
    file = name_of(source)
    if file and not has_target and parts.files != sorted(parts.files):
        warn(
            f"The files of {file} are taken in the order of their numbers, where pandas and "
            "pyarrow take part-10 before part-2. Give fit the target's name, as y, and no array."
        )
    return LazyReader(names, parts.n_rows, parts.frame, file, parts.index)


def _check_memory(reader: Reader, backend: Backend) -> None:
    needed = reader.n_rows * reader.n_columns
    free = backend.free_bytes()
    if needed > free:
        raise MemoryError(
            f"A Table of {reader.n_rows:,} rows x {reader.n_columns:,} columns needs "
            f"{needed / 2**30:,.1f} GiB on {backend.name}, which has {free / 2**30:,.1f} free."
        )


def _positions_in(names: list[Hashable], columns: Any, what: str) -> Ints:
    positions = {name: position for position, name in enumerate(names)}
    return np.array(positions_named(columns, positions, what), int)


def _row_positions(rows: Any, reader: Reader) -> Ints:
    """Return the positions, from 0 and as int32, that a list of positions or a mask stands for."""
    n_rows = reader.n_rows
    picked = np.asarray(to_host(rows))
    if picked.ndim != 1 or (len(picked) and picked.dtype.kind not in "biu"):
        raise TypeError("take needs a list of the rows' positions, or a mask without gaps.")
    if picked.dtype.kind in "iu" and len(picked) == n_rows > 2 and np.isin(picked, (0, 1)).all():
        raise ValueError(
            "take got a 0 or 1 for each row, which may be a mask or the rows' positions. For a "
            "mask, pass booleans, such as rows == 1."
        )
    if picked.dtype.kind == "b":
        if len(picked) != n_rows:
            raise ValueError(f"The mask has {len(picked)} entries for {n_rows} rows.")
        reader.check_order("mask", labels_of(rows), whose="table")
        picked = np.flatnonzero(picked)
    outside = picked[(picked >= n_rows) | (picked < -n_rows)]
    if len(outside):
        raise IndexError(f"There is no row {outside[0]} among {n_rows}.")
    return (picked.astype(np.int64) % max(n_rows, 1)).astype(np.int32)
