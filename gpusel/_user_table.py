"""`gpusel.Table`."""

import copy
import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from gpusel._backend.containers import to_host
from gpusel._backend.devices import choose_backend
from gpusel._readers.base import Reader
from gpusel._readers.lazy import LazyReader
from gpusel._readers.memory import MemoryReader
from gpusel._readers.snapshot import Held, HeldRows, HeldSource, Place
from gpusel._table.units import positions_named
from gpusel._warnings import warn


class Table:
    """A table that is binned once, for any number of selections. It never changes.

    Every selector's ``fit``, `evaluate` and `stability` take one in place of ``X``, and give
    exactly the result of its source. It keeps a reference to that, for models that need real
    values; if the source has changed by then, they raise ValueError.

    Parameters
    ----------
    source : array, frame or path
        Any table in memory that ``fit`` takes, or a Parquet file or a folder of them, which is
        read in batches.
    columns : list, optional
        Names (positions, for an array) of the columns to take.
    device : str, default="auto"
        Where the codes are held: "cpu", "cuda" or "cuda:N". A fit follows them to a GPU.
    n_jobs : int, optional
        CPU threads; by default all.
    """

    __module__ = "gpusel"

    def __init__(
        self, source: Any, *, columns: Any = None, device: str = "auto", n_jobs: int | None = None
    ) -> None:
        self._n_jobs = n_jobs
        if isinstance(source, Table):
            held_on = source.device.partition(":")[0], source.device
            if device not in ("auto", *held_on):
                raise ValueError(f"This Table is on {source.device}: make one from its source.")
            self._source: HeldSource = (
                source if columns is None else source.select(columns)
            )._source
            return
        opened, names = _opened(source, columns)
        backend = choose_backend(device, opened.data, opened.n_rows * len(names), n_jobs)
        if (needed := opened.n_rows * len(names)) > (free := backend.free_bytes()):
            raise MemoryError(
                f"A Table of {opened.n_rows:,} rows x {len(names):,} columns needs "
                f"{needed / 2**30:,.1f} GiB on {backend.name}, which has {free / 2**30:,.1f} free."
            )
        with backend.activated():
            part = HeldRows(Held.of(opened, backend))
            backend.synchronize()
        places = [Place(part, at) for at in range(len(names))]
        self._source = HeldSource(names, places, part, opened.is_frame or not _are_positions(names))

    @property
    def columns(self) -> list[Hashable]:
        """The names. An array's columns keep the positions that they had in it."""
        return list(self._source.names)

    @property
    def shape(self) -> tuple[int, int]:
        return self._source.n_rows, self._source.n_columns

    @property
    def nbytes(self) -> int:
        """The memory that it holds. Tables that come from one another share theirs."""
        parts = {self._source.first, *(place.part for place in self._source.places)}
        rows = sum(part.rows.nbytes for part in parts if part.rows is not None)
        return rows + sum(held.nbytes for held in {part.held for part in parts})

    @property
    def device(self) -> str:
        return "cpu" if self._source.device is None else f"cuda:{self._source.device}"

    def select(self, columns: Any) -> Self:
        """A Table of these columns, in this order. Nothing is binned or copied."""
        own, wanted = self._source, _positions_in(self._source.names, columns, "select")
        return self._with([own.names[at] for at in wanted], [own.places[at] for at in wanted])

    def drop(self, columns: Any) -> Self:
        """A Table without these columns."""
        dropped = set(_positions_in(self._source.names, columns, "drop"))
        return self.select([name for at, name in enumerate(self.columns) if at not in dropped])

    def take(self, rows: Any) -> Self:
        """A Table of these rows, by positions or a mask. It keeps the whole table's cuts."""
        picked, n_rows = np.asarray(to_host(rows)), len(self)
        if picked.ndim != 1 or (len(picked) and picked.dtype.kind not in "biu"):
            raise TypeError("take needs a list of the rows' positions, or a mask without gaps.")
        if picked.dtype.kind == "b":
            if len(picked) != n_rows:
                raise ValueError(f"The mask has {len(picked)} entries for {n_rows} rows.")
            picked = np.flatnonzero(picked)
        if len(outside := picked[(picked >= n_rows) | (picked < -n_rows)]):
            raise IndexError(f"There is no row {outside[0]} among {n_rows}.")
        taken = copy.copy(self)
        taken._source = self._source.take(picked.astype(np.int64) % max(n_rows, 1))
        return taken

    def with_columns(self, X: Any) -> Self:
        """A Table with the columns of `X` after its own. Only those are binned.

        Rows are paired by position. Columns without names are numbered on from the last position.
        """
        if hasattr(type(X), "to_frame"):
            X = X.to_frame()
        elif getattr(X, "ndim", 2) == 1:
            X = X[:, None]
        own, more = self._source, Table(X, device=self.device, n_jobs=self._n_jobs)._source
        if more.n_rows != own.n_rows:
            raise ValueError(f"The Table has {own.n_rows} rows but X has {more.n_rows}.")
        first = max([own.n_columns, *(name + 1 for name in own.names if isinstance(name, int))])
        names = more.names if more.is_frame else list(range(first, first + more.n_columns))
        return self._with([*own.names, *names], own.places + more.places)

    def read(self, column: Hashable) -> Any:
        """One column's own values in this Table's rows, from the source: a target, for example."""
        (position,) = _positions_in(self._source.names, [column], "read")
        return self._source.series(position).reset_index(drop=True)

    def __len__(self) -> int:
        return self._source.n_rows

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("A Table holds byte codes, not values: pass its source here.")

    def __repr__(self) -> str:
        n_rows, n_columns = self.shape
        size = f"{self.nbytes / 1e6:,.1f} MB on {self.device}"
        return f"<gpusel.Table of {n_rows:,} rows x {n_columns:,} columns, {size}>"

    def _with(self, names: list[Hashable], places: list[Place]) -> Self:
        other, own = copy.copy(self), self._source
        other._source = HeldSource(
            names, places, own.first, own.is_frame or not _are_positions(names)
        )
        return other


