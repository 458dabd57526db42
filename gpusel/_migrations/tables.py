"""Upgrades a `Table` that 0.2.0 pickled.

Its codes lack the landmarks, so its source is binned again. If that has changed or gone, the stored
codes are kept.
"""

import sys
from dataclasses import replace
from functools import reduce
from importlib import import_module
from itertools import groupby
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpusel._backend.base import N_CODES, Backend
from gpusel._backend.devices import choose_backend
from gpusel._backend.fine_cuts import FINEST_GRID, GRIDS, ONE_VALUE
from gpusel._readers.base import Reader, SourceChangedError
from gpusel._readers.lazy import LazyReader
from gpusel._readers.memory import MemoryReader
from gpusel._readers.snapshot import Snapshot, SnapshotReader
from gpusel._table.binned import BinnedTable, empty_and_constant
from gpusel._table.binning import FINEST, bin_table
from gpusel._table.cells import Cells
from gpusel._view import View
from gpusel._warnings import warn


class _Stored:
    """Stands for a class that is gone, and only receives the attributes of its pickled objects."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


class _Place(NamedTuple):
    part: Any
    column: int


class _MovedParquet(ModuleType):
    """Loads the module only on demand, as Arrow's datasets are slow to import."""

    def __getattr__(self, name: str) -> Any:
        if name != "Parts":
            raise AttributeError(name)
        return import_module("gpusel._readers.parquet").Parts


def _provide(module_name: str, **classes: type) -> None:
    module = ModuleType(module_name)
    vars(module).update(classes)
    sys.modules[module_name] = module


# A pickle names `gpusel.Table` first, which imports this module, and then these.
_provide("gpusel._table.held", Held=_Stored, HeldRows=_Stored, HeldSource=_Stored, Place=_Place)
_provide("gpusel._table.source", Source=_Stored, LazySource=_Stored)
sys.modules["gpusel._table.parquet"] = _MovedParquet("gpusel._table.parquet")


def upgrade_table(state: dict[str, Any]) -> dict[str, Any]:
    """Return the pickled attributes of a Table in today's form."""
    if "_source" not in state:
        return state
    source = state["_source"]

    # The first part comes first even if none of its columns is left: it has the row labels.
    runs = [(source.first, np.empty(0, int))]
    for part, places in groupby(source.places, lambda place: place.part):
        runs.append((part, np.array([place.column for place in places])))

    upgraded = {held: _upgraded(held) for held in {part.held for part, _ in runs}}
    views = []
    tables = []
    for part, columns in runs:
        view, table = upgraded[part.held]
        if part.rows is not None:
            view = view.take(part.rows)
            table = table.take(part.rows)
        views.append(view.select(columns))
        tables.append(table.select(columns))
    return {
        "_n_jobs": state["_n_jobs"],
        "_reader": SnapshotReader(
            source.names, reduce(View.join, views), source.data, source.is_frame
        ),
        "_binned": replace(reduce(BinnedTable.join, tables), names=source.names),
    }


def _upgraded(held: Any) -> tuple[View[Snapshot], BinnedTable]:
    """Return the views of all of one stored source, and of its codes."""
    reader = _reader(held.source)
    snapshot = Snapshot(reader, held.checksums, held.levels)
    backend = choose_backend("auto", held.codes, 0, None, for_xgboost=False)
    with backend.activated():
        try:
            table = bin_table(snapshot.unchanged(np.arange(reader.n_columns)), FINEST, backend)
        except SourceChangedError:
            warn(
                "This Table is from an earlier release, and its source has changed or gone. So it "
                "keeps its even bins, in which a thin tail or a rare code may be missed."
            )
            table = _with_stored_codes(held, reader, backend)
    return View.of(snapshot, *table.cells.shape), table


def _with_stored_codes(held: Any, reader: Reader, backend: Backend) -> BinnedTable:
    """Return the table of the stored codes.

    For 16, 32 and 128 bins, `held.coarser` gives columns x stored bins: the bin that holds each.
    """
    marks = np.zeros((reader.n_columns, N_CODES), np.uint8)
    for grid in GRIDS:
        coarse_bins = held.coarser[max(bins for bins in held.coarser if bins <= grid)]
        marks[:, 1:FINEST_GRID][coarse_bins[:, 1:] != coarse_bins[:, :-1]] |= grid

    # A column with more values than the finest grid has bins fills at least half of those.
    n_bins = held.coarser[FINEST_GRID][:, -1].astype(np.int32) + 1
    marks[n_bins < FINEST_GRID // 2] |= ONE_VALUE

    cells = Cells.of(backend, held.codes)
    names = [reader.names[position] for position in reader.positions]
    return BinnedTable(names, held.kinds, cells, n_bins, *empty_and_constant(cells), marks)


def _reader(source: Any) -> Reader:
    if hasattr(source, "_read"):
        return LazyReader(source.names, source.n_rows, source._read, source.file)
    reader = MemoryReader(source.data)
    return reader if source._positions is None else reader.only(source._positions)
