"""Finds the separator of delimited text, such as CSV, and reads its rows in blocks.

Python's `csv` module gives single rows as they are written: the first few, those that are copied,
and those whose spaces or quotes Arrow would take in another way.
"""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpusel._files.blocks import Block, Row
from gpusel._files.lines import MAX_CHARACTERS, Lines, lines_in, open_lines
from gpusel._files.names import contains_name
from gpusel._warnings import warn
from gpusel._words import counted

# The separators that need no flag. A tie goes to the first: commas are also in numbers and prose.
_SEPARATORS = "\t;|,"
# The lines on which they are compared. It is a judgement: enough to get well past any titles.
_SAMPLE_LINES = 100

# The size of a block, which changes no answer. Each column of a block has a fixed cost, so the
# blocks of a wide table are larger. The first is smaller, as all its cells are read as text.
_MIN_BLOCK_BYTES = 2**21
_BLOCK_BYTES_PER_COLUMN = 2**11
_FIRST_BLOCK_DIVISOR = 16

# A quote that takes in more lines is refused, as they would fill the memory. It is a judgement.
_MAX_ROW_LINES = 1_000_000


@dataclass(frozen=True)
class DelimitedText:
    """A file of delimited text, and how to split it. Without `quotes`, quotes are plain text."""

    path: Path
    encoding: str
    separator: str = ","
    quotes: bool = True

    def with_detected_separator(self, known_name: str) -> Self:
        """Return a copy with the separator that best splits the first lines, if any splits them."""
        sample = []
        with self._open() as lines:
            for line in islice(lines.one_by_one(), _SAMPLE_LINES):
                sample.append(line)
                if sum(map(len, sample)) > _MIN_BLOCK_BYTES:
                    break
        candidates = [replace(self, separator=separator) for separator in _SEPARATORS]
        best = max(candidates, key=lambda each: each._separator_score(sample, known_name))
        _, n_agreeing_rows = best._separator_score(sample, known_name)
        return best if n_agreeing_rows else self

    def _separator_score(self, sample: list[str], known_name: str) -> tuple[bool, int]:
        """Return whether a row holds the known column, and how many rows agree in their width.

        Only rows that the separator splits count. A name of digits may be a value, so is no clue.
        """
        rows = [row for row in self._csv_reader(sample) if len(row) > 1]
        has_name = not known_name.isdigit() and any(contains_name(row, known_name) for row in rows)
        n_agreeing_rows = max(Counter(map(len, rows)).values(), default=0)
        return has_name, n_agreeing_rows

    def _open(self) -> Any:
        return open_lines(self.path, self.encoding, _SEPARATORS + self.separator)

    # Single rows, as they are written

    def rows(self) -> Iterator[Row]:
        """Yield each row of the file."""
        n_ahead = _MIN_BLOCK_BYTES // _FIRST_BLOCK_DIVISOR  # Often only the first rows are wanted.
        with self._open() as lines:
            yield from self._rows_in(lines.one_by_one(n_ahead), 1)

    def _rows_in(self, lines: Iterable[str], number: int) -> Iterator[Row]:
        """Yield the rows in some lines, of which the first has this number."""
        row_lines: list[str] = []

        def taken_lines() -> Iterator[str]:
            # An empty line is added, so that a last quote that is left open takes in a line too.
            for line in chain(lines, [""]):
                row_lines.append(line)
                if len(row_lines) > _MAX_ROW_LINES:
                    raise csv.Error
                yield line

        try:
            for cells in self._csv_reader(taken_lines()):
                if len(row_lines) > 1:
                    self._check_quotes(number, row_lines, len(cells))
                yield Row(number, cells, "".join(row_lines))
                number += len(row_lines)
                row_lines.clear()
        except csv.Error:
            fault = f"takes in more than {MAX_CHARACTERS:,} characters or {_MAX_ROW_LINES:,} lines"
            raise ValueError(self._about_quote(number, fault)) from None

    def _check_quotes(self, number: int, lines: list[str], n_cells: int) -> None:
        """Refuse a malformed row of several lines. Warn if each line looks like a whole row."""
        fault = f"takes in the next {counted(len(lines) - 1, 'line')}"
        try:
            list(self._csv_reader(lines, strict=True))
        except csv.Error:
            fault = fault if lines[-1] else "is never closed"
            raise ValueError(self._about_quote(number, fault)) from None
        if len(lines) > 2 and {line.count(self.separator) for line in lines} == {n_cells - 1}:
            warn(self._about_quote(number, fault))

    def _about_quote(self, number: int, fault: str) -> str:
        return (
            f"Row {number} of {self.path} opens a quote that {fault}. "
            "Close or remove it, or pass --no-quotes if quotes are plain text here."
        )

    def _csv_reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        csv.field_size_limit(MAX_CHARACTERS)
        quoting: Any = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        return csv.reader(
            lines, delimiter=self.separator, quoting=quoting, skipinitialspace=True, strict=strict
        )

    # Blocks of rows

    def blocks(self, after_row: int, width: int) -> Iterator[Block]:
        """Yield the rows that follow a row's number, in blocks that suit a table of this width."""
        full_size = max(_MIN_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * width)
        size = full_size // _FIRST_BLOCK_DIVISOR
        with self._open() as lines:
            skipped_rows = self._rows_in(lines.one_by_one(), 1)
            while lines.number <= after_row:
                next(skipped_rows)
            while (block := self._next_block(lines, size)).content:
                yield block
                size = full_size

    def _next_block(self, lines: Lines, size: int) -> Block:
        """Read about `size` characters, and on to the end of the row in which they stop."""
        first_number = lines.number
        content = lines.read(size)
        if not content or self._is_plain(content):
            row_numbers = np.arange(first_number, lines.number)
            return Block(row_numbers, content, self.separator, self.quotes)

        def whole_rows(last_number: int) -> Iterator[Row]:
            for row in self._rows_in(chain(lines_in(content), lines.one_by_one()), first_number):
                yield row
                if row.number >= last_number:
                    return

        return Block.of_rows(whole_rows(lines.number - 1))

    def _is_plain(self, content: bytes) -> bool:
        """Tell whether each line is a row, and Arrow would find the same cells in it.

        Arrow needs a separator of one byte, and takes no run of spaces as one. Quotes must come in
        pairs within a line, of which each starts a cell or directly follows another pair.
        """
        if self.separator == " " or not self.separator.isascii():
            return False
        if not self.quotes or b'"' not in content:
            return True
        characters = np.frombuffer(b"\n" + content + b"\n", np.uint8)
        quotes = np.flatnonzero(characters == ord('"'))
        line_ends = np.flatnonzero((characters == ord("\n")) | (characters == ord("\r")))
        may_precede = list(f'{self.separator}\r\n"'.encode())
        are_well_placed = np.isin(characters[quotes[::2] - 1], may_precede).all()
        return bool(are_well_placed and not (quotes.searchsorted(line_ends) % 2).any())
