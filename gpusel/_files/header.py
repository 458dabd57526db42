"""Finds the header among the first rows of text, below any titles.

The main clue is the *known name*: a column that the user typed with a flag, such as the target.
"""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from itertools import islice
from pathlib import Path

from gpusel._files.blocks import Row
from gpusel._files.names import contains_name, find_column
from gpusel._warnings import warn

# The cells of each row, by the row's number.
NumberedRows = dict[int, list[str]]

# Room for 50 rows of titles and the header. It is a judgement: a deeper search would find more
# headers, but would also meet more rows of data that could be mistaken for one.
HEADER_SEARCH_ROWS = 51
_MAX_NAMED_REPEATS = 10  # in a message

_NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_NO_HEADER_ADVICE = "If the file has no header, pass --no-header: the columns are then 1, 2, ..."


class Header:
    """Where a table starts, and what its columns are called.

    Attributes
    ----------
    first_row
        The number of the header's row or, without a header, of the first row of data.
    cells
        The header's cells as they are written, or None without a header.
    names
        The columns' names. Without a header they are "1", "2" and so on. A name that comes again
        gets a number, as in "wind (2)".
    unnamed
        Those of `names` that were made up for empty cells of the header.
    """

    def __init__(
        self, path: Path, rows: Iterable[Row], known_name: str, flag: str, has_header: bool
    ) -> None:
        """Search the first of the `rows`. The user typed `known_name` with `flag`."""
        self._path = path
        self._known_name = known_name
        self._flag = flag

        filled_rows = ((number, cells) for number, cells, _ in rows if "".join(cells).strip())
        top_rows = dict(islice(filled_rows, HEADER_SEARCH_ROWS))
        if not top_rows:
            raise ValueError(f"{path} is empty: it has no header and no rows.")

        self.cells: list[str] | None
        if has_header:
            self.first_row = _header_row(top_rows, known_name)
            self.cells = top_rows[self.first_row]
            labels = [cell.replace("\u00a0", " ").strip() for cell in self.cells]
        else:
            self.first_row = _first_row_of_data(top_rows)
            self.cells = None
            n_cells = max(map(len, top_rows.values()))
            labels = [str(number) for number in range(1, n_cells + 1)]
        self._labels = _column_names(labels)
        self.unnamed = set(self._labels) - set(labels)
        self.names = _told_apart(self._labels)

        self._check_is_split()
        if has_header:
            self._check_names()
            self._check_is_not_data(top_rows)
        elif self.first_row > min(top_rows):
            warn(
                f"The rows of {path} before row {self.first_row} are taken as titles, and left out."
            )

    def check_unambiguous(self, names: Collection[Hashable]) -> None:
        """Refuse to read two of these columns if the header gives them the same name."""
        wanted = set(names)
        pairs = zip(self.names, self._labels, strict=True)
        first_of_label: dict[str, str] = {}
        spare = [
            name
            for name, label in pairs
            if name in wanted and first_of_label.setdefault(label, name) != name
        ]
        if not spare:
            return
        spare = spare[:_MAX_NAMED_REPEATS]
        repeated = list(dict.fromkeys(self._labels[self.names.index(name)] for name in spare))
        message = (
            f"{self._path} has duplicate column names: {repeated}. Rename them, or leave the "
            f"later ones out with --drop {' '.join(map(shlex.quote, spare))}"
        )
        has_numbers = any(map(is_number, self._labels))
        raise ValueError(f"{message} . {self._numeric_names_note}" if has_numbers else message)

    def warn_of_repeats(self, names: Collection[Hashable]) -> None:
        """Warn if the header gives the name of one of these columns to a later one too."""
        counts = Counter(self._labels)
        for name in names:
            if counts[str(name)] > 1:
                warn(f"{self._path} has several columns named {name!r}. The first is taken.")

    @property
    def _numeric_names_note(self) -> str:
        return (
            f"Row {self.first_row} of {self._path} is taken as the names, but holds numbers. "
            f"{_NO_HEADER_ADVICE}"
        )

    def _check_is_split(self) -> None:
        """Refuse a single column that is not the known one, since the separator must be wrong."""
        if len(self.names) == 1 and not contains_name(self.names, self._known_name):
            raise ValueError(
                f"{self._flag}: there is no column {self._known_name!r} in {self._path}, which "
                "reads as one column. If it has more, pass --separator, such as --separator space."
            )

    def _check_names(self) -> None:
        """Point to --no-header where names look like values."""
        if any(map(is_number, self.names)):
            try:
                find_column(self._known_name, self.names, self._flag)
            except ValueError as error:
                raise ValueError(f"{error} {self._numeric_names_note}") from error

        if is_number(self._known_name) and not _counts_the_columns(self.names):
            warn(self._numeric_names_note)

    def _check_is_not_data(self, top_rows: NumberedRows) -> None:
        """Refuse, or warn of, a header that seems to be a row of data.

        In a file without a header, the known name may be one of a column's values.
        """
        name = self._known_name
        header = top_rows[self.first_row]
        position = _position_of(name, header)
        other_rows = {
            number: cells
            for number, cells in top_rows.items()
            if cells != header and len(cells) == len(header)
        }
        if position is None or is_number(name) or not other_rows:
            return

        numbers = [
            float(cell.replace(",", ".")) for cell in header if _PLAIN_NUMBER.fullmatch(cell)
        ]
        holds_values = bool(numbers) and not _could_be_names(numbers)
        name_recurs = any(contains_name([cells[position]], name) for cells in other_rows.values())
        rows_above = [cells for number, cells in other_rows.items() if number < self.first_row]
        has_full_row_above = any(_n_filled(cells) >= _n_filled(header) for cells in rows_above)
        has_numbers_above = any(_share_a_numeric_column(header, cells) for cells in rows_above)
        follows_data = has_full_row_above and (name_recurs or has_numbers_above)

        if follows_data or (name_recurs and holds_values):
            raise ValueError(
                f"{self._flag}: {name!r} is a value in column {position + 1} of {self._path}, "
                f"first in row {self.first_row}, and no name. {_NO_HEADER_ADVICE}"
            )
        if name_recurs and numbers:
            warn(self._numeric_names_note)


