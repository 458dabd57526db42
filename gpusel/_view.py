"""Some rows and columns of one or more stored tables, described without copying any of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, Self, TypeVar

import numpy as np

from gpusel._types import Ints

Part = TypeVar("Part")


@dataclass(frozen=True, eq=False)
class View(Generic[Part]):
    """Tells where each column of a table is stored, and which stored rows are the table's.

    A table starts as a view of one whole part. Joining tables gives a view of several parts.
    """

    parts: tuple[Part, ...]
    part_rows: tuple[Ints | None, ...]  # Of each part: int32 row numbers, or None for all rows.
    part_of: Ints  # Of each column: the number of its part.
    column_in_part: Ints
    n_rows: int

    @classmethod
    def of(cls, part: Part, n_columns: int, n_rows: int) -> Self:
        """Return the view of all of one part."""
        columns = np.arange(n_columns, dtype=np.int32)
        return cls((part,), (None,), np.zeros_like(columns), columns, n_rows)

    @property
    def n_columns(self) -> int:
        return len(self.part_of)

    def select(self, columns: Ints) -> Self:
        """Return the view of these columns. It lets go of unused parts, except for the first."""
        part_of = self.part_of[columns]
        used = np.union1d(part_of, [0])
        return type(self)(
            parts=tuple(self.parts[number] for number in used),
            part_rows=tuple(self.part_rows[number] for number in used),
            part_of=used.searchsorted(part_of).astype(np.int32),
            column_in_part=self.column_in_part[columns],
            n_rows=self.n_rows,
        )

    def take(self, rows: Ints) -> Self:
        """Return the view of these rows, in this order."""
        rows = rows.astype(np.int32, copy=False)
        part_rows = tuple(rows if stored is None else stored[rows] for stored in self.part_rows)
        return type(self)(self.parts, part_rows, self.part_of, self.column_in_part, len(rows))

    def join(self, other: Self) -> Self:
        """Return the view with the columns of `other` after these. Rows are paired by position."""
        return type(self)(
            parts=self.parts + other.parts,
            part_rows=self.part_rows + other.part_rows,
            part_of=np.concatenate([self.part_of, other.part_of + len(self.parts)]),
            column_in_part=np.concatenate([self.column_in_part, other.column_in_part]),
            n_rows=self.n_rows,
        )

    def by_part(self, columns: Ints) -> Iterator[tuple[int, Ints]]:
        """Yield the number of each part that holds some of `columns`, and their places in those."""
        if len(self.parts) == 1:
            yield 0, np.arange(len(columns))
            return
        part_of = self.part_of[columns]
        for number in np.unique(part_of).tolist():
            yield number, np.flatnonzero(part_of == number)

    def runs(self, columns: Ints) -> Iterator[tuple[int, slice]]:
        """Like `by_part`, but yield stretches of neighbours in `columns`, from left to right."""
        part_of = self.part_of[columns]
        starts = np.flatnonzero(np.diff(part_of, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(columns)]):
            yield int(part_of[start]), slice(start, stop)
