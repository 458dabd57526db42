"""Has Arrow split delimited text, such as CSV, and copies some of its columns to a new file.

Arrow reads all values. Python's `csv` module only shows single rows as they are written: the first
few, those whose cells span lines, and those that are copied.
"""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpusel._display.output import as_text
from gpusel._files import lines
from gpusel._files.compression import open_text
from gpusel._files.grid import Batch, Grid, NumberTypes
from gpusel._files.lines import BYTE_ORDER_MARK
from gpusel._files.names import contains_name
from gpusel._files.numbers import USUAL_MISSING
from gpusel._types import Ints
from gpusel._warnings import warn
from gpusel._words import counted

# The separators that need no flag. A tie goes to the first: commas are also in numbers and prose.
_SEPARATORS = "\t;|,"
# The lines on which they are compared. It is a judgement: enough to get well past any titles.
_SAMPLE_LINES = 100

# The bytes of a block, which change no answer. Each column of a block has a fixed cost, so the
# blocks of a wide table are larger. The first is smaller, as all its cells are read as text.
_MIN_BLOCK_BYTES = 2**22
_BLOCK_BYTES_PER_COLUMN = 2**11
_FIRST_BLOCK_DIVISOR = 16

# Arrow needs a separator of one byte, so this unit separator stands in for any other.
_STAND_IN = "\x1f"


class Block(NamedTuple):
    """Whole rows as UTF-8, with the number of each one's first line."""

    row_numbers: Ints
    content: bytes


_NO_ROWS = Block(np.empty(0, int), b"")


