"""Finds the header among rows of text, and gives the cells below it in batches."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpusel._files.names import check_unique, find_column, holds
from gpusel._warnings import warn

Rows = Callable[[], Iterator[tuple[int, list[str]]]]
ROWS_SEARCHED = 51  # 50 titles, and the header
_BATCH_CELLS = 2**18
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.IGNORECASE)
_NO_HEADER = "If the file has no header, pass --no-header: the columns are then 1, 2, ..."


class RowError(ValueError):
    def __init__(self, row: Any, message: str) -> None:
        super().__init__(message)
        self.row = int(row)


class Grid:
    def __init__(self, path: Path, rows: Rows, named: str, flag: str, has_header: bool) -> None:
        """`named` is a column that the user typed with `flag`."""
        self.path, self._rows, self.short_rows = path, rows, dict[int, int]()
        filled = ((number, cells) for number, cells in rows() if "".join(cells).strip())
        top = dict(islice(filled, ROWS_SEARCHED))
        if not top:
            raise ValueError(f"{path} is empty: it has no header and no rows.")
        self.first = _header_number(top, named) if has_header else min(top)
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

    def batches(self, positions: Sequence[int]) -> Iterator[tuple[list[int], Any]]:
        """The rows' numbers, and their cells at `positions`, row after row."""
        numbers, flat, width = list[int](), list[str](), self.width
        takes_all, first = len(positions) == width, self.first + (self._header is not None)
        repeated = None if all(map(_NUMBER.fullmatch, self.names)) else self._header
        for number, cells in self._rows():
            if number < first or cells == repeated or not any(cells):
                continue
            if len(cells) != width:
                cells = self._fitted(number, cells)
            numbers.append(number)
            flat += cells if takes_all else [cells[at] for at in positions]
            if len(flat) >= _BATCH_CELLS:
                yield numbers, pa.array(flat, pa.large_string())
                numbers, flat = [], []
        yield numbers, pa.array(flat, pa.large_string())

    def shortfall(self, row: int) -> str:
        return f"Row {row} of {self.path} has only {self.short_rows[row]} of {self.width} cells"

    def _fitted(self, number: int, cells: list[str]) -> list[str]:
        if "".join(cells[self.width :]).strip():
            raise ValueError(
                f"Row {number} of {self.path} has more cells than the header has names. Name every "
                "column, quote text that holds the separator, or pass the right --separator."
            )
        if len(cells) < self.width and "".join(cells).strip():
            self.short_rows[number] = len(cells)
        return (cells + [""] * self.width)[: self.width]

    def _check_names(self, named: str, flag: str) -> None:
        doubt = f"Row {self.first} of {self.path} is taken as the names, but holds numbers."
        try:
            check_unique(self.names, self.path)
            find_column(named, self.names, flag)
        except ValueError as error:
            if any(map(_NUMBER.fullmatch, self.names)):
                raise ValueError(f"{error} {doubt} {_NO_HEADER}") from error
        check_unique(self.names, self.path)
        counting = ([str(at + start) for at in range(self.width)] for start in (0, 1))
        if _NUMBER.fullmatch(named) and self.names not in counting:
            warn(f"{doubt} {_NO_HEADER}")


def _header_number(top: dict[int, list[str]], named: str) -> int:
    """The first of the fullest rows, among those that hold the name: the rest are titles."""
    counts = {number: sum(map(bool, map(str.strip, cells))) for number, cells in top.items()}
    if not _NUMBER.fullmatch(named):  # a number may as well be a value
        holding = {row: counts[row] for row, cells in top.items() if holds(cells, named)}
        counts = holding or counts
    most = max(counts.values())
    # A saved index leaves the header one cell short of the rows below it.
    return next(row for row, count in counts.items() if count >= max(most - 1, min(most, 2)))
