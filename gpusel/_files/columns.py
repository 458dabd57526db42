"""Gives each column of a grid its type, or says why that is in doubt."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpusel._backend.host import in_threads
from gpusel._files.grid import Grid, RowError
from gpusel._files.numbers import (
    ALWAYS_MISSING,
    HOLDS,
    MISFIT,
    NO_NUMBER,
    OTHER_MARK,
    Cell,
    is_among,
    read_numbers,
    trimmed,
)
from gpusel._files.times import NEARLY_ALL, read_times
from gpusel._types import Ints, Mask
from gpusel._warnings import warn
from gpusel._words import in_words

_TEXT = pd.StringDtype("pyarrow")
_BOOLEANS = ({"false": False, "true": True}, {"no": False, "yes": True})
_MAX_VERSIONS = 30


@dataclass(frozen=True)
class Conventions:
    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[Hashable, ...] = ()


class Columns:
    """`spelled` holds the text of those whose type would lose it: yes and no, durations, IDs."""

    def __init__(self, grid: Grid, names: list[str], conventions: Conventions) -> None:
        wanted, levels = set(names), set(conventions.categorical)
        positions = [at for at, name in enumerate(grid.names) if name in wanted]
        self._names, self._conventions = [grid.names[at] for at in positions], conventions
        self._as_text = np.array([name in levels for name in self._names])
        self._scan = Scan(grid, positions, self._as_text, conventions.missing)
        self._file_mark = conventions.decimal or self._mark_shown()
        self.spelled: dict[str, Any] = {}
        self._guessed: list[str] = []
        columns = {name: self._typed(at) for at, name in enumerate(self._names)}
        blank = {name for name in grid.unnamed & wanted if pd.isna(columns[name]).all()}
        columns = {name: column for name, column in columns.items() if name not in blank}
        self.frame = pd.DataFrame(columns, copy=False).set_axis(self._scan.index)
        if self._guessed:
            warn(
                f"In {in_words(list(map(repr, self._guessed)), 5)}, every comma has three digits "
                "after it, and is "
                "read as a decimal mark. If it marks thousands, pass --decimal ."
            )

    def _mark_shown(self) -> str | None:
        """The decimal mark that other columns show. 1.2 may be a version, and shows none."""
        scan, shown = self._scan, set()
        for mark, misfit in MISFIT.items():
            only = (scan.kinds & NO_NUMBER == NO_NUMBER - misfit) & ~self._as_text
            if any(
                mark == ","
                or scan.kinds[at] & Cell.MEASURED
                or len(np.unique(scan.values[at][:1000])) > _MAX_VERSIONS
                for at in np.flatnonzero(only)
            ):
                shown.add(mark)
        return shown.pop() if len(shown) == 1 else None

    def _typed(self, at: int) -> Any:
        kind = int(self._scan.kinds[at])
        marks = [mark for mark in self._conventions.decimal or ".," if not kind & MISFIT[mark]]
        if self._as_text[at] or not kind:
            return self._text(at)
        if not marks:
            return self._other_than_numbers(at)
        if needs_text(kind) and (whole := self._codes_or_long_integers(at)) is not None:
            return whole
        return self._numbers(at, marks[0] if len(marks) == 1 else self._mark_in_doubt(at))

    def _mark_in_doubt(self, at: int) -> str:
        """Both marks fit every cell."""
        flags, held = self._scan.flags[at], int(self._scan.kinds[at]) & (Cell.POINT | Cell.COMMA)
        if self._file_mark or not held:
            return self._file_mark or "."
        marked = flags & held == held
        if (marked | (flags == 0) | (self._scan.values[at] == 0)).all():  # the order is the same
            self._guessed += [self._names[at]] * (held == Cell.COMMA)
            return "," if held == Cell.COMMA else "."
        place = int(np.argmax(flags & held > 0))
        row, value = self._scan.index[place], self._scan.values[at][place]
        raise RowError(
            row,
            f"Column {self._names[at]!r}, row {row}: {self._scan.text(at)[place].as_py()!r} could "
            f"be {1000 * value:.15g} or {value:.15g}. Pass --decimal . or --decimal , for it.",
        )

    def _numbers(self, at: int, mark: str) -> Any:
        values, flags = self._scan.values[at], self._scan.flags[at]
        kind, grouping = int(self._scan.kinds[at]), HOLDS[OTHER_MARK[mark]]
        if kind & grouping:
            in_thousands = flags & (grouping | NO_NUMBER) == grouping
            values[in_thousands] = np.round(1000 * values[in_thousands], 6)
        if kind & (HOLDS[mark] | Cell.FRACTION) or np.nanmax(np.abs(values)) > 2**53:
            return values
        whole = values.view(np.int64)  # in place, so that the table is held once
        whole[:] = np.where(flags == 0, 0, values)
        return whole if flags.all() else pd.arrays.IntegerArray(whole, flags == 0)

    def _codes_or_long_integers(self, at: int) -> Any:
        values = self._present(at)
        lengths = values.str.len()
        if not values.str.fullmatch(r"-?\d+").all():
            return None
        if lengths.nunique() == 1 and values.str.startswith("0").any():
            return self._text(at)  # codes such as 01234 keep their zeros
        whole = [int(value) for value in values]
        fits = max(map(abs, whole)) < 2**63
        if not fits:
            self.spelled[self._names[at]] = self._text(at)
        return self._in_all_rows(pd.Series(whole, values.index, "Int64" if fits else object))

    def _other_than_numbers(self, at: int) -> Any:
        scan, name = self._scan, self._names[at]
        self._refuse_nearly_all_numbers(at)
        cells = scan.text(at).filter(scan.flags[at] > 0)
        words = set(pc.utf8_lower(cells.unique()[:99]).to_pylist())
        for spelling in _BOOLEANS:
            if words <= spelling.keys():
                self.spelled |= {name: self._text(at)} if "yes" in spelling else {}
                found = self._present(at).str.lower().map(spelling).astype("boolean")
                return self._in_all_rows(found)
        has_digits = any(map(str.isdigit, "".join(words)))
        times = has_digits and read_times(self._present(at), name, self._conventions.date_order)
        if not isinstance(times, pd.Series):
            return self._text(at)
        self.spelled |= {name: self._text(at)} if times.dtype.kind in "if" else {}
        return self._in_all_rows(times)

    def _refuse_nearly_all_numbers(self, at: int) -> None:
        flags = self._scan.flags[at]
        misfits = [flags & MISFIT[mark] > 0 for mark in self._conventions.decimal or ".,"]
        n_present = np.count_nonzero(flags)
        if n_present - np.all(misfits, axis=0).sum() >= NEARLY_ALL * n_present:
            place = int(min(misfits, key=np.sum).argmax())
            row, value = self._scan.index[place], self._scan.text(at)[place].as_py()
            raise RowError(
                row,
                f"Column {self._names[at]!r} is nearly all numbers, but row {row} holds {value!r}. "
                "Correct it, or pass --missing for that value, or --categorical or --drop for "
                "the column.",
            )

    def _text(self, at: int) -> Any:
        cells = self._scan.text(at)
        blank = is_among(pc.utf8_lower(cells), ALWAYS_MISSING)
        blank = blank | is_among(cells, self._conventions.missing)
        return _TEXT.__from_arrow__(pc.if_else(blank, None, cells))

    def _present(self, at: int) -> "pd.Series[Any]":
        return pd.Series(self._text(at), self._scan.index)[self._scan.flags[at] > 0]

    def _in_all_rows(self, values: "pd.Series[Any]") -> "pd.Series[Any]":
        return values.reindex(self._scan.index).reset_index(drop=True)


class Scan:
    """For each column: an array of `values`, one of `flags`, and their union in `kinds`."""

    def __init__(
        self, grid: Grid, positions: Sequence[int], as_text: Mask, missing: tuple[str, ...]
    ) -> None:
        self._grid, self._positions, width = grid, np.array(positions), len(positions)
        values, flags = ([bytearray() for _ in positions] for _ in range(2))  # these grow in place
        early, parts, self.kinds = None, [], np.zeros(width, np.uint8)
        rows: list[Any] = [np.empty(0, np.int64)]
        batches = grid.batches(positions)
        for numbers, cells, *read in in_threads(
            lambda each: (*each, *read_numbers(each[1], missing)), batches
        ):
            found, bits = (each.reshape(width, -1) for each in read)
            for column, more in zip(values + flags, [*found, *bits], strict=True):
                column += more.data
            self.kinds |= np.bitwise_or.reduce(bits, axis=1)
            early = np.flatnonzero(as_text | needs_text(self.kinds)) if early is None else early
            parts.append(
                cells.take((len(numbers) * early[:, None] + np.arange(len(numbers))).ravel())
            )
            rows.append(numbers)
        self.index, early = (
            pd.Index(np.concatenate(rows)),
            np.arange(width) if early is None else early,
        )
        self.values = [np.frombuffer(column, np.float64) for column in values]
        self.flags = [np.frombuffer(column, np.uint8) for column in flags]
        self._texts = _by_column(parts, early)
        self._late = np.setdiff1d(np.flatnonzero(needs_text(self.kinds)), early)

    def text(self, column: int) -> Any:
        """A column that first looked like numbers takes a second pass, with all others like it."""
        if column not in self._texts:
            late = np.union1d(self._late, [column])
            batches = self._grid.batches(self._positions[late].tolist())
            self._texts |= _by_column([cells for _, cells in batches], late)
        return self._texts[column]


def needs_text(kinds: Any) -> Mask:
    return (kinds == 0) | (kinds & NO_NUMBER == NO_NUMBER) | (kinds & Cell.CODE > 0)


def _by_column(parts: list[Any], columns: Ints) -> dict[int, Any]:
    if not len(columns):
        return {}
    cells = trimmed(pa.chunked_array(parts, pa.large_string()).combine_chunks())
    sizes = np.array([len(part) // len(columns) for part in parts], np.int64)
    firsts = np.arange(sizes.sum()) + ((sizes.cumsum() - sizes) * (len(columns) - 1)).repeat(sizes)
    steps = sizes.repeat(sizes)
    return {column: cells.take(firsts + at * steps) for at, column in enumerate(columns.tolist())}
