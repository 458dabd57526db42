"""Finds the header among rows of text, and gives the cells below it in batches."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpusel._files.names import find_column, holds
from gpusel._readers.parquet import check_unique
from gpusel._types import Ints
from gpusel._warnings import warn

Rows = Callable[[], Iterator[tuple[int, list[str]]]]
Blocks = Callable[[int, int], Iterator[Any | None]]
ROWS_SEARCHED = 51  # 50 titles, and the header
_BATCH_CELLS = 2**18
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_NO_HEADER = "If the file has no header, pass --no-header: the columns are then 1, 2, ..."


class RowError(ValueError):
    def __init__(self, row: Any, message: str) -> None:
        super().__init__(message)
        self.row = int(row)


class Grid:
    def __init__(
        self,
        path: Path,
        rows: Rows,
        named: str,
        flag: str,
        has_header: bool,
        blocks: Blocks | None = None,
    ) -> None:
        """`named` is a column that the user typed with `flag`. `blocks` are quicker than `rows`."""
        self._blocks = blocks
        self.path, self._rows, self.short_rows = path, rows, dict[int, int]()
        filled = ((number, cells) for number, cells in rows() if "".join(cells).strip())
        top = dict(islice(filled, ROWS_SEARCHED))
        if not top:
            raise ValueError(f"{path} is empty: it has no header and no rows.")
        self.first = _header_number(top, named) if has_header else _first_row_of_data(top)
        self._header = top[self.first] if has_header else None
        if self._header is None:
            given = [str(at + 1) for at in range(max(map(len, top.values())))]
        else:
            given = [cell.replace("\u00a0", " ").strip() for cell in self._header]
        self.width = max(at for at, name in enumerate(given, 1) if name)
        self.names = [name or f"column {at}" for at, name in enumerate(given[: self.width], 1)]
        self.unnamed = set(self.names) - set(given)
        if self.width == 1 and not holds(self.names, named):
            raise ValueError(
                f"{flag}: there is no column {named!r} in {path}, which reads as one column. If it "
                "has more, pass --separator, such as --separator space."
            )
        if has_header:
            self._check_names(named, flag)
            self._check_is_no_data(top, named, flag)
        elif self.first > min(top):
            warn(f"The rows of {path} before row {self.first} are taken as titles, and left out.")

    def batches(self, positions: Sequence[int]) -> Iterator[tuple[Ints, Any]]:
        """The rows' numbers, and their cells at `positions`, column after column."""
        first, header = self.first + (self._header is not None), self._header or []
        repeated = None if all(map(_NUMBER.fullmatch, self.names)) else self._header
        is_one_line = not any("\n" in cell or "\r" in cell for cell in header)
        for cells in self._blocks(first, self.width) if self._blocks and is_one_line else [None]:
            if cells is None or (repeated and self._may_hold(repeated, cells)):
                yield from self._row_by_row(positions, first, repeated)
                return
            lengths = np.asarray(pc.binary_length(cells)).reshape(self.width, -1)
            filled, n_rows = np.flatnonzero(lengths.any(axis=0)), lengths.shape[1]
            if len(filled) * len(positions) < len(cells):
                cells = cells.take((n_rows * np.array(positions)[:, None] + filled).ravel())
            yield first + filled, cells
            first += n_rows

    def _may_hold(self, row: list[str], cells: Any) -> bool:
        n_rows = len(cells) // self.width
        return all(
            pc.index(cells.slice(at * n_rows, n_rows), cell.lstrip(" ")).as_py() >= 0
            for at, cell in enumerate(row[: self.width])
        )

    def _row_by_row(
        self, positions: Sequence[int], first: int, repeated: list[str] | None
    ) -> Iterator[tuple[Ints, Any]]:
        numbers, flat, width = list[int](), list[str](), self.width

        def batch() -> tuple[Ints, Any]:
            by_column = np.arange(len(flat)).reshape(-1, len(positions)).T.ravel()
            return np.array(numbers, np.int64), pa.array(flat, pa.large_string()).take(by_column)

        for number, cells in self._rows():
            if number < first or cells == repeated or not any(cells):
                continue
            if len(cells) != width:
                cells = self.fitted(number, cells)
            numbers.append(number)
            flat += cells if len(positions) == width else [cells[at] for at in positions]
            if len(flat) >= _BATCH_CELLS:
                yield batch()
                numbers, flat = [], []
        yield batch()

    def shortfall(self, row: int) -> str:
        return f"Row {row} of {self.path} has only {self.short_rows[row]} of {self.width} cells"

    def fitted(self, number: int, cells: list[str]) -> list[str]:
        """With one cell for each name."""
        if "".join(cells[self.width :]).strip():
            raise ValueError(
                f"Row {number} of {self.path} has more cells than the header has names. Name every "
                "column, quote text that holds the separator, or pass the right --separator."
            )
        if len(cells) < self.width and "".join(cells).strip():
            self.short_rows[number] = len(cells)
        return (cells + [""] * self.width)[: self.width]

    @property
    def _doubt(self) -> str:
        return f"Row {self.first} of {self.path} is taken as the names, but holds numbers."

    def _check_is_no_data(self, top: dict[int, list[str]], named: str, flag: str) -> None:
        """The name may be one of a column's values, in a file that has no header."""
        header = top[self.first]
        at = next((at for at, cell in enumerate(header) if holds([cell], named)), None)
        others = {
            row: cells
            for row, cells in top.items()
            if cells != header and len(cells) == len(header)
        }
        if at is None or _NUMBER.fullmatch(named) or not others:
            return
        numbers = [
            float(cell.replace(",", ".")) for cell in header if _PLAIN_NUMBER.fullmatch(cell)
        ]
        could_be_names = len(numbers) > 1 and sorted(set(numbers)) in (numbers, numbers[::-1])
        above = [cells for row, cells in others.items() if row < self.first]
        is_like_above = any(_n_filled(cells) >= _n_filled(header) for cells in above)
        shares_numbers = any(
            _NUMBER.fullmatch(own) and _NUMBER.fullmatch(other)
            for cells in above
            for own, other in zip(header, cells, strict=True)
        )
        recurs = any(holds([cells[at]], named) for cells in others.values())
        has_data = bool(numbers) and not could_be_names
        if (is_like_above and (recurs or shares_numbers)) or (recurs and has_data):
            raise ValueError(
                f"{flag}: {named!r} is a value in column {at + 1} of {self.path}, first in row "
                f"{self.first}, and no name. {_NO_HEADER}"
            )
        if recurs and numbers:
            warn(f"{self._doubt} {_NO_HEADER}")

    def _check_names(self, named: str, flag: str) -> None:
        try:
            check_unique(self.names, self.path)
            find_column(named, self.names, flag)
        except ValueError as error:
            if any(map(_NUMBER.fullmatch, self.names)):
                raise ValueError(f"{error} {self._doubt} {_NO_HEADER}") from error
        check_unique(self.names, self.path)
        counting = ([str(at + start) for at in range(self.width)] for start in (0, 1))
        if _NUMBER.fullmatch(named) and self.names not in counting:
            warn(f"{self._doubt} {_NO_HEADER}")


def _header_number(top: dict[int, list[str]], named: str) -> int:
    """Among the rows that hold the name, if any does. A number may as well be a value."""
    holding = {row: cells for row, cells in top.items() if holds(cells, named)}
    return first_full_row(top if _NUMBER.fullmatch(named) else holding or top)


def first_full_row(rows: dict[int, list[str]]) -> int:
    """Those before it are titles. A saved index leaves a header one cell short of its rows."""
    most = max(map(_n_filled, rows.values()))
    return next(
        row for row, cells in rows.items() if _n_filled(cells) >= max(most - 1, min(most, 2))
    )


def _first_row_of_data(top: dict[int, list[str]]) -> int:
    """Data may have empty cells, so only a row that lacks several, or has one value, is a title."""
    width = max(map(len, top.values()))
    is_data = {
        row: len(cells) >= width - 1 and _n_filled(cells) >= min(width - 1, 2)
        for row, cells in top.items()
    }
    return max(is_data, key=is_data.__getitem__)


def _n_filled(cells: list[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))
