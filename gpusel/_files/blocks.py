"""Has Arrow split a block of rows into columns, and convert those that are known to be numbers."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpusel._files.numbers import USUAL_MISSING
from gpusel._types import Ints

# It is given a row's number, its number of cells, and the text of any cells too many.
OddRowCheck = Callable[[int, int, str], None]


class Row(NamedTuple):
    """A row with the number of its first line, from 1. Delimited text has its `text` too."""

    number: int
    cells: list[str]
    text: str = ""


class NumberTypes(NamedTuple):
    """The Arrow types of the columns that are known to hold numbers."""

    by_position: dict[int, Any]
    decimal_mark: str = "."  # Of those that are floats.


class Batch(NamedTuple):
    """Some rows as an Arrow table, with their numbers in the file."""

    row_numbers: Ints
    table: Any
    decimal_mark: str = "."  # Of the columns that are floats.


class Block(NamedTuple):
    """Whole rows as UTF-8, in a form that Arrow splits, with their numbers in the file."""

    row_numbers: Ints
    content: bytes
    separator: str = ","
    quotes: bool = True

    @classmethod
    def of_rows(cls, rows: Iterable[Row]) -> Self:
        """Write rows with every cell in quotes."""
        numbers = []
        lines = []
        for number, cells, _ in rows:
            numbers.append(number)
            lines.append('"' + '","'.join([cell.replace('"', '""') for cell in cells]) + '"\n')
        return cls(np.array(numbers, int), "".join(lines).encode())

    def split(self, width: int, numbers: NumberTypes, check: OddRowCheck) -> Any:
        """Return an Arrow table. Rows of another width are given to `check`, and then fitted.

        The columns of `numbers` are converted, and any odd cell in them raises ArrowInvalid.
        """
        odd_rows: list[Any] = []

        def set_aside(row: Any) -> str:
            odd_rows.append(row)
            return "skip"

        table = self._parse(self.content, width, numbers, set_aside)
        if not odd_rows:
            return table

        quote = '"' if self.quotes else ""
        fitted_rows = {}  # by their places in the block
        for _, n_cells, number, text in odd_rows:
            kept, *surplus = text.rsplit(self.separator, max(n_cells - width, 0))
            fitted_rows[number - 1] = kept + self.separator * (width - n_cells) + "\n"
            if text.strip(f"{self.separator}{quote} "):
                unquoted_surplus = re.sub(rf"{quote}\s*{quote}", "", "".join(surplus))
                check(int(self.row_numbers[number - 1]), n_cells, unquoted_surplus)
        fitted = self._parse("".join(fitted_rows.values()).encode(), width, numbers)
        usual_places = np.delete(np.arange(len(self.row_numbers)), list(fitted_rows))
        order = np.argsort(np.append(usual_places, list(fitted_rows)))
        return pa.concat_tables([table, fitted]).take(order)

    def _parse(self, content: bytes, width: int, numbers: NumberTypes, on_odd: Any = None) -> Any:
        names = [str(position) for position in range(width)]
        types = [numbers.by_position.get(position, pa.large_string()) for position in range(width)]
        return pa.csv.read_csv(
            pa.BufferReader(content),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pa.csv.ParseOptions(
                delimiter=self.separator,
                quote_char='"' if self.quotes else False,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd,
            ),
            pa.csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)),
                check_utf8=False,
                null_values=USUAL_MISSING,
                decimal_point=numbers.decimal_mark,
            ),
        )
