"""Gives the cells below a header in batches, whichever kind of file they come from."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpusel._backend.host import in_threads
from gpusel._files.blocks import Batch, Block, NumberTypes, Row
from gpusel._files.header import Header, is_number
from gpusel._types import Mask

_Result = TypeVar("_Result")


class Cells(Protocol):
    """A file's cells. `DelimitedText` describes the methods."""

    def rows(self) -> Iterator[Row]: ...

    def blocks(self, after_row: int, width: int) -> Iterator[Block]: ...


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
        self, path: Path, cells: Cells, known_name: str, flag: str, has_header: bool
    ) -> None:
        """Find the header. `known_name` is a column that the user typed with `flag`."""
        self.path = path
        self._cells = cells
        self.header = Header(path, cells.rows(), known_name, flag, has_header)
        self.names = self.header.names
        self.width = len(self.names)
        self.short_rows: dict[int, int] = {}

    def map_batches(
        self,
        work: Callable[[Batch], _Result],
        known_numbers: Callable[[], NumberTypes] = lambda: NumberTypes({}),
    ) -> Iterator[_Result]:
        """Yield `work(batch)` in the rows' order, without empty rows or repeats of the header.

        It runs in threads. Columns are text, but for the `known_numbers` in an ordinary batch. That
        is asked before each batch, and the second waits for the result of the first.
        """
        header = self.header
        blocks = self._cells.blocks(header.first_row - (header.cells is None), self.width)
        jobs = ((block, known_numbers()) for block in blocks)
        for some_jobs in (islice(jobs, 1), jobs):
            yield from in_threads(lambda job: work(self._batch(*job)), some_jobs)

    def _batch(self, block: Block, numbers: NumberTypes) -> Batch:
        if numbers.by_position:
            with suppress(pa.ArrowInvalid):  # What is odd is then told from its text.
                table = self._split(block, numbers)
                if self._is_data(table).all():
                    return Batch(block.row_numbers, table, numbers.decimal_mark)

        table = self._split(block, NumberTypes({}))
        is_data = self._is_data(table)
        return Batch(block.row_numbers[is_data], table if is_data.all() else table.filter(is_data))

    def _split(self, block: Block, numbers: NumberTypes) -> Any:
        """Return a block as a table. Any columns past the header's last name must be empty."""
        n_cells = len(self.header.cells or self.names)
        table = block.split(n_cells, numbers, self.note_ragged_row)
        for position in range(self.width, n_cells):
            cells = table.column(position)
            for place in np.flatnonzero(~_equals(cells, "")):
                self.note_ragged_row(block.row_numbers[place], n_cells, cells[place].as_py())
        return table

    def _is_data(self, table: Any) -> Mask:
        """Return which rows are surely neither empty nor the header, which joined files repeat."""
        is_empty = np.ones(len(table), bool)
        # A row that equals a header of numbers is data.
        is_header = np.full(len(table), not all(map(is_number, self.names)))
        for name, cells in zip(self.header.cells or self.names, table.itercolumns(), strict=True):
            if not (is_empty | is_header).any():
                break
            if pa.types.is_large_string(cells.type):
                is_empty &= _equals(cells, "")
                is_header &= _equals(cells, name.strip())
            else:  # Converted numbers no longer show how they were written.
                is_missing = np.asarray(cells.is_null())
                is_empty &= is_missing
                is_header &= is_missing | is_number(name.strip())
        return ~(is_empty | is_header)

    def note_ragged_row(self, number: int, n_cells: int, surplus: str) -> None:
        """Note a row that is short. Refuse one that is long, unless its `surplus` is blank."""
        if surplus.strip():
            raise ValueError(
                f"Row {number} of {self.path} has more cells than the header has names. Name every "
                "column, quote text that holds the separator, or pass the right --separator."
            )
        if n_cells < self.width:
            self.short_rows[number] = n_cells

    def describe_short_row(self, row: int) -> str:
        """Return the start of a sentence about one of the `short_rows`."""
        return f"Row {row} of {self.path} has only {self.short_rows[row]} of {self.width} cells"


def _equals(cells: Any, text: str) -> Mask:
    """Return which cells hold this text, with or without spaces around it."""
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(cells), text))
