"""The CPU backend: NumPy arrays, and Numba loops that run on threads without the GIL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import xgboost

from gpusel._backend import cpu_binning, cpu_probes, cpu_shap
from gpusel._backend.base import (
    CUTS_PER_COLUMN,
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
_MOST_PIECES = 256
_NONE = np.empty((1, 0), np.int32)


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
        sample = np.array(sample.T, order="C")
        sample.sort(axis=1)
        cuts = Cuts(np.zeros((len(sample), CUTS_PER_COLUMN), np.int64), np.zeros(len(sample), "i4"))
        bits, infinity, bins = _bits(sample), infinity_bits(sample.dtype), max_bins.astype(np.int32)
        self._in_pieces(
            lambda start, stop: cpu_binning.find_cuts(
                start, stop, bits, infinity, bins, open_ended, *cuts
            ),
            len(sample),
            sample.size,
        )
        return cuts

    def apply_cuts(
        self, values: Array, cuts: Cuts, codes: Array, positions: Ints, first_row: int = 0
    ) -> None:
        bits, infinity, at = _bits(values), infinity_bits(values.dtype), positions.astype(np.int32)
        self._in_pieces(
            lambda start, stop: cpu_binning.apply_cuts(
                start, stop, bits, infinity, *cuts, at, codes, first_row
            ),
            len(values),
            values.size,
        )

    def gather_columns(
        self,
        design: Array,
        slots: Ints,
        table: Array,
        sources: Ints,
        rows: Array | None,
        keys: Ints | None = None,
    ) -> None:
        # Empty arrays in place of None spare Numba a variant for each.
        columns = design, slots.astype(np.int32), table, sources.astype(np.int32)
        order = _NONE[0] if rows is None else rows, _NONE.view("u4") if keys is None else keys
        grid = permutation_grid(table.shape[1])
        self._in_pieces(
            lambda *span: cpu_probes.gather_columns(*span, *columns, *order, *grid),
            len(slots),
            len(slots) * design.shape[1],
        )

    def distinct_numbers(self, count: int, below: int, keys: Ints) -> Array:
        numbers = np.arange(count, dtype=np.uint32)
        cpu_probes.distinct_numbers(numbers, below, keys, *permutation_grid(below))
        return numbers.view(np.int32)

    def uniform_column(
        self, column: Array, rows: Array | None, keys: Ints, values: UniformValues
    ) -> None:
        cpu_probes.uniform_column(column, rows, keys, *values)

    def bin_sums(
        self, table: Array, sources: Ints, maps: Array | None, values: Array, n_slots: int
    ) -> Floats:
        maps = _NONE if maps is None else maps
        sums, of = np.zeros((len(maps), len(sources), len(values), n_slots)), sources.astype("i4")
        self._in_pieces(
            lambda *span: cpu_binning.bin_sums(*span, table, of, maps, values, sums),
            -(-len(sources) // cpu_binning.SIDE_BY_SIDE),
            len(maps) * len(sources) * values.size // 4,
        )
        return sums

    def shap_sums(
        self,
        program: ShapProgram,
        table: Array,
        weights: Array | None,
        missing: float,
        row_max: bool,
    ) -> Floats:
        n_rows, tile = table.shape[1], cpu_shap.TILE
        row_weights = np.ones(n_rows, np.float32) if weights is None else weights.astype(np.float32)

        def explain(first_tile: int, end_tile: int) -> Floats:
            own, marker = (
                row_weights[first_tile * tile : end_tile * tile],
                float(np.float32(missing)),
            )
            return cpu_shap.shap_sums(table, first_tile * tile, own, marker, program, row_max)

        pieces = self._in_pieces(explain, -(-n_rows // tile), n_rows * len(program.steps))
        return np.sum(pieces, axis=0)

    def shap_values(self, program: ShapProgram, table: Array, missing: float) -> Array:
        n_rows, tile = table.shape[1], cpu_shap.TILE
        found = np.empty((program.n_outputs, len(program.features), n_rows), np.float32)
        marker = float(np.float32(missing))
        self._in_pieces(
            lambda first, end: cpu_shap.shap_values(
                table, first * tile, min(end * tile, n_rows), marker, program, found
            ),
            -(-n_rows // tile),
            n_rows * len(program.steps),
        )
        return found

    def _in_pieces(
        self, task: Callable[[int, int], _Result], n_items: int, work: int
    ) -> list[_Result]:
        """Run `task` over spans of items. The spans ignore the thread count, so sums repeat."""
        n_pieces = max(1, min(n_items, work // _WORK_PER_PIECE, _MOST_PIECES))
        spans = list(pairwise(n_items * piece // n_pieces for piece in range(n_pieces + 1)))
        if n_pieces == 1 or self.n_threads == 1:
            return [task(*span) for span in spans]
        with ThreadPoolExecutor(self.n_threads) as pool:
            return list(pool.map(lambda span: task(*span), spans))


def _bits(values: Array) -> Array:
    # One compiled variant then serves writable and read-only input.
    bits = values.view(f"i{values.itemsize}")
    bits.flags.writeable = False
    return bits
