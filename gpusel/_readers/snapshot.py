"""Byte codes that outlive a fit, and the source that a `Table` is to one."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gpusel._backend.base import MISSING_CODE, Backend, Cuts
from gpusel._backend.containers import array_module, device_of, own_device, to_host
from gpusel._readers.base import Block, Reader, SourceChangedError
from gpusel._readers.columns import LEVEL_BINS, Kind, many_levels
from gpusel._readers.lazy import LazyReader
from gpusel._table.binning import Encoding, binned_blocks
from gpusel._types import Array, Ints

# Those of gpusel's own learners. Each number divides the first, so its cuts are among the first's.
_HELD_BINS = (128, 32, 16)


@dataclass(frozen=True, eq=False)
class Held:
    """One source, binned once. It holds all that gpusel's own learners need."""

    source: Reader
    codes: Array  # columns x rows
    coarser: dict[int | None, Ints]  # by the bins wanted: columns x each code's code
    kinds: Ints
    levels: dict[int, Array]  # of the columns with many
    checksums: Ints | None  # a file tells by itself whether it has changed

    @classmethod
    def of(cls, source: Reader, backend: Backend) -> Self:
        n_columns, encodings = source.n_columns, list(map(Encoding, _HELD_BINS))
        codes = backend.xp.zeros((n_columns, source.n_rows), np.uint8)
        coarser = np.zeros((len(encodings), n_columns, _HELD_BINS[0]), np.uint8)
        kinds, levels = np.zeros(n_columns, np.int32), {}
        sums = None if isinstance(source, LazyReader) else np.zeros(n_columns, np.uint64)
        blocks = binned_blocks(source, None, encodings, backend, codes, np.arange(n_columns))
        for block, first_row, cuts in blocks if source.n_rows else ():
            if sums is not None:
                sums[block.span] += block.checksums(first_row)
            if first_row == 0:
                kinds[block.span], coarser[:, block.span] = block.kinds, _look_ups(cuts)
            for at in np.flatnonzero(kinds[block.span] != Kind.NUMBER).tolist():
                if (found := many_levels(backend.asarray(block.values[:, at]))) is not None:
                    levels[block.span.start + at] = found
        return cls(source, codes, dict(zip(_HELD_BINS, coarser, strict=True)), kinds, levels, sums)

    @property
    def nbytes(self) -> int:
        arrays = self.codes, self.kinds, *self.coarser.values(), *self.levels.values()
        return sum(int(each.nbytes) for each in arrays)

    def unchanged(self, columns: Ints) -> Reader:
        """Those columns of the source, once they are known to be as they were."""
        some, shape = self.source.only(columns), (self.source.n_rows, len(self.source.names))
        if self.checksums is None:
            return some
        same = self.source.data.shape == shape and some.checksums() == self.checksums[columns]
        if not np.all(same):
            raise SourceChangedError(f"column {some.names[some.positions[np.argmin(same)]]!r}")
        return some


def _look_ups(cuts: list[Cuts]) -> Ints:
    """A fine bin lies in the coarse one that holds its lower edge."""
    edges, counts = (np.array(list(map(to_host, each))) for each in zip(*cuts, strict=True))
    found = np.empty((*counts.shape, _HELD_BINS[0]), np.uint8)
    for (which, column), count in np.ndenumerate(counts):
        fine, out = edges[0, column, : counts[0, column]], found[which, column]
        out[0], out[1:] = 0, count
        out[1 : len(fine) + 1] = edges[which, column, :count].searchsorted(fine, "right")
    return found


@dataclass(frozen=True, eq=False)
class HeldRows:
    """Some rows of held codes."""

    held: Held
    rows: Ints | None = None  # all

    def among(self, rows: slice | Ints) -> Any:
        """As the held codes number them."""
        return rows if self.rows is None else self.rows[rows]


class Place(NamedTuple):
    part: HeldRows
    column: int


