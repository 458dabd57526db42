"""Opens a table in any format: its names first, and then the columns that are wanted."""

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import python_calamine

from gpusel._files.columns import Columns, Conventions
from gpusel._files.compression import format_suffix
from gpusel._files.delimited import DelimitedText
from gpusel._files.formats import JSON_SUFFIXES, WHOLE_FILE_READERS, read_whole, starts_as_libsvm
from gpusel._files.grid import Grid, RowError
from gpusel._files.sheets import SheetCells, as_text_rows, read_sheet
from gpusel._files.totals import ends_in_totals
from gpusel._readers.locations import PARQUET_SUFFIXES
from gpusel._readers.parquet import Parts, unreadable_file_error
from gpusel._readers.sources import open_source
from gpusel._warnings import warn
from gpusel._words import counted

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FEATHER_SUFFIXES = (".feather", ".arrow")

# Only the first columns are searched for a row of totals. It is a judgement, which bounds the time
# that the search takes in a wide table.
_MAX_COLUMNS_SEARCHED = 200


@dataclass(frozen=True)
class FileOptions:
    """How to split a file into cells.

    Attributes
    ----------
    encoding
        The encoding of text.
    separator
        The character between cells. None leaves it to be detected.
    quotes
        Whether quotation marks enclose cells, and are not plain text.
    has_header
        Whether a row holds the columns' names.
    sheet
        The sheet of a workbook. None means the first.
    """

    encoding: str = "utf-8"
    separator: str | None = None
    quotes: bool = True
    has_header: bool = True
    sheet: str | None = None


class TypedFile:
    """Parquet, Feather or another format whose columns carry their own types."""

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.keys = list(parts.index_names)  # They are copied to any subset, and never tested.
        self.names = self.keys + parts.names
        self.spellings: dict[str, dict[bool, str]] = {}  # Its booleans have none of their own.

    def read(self, names: list[Hashable], conventions: Conventions) -> pd.DataFrame:
        """Return these columns, with the rows numbered from 1."""
        frame = self.parts.frame(names).set_axis(pd.RangeIndex(1, self.parts.n_rows + 1))
        if conventions.missing:
            texts = list(conventions.missing)
            numbers = pd.to_numeric(pd.Series(texts), errors="coerce").dropna().tolist()
            frame = frame.mask(frame.isin(texts + numbers))
        dtypes = {name: "category" for name in conventions.categorical if name in frame}
        return frame.astype(dtypes) if dtypes else frame

    def warn_of_absent_columns(self, names: list[Hashable]) -> None:
        """Warn if a file in a folder of parts lacks some of these columns."""
        if problem := self.parts.lacking(names):
            warn(f"{problem} They are taken as missing there.")


class TextFile:
    """Delimited text, a sheet or JSON, whose columns get their types from their cells.

    Delimited text comes with `delimited`. The other two come with `cell_values`, an array of the
    cells as the file typed them, in which row number 1 has index 0.
    """

    def __init__(
        self, grid: Grid, delimited: DelimitedText | None = None, cell_values: Any = None
    ) -> None:
        self.grid = grid
        self.delimited = delimited
        self._cell_values = cell_values
        self.names: list[Hashable] = list(grid.names)
        self.keys: list[Hashable] = []
        self.spellings: dict[str, dict[bool, str]] = {}  # As in `Columns`, of those last read.

    def read(self, names: list[Hashable], conventions: Conventions) -> pd.DataFrame:
        """Return these columns, indexed by the rows' numbers in the file."""
        self.grid.header.check_unambiguous(names)
        with blaming_short_rows(self):
            self._columns = Columns(self.grid, list(map(str, names)), conventions)
        self.spellings = self._columns.spellings
        return self._columns.frame

    def as_written(self, names: list[Hashable]) -> pd.DataFrame:
        """Return some of the columns last `read`, in the form closest to the file's own."""
        frame = self._columns.frame
        original_text = self._columns.original_text
        table = pd.DataFrame({name: original_text.get(str(name), frame[name]) for name in names})
        if self._cell_values is None:
            return table

        # In a column that was read as text, numbers are spelled as `as_text_rows` left them.
        for name in table.select_dtypes("string"):
            position = self.names.index(name)
            cells = pd.Series(self._cell_values[table.index - 1, position], table.index)
            cells = cells.where(table[name].notna()).infer_objects()
            table[name] = cells.astype("string") if cells.dtype == object else cells
        return table

    def warn_of_short_rows(self) -> None:
        """Warn if some of the rows read so far had too few cells."""
        short_rows = self.grid.short_rows
        if not short_rows:
            return
        message = self.grid.describe_short_row(min(short_rows))
        if len(short_rows) > 1:
            message += f", and {counted(len(short_rows) - 1, 'more row is', 'more rows are')} short"
        warn(f"{message}. The last cells are taken as missing.")