def first_full_row(rows: NumberedRows) -> int:
    """Return the number of the first row that is about as full as any. Those before are titles.

    It may be one cell short, as a header is in a table that was saved with its index. A row
    with a single value counts only if no row has more.
    """
    max_filled = max(map(_n_filled, rows.values()))
    min_filled = max(max_filled - 1, min(max_filled, 2))
    return next(number for number, cells in rows.items() if _n_filled(cells) >= min_filled)


def _header_row(top_rows: NumberedRows, known_name: str) -> int:
    """Return the number of the first full row among those that hold the name, if any does."""
    if is_number(known_name):  # it may as well be a value, so it is no clue
        return first_full_row(top_rows)
    rows_with_name = {
        number: cells for number, cells in top_rows.items() if contains_name(cells, known_name)
    }
    return first_full_row(rows_with_name or top_rows)


def _first_row_of_data(top_rows: NumberedRows) -> int:
    """Return the number of the first row that is no title, in a file without a header.

    Data may have empty cells, so a title is only a row that lacks several cells or has one value.
    """
    width = max(map(len, top_rows.values()))
    for number, cells in top_rows.items():
        if len(cells) >= width - 1 and _n_filled(cells) >= min(width - 1, 2):
            return number
    return min(top_rows)


def _column_names(labels: list[str]) -> list[str]:
    """Return the labels up to the last that is not empty, with a name made up for each gap."""
    width = max(number for number, label in enumerate(labels, 1) if label)
    return [label or f"column {number}" for number, label in enumerate(labels[:width], 1)]


def _told_apart(labels: list[str]) -> list[str]:
    """Return the labels, with a number after each that has come before."""
    taken = set(labels)
    counts: Counter[str] = Counter()
    names = []
    for label in labels:
        counts[label] += 1
        while counts[label] > 1 and f"{label} ({counts[label]})" in taken:
            counts[label] += 1
        names.append(label if counts[label] == 1 else f"{label} ({counts[label]})")
    return names


def _position_of(name: str, cells: list[str]) -> int | None:
    for position, cell in enumerate(cells):
        if contains_name([cell], name):
            return position
    return None


def _counts_the_columns(names: list[str]) -> bool:
    """Return whether the names are 0, 1, 2 and so on, or 1, 2, 3 and so on."""
    return any(
        names == [str(start + position) for position in range(len(names))] for start in (0, 1)
    )


def _could_be_names(numbers: list[float]) -> bool:
    """Return whether there are several numbers that only rise or only fall, as years would."""
    return len(numbers) > 1 and sorted(set(numbers)) in (numbers, numbers[::-1])


def _share_a_numeric_column(row: list[str], other_row: list[str]) -> bool:
    """Return whether both rows have a number at the same position."""
    return any(
        is_number(cell) and is_number(other_cell)
        for cell, other_cell in zip(row, other_row, strict=True)
    )


def is_number(text: str) -> bool:
    """Return whether a cell looks like a number, with either decimal mark."""
    return _NUMBER.fullmatch(text) is not None


def _n_filled(cells: list[str]) -> int:
    """Count the cells that hold more than spaces."""
    return sum(1 for cell in cells if cell.strip())
