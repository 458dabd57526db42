"""Has Arrow split a block of rows into columns, and convert those that are known to be numbers."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpusel._files.numbers import USUAL_MISSING
from gpusel._types import Ints

# A ragged row has too few or too many cells. A check is given its number, its count of cells, and
# the text of any surplus cells.
RaggedRowCheck = Callable[[int, int, str], None]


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

    def split(self, width: int, numbers: NumberTypes, check: RaggedRowCheck) -> Any:
        """Return an Arrow table. Ragged rows are given to `check`, and padded or cut to `width`.

        The columns of `numbers` are converted. A cell there that is no number raises ArrowInvalid.
        """
        ragged_rows: list[Any] = []

        def set_aside(row: Any) -> str:
            ragged_rows.append(row)
            return "skip"

        table = self._parse(self.content, width, numbers, set_aside)
        if not ragged_rows:
            return table

        quote = '"' if self.quotes else ""
        resized_rows = {}  # by their places in the block
        for _, n_cells, number, text in ragged_rows:
            kept, *surplus = text.rsplit(self.separator, max(n_cells - width, 0))
            resized_rows[number - 1] = kept + self.separator * (width - n_cells) + "\n"
            if text.strip(f"{self.separator}{quote} "):
                unquoted_surplus = re.sub(rf"{quote}\s*{quote}", "", "".join(surplus))
                check(int(self.row_numbers[number - 1]), n_cells, unquoted_surplus)
        resized = self._parse("".join(resized_rows.values()).encode(), width, numbers)
        usual_places = np.delete(np.arange(len(self.row_numbers)), list(resized_rows))
        order = np.argsort(np.append(usual_places, list(resized_rows)))
        return pa.concat_tables([table, resized]).take(order)

    def _parse(
        self, content: bytes, width: int, numbers: NumberTypes, on_ragged: Any = None
    ) -> Any:
        names = [str(position) for position in range(width)]
        types = [numbers.by_position.get(position, pa.large_string()) for position in range(width)]
        return pa.csv.read_csv(
            pa.BufferReader(content),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pa.csv.ParseOptions(
                delimiter=self.separator,
                quote_char='"' if self.quotes else False,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pa.csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)),
                check_utf8=False,
                null_values=USUAL_MISSING,
                decimal_point=numbers.decimal_mark,
            ),
        )
