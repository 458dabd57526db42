"""Reads a sheet of a workbook, and writes its values as text so that they are typed as CSV is."""

import json
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from enum import IntEnum
from itertools import islice, starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpusel._files.blocks import Block, Row
from gpusel._files.header import HEADER_SEARCH_ROWS, first_full_row
from gpusel._files.names import contains_name

_BLOCK_ROWS = 2**14  # This bounds the memory of a block, and changes no answer.


class _NameMatch(IntEnum):
    """Where a sheet holds the known column's name. A higher value is a better match."""

    ABSENT = 0
    OUTSIDE_HEADER = 1  # as in a legend, which lists the names below a header of its own
    IN_HEADER = 2


class SheetCells(NamedTuple):
    """Rows of text that all have as many cells, for a `Grid`. The first has this number."""

    cells_by_row: list[list[str]]
    first_number: int

    def rows(self) -> Iterator[Row]:
        return starmap(Row, enumerate(self.cells_by_row, self.first_number))

    def blocks(self, after_row: int, width: int) -> Iterator[Block]:
        rows = (row for row in self.rows() if row.number > after_row)
        while (block := Block.of_rows(islice(rows, _BLOCK_ROWS))).content:
            yield block


def read_sheet(path: Path, known_name: str | None, sheet: str | None) -> Any:
    """Return the values of `sheet`, or of the first one, as a rows x columns array of objects.

    If another sheet is a better match for the column `known_name`, the error names that sheet.
    """
    with pd.ExcelFile(path, engine="calamine") as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"{path} has no sheet {sheet!r}, but {book.sheet_names}.")
        values = _sheet_values(book, sheet or 0)
        if known_name is None:
            return values

        match = _match_name(values, known_name)
        # A sheet that the user asked for need only hold the name somewhere.
        sufficient_match = _NameMatch.OUTSIDE_HEADER if sheet else _NameMatch.IN_HEADER
        if match < sufficient_match:
            for other in book.sheet_names:
                if _match_name(_sheet_values(book, other, HEADER_SEARCH_ROWS), known_name) > match:
                    raise ValueError(
                        f"Column {known_name!r} is on sheet {other!r}: pass --sheet {other!r}."
                    )
        return values


def _sheet_values(book: pd.ExcelFile, sheet: str | int, n_rows: int | None = None) -> Any:
    frame = pd.read_excel(book, sheet, nrows=n_rows, header=None, dtype=object, na_filter=False)
    return frame.to_numpy()


def _match_name(values: Any, known_name: str) -> _NameMatch:
    top_rows = dict(enumerate(as_text_rows(values[:HEADER_SEARCH_ROWS])))
    if not any(contains_name(cells, known_name) for cells in top_rows.values()):
        return _NameMatch.ABSENT
    if contains_name(top_rows[first_full_row(top_rows)], known_name):
        return _NameMatch.IN_HEADER
    return _NameMatch.OUTSIDE_HEADER


def as_text_rows(values: Any) -> list[list[str]]:
    """Return a rows x columns array of objects as rows of text."""
    return [list(map(_cell_text, row)) for row in values]


def _cell_text(value: Any) -> str:
    """Spell a value. A float such as 1.25 becomes 125e-2, which no decimal mark can misread."""
    if isinstance(value, float) and np.isfinite(value):
        is_negative, digits, exponent = Decimal(repr(value)).as_tuple()
        sign = "-" if is_negative else ""
        return f"{sign}{''.join(map(str, digits))}e{exponent}"
    if isinstance(value, timedelta):
        sign = "-" if value < timedelta(0) else ""
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    if isinstance(value, list):  # of JSON
        return json.dumps(value, ensure_ascii=False)
    return str(value)
