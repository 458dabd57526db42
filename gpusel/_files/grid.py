"""Gives the cells below a header in batches, whichever kind of file they come from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpusel._backend.host import in_threads
from gpusel._files.header import Header
from gpusel._types import Ints, Mask

_Result = TypeVar("_Result")


class Batch(NamedTuple):
    """Some rows as an Arrow table, with their numbers in the file."""

    row_numbers: Ints
    table: Any
    decimal_mark: str = "."  # Of the columns that are floats.

    def cells(self, positions: Iterable[int], kind: Any = None) -> Any:
        """Return some columns of one type, by default text, one after another in one array."""
        chunks = [chunk for position in positions for chunk in self.table.column(position).chunks]
        return pa.chunked_array(chunks, kind or pa.large_string()).combine_chunks()


class NumberTypes(NamedTuple):
    """The Arrow types of the columns that are known to hold numbers."""

    by_position: dict[int, Any]
    decimal_mark: str = "."


class Cells(Protocol):
    """A file's cells. `DelimitedText` describes the methods."""

    def rows(self) -> Iterator[tuple[int, list[str]]]: ...

    def blocks(self, after_row: int, width: int) -> Iterator[Any]: ...

    def split(self, block: Any, n_cells: int, numbers: NumberTypes | None) -> list[Batch]: ...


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

    def _batch(self, block: Any, numbers: NumberTypes) -> Batch:
        n_cells = len(self.header.cells or self.names)
        if numbers.by_position:
            with suppress(pa.ArrowInvalid):  # What is odd is then told from its text.
                (batch,) = self._cells.split(block, n_cells, numbers)
                if not _may_have_an_empty_row(batch.table):
                    return self._fitted(batch)

        pieces = map(self._fitted, self._cells.split(block, n_cells, None))
        row_numbers, tables, _ = zip(*pieces, strict=True)
        batch = Batch(np.concatenate(row_numbers), pa.concat_tables(tables))
        is_data = self._is_data(batch)
        if is_data.all() and len(tables) == 1:
            return batch
        order = np.flatnonzero(is_data)[np.argsort(batch.row_numbers[is_data])]
        return Batch(batch.row_numbers[order], batch.table.take(order))

    def _is_data(self, batch: Batch) -> Mask:
        """Return which rows of text are neither empty nor a header, as joined files repeat."""
        n_rows = len(batch.row_numbers)
        is_empty = np.ones(n_rows, bool)
        # A row that equals a header of numbers is data.
        is_header = np.full(
            n_rows, self.header.cells is not None and not self.header.is_all_numbers
        )
        for position, name in enumerate((self.header.cells or self.names)[: self.width]):
            if not (is_empty | is_header).any():
                break
            cells = pc.ascii_ltrim(batch.cells([position]), " ")
            is_empty &= np.asarray(pc.equal(cells, ""))
            is_header &= np.asarray(pc.equal(cells, name.lstrip(" ")))
        return ~(is_empty | is_header)

    def _fitted(self, batch: Batch) -> Batch:
        """Return rows that have equally many cells with one for each name."""
        row_numbers, table, _ = batch
        n_cells = table.num_columns
        if n_cells == self.width:
            return batch
        odd_columns = table.columns[self.width :] or table.columns
        texts = pc.binary_join_element_wise(*odd_columns, pa.scalar("", pa.large_string()))
        texts = pc.utf8_trim_whitespace(texts)
        for index in np.flatnonzero(np.asarray(pc.binary_length(texts))).tolist():
            surplus = texts[index].as_py() if n_cells > self.width else ""
            self.note_odd_row(int(row_numbers[index]), n_cells, surplus)

        padding = [pa.repeat(pa.scalar("", pa.large_string()), len(table))] * self.width
        columns = (table.columns + padding)[: self.width]
        return batch._replace(table=pa.table(columns, list(map(str, range(self.width)))))

    def note_odd_row(self, number: int, n_cells: int, surplus: str) -> None:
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


def _may_have_an_empty_row(table: Any) -> bool:
    """Tell whether a row has no value. Once numbers are converted, its cells may have been "NA"."""
    is_empty = np.ones(len(table), bool)
    for column in table.itercolumns():
        is_text = pa.types.is_large_string(column.type)
        is_empty &= np.asarray(
            pc.match_substring_regex(column, "^ *$") if is_text else column.is_null()
        )
        if not is_empty.any():
            return False
    return True