def reader_of(X: Any) -> Reader:
    return X._source if isinstance(X, Table) else X if isinstance(X, Reader) else MemoryReader(X)


def _opened(source: Any, columns: Any) -> tuple[Reader, list[Hashable]]:
    """A source whose blocks hold just `columns`, and their names."""
    if isinstance(source, str | os.PathLike):
        from gpusel._readers.parquet import Parts

        parts = Parts.of_parquet(Path(source).expanduser())
        names = [parts.names[at] for at in _positions_in(parts.names, columns, "columns")]
        if fault := parts.lacking(names):
            raise ValueError(f"{fault} Pass columns= to leave them out.")
        if parts.files != sorted(parts.files):
            warn(
                f"The files of {source} are taken in the order of their numbers, where pandas and "
                "pyarrow take part-10 before part-2. Get the target by the Table's read(column)."
            )
        lazy = LazyReader(names, parts.n_rows, parts.frame)
        lazy.file = Path(source).name
        return lazy, names
    if hasattr(type(source), "__dask_graph__"):
        raise TypeError("A Table is held on one device: compute X first, or pass it to fit itself.")
    # A shallow copy is free, and keeps its columns when the caller's frame gains or loses some.
    source = source.copy(deep=False) if isinstance(source, pd.DataFrame) else source
    whole = reader_of(source.clone() if hasattr(type(source), "clone") else source)
    wanted = _positions_in(whole.names, columns, "columns")
    some = whole if columns is None else whole.only(np.array(wanted, int))
    return some, [whole.names[at] for at in wanted]


def _positions_in(names: list[Hashable], columns: Any, what: str) -> list[int]:
    if columns is None and what == "columns":
        return list(range(len(names)))
    return positions_named(columns, {name: at for at, name in enumerate(names)}, what)


def _are_positions(names: list[Hashable]) -> bool:
    return names == list(range(len(names)))
