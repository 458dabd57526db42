"""Splits delimited text, such as CSV, into cells, and copies some of its columns to a new file.

There are two parsers. Arrow's is quick, and takes blocks of ordinary lines. Python's `csv` module
takes any row, and can count lines and tell what is wrong.
"""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpusel._backend.host import in_threads
from gpusel._display.output import as_text
from gpusel._files.compression import DAMAGED_FILE_ERRORS, ENCODING_ADVICE, open_text
from gpusel._files.grid import Grid
from gpusel._files.names import contains_name
from gpusel._readers.base import MAX_COLUMNS
from gpusel._warnings import warn
from gpusel._words import counted

# The separators that need no flag. A tie goes to the first: commas are also in numbers and prose.
_SEPARATORS = "\t;|,"
# The lines on which they are compared. It is a judgement: enough to get well past any titles.
_SAMPLE_LINES = 100

# A longer row is refused, so that an unclosed quote or a file without line ends cannot fill the
# memory. It is a judgement, which leaves 13 characters for each of `MAX_COLUMNS` cells.
MAX_ROW_CHARACTERS = 2**26

# The size of the blocks that Arrow parses, which changes no answer. Each column of a block has a
# fixed cost, so the blocks of a wide table are larger.
_MIN_BLOCK_CHARACTERS = 2**21
_BLOCK_CHARACTERS_PER_COLUMN = 2**11

_BYTE_ORDER_MARK = "\ufeff"
# In a cell from Arrow, this shows a quote that took in a line's end, or that followed a space.
_ODD_QUOTE = r'[\r\n]|^ +"'


