"""Opens a table in any format: its names first, and then the columns that are wanted."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import python_calamine

from gpusel._files.columns import Columns, Conventions
from gpusel._files.compression import inner_suffix
from gpusel._files.delimited import Delimited
from gpusel._files.formats import JSON, READERS, read_whole
from gpusel._files.grid import ROWS_SEARCHED, Grid, RowError, first_full_row
from gpusel._files.names import holds
from gpusel._readers.parquet import PARQUET, Parts, unreadable
from gpusel._warnings import warn
from gpusel._words import counted

_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FEATHER = (".feather", ".arrow")
_MIN_TERMS = 3  # fewer add up to the next row by chance
_ROUNDING = 1e-3
_MIN_SIGNS = 2
_MAX_COLUMNS = 200


@dataclass(frozen=True)
class FileOptions:
    encoding: str = "utf-8"
    separator: str | None = None
    quotes: bool = True
    has_header: bool = True
    sheet: str | None = None


class TypedFile:
    """Parquet, Feather or another format whose columns carry their own types."""

    def __init__(self, parts: Parts) -> None:
        self.parts, self.names = parts, parts.names

    def read(self, names: list[Hashable], conventions: Conventions) -> pd.DataFrame:
        frame = self.as_written(names).set_axis(pd.RangeIndex(1, self.parts.n_rows + 1))
        if texts := list(conventions.missing):
            numbers = pd.to_numeric(pd.Series(texts), errors="coerce").dropna().tolist()
            frame = frame.mask(frame.isin(texts + numbers))
        levels = {name: "category" for name in conventions.categorical if name in frame}
        return frame.astype(levels) if levels else frame

    def as_written(self, names: list[Hashable]) -> pd.DataFrame:
        return self.parts.frame(names)

    def warn_of_absent_columns(self, names: list[Hashable]) -> None:
        if fault := self.parts.lacking(names):
            warn(f"{fault} They are taken as missing there.")


class TextFile:
    """Delimited text or a sheet, whose rows are numbered from 1."""

    def __init__(self, grid: Grid, delimited: Delimited | None, sheet: Any = None) -> None:
        self.grid, self.delimited, self._sheet = grid, delimited, sheet
        self.names: list[Hashable] = list(grid.names)

    def read(self, names: list[Hashable], conventions: Conventions) -> pd.DataFrame:
        with blaming_short_rows(self):
            self._columns = Columns(self.grid, list(map(str, names)), conventions)
        return self._columns.frame

    def as_written(self, names: list[Hashable]) -> pd.DataFrame:
        """Of the columns that were read."""
        frame, spelled = self._columns.frame, self._columns.spelled
        table = pd.DataFrame({name: spelled.get(str(name), frame[name]) for name in names})
        for name in [] if self._sheet is None else table.select_dtypes("string"):
            cells = pd.Series(self._sheet[table.index - 1, self.names.index(name)], table.index)
            cells = cells.where(table[name].notna()).infer_objects()
            table[name] = cells.astype("string") if cells.dtype == object else cells
        return table

    def warn_of_short_rows(self) -> None:
        if short := self.grid.short_rows:
            others = counted(len(short) - 1, "more row is", "more rows are")
            more = f", and {others} short" if len(short) > 1 else ""
            warn(f"{self.grid.shortfall(min(short))}{more}. The last cells are taken as missing.")


TableFile = TypedFile | TextFile


@contextmanager
def blaming_short_rows(file: TableFile) -> Iterator[None]:
    """A cell that a row lacks shifts the others, and it is they that look wrong."""
    try:
        yield
    except RowError as error:
        if isinstance(file, TypedFile) or error.row not in file.grid.short_rows:
            raise
        advice = "Give it every cell, with nothing between two separators for a missing one"
        raise ValueError(f"{file.grid.shortfall(error.row)}. {advice}, or remove it.") from error


def open_table(path: Path, named: str, flag: str, options: FileOptions) -> TableFile:
    """`named` is a column that the user typed with `flag`: it shows the header and separator."""
    if not (path.is_file() or path.is_dir()):
        raise ValueError(f"There is no file {path}.")
    if path.is_file() and not path.stat().st_size:
        raise ValueError(f"{path} is empty.")
    suffix = path.suffix.lower()
    try:
        if path.is_file() and inner_suffix(path) in READERS:
            frame = read_whole(path, options.encoding)
            if inner_suffix(path) not in JSON:
                return TypedFile(
                    Parts.of_table(pa.Table.from_pandas(frame, preserve_index=False), path)
                )
            # As in a sheet, each value has its own type, and numbers and dates are often text.
            cells = frame.astype(object).where(frame.notna(), "").to_numpy()
            rows = list(enumerate([list(frame.columns), *_texts(cells)]))
            return TextFile(Grid(path, rows.__iter__, named, flag, True), None, cells)
        if path.is_dir() or suffix in PARQUET:
            return TypedFile(Parts.of_parquet(path))
        if suffix in _FEATHER:
            return TypedFile(Parts.of_feather(path))
        if suffix in _SPREADSHEETS:
            cells = _sheet(path, named if options.has_header else None, options.sheet)
            rows = list(enumerate(_texts(cells), 1))
            return TextFile(Grid(path, rows.__iter__, named, flag, options.has_header), None, cells)
    except (pa.ArrowException, python_calamine.CalamineError) as error:
        raise unreadable(path, error) from error
    text = Delimited(path, options.encoding, options.separator or ",", options.quotes)
    text = text if options.separator else text.with_separator_found(named)
    return TextFile(
        Grid(path, text.rows, named, flag, options.has_header, text.ordinary_blocks), text
    )


def _sheet(path: Path, named: str | None, sheet: str | None) -> Any:
    with pd.ExcelFile(path, engine="calamine") as book:

        def cells_of(name: Any, most: int | None = None) -> Any:
            options: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False}
            return pd.read_excel(book, name, nrows=most, **options).to_numpy()

        def fitness(cells: Any) -> int:
            """A legend holds the name too, but in a row below its own header."""
            top = dict(enumerate(_texts(cells[:ROWS_SEARCHED])))
            if named is None or not any(holds(row, named) for row in top.values()):
                return 2 * (named is None)
            return 2 if sheet or holds(top[first_full_row(top)], named) else 1

        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"{path} has no sheet {sheet!r}, but {book.sheet_names}.")
        own = fitness(cells := cells_of(sheet or 0))
        for other in [] if own == 2 else book.sheet_names:
            if fitness(cells_of(other, ROWS_SEARCHED)) > own:
                raise ValueError(f"Column {named!r} is on sheet {other!r}: pass --sheet {other!r}.")
        return cells


def _texts(cells: Any) -> list[list[str]]:
    return [list(map(_cell_text, row)) for row in cells]


def _cell_text(value: Any) -> str:
    """A number is written without a decimal mark, so that no convention can misread it."""
    if isinstance(value, float) and np.isfinite(value):
        sign, digits, exponent = Decimal(repr(value)).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        sign = value < timedelta(0)
        return f"{'-' * sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return str(value)


def without_extra_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Without rows that hold only marks for missing values, and without a last row of totals."""
    first = table.iloc[:, :_MAX_COLUMNS]
    blank = first.isna().all(axis=1).to_numpy().copy()
    if blank.any():
        blank[blank] = table[blank].isna().all(axis=1)
        table, first = table[~blank], first[~blank]
    if len(table) > _MIN_TERMS and _ends_in_totals(first):
        warn(f"Row {table.index[-1]} holds the totals of the rows above, and is left out.")
        return table.iloc[:-1]
    return table


def _ends_in_totals(table: pd.DataFrame) -> bool:
    """By its numbers, as its label may be in any language. Some columns may hold means instead.

    One sum may be chance. It takes a second, or a cell unlike all above it.
    """
    are_sums, is_odd = [], False
    for _, column in table.items():
        above, last = column.iloc[:-1], column.iloc[-1]
        if pd.isna(last):
            is_odd |= bool(above.notna().all())
        elif column.dtype.kind in "if":
            terms = above.to_numpy(float, na_value=0)
            is_sum = np.isclose(last, terms.sum(), rtol=_ROUNDING, atol=0)
            # A total that is also among the values, such as 0, shows nothing.
            are_sums.append(is_sum and np.count_nonzero(terms) >= _MIN_TERMS and last not in terms)
        elif not above.isin([last]).any():
            is_odd |= bool(above.duplicated(keep=False).all())
    n_sums = sum(are_sums)
    return bool(2 * n_sums >= len(are_sums) and n_sums + is_odd >= _MIN_SIGNS)
