"""Gives the cells below a header in batches of text, whichever kind of file they come from."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpusel._files.header import Header
from gpusel._types import Ints

# Starts a pass over the file, which yields each row's number and cells.
ReadRows = Callable[[], Iterator[tuple[int, list[str]]]]
# Starts a quicker pass, given the first row and the width: see `DelimitedText.ordinary_blocks`.
ReadBlocks = Callable[[int, int], Iterator[Any | None]]
# The numbers of some rows, and their cells as one Arrow array of text, column after column.
Batch = tuple[Ints, Any]

_BATCH_CELLS = 2**18  # bounds the cells held as Python strings, and changes no answer


class RowError(ValueError):
    """An error that one row of a file causes. `row` is that row's number."""

    def __init__(self, row: Any, message: str) -> None:
        super().__init__(message)
        self.row = int(row)


class Grid:
    """A table of text cells under a header.

    Attributes
    ----------
    names
        The columns' names.
    width
        The number of columns.
    short_rows
        The number of cells in each row that has too few, by the row's number. It fills up as rows
        are read.
    """

    def __init__(
        self,
        path: Path,
        read_rows: ReadRows,
        known_name: str,
        flag: str,
        has_header: bool,
        read_blocks: ReadBlocks | None = None,
    ) -> None:
        """Find the header. `known_name` is a column that the user typed with `flag`."""
        self.path = path
        self._read_rows = read_rows
        self._read_blocks = read_blocks
        self.header = Header(path, read_rows(), known_name, flag, has_header)
        self.names = self.header.names
        self.width = len(self.names)
        self.short_rows: dict[int, int] = {}

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        """Yield the columns at `positions`, leaving out empty rows and repeats of the header.

        The rows come in quick blocks for as long as those are ordinary, and one by one after that.
        """
        header = self.header
        next_row = header.first_row if header.cells is None else header.first_row + 1
        # Files that were joined repeat their header. A row that equals a header of numbers is data.
        repeated_header = None if header.is_all_numbers else header.cells
        # Blocks are found by counting lines, so they need a header that takes only one.
        header_spans_lines = any("\n" in cell or "\r" in cell for cell in header.cells or [])

        if self._read_blocks is None or header_spans_lines:
            yield from self._batches_row_by_row(positions, next_row, repeated_header)
            return

        for cells in self._read_blocks(next_row, self.width):
            if cells is None or (repeated_header and self._may_hold_row(cells, repeated_header)):
                yield from self._batches_row_by_row(positions, next_row, repeated_header)
                return
            lengths = np.asarray(pc.binary_length(cells)).reshape(self.width, -1)
            n_rows = lengths.shape[1]
            filled_rows = np.flatnonzero(lengths.any(axis=0))
            if len(filled_rows) * len(positions) < len(cells):
                column_starts = n_rows * np.array(positions)
                cells = cells.take((column_starts[:, None] + filled_rows).ravel())
            yield next_row + filled_rows, cells
            next_row += n_rows

    def _may_hold_row(self, block: Any, row: list[str]) -> bool:
        """Return whether each cell of `row` occurs somewhere in its own column of the block."""
        n_rows = len(block) // self.width
        return all(
            pc.index(block.slice(position * n_rows, n_rows), cell.lstrip(" ")).as_py() >= 0
            for position, cell in enumerate(row[: self.width])
        )

    def _batches_row_by_row(
        self, positions: Sequence[int], first_row: int, repeated_header: list[str] | None
    ) -> Iterator[Batch]:
        width = self.width
        row_numbers: list[int] = []
        cells_by_row: list[str] = []
        for number, cells in self._read_rows():
            if number < first_row or cells == repeated_header or not any(cells):
                continue
            if len(cells) != width:
                cells = self.fit_to_width(number, cells)
            if len(positions) != width:
                cells = [cells[position] for position in positions]
            row_numbers.append(number)
            cells_by_row += cells

            if len(cells_by_row) >= _BATCH_CELLS:
                yield _as_batch(row_numbers, cells_by_row, len(positions))
                row_numbers = []
                cells_by_row = []
        yield _as_batch(row_numbers, cells_by_row, len(positions))

    def fit_to_width(self, number: int, cells: list[str]) -> list[str]:
        """Return row `number` with one cell for each name.

        A short row is padded, and noted in `short_rows`. Surplus cells must be blank.
        """
        if "".join(cells[self.width :]).strip():
            raise ValueError(
                f"Row {number} of {self.path} has more cells than the header has names. Name every "
                "column, quote text that holds the separator, or pass the right --separator."
            )
        if len(cells) < self.width and "".join(cells).strip():
            self.short_rows[number] = len(cells)
        return (cells + [""] * self.width)[: self.width]

    def describe_short_row(self, row: int) -> str:
        """Return the start of a sentence about one of the `short_rows`."""
        return f"Row {row} of {self.path} has only {self.short_rows[row]} of {self.width} cells"


def _as_batch(row_numbers: list[int], cells_by_row: list[str], n_columns: int) -> Batch:
    """Reorder cells that come row after row into a batch, which is column after column."""
    column_order = np.arange(len(cells_by_row)).reshape(-1, n_columns).T.ravel()
    cells = pa.array(cells_by_row, pa.large_string()).take(column_order)
    return np.array(row_numbers, np.int64), cells
