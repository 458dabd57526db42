"""Divides the CPU's histograms and look-ups into pieces, for the loops of `cpu_histogram_loops`."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from gpusel._backend import cpu_histogram_loops as loops
from gpusel._backend.base import N_CODES
from gpusel._backend.cpu_threads import WORK_PER_PIECE, Threaded, aligned_zeros, even_spans
from gpusel._backend.fixed_point import ceilings_of, units_of
from gpusel._types import Array, Floats, Ints

# How work is divided. None of these changes a result.
_MAX_LANES = 4  # They fill an AVX2 register, and the bins of four columns a 32 kB cache.
_TILE = 2**15  # Rows, whose terms stay cached while the columns take turns.
_COPIED_CELLS = 2**18  # The codes of scattered rows that are copied at a time.
_PIECES_PER_THREAD = 2  # A thread that is held up then leaves work for the others.
_MIN_PIECE_ROWS = 2**16  # Each span of rows needs sums of its own.


class _Runs(NamedTuple):
    """The codes of a run of neighbouring rows, in some columns of an array."""

    table: Ints
    sources: Ints
    first_row: int


class _Vectors(NamedTuple):
    """Up to _MAX_LANES vectors of values, which are added side by side."""

    bits: Ints  # Vectors x rows: the float32 values as int32.
    ceilings: Ints


class CpuHistograms(Threaded):
    """The CPU backend's histograms and look-ups. `Backend` describes each method."""

    def bin_sums(
        self,
        table: Array,
        sources: Ints,
        maps: Array | None,
        values: Array,
        n_slots: int,
        recoding: Ints | None = None,
    ) -> Floats:
        n_values, n_rows = values.shape
        if (table if maps is None else maps).shape[1] != n_rows:
            raise ValueError(f"a kernel got values for {n_rows} rows, and codes for others")
        bits = np.ascontiguousarray(values, np.float32).view(np.int32)
        ceilings, units = self._fixed_point(bits)
        sources = sources.astype(np.int32)
        recoding = np.empty((len(sources), 0), np.uint8) if recoding is None else recoding

        n_maps = 1 if maps is None else len(maps)
        groups = [slice(first, first + _MAX_LANES) for first in range(0, n_values, _MAX_LANES)]
        column_spans, row_spans = self._divided(len(sources), n_rows, n_maps, len(groups))
        sums = np.empty((n_maps, len(sources), n_values, n_slots))

        def add_up(group: slice, columns: slice, rows: slice) -> Ints:
            vectors = _Vectors(bits[group], ceilings[group])
            return _integer_sums(
                table, sources[columns], maps, rows, vectors, n_slots, recoding[columns]
            )

        def fill(block: tuple[slice, slice]) -> None:
            group, columns = block
            total, *others = self._map(partial(add_up, group, columns), row_spans)
            for other in others:
                total += other
            np.multiply(total, units[group, None], out=sums[:, columns, group])

        self._map(fill, list(product(groups, column_spans)))
        return sums

    def signed_roots(self, values: Array, largest: Floats) -> Array:
        codes = np.empty(values.shape, np.uint8)

        def write(rows: slice) -> None:
            for vector, size in enumerate(largest.astype(np.float32)):
                loops.signed_roots(values[vector, rows], size, codes[vector, rows])

        self._in_pieces(write, values.shape[1], values.size // 2)
        return codes

    def look_up(
        self,
        values: Array,
        slots: Ints,
        table: Array,
        sources: Ints,
        rows: Array,
        by_slot: Floats,
        recoding: Ints | None = None,
    ) -> None:
        slots = slots.astype(np.int32)
        sources = sources.astype(np.int32)
        by_slot = np.ascontiguousarray(by_slot, np.float32)
        recoding = np.empty((len(slots), 0), np.uint8) if recoding is None else recoding
        # The uses of one source follow each other, so that its codes come from memory only once.
        order = np.argsort(sources)

        def read(piece: tuple[slice, slice]) -> None:
            columns, span = piece
            by_code = np.empty(N_CODES, np.float32)
            loops.look_up(
                values,
                slots,
                table,
                sources,
                rows[span],
                by_slot,
                recoding,
                order[columns],
                span.start,
                by_code,
            )

        self._map(read, list(product(*self._divided(len(sources), len(rows)))))

    def _fixed_point(self, bits: Ints) -> tuple[Ints, Floats]:
        """Return the ceiling and the unit of each vector of values."""
        n_rows = bits.shape[1]
        work = bits.size // 8

        def find_largest(rows: slice) -> list[int]:
            return [loops.largest_exponent(vector) for vector in bits[:, rows]]

        def add_bounds(rows: slice) -> list[int]:
            return list(map(loops.bound_sum, bits[:, rows], largest))

        largest = np.array(self._in_pieces(find_largest, n_rows, work), np.int64).max(axis=0)
        bound_sums = np.array(self._in_pieces(add_bounds, n_rows, work), np.int64).sum(axis=0)
        ceilings = ceilings_of(largest, bound_sums)
        return ceilings, units_of(largest, ceilings)

    def _divided(
        self, n_columns: int, n_rows: int, n_maps: int = 1, n_groups: int = 1
    ) -> tuple[list[slice], list[slice]]:
        """Return the spans of columns and of rows whose pairs are a group's pieces of work.

        Rows are divided first, as each span of columns has to read or round all its rows again.
        """
        work = n_maps * (n_columns + loops.SIDE_BY_SIDE) * n_rows
        n_wanted = math.ceil(_PIECES_PER_THREAD * self.n_threads / max(n_groups, 1))
        n_pieces = max(1, min(n_wanted, work // WORK_PER_PIECE))
        n_row_spans = max(1, min(n_pieces, n_rows // _MIN_PIECE_ROWS))

        n_fours = math.ceil(n_columns / loops.SIDE_BY_SIDE)
        n_column_spans = max(1, min(math.ceil(n_pieces / n_row_spans), n_fours))
        column_spans = [
            slice(fours.start * loops.SIDE_BY_SIDE, fours.stop * loops.SIDE_BY_SIDE)
            for fours in even_spans(n_fours, n_column_spans)
        ]
        return column_spans, even_spans(n_rows, n_row_spans)


def _integer_sums(
    table: Ints,
    sources: Ints,
    maps: Ints | None,
    span: slice,
    vectors: _Vectors,
    n_slots: int,
    recoding: Ints,
) -> Ints:
    """Return the sums in units over one `span` of the rows, as maps x sources x vectors x slots."""
    n_vectors = len(vectors.bits)
    n_lanes = 2 ** math.ceil(math.log2(n_vectors))
    lanes = (0,) * n_lanes
    tile_rows = min(_TILE, span.stop - span.start)
    sums = np.zeros((1 if maps is None else len(maps), len(sources), n_slots, n_lanes), np.int64)
    flat_terms = aligned_zeros(tile_rows * n_lanes)
    fine_sums = aligned_zeros(loops.SIDE_BY_SIDE * loops.PADDED_CODES * n_lanes)

    for start in range(span.start, span.stop, _TILE):
        tile = slice(start, min(start + _TILE, span.stop))
        for lane, ceiling in enumerate(vectors.ceilings):
            loops.to_units(vectors.bits[lane, tile], ceiling, flat_terms, lane, lanes)
        terms = flat_terms.reshape(-1, n_lanes)[: tile.stop - start]
        for number, map_sums in enumerate(sums):
            rows = start if maps is None else maps[number, tile]
            for columns, codes in _runs_of_codes(table, sources, rows):
                loops.add_rows(
                    *codes, terms, recoding[columns], map_sums[columns], fine_sums, lanes
                )
    return sums[..., :n_vectors].swapaxes(2, 3)


def _runs_of_codes(table: Ints, sources: Ints, rows: Ints | int) -> Iterator[tuple[slice, _Runs]]:
    """Yield spans of `sources`, each with its codes of `rows`, which may be a run's first row.

    The codes of scattered rows are copied, and each copy is overwritten by the next.
    """
    if isinstance(rows, int):
        yield slice(None), _Runs(table, sources, rows)
    elif loops.is_run(rows):
        yield slice(None), _Runs(table, sources, int(rows[0]))
    else:
        width = _COPIED_CELLS // len(rows) // loops.SIDE_BY_SIDE * loops.SIDE_BY_SIDE
        copied = np.empty((min(width, len(sources)), len(rows)), np.uint8)
        for first in range(0, len(sources), width):
            columns = slice(first, first + width)
            loops.copy_rows(table, sources[columns], rows, copied)
            yield columns, _Runs(copied, np.arange(len(sources[columns]), dtype=np.int32), 0)
