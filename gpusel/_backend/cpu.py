"""The CPU backend: NumPy arrays, and Numba loops that run on threads without the GIL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import xgboost

from gpusel._backend import cpu_binning, cpu_histograms, cpu_probes, cpu_shap
from gpusel._backend.base import (
    CUTS_PER_COLUMN,
    MISSING_CODE,
    N_CODES,
    Cuts,
    UniformValues,
    infinity_bits,
    permutation_grid,
)
from gpusel._backend.containers import to_host
from gpusel._backend.host import free_host_bytes
from gpusel._backend.shap_program import ShapProgram
from gpusel._types import Array, Floats, Ints

_Result = TypeVar("_Result")
_WORK_PER_PIECE = 2**20  # cells or steps: about a millisecond, against a thread's start
_MAX_PIECES = 256
_CACHED_ROWS = 512  # of a C-ordered table, while they are turned into columns
_MAX_VALUES_THROUGH_A_VIEW = 2  # With more, it is quicker to copy a few columns out first.
_NO_ROWS = np.empty(0, np.int32)


class CpuBackend:
    name = "cpu"
    xp: Any = np

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    def identity(self) -> None:
        return None

    def activated(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        return np.asarray(to_host(array), dtype)

    def synchronize(self) -> None:
        """Nothing is queued on the CPU."""

    def free_bytes(self) -> int:
        return free_host_bytes()

    def check_ran_here(self, booster: xgboost.Booster) -> None:
        """XGBoost never leaves the CPU unasked."""

    def find_cuts(self, sample: Array, max_bins: Ints, open_ended: bool) -> Cuts:
        n_rows, n_columns = sample.shape
        cuts = Cuts(np.zeros((n_columns, CUTS_PER_COLUMN), np.int64), np.zeros(n_columns, np.int32))
        infinity, bins = infinity_bits(sample.dtype), max_bins.astype(np.int32)

        def cut(span: slice) -> None:
            rising = np.empty((span.stop - span.start, n_rows), sample.dtype)
            for first in range(0, n_rows, _CACHED_ROWS):
                rising[:, first : first + _CACHED_ROWS] = sample[
                    first : first + _CACHED_ROWS, span
                ].T
            rising.sort(axis=1)
            own, scratch = (
                Cuts(cuts.edges[span], cuts.counts[span]),
                np.empty((2, n_rows), np.int64),
            )
            cpu_binning.find_cuts(_bits(rising), infinity, bins[span], open_ended, own, scratch)

        self._in_pieces(cut, n_columns, sample.size)
        return cuts

    def apply_cuts(
        self, values: Array, cuts: Cuts, codes: Array, positions: Ints, first_row: int = 0
    ) -> None:
        bits, infinity, at = _bits(values), infinity_bits(values.dtype), positions.astype(np.int32)
        is_edge = np.arange(CUTS_PER_COLUMN) < cuts.counts[:, None]
        edges = np.where(is_edge, cuts.edges.astype(bits.dtype), np.iinfo(bits.dtype).max)
        cuts = Cuts(edges, cuts.counts)

        def code(span: slice) -> None:
            tile = np.zeros((cpu_binning.TILE_COLUMNS + 1, cpu_binning.TILE_ROWS), bits.dtype)
            cpu_binning.apply_cuts(
                bits[span], infinity, cuts, at, codes, first_row + span.start, tile
            )

        self._in_pieces(code, len(values), values.size)

    def recode(self, codes: Array, slots: Ints, recoding: Ints) -> None:
        slots = slots.astype(np.int32)

        def write(span: slice) -> None:
            cpu_binning.recode(codes, slots[span], recoding[span])

        self._in_pieces(write, len(slots), len(slots) * codes.shape[1] // 2)

    def gather_columns(
        self,
        design: Array,
        slots: Ints,
        table: Array,
        sources: Ints,
        rows: Array | None,
        keys: Ints | None = None,
        view_rows: Array | None = None,
    ) -> None:
        slots = slots.astype(np.int32)
        sources = sources.astype(np.int32)
        grid = permutation_grid(table.shape[1] if view_rows is None else len(view_rows))
        # Empty arrays in place of None spare Numba a variant for each.
        rows = _NO_ROWS if rows is None else rows
        view_rows = _NO_ROWS if view_rows is None else view_rows
        keys = np.empty((len(slots), 0), np.uint32) if keys is None else keys

        def write(span: slice) -> None:
            tile = np.empty(cpu_probes.TILE, np.uint32)
            cpu_probes.gather_columns(
                design, slots[span], table, sources[span], rows, keys[span], view_rows, grid, tile
            )

        self._in_pieces(write, len(slots), len(slots) * design.shape[1])

    def distinct_numbers(self, count: int, below: int, keys: Ints) -> Array:
        numbers = np.arange(count, dtype=np.uint32)
        cpu_probes.permute(numbers, below, keys, permutation_grid(below))
        return numbers.view(np.int32)

    def uniform_column(
        self, column: Array, rows: Array | None, keys: Ints, values: UniformValues
    ) -> None:
        cpu_probes.uniform_column(column, rows, keys, *values)

    def bin_sums(
        self,
        table: Array,
        sources: Ints,
        maps: Array | None,
        values: Array,
        n_slots: int,
        recoding: Ints | None = None,
    ) -> Floats:
        # The loops take the columns in fours, so the last four is filled up with repeats.
        width = cpu_histograms.SIDE_BY_SIDE
        n_fours = -(-len(sources) // width)
        fours = np.resize(np.arange(len(sources)), (n_fours, width))
        sources = sources.astype(np.int32)

        def add_up(rows: Ints | None, span: slice) -> Floats:
            places = fours[span].ravel()
            own_recoding = None if recoding is None else recoding[places]
            sums = _histograms(table, sources[places], rows, own_recoding, values)
            if n_slots <= MISSING_CODE:
                sums[..., n_slots - 1] += sums[..., MISSING_CODE]
            return sums[..., :n_slots].swapaxes(1, 2).reshape(len(places), len(values), n_slots)

        work = len(sources) * len(values) * (values.shape[1] + cpu_histograms.PADDED_CODES) // 2
        by_map = [
            np.concatenate(self._in_pieces(partial(add_up, rows), n_fours, work))
            for rows in ([None] if maps is None else maps)
        ]
        return np.array(by_map)[:, : len(sources)]

    def signed_roots(self, values: Array, largest: Floats) -> Array:
        roots = np.sqrt(np.abs(values) / largest.astype(np.float32)[:, None])
        return (np.copysign(roots, values) * 127 + 127.5).astype(np.uint8)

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

        def read(span: slice) -> None:
            by_code = np.empty(N_CODES, np.float32)
            cpu_histograms.look_up(
                values,
                slots[span],
                table,
                sources[span],
                rows,
                by_slot[span],
                recoding[span],
                by_code,
            )

        self._in_pieces(read, len(sources), len(sources) * len(rows) // 2)

    def shap_sums(
        self,
        program: ShapProgram,
        table: Array,
        weights: Array | None,
        missing: float,
        row_max: bool,
    ) -> Floats:
        nothing = np.empty((0, 0, 0), np.float32)
        return self._explained(program, table, weights, missing, row_max, nothing)

    def shap_values(self, program: ShapProgram, table: Array, missing: float) -> Array:
        found = np.empty((program.n_outputs, len(program.features), table.shape[1]), np.float32)
        self._explained(program, table, None, missing, False, found)
        return found

    def _explained(
        self,
        program: ShapProgram,
        table: Array,
        weights: Array | None,
        missing: float,
        row_max: bool,
        found: Array,
    ) -> Floats:
        n_rows, tile = table.shape[1], cpu_shap.TILE
        row_weights = np.ones(n_rows, np.float32) if weights is None else weights.astype(np.float32)

        def explain(tiles: slice) -> Floats:
            own, first = row_weights[tiles.start * tile : tiles.stop * tile], tiles.start * tile
            scratch = cpu_shap.Scratch.of(program, row_max, found)
            cpu_shap.explain(table, first, own, np.float32(missing), program, scratch)
            return scratch.sums

        return np.sum(self._in_pieces(explain, -(-n_rows // tile), n_rows * len(program.steps)), 0)

    def _in_pieces(
        self, task: Callable[[slice], _Result], n_items: int, work: int
    ) -> list[_Result]:
        """Run `task` over spans of items. The spans ignore the thread count, so sums repeat."""
        n_pieces = max(1, min(n_items, work // _WORK_PER_PIECE, _MAX_PIECES))
        ends = pairwise(n_items * piece // n_pieces for piece in range(n_pieces + 1))
        spans = [slice(*span) for span in ends]
        if n_pieces == 1 or self.n_threads == 1:
            return list(map(task, spans))
        with ThreadPoolExecutor(self.n_threads) as pool:
            return list(pool.map(task, spans))


def _histograms(
    table: Array, sources: Ints, rows: Ints | None, recoding: Ints | None, values: Array
) -> Floats:
    """Return the sums of `values` by code, as fours x values x 4 x PADDED_CODES.

    Each sum adds its rows in their order, however the codes are read.
    """
    width = cpu_histograms.SIDE_BY_SIDE
    n_fours = len(sources) // width
    sums = np.zeros((n_fours, len(values), width, cpu_histograms.PADDED_CODES))
    if rows is None and recoding is None:
        cpu_histograms.bin_sums(table, sources, values, sums)
    elif len(values) <= _MAX_VALUES_THROUGH_A_VIEW:
        codes = np.arange(N_CODES) if recoding is None else recoding.reshape(n_fours, width, -1)
        offsets = np.empty((n_fours, width, N_CODES), np.uint16)
        offsets[:] = (
            np.arange(width, dtype=np.uint16)[:, None] * cpu_histograms.PADDED_CODES + codes
        )
        flat_sums = sums.reshape(n_fours, len(values), -1)
        cpu_histograms.bin_sums_of_view(
            table, sources, rows, offsets.reshape(n_fours, -1), values, flat_sums
        )
    else:
        copied = np.empty((len(sources), values.shape[1]), np.uint8)
        places = np.arange(len(sources), dtype=np.int32)
        CpuBackend(1).gather_columns(copied, places, table, sources, rows)
        if recoding is not None:
            cpu_binning.recode(copied, places, recoding)
        cpu_histograms.bin_sums(copied, places, values, sums)
    return sums


def _bits(values: Array) -> Array:
    # One compiled variant then serves writable and read-only input.
    bits = values.view(f"i{values.itemsize}")
    bits.flags.writeable = False
    return bits
