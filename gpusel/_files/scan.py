"""Reads a grid's cells as numbers in one pass, and keeps text only for the columns that need it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpusel._files.blocks import Batch, NumberTypes
from gpusel._files.grid import Grid
from gpusel._files.numbers import (
    DECIMAL_FLAGS,
    MAX_EXACT_DIGITS,
    NOT_A_NUMBER,
    Cell,
    Flags,
    is_missing_code,
    read_numbers,
    trimmed,
)
from gpusel._types import Floats, Ints, Mask

_MAX_EXACT_INTEGER = 10**MAX_EXACT_DIGITS - 1  # Longer ones are read from their text.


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
        self._is_categorical = is_categorical
        self._missing = missing
        self._keeps_text: Mask | None = None  # The first batch shows which columns do.
        self._known_numbers = NumberTypes({})
        self.column_flags = np.zeros(len(positions), np.uint8)

        # A bytearray grows in place, so the table is never held twice.
        value_buffers = [bytearray() for _ in positions]
        flag_buffers = [bytearray() for _ in positions]
        row_numbers: list[Any] = [np.empty(0, np.int64)]
        kept_text = []
        for batch, values, flags in grid.map_batches(self._read, lambda: self._known_numbers):
            _append_columns(value_buffers, values)
            _append_columns(flag_buffers, flags)
            row_numbers.append(batch.row_numbers)
            kept_text.append(batch.table.select(self._learn_from(flags).tolist()))

        self.row_numbers = pd.Index(np.concatenate(row_numbers))
        self.values = [np.frombuffer(buffer, np.float64) for buffer in value_buffers]
        self.flags = [np.frombuffer(buffer, np.uint8) for buffer in flag_buffers]
        self._note_hidden_zeros(n_read_as_text=len(row_numbers[1]) if kept_text else 0)
        self._texts: dict[int, Any] = {}
        self._keep(kept_text)

    def text(self, column: int) -> Any:
        """Return a column's trimmed cells, as an Arrow array.

        For a column that began with numbers, this takes a second pass over the file. That pass
        also fetches every other column whose need for text showed only after the first batch.
        """
        position = int(self._positions[column])
        if position not in self._texts:
            late = self._positions[needs_text(self.column_flags)].tolist()
            wanted = list({position, *late} - self._texts.keys())
            self._keep(list(self._grid.map_batches(lambda batch: batch.table.select(wanted))))
        chunks = self._texts.get(position, [])  # There are none without rows.
        return pa.chunked_array(chunks, pa.large_string()).combine_chunks()

    def _keep(self, tables: list[Any]) -> None:
        """Keep the text of these tables' columns, which are named by their positions."""
        for table in tables:
            for name, cells in zip(table.column_names, table.columns, strict=True):
                self._texts.setdefault(int(name), []).extend(trimmed(cells).chunks)

    def _read(self, batch: Batch) -> tuple[Batch, Floats, Flags]:
        """Return a batch with the values and the flags of its cells, as columns x rows."""
        shape = (len(self._positions), len(batch.row_numbers))
        values = np.empty(shape)
        flags = np.empty(shape, np.uint8)
        all_types = batch.table.schema.types
        type_ids = np.array([kind.id for kind in all_types])[self._positions]
        for type_id in np.unique(type_ids):
            columns = np.flatnonzero(type_ids == type_id)
            positions = self._positions[columns].tolist()
            chunks = [chunk for each in positions for chunk in batch.table.column(each).chunks]
            cells = pa.chunked_array(chunks, all_types[positions[0]]).combine_chunks()
            own_values, own_flags = self._values_and_flags(cells, batch.decimal_mark)
            values[columns] = own_values.reshape(len(columns), shape[1])
            flags[columns] = own_flags.reshape(len(columns), shape[1])
        return batch, values, flags

    def _values_and_flags(self, cells: Any, decimal_mark: str) -> tuple[Floats, Flags]:
        """Read cells of text, or numbers that Arrow has converted."""
        if pa.types.is_large_string(cells.type):
            return read_numbers(cells, self._missing)
        values = cells.to_numpy(zero_copy_only=False).astype(float, copy=False)
        if self._missing:
            values = np.where(is_missing_code(values, self._missing), np.nan, values)
        is_present = (values == values).view(np.uint8)
        if pa.types.is_floating(cells.type):
            return values, is_present * np.uint8(DECIMAL_FLAGS[decimal_mark])
        return values, is_present | (np.abs(values) > _MAX_EXACT_INTEGER) * np.uint8(Cell.CODE)

    def _learn_from(self, flags: Flags) -> Ints:
        """Note a batch's flags, and return the positions of the columns that keep their text.

        Once a column has shown plain integers, or decimals with a sure mark, Arrow converts it.
        """
        column_flags = self.column_flags | np.bitwise_or.reduce(flags, axis=1)
        if self._keeps_text is None:
            self._keeps_text = self._is_categorical | needs_text(column_flags)
        elif np.array_equal(column_flags, self.column_flags):
            return self._positions[self._keeps_text]
        self.column_flags = column_flags

        form = np.where(
            self._keeps_text, 0, column_flags & ~np.uint8(Cell.MEASURED | Cell.FRACTION)
        )
        mark = max(DECIMAL_FLAGS, key=lambda each: (form == DECIMAL_FLAGS[each]).sum())
        types = dict.fromkeys(self._positions[form == DECIMAL_FLAGS[mark]].tolist(), pa.float64())
        is_integer = (column_flags == Cell.PRESENT) & ~self._keeps_text
        types |= dict.fromkeys(self._positions[is_integer].tolist(), pa.int64())
        self._known_numbers = NumberTypes(types, mark)
        return self._positions[self._keeps_text]

    def _note_hidden_zeros(self, n_read_as_text: int) -> None:
        """Flag as codes the integers that began equally long, and may go on with leading zeros."""
        for column in np.flatnonzero(self.column_flags == Cell.PRESENT):
            values = self.values[column]
            least_as_long = 10 ** (len(f"{np.nanmax(values):.0f}") - 1)
            are_shorter = (values >= 0) & (values < least_as_long)
            if least_as_long > 1 and are_shorter.any() and not are_shorter[:n_read_as_text].any():
                self.column_flags[column] |= np.uint8(Cell.CODE)


def needs_text(column_flags: Any) -> Mask:
    """Return whether floats cannot stand for a column: it is empty, not numbers, or holds codes."""
    is_empty = column_flags == 0
    is_not_numbers = (column_flags & NOT_A_NUMBER) == NOT_A_NUMBER
    has_codes = (column_flags & Cell.CODE) > 0
    return is_empty | is_not_numbers | has_codes


def _append_columns(buffers: list[bytearray], columns: Any) -> None:
    """Append each row of a columns x rows array to its own buffer."""
    for buffer, column in zip(buffers, columns, strict=True):
        buffer.extend(column.data)
