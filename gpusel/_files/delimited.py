"""Delimited text: ordinary lines by Arrow, any row by Python's csv, and a copy of columns."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpusel._backend.host import in_threads
from gpusel._display.output import as_text
from gpusel._files.compression import DAMAGE, open_bytes
from gpusel._files.grid import Grid
from gpusel._files.names import holds
from gpusel._readers.base import MAX_COLUMNS
from gpusel._warnings import warn
from gpusel._words import counted

_SEPARATORS = "\t;|,"  # a tie goes to the first: commas are also in numbers and prose
_ROWS_TO_COMPARE = 100
_BYTE_ORDER_MARK = "\ufeff"
LONGEST_ROW = 2**26  # characters
_BLOCK_CHARACTERS, _BLOCK_CHARACTERS_PER_COLUMN = 2**21, 2**11
_NO_WORDS = dict.fromkeys(("null_values", "true_values", "false_values"), ())
_ODD_QUOTE = r'[\r\n]|^ +"'  # it takes in a line's end, or follows a space


@dataclass(frozen=True)
class Delimited:
    path: Path
    encoding: str
    separator: str = ","
    quotes: bool = True

    def with_separator_found(self, name: str) -> Self:
        """The separator under which a row holds the column `name`, and most rows agree."""
        lines, length = list[str](), 0
        for line in islice(self._lines(), _ROWS_TO_COMPARE):
            lines.append(line)
            if (length := length + len(line)) > LONGEST_ROW // 4:
                break

        def fitness(candidate: Self) -> tuple[bool, int]:
            wide = [row for row in candidate._reader(lines) if len(row) > 1]
            named = not name.isdigit() and any(holds(row, name) for row in wide)
            return named, max(Counter(map(len, wide)).values(), default=0)

        best = max((replace(self, separator=each) for each in _SEPARATORS), key=fitness)
        return best if fitness(best)[1] else self

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        return ((number, cells) for number, cells, _ in self._records())

    def ordinary_blocks(self, first: int, width: int) -> Iterator[Any | None]:
        """The lines from `first` on, by Arrow: a block's cells, column after column.

        None stands for a block that is odd in any way, and must be left to `rows`.
        """
        try:
            with (
                open_bytes(self.path, "rb") as file,
                io.TextIOWrapper(file, self.encoding, newline="") as text,
            ):
                for _ in range(first - 1):
                    self._line_of(text)
                size = max(_BLOCK_CHARACTERS, _BLOCK_CHARACTERS_PER_COLUMN * width)
                blocks = iter(lambda: text.read(size) + self._line_of(text), "")
                yield from in_threads(partial(self._parsed, width), blocks)
        except (pa.ArrowException, ValueError, *DAMAGE):
            yield None

    def _parsed(self, width: int, block: str) -> Any | None:
        if self.separator == " " or not self.separator.isascii() or _BYTE_ORDER_MARK in block:
            return None
        content, names = block.encode(), list(map(str, range(width)))
        types = dict.fromkeys(names, pa.large_string())
        table = pa.csv.read_csv(
            pa.BufferReader(content),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pa.csv.ParseOptions(
                delimiter=self.separator, quote_char=self.quotes and '"', ignore_empty_lines=False
            ),
            pa.csv.ConvertOptions(column_types=types, check_utf8=False, **_NO_WORDS),
        )
        cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])
        if (
            self.quotes
            and '"' in block
            and pc.any(pc.match_substring_regex(cells, _ODD_QUOTE)).as_py()
        ):
            return None
        return pc.ascii_ltrim(cells, " ") if " " in block else cells

    def copy_columns(
        self, positions: Sequence[int], grid: Grid, path: Path, separator: str
    ) -> None:
        """The header and the rows, with each cell, its quotes and the line's end as they are."""
        has_mark = next(self._lines(), "").startswith(_BYTE_ORDER_MARK)
        with (
            open_bytes(path, "wb") as file,
            io.TextIOWrapper(file, self.encoding, newline="") as text,
        ):
            text.write(_BYTE_ORDER_MARK * has_mark)
            for number, cells, written in self._records():
                if number >= grid.first:
                    if len(cells) != grid.width:
                        grid.fitted(number, cells)
                    line = written.rstrip("\r\n").removeprefix(_BYTE_ORDER_MARK)
                    cut = self._cut(cells, line, positions, separator) if cells else ""
                    text.write(cut + written[len(written.rstrip("\r\n")) :])

    def _cut(self, cells: list[str], line: str, positions: Sequence[int], separator: str) -> str:
        spelled, kept = line.split(self.separator), []
        if separator != self.separator or separator == " ":
            spelled = [_quoted(cell, separator) for cell in cells]
        elif len(spelled) > len(cells):  # quoted cells hold separators
            ends = list(accumulate(1 + cell.count(separator) for cell in cells))
            spelled = [separator.join(spelled[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
        for at in positions:
            cell, own = (cells[at], spelled[at]) if at < len(cells) else ("", "")
            kept.append(own if as_text(cell) is cell else _quoted(as_text(cell), separator))
        return separator.join(kept) or '""'

    def _reader(self, lines: Any, **options: Any) -> Iterator[list[str]]:
        csv.field_size_limit(2 * LONGEST_ROW)
        quoting: Any = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        lines = (line.removeprefix(_BYTE_ORDER_MARK) for line in lines)
        return csv.reader(
            lines, delimiter=self.separator, quoting=quoting, skipinitialspace=True, **options
        )

    def _records(self) -> Iterator[tuple[int, list[str], str]]:
        """Each row's number, its cells and its text. The number is that of its first line."""
        taken, number, length = list[str](), 1, 0

        def lines() -> Iterator[str]:
            nonlocal length
            for line in self._lines():
                if (length := len(line) + length * bool(taken)) > LONGEST_ROW:
                    raise ValueError(
                        f"Row {number} of {self.path} opens a quote that takes in more than "
                        f"{LONGEST_ROW:,} characters. Close it, or pass --no-quotes."
                    )
                taken.append(line)
                yield line

        for cells in self._reader(lines()):
            if len(taken) > 1:
                self._check_quote(number, taken, len(cells))
            yield number, cells, "".join(taken)
            number += len(taken)
            taken.clear()

    def _check_quote(self, number: int, lines: list[str], width: int) -> None:
        """A cell may hold line ends, but a stray quote swallows whole rows."""
        fault = (
            f"Row {number} of {self.path} opens a quote that takes in the next "
            f"{counted(len(lines) - 1, 'line')}. "
            "Close or remove it, or pass --no-quotes if quotes are plain text here."
        )
        with suppress(csv.Error):
            list(self._reader(lines, strict=True))
            if len(lines) > 2 and {line.count(self.separator) for line in lines} == {width - 1}:
                warn(fault)
            return
        raise ValueError(fault)

    def _line_of(self, text: io.TextIOWrapper) -> str:
        line = text.readline(LONGEST_ROW + 1)
        if len(line) > LONGEST_ROW:
            limit = f"{LONGEST_ROW:,} characters"
        elif (
            len(line) > MAX_COLUMNS
            and max(map(line.count, {*_SEPARATORS, self.separator})) > MAX_COLUMNS
        ):
            limit = f"{MAX_COLUMNS:,} cells"
        else:
            return line
        raise ValueError(f"A line of {self.path} has more than {limit}, which is the limit.")

    def _lines(self) -> Iterator[str]:
        count, advice = 0, "Pass the file's own, such as --encoding cp1252 or --encoding utf-16."
        try:
            with (
                open_bytes(self.path, "rb") as file,
                io.TextIOWrapper(file, self.encoding, newline="") as text,
            ):
                for count, line in enumerate(iter(lambda: self._line_of(text), ""), 1):
                    if count == 1 and "\0" in line:
                        raise ValueError(f"{self.path} is not {self.encoding} text. {advice}")
                    yield line
        except UnicodeError as error:
            before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
            row = count + before.count(b"\n") + 1
            raise ValueError(
                f"Row {row} of {self.path} is not {self.encoding} text. {advice}"
            ) from error
        except LookupError as error:
            raise ValueError(f"--encoding {self.encoding} is unknown. {advice}") from error
        except DAMAGE as error:
            raise ValueError(f"Cannot read {self.path}: {error}") from error


def _quoted(cell: str, separator: str) -> str:
    if any(special in cell for special in (separator, '"', "\r", "\n")):
        return '"' + cell.replace('"', '""') + '"'
    return cell or '""' * (separator == " ")
