"""The CPU backend: NumPy arrays, and Numba loops that run on threads without the GIL."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import xgboost

from gpusel._backend import cpu_histogram_loops, cpu_probes, cpu_shap
from gpusel._backend.base import UniformValues, permutation_grid
from gpusel._backend.containers import to_host
from gpusel._backend.cpu_binning import CpuBinning
from gpusel._backend.cpu_codes import CpuCodes
from gpusel._backend.cpu_combinations import CpuCombinations
from gpusel._backend.cpu_histograms import CpuHistograms
from gpusel._backend.cpu_products import CpuProducts
from gpusel._backend.cpu_segments import CpuSegments
from gpusel._backend.host import free_host_bytes
from gpusel._backend.shap_program import ShapProgram
from gpusel._types import Array, Floats, Ints

_NO_ROWS = np.empty(0, np.int32)

_WORDS_PER_SECOND_PER_THREAD = 2.5e9  # Measured on an EPYC of the first generation.


class CpuBackend(CpuBinning, CpuCodes, CpuCombinations, CpuHistograms, CpuProducts, CpuSegments):
    """Runs the kernels on `n_threads` threads. `Backend` describes each method."""

    name = "cpu"
    xp: Any = np
    search_factor = 1

    @property
    def words_per_second(self) -> float:
        return _WORDS_PER_SECOND_PER_THREAD * self.n_threads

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

    def recode(self, codes: Array, slots: Ints, recoding: Ints) -> None:
        slots = slots.astype(np.int32)

        def write(span: slice) -> None:
            cpu_histogram_loops.recode(codes, slots[span], recoding[span])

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

    def shap_sums(
        self,
        program: ShapProgram,
        table: Array,
        weights: Array | None,
        missing: float,
        row_max: bool,
    ) -> Floats:
        no_values = np.empty((0, 0, 0), np.float32)
        return self._explain(program, table, weights, missing, row_max, no_values)

    def shap_values(self, program: ShapProgram, table: Array, missing: float) -> Array:
        values = np.empty((program.n_outputs, len(program.features), table.shape[1]), np.float32)
        self._explain(program, table, None, missing, False, values)
        return values

    def _explain(
        self,
        program: ShapProgram,
        table: Array,
        weights: Array | None,
        missing: float,
        row_max: bool,
        shap_values: Array,
    ) -> Floats:
        """Return the sums of absolute SHAP values, and fill `shap_values` unless it is empty."""
        n_rows = table.shape[1]
        row_weights = np.ones(n_rows, np.float32) if weights is None else weights.astype(np.float32)

        def explain(tiles: slice) -> Floats:
            first_row = tiles.start * cpu_shap.TILE
            own_weights = row_weights[first_row : tiles.stop * cpu_shap.TILE]
            scratch = cpu_shap.Scratch.of(program, row_max, shap_values)
            cpu_shap.explain(table, first_row, own_weights, np.float32(missing), program, scratch)
            return scratch.sums

        n_tiles = math.ceil(n_rows / cpu_shap.TILE)
        return np.sum(self._in_pieces(explain, n_tiles, n_rows * len(program.steps)), axis=0)