TableFile = TypedFile | TextFile


@contextmanager
def blaming_short_rows(file: TableFile) -> Iterator[None]:
    """Replace an error about a value in a short row by one that says the row is short.

    A cell that a row lacks shifts the later ones, and it is they that look wrong.
    """
    try:
        yield
    except RowError as error:
        if isinstance(file, TypedFile) or error.row not in file.grid.short_rows:
            raise
        raise ValueError(
            f"{file.grid.describe_short_row(error.row)}. Give it every cell, with nothing between "
            "two separators for a missing one, or remove it."
        ) from error


def open_table(location: str | Path, known_name: str, flag: str, options: FileOptions) -> TableFile:
    """Open a file in the format that its suffix names, or Parquet by a folder, a glob or a URL.

    `known_name` is a column that the user typed with `flag`. It helps to find the header, the
    separator and the sheet. A file with an unknown suffix is taken as delimited text.
    """
    path = Path(location)
    if os.path.isfile(path) and not path.stat().st_size:
        raise ValueError(f"{path} is empty.")

    suffix = path.suffix.lower()
    try:
        if suffix in PARQUET_SUFFIXES or not os.path.isfile(path):
            return TypedFile(open_source(location))
        if suffix in _FEATHER_SUFFIXES:
            return TypedFile(Parts.of_feather(path))
        if suffix in _WORKBOOK_SUFFIXES:
            return _open_workbook(path, known_name, flag, options)
        if format_suffix(path) in JSON_SUFFIXES:
            return _open_json(path, known_name, flag, options)
        suffix = format_suffix(path)
        if suffix not in WHOLE_FILE_READERS and options.has_header and starts_as_libsvm(path):
            suffix = ".libsvm"
        if suffix in WHOLE_FILE_READERS:
            frame = read_whole(path, options.encoding, suffix)
            table = pa.Table.from_pandas(frame, preserve_index=False)
            return TypedFile(Parts.of_table(table, path))
    except (pa.ArrowException, python_calamine.CalamineError) as error:
        raise unreadable_file_error(path, error) from error
    return _open_delimited(path, known_name, flag, options)


def _open_workbook(path: Path, known_name: str, flag: str, options: FileOptions) -> TextFile:
    values = read_sheet(path, known_name if options.has_header else None, options.sheet)
    grid = Grid(
        path, SheetCells(as_text_rows(values), 1), known_name, flag, has_header=options.has_header
    )
    return TextFile(grid, cell_values=values)


def _open_json(path: Path, known_name: str, flag: str, options: FileOptions) -> TextFile:
    """Open JSON as a sheet: each value has its own type, and numbers and dates are often text."""
    frame = read_whole(path, options.encoding, format_suffix(path))
    values = frame.astype(object).where(frame.notna(), "").to_numpy()
    # The names are row 0, so that the records count from 1.
    cells = SheetCells([list(frame.columns), *as_text_rows(values)], 0)
    grid = Grid(path, cells, known_name, flag, has_header=True)
    return TextFile(grid, cell_values=values)


def _open_delimited(path: Path, known_name: str, flag: str, options: FileOptions) -> TextFile:
    text = DelimitedText(path, options.encoding, options.separator or ",", options.quotes)
    if not options.separator:
        text = text.with_detected_separator(known_name)
    grid = Grid(path, text, known_name, flag, has_header=options.has_header)
    return TextFile(grid, delimited=text)


def without_extra_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table without rows in which every value is missing, or a last row of totals."""
    # Only the rows that are blank in the first column need a look at the others.
    is_blank = table.iloc[:, :1].isna().all(axis=1).to_numpy().copy()
    if is_blank.any():
        is_blank[is_blank] = table[is_blank].isna().all(axis=1)
    if is_blank.any():
        table = table[~is_blank]

    if ends_in_totals(table.iloc[:, :_MAX_COLUMNS_SEARCHED]):
        warn(f"Row {table.index[-1]} holds the totals of the rows above, and is left out.")
        return table.iloc[:-1]
    return table
