"""A columns x rows matrix that is read through a view, and so is never copied whole."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gpusel._backend.base import N_CODES, Backend
from gpusel._types import Array, Floats, Ints
from gpusel._view import View


class _Piece(NamedTuple):
    """Those of some columns that are stored in one array."""

    places: Ints  # Among the columns that were asked for.
    array: Array
    columns: Ints  # In the array.
    rows: Array | None  # In the array, on its device. None is all.
    recoding: Ints | None


@dataclass(frozen=True, eq=False)
class Cells:
    """Byte codes or real values, as a view of columns x rows arrays on the backend's device.

    Codes may also be read through a `recoding`: a host array of columns x N_CODES, which gives
    for each stored code the coarser bin that holds it.

    All methods number the columns and rows as the view does. `columns` are on the host, and `rows`
    are int32 on the device, with None for all rows in order.
    """

    backend: Backend
    view: View[Array]
    recoding: Ints | None = None

    @classmethod
    def of(cls, backend: Backend, array: Array) -> Self:
        """Return the cells of a whole columns x rows array."""
        return cls(backend, View.of(array, *array.shape))

    @property
    def shape(self) -> tuple[int, int]:
        return self.view.n_columns, self.view.n_rows

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.view.parts[0].dtype

    def select(self, columns: Ints) -> Self:
        """Return a view of these columns."""
        recoding = None if self.recoding is None else self.recoding[columns]
        return replace(self, view=self.view.select(columns), recoding=recoding)

    def take(self, rows: Ints) -> Self:
        """Return a view of these rows, which are given on the host."""
        return replace(self, view=self.view.take(rows))

    def join(self, other: Self) -> Self:
        """Return a view with the columns of `other` after these."""
        recoding = None
        if self.recoding is not None or other.recoding is not None:
            recoding = np.vstack([self._full_recoding(), other._full_recoding()])
        return replace(self, view=self.view.join(other.view), recoding=recoding)

    def recoded(self, recoding: Ints) -> Self:
        """Return a view whose codes are these, passed through a further `recoding`."""
        if self.recoding is not None:
            recoding = np.take_along_axis(recoding, self.recoding, axis=1)
        return replace(self, recoding=recoding)

    def as_stored(self) -> Self:
        """Return a view of the stored codes, without any recoding."""
        return replace(self, recoding=None)

    def on(self, backend: Backend) -> Self:
        """Return these cells on another backend. Arrays that are on its device are not copied."""
        parts = tuple(backend.asarray(array) for array in self.view.parts)
        return replace(self, backend=backend, view=replace(self.view, parts=parts))

    def compact(self) -> Self:
        """Return the cells as one array that holds nothing else, which is a copy of any view."""
        view = self.view
        is_whole = (
            len(view.parts) == 1
            and view.part_rows[0] is None
            and self.recoding is None
            and np.array_equal(view.column_in_part, np.arange(len(view.parts[0])))
        )
        return self if is_whole else self.of(self.backend, self.gather(np.arange(view.n_columns)))

    def array(self) -> Array:
        """Return all cells as one columns x rows array, which is a copy only for a view."""
        return self.compact().view.parts[0]

    def gather(self, columns: Ints, rows: Array | None = None) -> Array:
        """Return a copy of these cells, columns x rows. Here `rows` may be on either device."""
        if rows is not None:
            rows = self.backend.asarray(rows.astype(np.int32, copy=False))
        n_rows = self.view.n_rows if rows is None else len(rows)
        copied = self.backend.xp.empty((len(columns), n_rows), self.dtype)
        self.write(copied, np.arange(len(columns)), columns, rows)
        return copied

    def joint(self, sets: Ints, recodings: Ints, rows: Array | None = None) -> Self:
        """Return one column for each set of two or more: the sum of its members' recoded codes.

        `sets` is sets x members, and `recodings` is sets x members x N_CODES. No sum may pass a
        byte. `rows` may be on either device.
        """
        n_sets, n_members = sets.shape
        members = self.select(sets.T.ravel())
        members = members.recoded(recodings.swapaxes(0, 1).reshape(-1, N_CODES))
        parts = members.gather(np.arange(sets.size), rows).reshape(n_members, n_sets, -1)
        codes = parts[0] + parts[1]
        for member in range(2, n_members):
            codes += parts[member]
        return self.of(self.backend, codes)

    def write(
        self,
        matrix: Array,
        slots: Ints,
        columns: Ints,
        rows: Array | None,
        keys: Ints | None = None,
    ) -> None:
        """Copy these cells to ``matrix[slots]``.

        With `keys`, all rows of each column are first permuted by its own row of keys.
        """
        for piece in self._pieces(columns):
            own_slots = slots[piece.places]
            own_keys = None if keys is None else keys[piece.places]
            self.backend.gather_columns(
                matrix, own_slots, piece.array, piece.columns, rows, own_keys, piece.rows
            )
            if piece.recoding is not None:
                self.backend.recode(matrix, own_slots, piece.recoding)

    def bin_sums(self, columns: Ints, maps: Array | None, values: Array, n_slots: int) -> Floats:
        """Return histograms: the sums of k x rows float32 `values` by the codes of each column.

        `maps` is maps x rows, and gives the row whose code counts for each value. The result is
        on the host, as maps x columns x k x `n_slots`, with the missing codes in the last slot.
        """
        sums = np.empty((1 if maps is None else len(maps), len(columns), len(values), n_slots))
        for piece in self._pieces(columns):
            stored_maps = maps
            if piece.rows is not None:
                stored_maps = piece.rows[None] if maps is None else piece.rows[maps]
            sums[:, piece.places] = self.backend.bin_sums(
                piece.array, piece.columns, stored_maps, values, n_slots, piece.recoding
            )
        return sums

    def look_up(self, columns: Ints, rows: Array, by_slot: Floats) -> Array:
        """Return columns x rows float32: each code as its entry in its column's row of `by_slot`.

        The last entry of a row stands for a missing value.
        """
        values = self.backend.xp.empty((len(columns), len(rows)), np.float32)
        for piece in self._pieces(columns):
            self.backend.look_up(
                values,
                piece.places,
                piece.array,
                piece.columns,
                rows if piece.rows is None else piece.rows[rows],
                by_slot[piece.places],
                piece.recoding,
            )
        return values

    def pack_splits(self, columns: Ints, sides: Ints, rows: Array, borders: Array) -> Array:
        """Return splits x words of bits: the side of each row, by its code in the split's column.

        `sides` has a row of N_CODES zeros and ones for each split. Word w holds the `rows` from
        ``borders[w]`` up to the next border, as `Backend.pack_splits` describes.
        """
        bits = self.backend.xp.empty((len(columns), len(borders) - 1), np.uint64)
        for piece in self._pieces(columns):
            own_sides = sides[piece.places]
            if piece.recoding is not None:
                own_sides = np.take_along_axis(own_sides, piece.recoding, axis=1)
            own_rows = rows if piece.rows is None else piece.rows[rows]
            order = np.argsort(piece.columns, kind="stable")  # A column is then read only once.
            slots = piece.places[order]
            self.backend.pack_splits(
                bits, slots, piece.array, piece.columns[order], own_sides[order], own_rows, borders
            )
        return bits

    def _pieces(self, columns: Ints) -> Iterator[_Piece]:
        for number, places in self.view.by_part(columns):
            own = columns[places]
            yield _Piece(
                places=places,
                array=self.view.parts[number],
                columns=self.view.column_in_part[own],
                rows=self._rows_on_device[number],
                recoding=None if self.recoding is None else self.recoding[own],
            )

    @cached_property
    def _rows_on_device(self) -> list[Array | None]:
        return [
            None if rows is None else self.backend.asarray(rows) for rows in self.view.part_rows
        ]

    def _full_recoding(self) -> Ints:
        if self.recoding is not None:
            return self.recoding
        return np.tile(np.arange(N_CODES, dtype=np.uint8), (self.view.n_columns, 1))