class HeldSource(Reader):
    """Gives codes by a look-up. Real values come from each column's own source, if unchanged."""

    def __init__(
        self, names: list[Hashable], places: list[Place], first: HeldRows, is_frame: bool
    ) -> None:
        """`first` gives the rows and the device, also where there is no column."""
        self.places, self.first, self.data = places, first, first.held.codes
        self.device, self.is_frame, self._by_column = device_of(self.data), is_frame, True
        self.file = first.held.source.file
        super().__init__(self.data.shape[1] if first.rows is None else len(first.rows), names)

    def take(self, rows: Ints) -> "HeldSource":
        parts = {self.first, *(place.part for place in self.places)}
        taken = {part: HeldRows(part.held, part.among(rows).astype(np.int32)) for part in parts}
        places = [Place(taken[part], column) for part, column in self.places]
        return HeldSource(self.names, places, taken[self.first], self.is_frame)

    def some_values(self, position: int, rows: Ints) -> "pd.Series[Any]":
        part, column = self.places[position]
        some = part.held.unchanged(np.array([column]))
        return some.some_values(int(some.positions[0]), part.among(rows))

    def row_labels(self) -> Any:
        labels, rows = self.first.held.source.row_labels(), self.first.rows
        return labels if labels is None or rows is None else to_host(labels)[rows]

    def serves(self, encoding: Encoding) -> bool:
        is_usual = np.isnan(encoding.missing) and encoding.level_bins == LEVEL_BINS
        return bool(is_usual and encoding.bins in _HELD_BINS)

    def write_codes(
        self, codes: Array, slots: Ints, rows: Ints | None, encoding: Encoding, backend: Backend
    ) -> tuple[Ints, Ints]:
        """Gives the columns' kinds, and their numbers of bins."""
        kinds, n_bins = np.zeros((2, len(slots)), np.int32)
        for span, part, columns in self._runs():
            held, at = part.held, part.rows if rows is None else part.among(rows)
            new = np.full((len(columns), MISSING_CODE + 1), MISSING_CODE, np.uint8)
            new[:, : _HELD_BINS[0]] = held.coarser[encoding.bins][columns]
            kinds[span], n_bins[span] = held.kinds[columns], new[:, _HELD_BINS[0] - 1] + 1
            at = None if at is None else backend.asarray(at.astype(np.int32, copy=False))
            backend.recode(codes, slots[span], backend.asarray(held.codes), columns, at, new)
        return kinds, n_bins

    def many_levels(self, position: int) -> Array | None:
        part, column = self.places[position]
        return self._own_rows(part, part.held.levels.get(column))

    def column(self, position: int) -> Array:
        """Only their order is used, so the codes will do where the values are gone."""
        part, column = self.places[position]
        with suppress(SourceChangedError):
            some = part.held.unchanged(np.array([column]))
            return self._own_rows(part, some.column(int(some.positions[0])))
        return self._own_rows(part, part.held.codes[column])

    def series(self, position: int) -> Any:
        part, column = self.places[position]
        some = part.held.unchanged(np.array([column]))
        return some.series(int(some.positions[0])).iloc[part.among(slice(None))]

    def blocks(self, rows: slice | Ints = slice(None)) -> Iterator[Block]:
        for span, part, columns in self._runs():
            for block in part.held.unchanged(columns).blocks(part.among(rows)):
                yield replace(block, positions=block.positions + span.start)

    def checksums(self) -> Ints:
        """Of all rows, they are those of the source itself, so a checkpoint serves both."""
        sums = np.zeros(self.n_columns, np.uint64)
        for span, part, columns in self._runs():
            held, whole = part.held, part.held.checksums
            sums[span] = held.unchanged(columns).checksums() if whole is None else whole[columns]
            if part.rows is not None:
                sums[span] += Block(columns, part.rows.astype(np.int64)[:, None], []).checksums(0)
        return sums

    def _runs(self) -> Iterator[tuple[slice, HeldRows, Ints]]:
        """Neighbouring columns of one part."""
        end = 0
        for part, places in groupby((self.places[at] for at in self.positions), lambda at: at.part):
            columns = np.array([place.column for place in places])
            yield slice(end, end := end + len(columns)), part, columns

    @staticmethod
    def _own_rows(part: HeldRows, values: Array | None) -> Array | None:
        if values is None or part.rows is None:
            return values
        with own_device(values):
            return values[array_module(values).asarray(part.rows)]
