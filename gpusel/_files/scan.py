"""Reads a grid's cells as numbers in one pass, and keeps text only for the columns that need it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpusel._backend.host import in_threads
from gpusel._files.grid import Batch, Grid
from gpusel._files.numbers import NOT_A_NUMBER, Cell, Flags, read_numbers, trimmed
from gpusel._types import Floats, Ints, Mask


class Scan:
    """What `read_numbers` makes of some columns of a grid. They are numbered from 0 among these.

    Attributes
    ----------
    row_numbers
        The number of each row in the file.
    values
        For each column, an array of its cells' values.
    flags
        For each column, an array of its cells' flags.
    column_flags
        For each column, the union of its cells' flags.
    """

    def __init__(
        self, grid: Grid, positions: Sequence[int], is_categorical: Mask, missing: tuple[str, ...]
    ) -> None:
        """Read the grid's columns at `positions`. The categorical ones always keep their text."""
        self._grid = grid
        self._positions = np.array(positions)
        n_columns = len(positions)
        self.column_flags = np.zeros(n_columns, np.uint8)

        # A bytearray grows in place, so the table is never held twice.
        value_buffers = [bytearray() for _ in positions]
        flag_buffers = [bytearray() for _ in positions]
        row_numbers: list[Any] = [np.empty(0, np.int64)]
        text_batches = []
        text_columns = None  # the first batch shows which columns keep their text

        batches = in_threads(partial(_read_batch, missing=missing), grid.batches(positions))
        for batch_rows, cells, values, flags in batches:
            flags = flags.reshape(n_columns, -1)
            _append_columns(value_buffers, values.reshape(n_columns, -1))
            _append_columns(flag_buffers, flags)
            self.column_flags |= np.bitwise_or.reduce(flags, axis=1)
            row_numbers.append(batch_rows)

            if text_columns is None:
                text_columns = np.flatnonzero(is_categorical | needs_text(self.column_flags))
            text_batches.append(_take_columns(cells, text_columns, len(batch_rows)))

        if text_columns is None:  # there are no rows
            text_columns = np.arange(n_columns)
        self.row_numbers = pd.Index(np.concatenate(row_numbers))
        self.values = [np.frombuffer(buffer, np.float64) for buffer in value_buffers]
        self.flags = [np.frombuffer(buffer, np.uint8) for buffer in flag_buffers]
        self._texts = _text_by_column(text_batches, text_columns)
        self._late_text_columns = np.setdiff1d(
            np.flatnonzero(needs_text(self.column_flags)), text_columns
        )

    def text(self, column: int) -> Any:
        """Return a column's trimmed cells, as an Arrow array.

        For a column that began with numbers, this takes a second pass over the file. That pass
        also fetches every other column whose need for text showed only after the first batch.
        """
        if column not in self._texts:
            columns = np.union1d(self._late_text_columns, [column])
            batches = self._grid.batches(self._positions[columns].tolist())
            self._texts |= _text_by_column([cells for _, cells in batches], columns)
        return self._texts[column]


def needs_text(column_flags: Any) -> Mask:
    """Return whether floats cannot stand for a column: it is empty, not numbers, or holds codes."""
    is_empty = column_flags == 0
    is_not_numbers = (column_flags & NOT_A_NUMBER) == NOT_A_NUMBER
    has_codes = (column_flags & Cell.CODE) > 0
    return is_empty | is_not_numbers | has_codes


def _read_batch(batch: Batch, missing: tuple[str, ...]) -> tuple[Ints, Any, Floats, Flags]:
    """Return a batch's row numbers and cells, with the cells' values and flags."""
    row_numbers, cells = batch
    values, flags = read_numbers(cells, missing)
    return row_numbers, cells, values, flags


def _append_columns(buffers: list[bytearray], columns: Any) -> None:
    """Append each row of a columns x rows array to its own buffer."""
    for buffer, column in zip(buffers, columns, strict=True):
        buffer.extend(column.data)


def _take_columns(cells: Any, columns: Ints, n_rows: int) -> Any:
    """Return some columns of a batch's cells, still column after column."""
    return cells.take((n_rows * columns[:, None] + np.arange(n_rows)).ravel())


def _text_by_column(batches: list[Any], columns: Ints) -> dict[int, Any]:
    """Regroup batches, each of which holds `columns` one after another, into an array a column."""
    if not len(columns):
        return {}
    cells = trimmed(pa.chunked_array(batches, pa.large_string()).combine_chunks())
    batch_sizes = np.array([len(batch) // len(columns) for batch in batches], np.int64)
    rows_before = batch_sizes.cumsum() - batch_sizes

    # A row's first cell comes after those of the earlier rows, and after the other columns of the
    # earlier batches. Each further cell of the row lies one batch size on.
    first_cells = np.arange(batch_sizes.sum())
    first_cells += (rows_before * (len(columns) - 1)).repeat(batch_sizes)
    strides = batch_sizes.repeat(batch_sizes)
    return {
        column: cells.take(first_cells + rank * strides)
        for rank, column in enumerate(columns.tolist())
    }
