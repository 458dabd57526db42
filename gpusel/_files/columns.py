"""Gives each column of a grid its type, or says why that is in doubt."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gpusel._files.grid import Grid, RowError
from gpusel._files.numbers import (
    ALWAYS_MISSING,
    HAS_MARK,
    INVALID_WITH,
    MAX_EXACT_DIGITS,
    NOT_A_NUMBER,
    OTHER_MARK,
    Cell,
    is_among,
)
from gpusel._files.scan import Scan, needs_text
from gpusel._files.times import NEARLY_ALL, read_times
from gpusel._warnings import warn
from gpusel._words import in_words

_TEXT_DTYPE = pd.StringDtype("pyarrow")
_TRUE_FALSE = {"false": False, "true": True}
_YES_NO = {"no": False, "yes": True}

# Unsigned cells such as 1.2 may be versions, unless the first rows hold more distinct values than
# a column of versions would. Both numbers are judgements: a lower limit lets versions set the
# file's decimal mark, and a higher one asks for --decimal more often.
_MAX_DISTINCT_VERSIONS = 30
_VERSION_SAMPLE_ROWS = 1000

# The distinct cells that show whether a column may be booleans or times. It is a judgement, and
# more than there are spellings of true and false in any letter case, which is 48.
_MAX_SAMPLED_WORDS = 99

_MAX_EXACT_INTEGER = 2**53  # above it, a float64 skips whole numbers
_MAX_LISTED_COLUMNS = 5  # in a warning


@dataclass(frozen=True)
class Conventions:
    """What the user says about how values are written.

    Attributes
    ----------
    decimal
        The decimal mark, "." or ",". None leaves it to be inferred.
    date_order
        "dmy" or "mdy". None leaves it to be inferred.
    missing
        Further spellings of a missing value.
    categorical
        The columns that hold levels, even if those look like numbers.
    """

    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[Hashable, ...] = ()


class Columns:
    """Some columns of a grid, each as numbers, booleans, times or text.

    Attributes
    ----------
    frame
        The typed columns, indexed by the rows' numbers in the file.
    original_text
        By name, the text of the columns whose type loses it: yes and no, durations, and IDs too
        long for 64 bits.
    spellings
        By name, how each column of booleans writes False and True where they first occur.
    """

    def __init__(self, grid: Grid, names: list[str], conventions: Conventions) -> None:
        wanted = set(names)
        categorical = set(conventions.categorical)
        positions = [position for position, name in enumerate(grid.names) if name in wanted]
        self._names = [grid.names[position] for position in positions]
        self._conventions = conventions
        self._allowed_marks = [conventions.decimal] if conventions.decimal else [".", ","]
        self._is_categorical = np.array([name in categorical for name in self._names])

        self._scan = Scan(grid, positions, self._is_categorical, conventions.missing)
        self._file_decimal_mark = conventions.decimal or self._infer_file_decimal_mark()

        self.original_text: dict[str, Any] = {}
        self.spellings: dict[str, dict[bool, str]] = {}
        self._guessed_comma_names: list[str] = []
        columns = {name: self._typed(column) for column, name in enumerate(self._names)}
        for name in grid.header.unnamed & wanted:
            if pd.isna(columns[name]).all():  # with neither a name nor a value, it is a margin
                del columns[name]
        self.frame = pd.DataFrame(columns, copy=False).set_axis(self._scan.row_numbers)
        self._warn_of_guessed_commas()

    def _typed(self, column: int) -> Any:
        """Return a column's values, in the type that fits all of its cells."""
        column_flags = int(self._scan.column_flags[column])
        if self._is_categorical[column] or column_flags == 0:
            return self._text(column)

        marks = [mark for mark in self._allowed_marks if not column_flags & INVALID_WITH[mark]]
        if not marks:
            return self._booleans_times_or_text(column)

        if needs_text(column_flags):
            exact_values = self._codes_or_long_integers(column)
            if exact_values is not None:
                return exact_values

        mark = marks[0] if len(marks) == 1 else self._choose_decimal_mark(column)
        return self._numbers(column, mark)

    # The decimal mark

    def _infer_file_decimal_mark(self) -> str | None:
        """Return the decimal mark that some columns prove, if no column proves the other one."""
        proven_marks = []
        for mark, other_mark in OTHER_MARK.items():
            fits_only_mark = (self._scan.column_flags & NOT_A_NUMBER) == INVALID_WITH[other_mark]
            columns = np.flatnonzero(fits_only_mark & ~self._is_categorical).tolist()
            if any(mark == "," or not self._may_be_versions(column) for column in columns):
                proven_marks.append(mark)
        return proven_marks[0] if len(proven_marks) == 1 else None

    def _may_be_versions(self, column: int) -> bool:
        """Return whether cells such as 1.2 may be versions, which prove no decimal mark."""
        values = self._scan.values[column]
        sample = values[:_VERSION_SAMPLE_ROWS]
        if len(np.unique(sample)) > _MAX_DISTINCT_VERSIONS:
            return False
        return not (self._scan.column_flags[column] & Cell.MEASURED or (values < 0).any())

    def _choose_decimal_mark(self, column: int) -> str:
        """Return the decimal mark of a column whose every cell fits both, or refuse to guess."""
        if self._file_decimal_mark:
            return self._file_decimal_mark
        mark_bits = int(self._scan.column_flags[column]) & (Cell.HAS_POINT | Cell.HAS_COMMA)
        if not mark_bits:
            return "."

        # If every value but zero has the mark, both readings put the rows in the same order.
        flags = self._scan.flags[column]
        values = self._scan.values[column]
        has_mark = (flags & mark_bits) == mark_bits
        if (has_mark | (flags == 0) | (values == 0)).all():
            if mark_bits == Cell.HAS_COMMA:
                self._guessed_comma_names.append(self._names[column])
                return ","
            return "."

        index = int(np.argmax((flags & mark_bits) > 0))
        row = self._scan.row_numbers[index]
        cell = self._scan.text(column)[index].as_py()
        value = values[index]
        raise RowError(
            row,
            f"Column {self._names[column]!r}, row {row}: {cell!r} could "
            f"be {1000 * value:.15g} or {value:.15g}. Pass --decimal . or --decimal , for it.",
        )

    def _warn_of_guessed_commas(self) -> None:
        if self._guessed_comma_names:
            names = in_words(list(map(repr, self._guessed_comma_names)), _MAX_LISTED_COLUMNS)
            warn(
                f"In {names}, every comma has three digits after it, and is read as a decimal "
                "mark. If it marks thousands, pass --decimal ."
            )

    # Numbers

    def _numbers(self, column: int, decimal_mark: str) -> Any:
        """Return floats, or integers if no cell has a fraction. The scan's values are reused."""
        values = self._scan.values[column]
        flags = self._scan.flags[column]
        column_flags = int(self._scan.column_flags[column])

        # In a cell that fits both marks, the scan took the separator of thousands as a decimal one.
        has_separator = HAS_MARK[OTHER_MARK[decimal_mark]]
        if column_flags & has_separator:
            in_thousands = (flags & (has_separator | NOT_A_NUMBER)) == has_separator
            values[in_thousands] = np.round(1000 * values[in_thousands], 6)

        has_fractions = column_flags & (HAS_MARK[decimal_mark] | Cell.FRACTION)
        if has_fractions or np.nanmax(np.abs(values)) > _MAX_EXACT_INTEGER:
            return values
        integers = values.view(np.int64)  # in place, so that the table is held once
        integers[:] = np.where(flags == 0, 0, values)
        return integers if flags.all() else pd.arrays.IntegerArray(integers, flags == 0)

    def _codes_or_long_integers(self, column: int) -> Any:
        """Return whole numbers that floats would spoil, or None if they hold every cell."""
        cells = self._present_text(column)
        if not cells.str.fullmatch(r"-?\d+").all():
            return None
        if cells.str.len().nunique() == 1 and cells.str.startswith("0").any():
            return self._text(column)  # codes such as 01234 keep their zeros
        if cells.str.len().max() <= MAX_EXACT_DIGITS:
            return None

        integers = [int(cell) for cell in cells]
        fits_int64 = max(map(abs, integers)) < 2**63
        if not fits_int64:
            self._keep_original_text(column)
        return self._in_all_rows(
            pd.Series(integers, cells.index, "Int64" if fits_int64 else object)
        )

    # Other types

    def _booleans_times_or_text(self, column: int) -> Any:
        self._refuse_nearly_all_numbers(column)
        cells = self._scan.text(column).filter(self._scan.flags[column] > 0)
        words = set(pc.utf8_lower(cells.unique()[:_MAX_SAMPLED_WORDS]).to_pylist())

        if words <= _TRUE_FALSE.keys():
            return self._booleans(column, _TRUE_FALSE)
        if words <= _YES_NO.keys():
            self._keep_original_text(column)
            return self._booleans(column, _YES_NO)
        if not any(map(str.isdigit, "".join(words))):
            return self._text(column)

        name = self._names[column]
        times = read_times(self._present_text(column), name, self._conventions.date_order)
        if times is None:
            return self._text(column)
        if times.dtype.kind in "if":  # durations, which have become seconds
            self._keep_original_text(column)
        return self._in_all_rows(times)

    def _refuse_nearly_all_numbers(self, column: int) -> None:
        """Name the first odd cell among numbers, which would otherwise turn them all into text."""
        flags = self._scan.flags[column]
        invalid_by_mark = [(flags & INVALID_WITH[mark]) > 0 for mark in self._allowed_marks]
        n_present = np.count_nonzero(flags)
        n_numbers = n_present - np.all(invalid_by_mark, axis=0).sum()
        if n_numbers < NEARLY_ALL * n_present:
            return

        invalid_with_best_mark = min(invalid_by_mark, key=np.sum)
        index = int(invalid_with_best_mark.argmax())
        row = self._scan.row_numbers[index]
        cell = self._scan.text(column)[index].as_py()
        raise RowError(
            row,
            f"Column {self._names[column]!r} is nearly all numbers, but row {row} holds {cell!r}. "
            "Correct it, or pass --missing for that value, or --categorical or --drop for "
            "the column.",
        )

    def _booleans(self, column: int, meanings: dict[str, bool]) -> "pd.Series[Any]":
        cells = self._present_text(column)
        spellings = {meanings[cell.lower()]: cell for cell in cells.unique()[::-1]}
        self.spellings[self._names[column]] = spellings
        booleans = cells.str.lower().map(meanings).astype("boolean")
        return self._in_all_rows(booleans)

    def _text(self, column: int) -> Any:
        """Return a column as a pandas array of text, in which "NA" and the like are levels."""
        cells = self._scan.text(column)
        # Fewer spellings mean missing in text than among numbers, so only those need a look.
        spellings = cells.filter(self._scan.flags[column] == 0).unique()
        is_missing = is_among(pc.utf8_lower(spellings), ALWAYS_MISSING)
        is_missing = is_missing | is_among(spellings, self._conventions.missing)
        gaps = is_among(cells, spellings.filter(is_missing))
        return _TEXT_DTYPE.__from_arrow__(pc.if_else(gaps, None, cells))

    def _present_text(self, column: int) -> "pd.Series[Any]":
        """Return the cells that are not missing in any spelling, indexed by their rows' numbers."""
        return pd.Series(self._text(column), self._scan.row_numbers)[self._scan.flags[column] > 0]

    def _in_all_rows(self, values: "pd.Series[Any]") -> "pd.Series[Any]":
        """Put values made from `_present_text` back among all rows, with gaps between them."""
        return values.reindex(self._scan.row_numbers).reset_index(drop=True)

    def _keep_original_text(self, column: int) -> None:
        self.original_text[self._names[column]] = self._text(column)