@dataclass(frozen=True)
class DelimitedText:
    """A file of delimited text, and how to split it. Without `quotes`, quotes are plain text."""

    path: Path
    encoding: str
    separator: str = ","
    quotes: bool = True

    def with_detected_separator(self, known_name: str) -> Self:
        """Return a copy with the separator that best splits the first lines, if any splits them."""
        lines = self._sample_lines()
        candidates = [replace(self, separator=separator) for separator in _SEPARATORS]
        best = max(candidates, key=lambda candidate: candidate._separator_score(lines, known_name))
        _, n_agreeing_rows = best._separator_score(lines, known_name)
        return best if n_agreeing_rows else self

    def _sample_lines(self) -> list[str]:
        """Return the first lines, and fewer of them if they are very long."""
        lines = []
        n_characters = 0
        for line in islice(self._lines(), _SAMPLE_LINES):
            lines.append(line)
            n_characters += len(line)
            if n_characters > MAX_ROW_CHARACTERS // 4:
                break
        return lines

    def _separator_score(self, lines: list[str], known_name: str) -> tuple[bool, int]:
        """Return whether a row holds the known column, and how many rows agree in their width.

        Only rows that the separator splits count. A name of digits may be a value, so is no clue.
        """
        rows = [row for row in self._csv_reader(lines) if len(row) > 1]
        has_name = not known_name.isdigit() and any(contains_name(row, known_name) for row in rows)
        n_agreeing_rows = max(Counter(map(len, rows)).values(), default=0)
        return has_name, n_agreeing_rows

    # Ordinary lines, by Arrow

    def ordinary_blocks(self, first_row: int, width: int) -> Iterator[Any | None]:
        """Yield the lines from `first_row` on, in blocks that Arrow parses in threads.

        A block is one array of cells, column after column. None stands for a block that is odd in
        any way, and must be left to `rows`.
        """
        block_size = max(_MIN_BLOCK_CHARACTERS, _BLOCK_CHARACTERS_PER_COLUMN * width)
        try:
            with open_text(self.path, "rb", self.encoding) as text:
                for _ in range(first_row - 1):
                    self._read_line(text)
                # Each block goes on to the end of its last line.
                blocks = iter(lambda: text.read(block_size) + self._read_line(text), "")
                yield from in_threads(partial(self._parse_block, width), blocks)
        except (pa.ArrowException, ValueError, *DAMAGED_FILE_ERRORS):
            yield None

    def _parse_block(self, width: int, block: str) -> Any | None:
        """Return the block's cells, or None if Arrow may not split it as the `csv` module would."""
        if self.separator == " " or not self.separator.isascii() or _BYTE_ORDER_MARK in block:
            return None

        content = block.encode()
        names = [str(position) for position in range(width)]
        table = pa.csv.read_csv(
            pa.BufferReader(content),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pa.csv.ParseOptions(
                delimiter=self.separator,
                quote_char='"' if self.quotes else False,
                ignore_empty_lines=False,
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                check_utf8=False,
                null_values=(),
                true_values=(),
                false_values=(),
            ),
        )
        cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])

        has_quotes = self.quotes and '"' in block
        if has_quotes and pc.any(pc.match_substring_regex(cells, _ODD_QUOTE)).as_py():
            return None
        # The `csv` module skips the spaces after a separator.
        return pc.ascii_ltrim(cells, " ") if " " in block else cells

    # Any row, by the `csv` module

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's number and cells. The number is that of its first line, from 1."""
        return ((number, cells) for number, cells, _ in self._rows_with_text())

    def _rows_with_text(self) -> Iterator[tuple[int, list[str], str]]:
        """Yield each row's number, its cells, and its text as it stands in the file."""
        number = 1
        row_lines: list[str] = []  # the lines that the parser has taken for the current row

        def recorded_lines() -> Iterator[str]:
            row_length = 0
            for line in self._lines():
                if not row_lines:
                    row_length = 0
                row_length += len(line)
                if row_length > MAX_ROW_CHARACTERS:
                    raise ValueError(
                        f"Row {number} of {self.path} opens a quote that takes in more than "
                        f"{MAX_ROW_CHARACTERS:,} characters. Close it, or pass --no-quotes."
                    )
                row_lines.append(line)
                yield line

        for cells in self._csv_reader(recorded_lines()):
            if len(row_lines) > 1:
                self._check_multiline_row(number, row_lines, len(cells))
            yield number, cells, "".join(row_lines)
            number += len(row_lines)
            row_lines.clear()

    def _csv_reader(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        csv.field_size_limit(2 * MAX_ROW_CHARACTERS)  # so that the limit on a row comes first
        return csv.reader(
            (line.removeprefix(_BYTE_ORDER_MARK) for line in lines),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )

    def _check_multiline_row(self, number: int, lines: list[str], n_cells: int) -> None:
        """Tell a cell that holds line ends from a stray quote, which swallows whole rows.

        A malformed quote is an error. A well-formed one gets a warning if each of the lines that
        it takes in looks like a whole row.
        """
        message = (
            f"Row {number} of {self.path} opens a quote that takes in the next "
            f"{counted(len(lines) - 1, 'line')}. "
            "Close or remove it, or pass --no-quotes if quotes are plain text here."
        )
        try:
            list(self._csv_reader(lines, strict=True))
        except csv.Error:
            raise ValueError(message) from None
        if len(lines) > 2 and all(line.count(self.separator) == n_cells - 1 for line in lines):
            warn(message)

    # Lines

    def _lines(self) -> Iterator[str]:
        """Yield the lines with their ends. A failure to read or decode becomes a `ValueError`."""
        n_lines = 0
        try:
            with open_text(self.path, "rb", self.encoding) as text:
                while line := self._read_line(text):
                    n_lines += 1
                    if n_lines == 1 and "\0" in line:  # as UTF-16 looks when read as UTF-8
                        raise ValueError(
                            f"{self.path} is not {self.encoding} text. {ENCODING_ADVICE}"
                        )
                    yield line
        except UnicodeError as error:
            # The decoder reads ahead, so the bad byte may be some lines past the last one yielded.
            bytes_before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
            row = n_lines + bytes_before.count(b"\n") + 1
            raise ValueError(
                f"Row {row} of {self.path} is not {self.encoding} text. {ENCODING_ADVICE}"
            ) from error
        except LookupError as error:
            raise ValueError(f"--encoding {self.encoding} is unknown. {ENCODING_ADVICE}") from error
        except DAMAGED_FILE_ERRORS as error:
            raise ValueError(f"Cannot read {self.path}: {error}") from error

    def _read_line(self, text: io.TextIOWrapper) -> str:
        """Return the next line, or "" at the end. Refuse one with too many characters or cells."""
        line = text.readline(MAX_ROW_CHARACTERS + 1)
        if len(line) > MAX_ROW_CHARACTERS:
            limit = f"{MAX_ROW_CHARACTERS:,} characters"
        elif len(line) > MAX_COLUMNS and self._max_separator_count(line) > MAX_COLUMNS:
            limit = f"{MAX_COLUMNS:,} cells"
        else:
            return line
        raise ValueError(f"A line of {self.path} has more than {limit}, which is the limit.")

    def _max_separator_count(self, line: str) -> int:
        """Count the commonest separator in a line, since the file's own may not be known yet."""
        return max(line.count(separator) for separator in {*_SEPARATORS, self.separator})

    # Copying

    def copy_columns(
        self, positions: Sequence[int], grid: Grid, destination: Path, separator: str
    ) -> None:
        """Write the header and rows of the columns at `positions`, with `separator` between them.

        The encoding, each cell's spelling and quotes, and each line's end stay as they are.
        """
        has_byte_order_mark = next(self._lines(), "").startswith(_BYTE_ORDER_MARK)
        with open_text(destination, "wb", self.encoding) as output:
            output.write(_BYTE_ORDER_MARK if has_byte_order_mark else "")
            for number, cells, row_text in self._rows_with_text():
                if number < grid.header.first_row:
                    continue
                if len(cells) != grid.width:
                    grid.fit_to_width(number, cells)  # refuses a long row, and notes a short one

                line = row_text.rstrip("\r\n")
                line_end = row_text[len(line) :]
                line = line.removeprefix(_BYTE_ORDER_MARK)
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


def _quoted(cell: str, separator: str) -> str:
    """Return the cell, in quotes if it needs them."""
    if any(special in cell for special in (separator, '"', "\r", "\n")):
        return '"' + cell.replace('"', '""') + '"'
    if not cell and separator == " ":  # a run of spaces is one separator, and would hide the cell
        return '""'
    return cell
