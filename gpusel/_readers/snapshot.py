"""Reads the values behind a `Table`, but only while they are still those that were binned."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gpusel._backend.base import Backend
from gpusel._backend.containers import device_of, in_rows, to_host
from gpusel._readers.base import Block, Reader, SourceChangedError
from gpusel._readers.columns import Kind, many_levels
from gpusel._types import Array, Ints
from gpusel._view import View


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A reader, with what was noted of its data while that was binned."""

    reader: Reader
    checksums: Ints | None  # None for a file, which tells by itself whether it has changed.
    levels: dict[int, Array]  # Each row's level, for the columns that have more than bins.

    @classmethod
    def empty(cls, reader: Reader) -> Self:
        """Return a snapshot to which every block of the reader is still to be added."""
        is_in_memory = reader.data is not None
        return cls(reader, np.zeros(reader.n_columns, np.uint64) if is_in_memory else None, {})

    def add(self, backend: Backend, block: Block, first_row: int) -> None:
        """Note one block. Text and categories always come with all their rows."""
        if self.checksums is not None:
            self.checksums[block.span] += block.checksums(first_row)
        for place in np.flatnonzero(np.not_equal(block.kinds, Kind.NUMBER)).tolist():
            levels = many_levels(backend.asarray(block.values[:, place]))
            if levels is not None:
                self.levels[block.span.start + place] = levels

    def unchanged(self, columns: Ints) -> Reader:
        """Return a reader of these columns, or raise SourceChangedError if one has changed."""
        narrowed = self.reader.only(columns)
        if self.checksums is None:
            return narrowed
        has_shape = self.reader.data.shape == (self.reader.n_rows, len(self.reader.names))
        is_same = has_shape and narrowed.checksums() == self.checksums[columns]
        if not np.all(is_same):
            name = narrowed.names[narrowed.positions[np.argmin(is_same)]]
            raise SourceChangedError(f"column {name!r}")
        return narrowed


class SnapshotReader(Reader):
    """Reads a view of snapshots. `codes` is an array on the device that holds the Table."""

    where_labels_are = "A Table's index is that of any column that its read(column) gives."

    def __init__(
        self, names: list[Hashable], view: View[Snapshot], codes: Array, is_frame: bool
    ) -> None:
        super().__init__(view.n_rows, names)
        self.view = view
        self.data = codes
        self.device = device_of(codes)
        self.is_frame = is_frame
        self.file = view.parts[0].reader.file

    def series(self, position: int) -> Any:
        reader, rows = self._origin(position)
        series = reader.series(int(reader.positions[0]))
        return series if rows is None else series.iloc[rows]

    def column(self, position: int) -> Array:
        reader, rows = self._origin(position)
        return in_rows(reader.column(int(reader.positions[0])), rows)

    def some_values(self, position: int, rows: Ints) -> "pd.Series[Any]":
        reader, stored_rows = self._origin(position)
        rows = rows if stored_rows is None else stored_rows[rows]
        return reader.some_values(int(reader.positions[0]), rows)

    def many_levels(self, position: int) -> Array | None:
        number = self.view.part_of[position]
        levels = self.view.parts[number].levels.get(int(self.view.column_in_part[position]))
        return None if levels is None else in_rows(levels, self.view.part_rows[number])

    def row_labels(self) -> Any:
        labels = self.view.parts[0].reader.row_labels()
        rows = self.view.part_rows[0]
        return labels if labels is None or rows is None else to_host(labels)[rows]

    def checksums(self) -> Ints:
        """Those of all rows are the checksums of the source itself, so a checkpoint serves both."""
        sums = np.zeros(self.n_columns, np.uint64)
        for span, snapshot, columns, rows in self._runs():
            if snapshot.checksums is None:
                sums[span] = snapshot.unchanged(columns).checksums()
            else:
                sums[span] = snapshot.checksums[columns]
            if rows is not None:
                sums[span] += Block(columns, rows.astype(np.int64)[:, None], []).checksums(0)
        return sums

    def _blocks(self, rows: slice | Ints) -> Iterator[Block]:
        for span, snapshot, columns, stored_rows in self._runs():
            wanted = rows if stored_rows is None else stored_rows[rows]
            for block in snapshot.unchanged(columns).blocks(wanted):
                yield replace(block, positions=block.positions + span.start)

    def _origin(self, position: int) -> tuple[Reader, Ints | None]:
        """Return a checked reader of one column alone, and which of its rows are the Table's."""
        number = self.view.part_of[position]
        reader = self.view.parts[number].unchanged(self.view.column_in_part[[position]])
        return reader, self.view.part_rows[number]

    def _runs(self) -> Iterator[tuple[slice, Snapshot, Ints, Ints | None]]:
        """Yield each stretch of columns of one snapshot, with its columns and rows in that."""
        view = self.view
        positions = self.positions
        for number, span in view.runs(positions):
            columns = view.column_in_part[positions[span]]
            yield span, view.parts[number], columns, view.part_rows[number]