@dataclass(frozen=True)
class DelimitedText:
    """A file of delimited text, and how to split it. Without `quotes`, quotes are plain text."""

    path: Path
    encoding: str
    separator: str = ","
    quotes: bool = True

    def with_detected_separator(self, known_name: str) -> Self:
        """Return a copy with the separator that best splits the first lines, if any splits them."""
        sample = self._sample_lines()
        candidates = [replace(self, separator=separator) for separator in _SEPARATORS]
        best = max(candidates, key=lambda each: each._separator_score(sample, known_name))
        _, n_agreeing_rows = best._separator_score(sample, known_name)
        return best if n_agreeing_rows else self

    def _sample_lines(self) -> list[str]:
        """Return the first lines, and fewer of them if they are very long."""
        sample = []
        for _, _, content in self._lines(width=0):
            sample += _lines_in(content)
            if len(sample) >= _SAMPLE_LINES or sum(map(len, sample)) > _MIN_BLOCK_BYTES:
                break
        return sample[:_SAMPLE_LINES]

    def _separator_score(self, sample: list[str], known_name: str) -> tuple[bool, int]:
        """Return whether a row holds the known column, and how many rows agree in their width.

        Only rows that the separator splits count. A name of digits may be a value, so is no clue.
        """
        rows = [row for row in self._csv_reader(sample) if len(row) > 1]
        has_name = not known_name.isdigit() and any(contains_name(row, known_name) for row in rows)
        n_agreeing_rows = max(Counter(map(len, rows)).values(), default=0)
        return has_name, n_agreeing_rows

    def _lines(self, width: int) -> Iterator[tuple[int, int, bytes]]:
        size = max(_MIN_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * width)
        sizes = chain([size // _FIRST_BLOCK_DIVISOR + 1], repeat(size))
        return lines.read_lines(self.path, self.encoding, _SEPARATORS + self.separator, sizes)

    # Blocks of rows

    def blocks(self, after_row: int = 0, width: int = 0) -> Iterator[Block]:
        """Yield the rows that follow a row's number, in blocks that suit a table of this width."""
        open_row = _NO_ROWS  # Its quote goes on in the next lines.
        for number, next_number, content in self._lines(width):
            if not content.isascii():  # Files that were joined repeat their byte-order mark.
                content = re.sub(b"(?<![^\r\n])" + BYTE_ORDER_MARK.encode(), b"", content)
            block = Block(np.arange(number, next_number), content)
            if open_row.content and b'"' not in content:  # Nothing here can close that quote.
                block, open_row = _NO_ROWS, open_row._replace(content=open_row.content + content)
            elif open_row.content or self._has_open_quote(content):
                first_number = min([number, *open_row.row_numbers])
                block, open_row = self._with_whole_rows(first_number, open_row.content + content)
            if len(open_row.content) > lines.MAX_ROW_CHARACTERS:
                fault = f"takes in more than {lines.MAX_ROW_CHARACTERS:,} characters"
                raise ValueError(self._about_quote(open_row.row_numbers[0], fault))

            row_numbers = block.row_numbers[block.row_numbers > after_row]
            if len(row_numbers) == len(block.row_numbers) > 0:
                yield block
            elif len(row_numbers):
                n_skipped = row_numbers[0] - block.row_numbers[0]
                yield Block(row_numbers, b"".join(block.content.splitlines(True)[n_skipped:]))
        if open_row.content:
            raise ValueError(self._about_quote(open_row.row_numbers[0], "is never closed"))

    def _has_open_quote(self, content: bytes) -> bool:
        """Tell whether a line ends within a quoted cell."""
        if not self.quotes or b'"' not in content:
            return False
        mark = f"\\x{{{ord(self.separator):x}}}"
        quoted = r' *"(?:[^"\r\n]|"")*'
        cell = rf'(?:{quoted}"| *)(?:[^" \r\n{mark}][^\r\n{mark}]*| *)'
        pattern = rf"(?:^|[\r\n])(?:{cell}{mark})*{quoted}(?:[\r\n]|$)"
        return bool(pc.match_substring_regex(pa.scalar(content).cast(pa.string()), pattern).as_py())

    def _with_whole_rows(self, number: int, content: bytes) -> tuple[Block, Block]:
        """Divide lines into the rows that are whole, and a last one whose quote is still open.

        A malformed quote that takes in lines is an error. A well-formed one gets a warning if each
        of those looks like a whole row.
        """
        # An empty line is added, which is a row of its own unless a quote takes it in.
        *rows, (open_number, _, open_lines) = self._rows_in([*_lines_in(content), ""], number)
        for row_number, cells, row_lines in rows:
            if len(row_lines) == 1:
                continue
            fault = f"takes in the next {counted(len(row_lines) - 1, 'line')}"
            try:
                list(self._csv_reader(row_lines, strict=True))
            except csv.Error:
                raise ValueError(self._about_quote(row_number, fault)) from None
            n_separators = {line.count(self.separator) for line in row_lines}
            if len(row_lines) > 2 and n_separators == {len(cells) - 1}:
                warn(self._about_quote(row_number, fault))

        open_row = Block(np.array([open_number]), "".join(open_lines).encode())
        whole = content[: len(content) - len(open_row.content)]
        return Block(np.array([row[0] for row in rows], int), whole), open_row

    def _about_quote(self, number: int, fault: str) -> str:
        return (
            f"Row {number} of {self.path} opens a quote that {fault}. "
            "Close or remove it, or pass --no-quotes if quotes are plain text here."
        )

    # Values, by Arrow

    def split(self, block: Block, n_cells: int, numbers: NumberTypes | None) -> list[Batch]:
        """Return the block's rows as tables, one for each number of cells. Most have `n_cells`.

        With `numbers`, those columns are converted, and any odd cell or row raises ArrowInvalid.
        """
        content = block.content
        if self.separator == " " or (self.quotes and b'"' in content and b' "' in content):
            # Arrow takes a quote only at a cell's start, and would end a cell at each space.
            quoted = '"[^"]*(?:""[^"]*)*"' if self.quotes else ""
            start = rf"(?<![^\r\n{re.escape(self.separator)}]) *({quoted})?"
            content = re.sub(start, r"\1", content.decode()).encode()
        if not content.endswith((b"\n", b"\r")):
            content += b"\n"
        if numbers is not None:
            table = self._parse(content, n_cells, numbers)
            return [Batch(block.row_numbers, table, numbers.decimal_mark)]

        odd_rows: dict[int, dict[int, str]] = defaultdict(dict)  # by their width, and their place

        def set_aside(row: Any) -> str:
            odd_rows[row.actual_columns][row.number - 1] = row.text
            return "skip"

        table = self._parse(content, n_cells, NumberTypes({}), set_aside)
        usual_rows = np.delete(block.row_numbers, list(chain.from_iterable(odd_rows.values())))
        batches = [Batch(usual_rows, table)]
        for width, texts in odd_rows.items():
            table = self._parse("\n".join([*texts.values(), ""]).encode(), width, NumberTypes({}))
            batches.append(Batch(block.row_numbers[list(texts)], table))
        return batches

    def _parse(self, content: bytes, width: int, numbers: NumberTypes, on_odd: Any = None) -> Any:
        names = [str(position) for position in range(width)]
        types = [numbers.by_position.get(position, pa.large_string()) for position in range(width)]
        separator = self.separator if self.separator.isascii() else _STAND_IN
        if separator != self.separator:
            content = content.replace(self.separator.encode(), separator.encode())
        table = pa.csv.read_csv(
            pa.BufferReader(content),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pa.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if self.quotes else False,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd,
            ),
            pa.csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)),
                check_utf8=False,
                null_values=USUAL_MISSING if numbers.by_position else (),
                decimal_point=numbers.decimal_mark,
                true_values=(),
                false_values=(),
            ),
        )
        if separator == self.separator:
            return table
        restored = [  # within quotes
            pc.replace_substring(each, separator, self.separator)
            if kind == "large_string"
            else each
            for each, kind in zip(table.columns, map(str, types), strict=True)
        ]
        return pa.table(restored, names)

    # Single rows, as they are written

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's number and cells. The number is that of its first line, from 1."""
        return ((number, cells) for number, cells, _ in self._rows_with_lines())

    def _rows_with_lines(self) -> Iterator[tuple[int, list[str], list[str]]]:
        for block in self.blocks():
            yield from self._rows_in(_lines_in(block.content), int(block.row_numbers[0]))

    def _rows_in(
        self, all_lines: list[str], first_number: int
    ) -> Iterator[tuple[int, list[str], list[str]]]:
        """Yield each row's number, its cells and its lines."""
        reader = self._csv_reader(all_lines)
        start = 0
        for cells in reader:
            yield first_number + start, cells, all_lines[start : reader.line_num]
            start = reader.line_num

    def _csv_reader(self, all_lines: Iterable[str], strict: bool = False) -> Any:
        csv.field_size_limit(4 * lines.MAX_ROW_CHARACTERS)  # so that the limit on a row comes first
        return csv.reader(
            (line.removeprefix(BYTE_ORDER_MARK) for line in all_lines),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )

    # Copying

    def copy_columns(
        self, positions: Sequence[int], grid: Grid, destination: Path, separator: str
    ) -> None:
        """Write the header and rows of the columns at `positions`, with `separator` between them.

        The encoding, each cell's spelling and quotes, and each line's end stay as they are.
        """
        has_byte_order_mark = self._sample_lines()[0].startswith(BYTE_ORDER_MARK)
        with open_text(destination, "wb", self.encoding) as output:
            output.write(BYTE_ORDER_MARK if has_byte_order_mark else "")
            for number, cells, row_lines in self._rows_with_lines():
                if number < grid.header.first_row:
                    continue
                if len(cells) != grid.width and "".join(cells).strip():
                    grid.note_odd_row(number, len(cells), "".join(cells[grid.width :]))

                row_text = "".join(row_lines)
                line = row_text.rstrip("\r\n")
                line_end = row_text[len(line) :]
                kept = self._cut_line(cells, line, positions, separator) if cells else ""
                output.write(kept + line_end)

    def _cut_line(
        self, cells: list[str], line: str, positions: Sequence[int], separator: str
    ) -> str:
        """Return the line with only the cells at `positions`, none of which runs as a formula."""
        spellings = self._spellings(cells, line, separator)
        kept = []
        for position in positions:
            if position >= len(cells):
                kept.append("")
                continue
            escaped = as_text(cells[position])
            is_unchanged = escaped is cells[position]
            kept.append(spellings[position] if is_unchanged else _quoted(escaped, separator))
        # A row of one empty cell is quoted, or it would read as an empty line.
        return separator.join(kept) or '""'

    def _spellings(self, cells: list[str], line: str, separator: str) -> list[str]:
        """Return the text to write for each cell: the line's own, if `separator` allows that."""
        if separator != self.separator or separator == " ":
            return [_quoted(cell, separator) for cell in cells]
        pieces = line.split(separator)
        if len(pieces) <= len(cells):
            return pieces

        # Quoted cells hold separators, so their pieces are joined again.
        spellings = []
        start = 0
        for cell in cells:
            end = start + 1 + cell.count(separator)
            spellings.append(separator.join(pieces[start:end]))
            start = end
        return spellings


def _lines_in(content: bytes) -> list[str]:
    return io.StringIO(content.decode(), newline="").readlines()


def _quoted(cell: str, separator: str) -> str:
    """Return the cell, in quotes if it needs them."""
    if any(special in cell for special in (separator, '"', "\r", "\n")):
        return '"' + cell.replace('"', '""') + '"'
    if not cell and separator == " ":  # a run of spaces is one separator, and would hide the cell
        return '""'
    return cell
