"""The CUDA backend: CuPy arrays, and one checked launcher for each kernel."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import xgboost

from gpusel._backend.base import (
    PERMUTATION_KEYS,
    UniformValues,
    permutation_grid,
)
from gpusel._backend.cuda_binning import CudaBinning
from gpusel._backend.cuda_combinations import CudaCombinations
from gpusel._backend.cuda_histograms import CudaHistograms
from gpusel._backend.cuda_launch import check, element_strides, launch
from gpusel._backend.cuda_memory import keeping_the_pool, rmm_is_configured
from gpusel._backend.cuda_products import CudaProducts
from gpusel._backend.shap_program import STEP, ShapProgram
from gpusel._types import Array, Floats, Ints

# The types and depths for which the kernels are built.
_CELL_TYPES = (np.uint8, np.int32, np.float32, np.float64)
_STACK_DEPTHS = (12, 64)

# These must agree with the kernels.
_LANES = 256  # As in kernels/tree_shap.cu.

# How work is divided. It is not tuned on a real GPU yet, and at most changes a sum's last bits.
_SHAP_TILE_CELLS = 2**26  # 256 MiB of float32.


class CudaUnavailableError(RuntimeError):
    """CUDA was asked for and cannot be used."""


class CudaBackend(CudaBinning, CudaCombinations, CudaHistograms, CudaProducts):
    """Runs the kernels on GPU number `ordinal`. `Backend` describes each method."""

    # Neither is measured. They follow from an H100's rate of popcounts, with a wide margin.
    search_factor = 256
    words_per_second = 5e11

    def __init__(self, cupy: Any, ordinal: int, n_threads: int) -> None:
        self.xp = cupy
        self.name = f"cuda:{ordinal}"
        self.n_threads = n_threads
        self._ordinal = ordinal

    def __reduce__(self) -> tuple[Callable[..., "CudaBackend"], tuple[int, int]]:
        """A Table holds its backend, and a module cannot be pickled."""
        return _restored, (self._ordinal, self.n_threads)

    def identity(self) -> bytes:
        # Each of dask-cuda's workers knows its own GPU as number 0.
        uuid = self.xp.cuda.runtime.getDeviceProperties(self._ordinal)["uuid"]
        return uuid[:16]  # CuPy reads it as a C string, and so past its end

    @contextmanager
    def activated(self) -> Iterator[None]:
        with self.xp.cuda.Device(self._ordinal), keeping_the_pool():
            yield

    def synchronize(self) -> None:
        self.xp.cuda.Device(self._ordinal).synchronize()

    def free_bytes(self) -> int:
        # XGBoost cannot use the blocks that CuPy keeps cached.
        self.xp.get_default_memory_pool().free_all_blocks()
        free, total = self.xp.cuda.runtime.memGetInfo()
        # RMM, which comes with cuDF, may hold free memory in a pool that the driver counts as used.
        return total if rmm_is_configured() else free

    def side_by_side(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Run the tasks in turn, as each fills the device."""
        return list(map(task, items))

    def check_ran_here(self, booster: xgboost.Booster) -> None:
        used = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
        if used != self.name:
            raise CudaUnavailableError(
                f"XGBoost ran on {used}, not on {self.name}. Install a CUDA build of XGBoost that "
                "suits the driver: `xgboost` for CUDA 13, `xgboost-cu12` for CUDA 12, and never "
                "`xgboost-cpu`."
            )

    def recode(self, codes: Array, slots: Ints, recoding: Ints) -> None:
        n_rows = codes.shape[1]
        launch(
            self.xp,
            "codes.recode",
            n_rows,
            check(codes, np.uint8),
            n_rows,
            self._indices(slots, len(slots), len(codes)),
            len(slots),
            self._recoding(recoding, len(slots)),
            across=len(slots),
        )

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
        n_view_rows = table.shape[1] if view_rows is None else len(check(view_rows, np.int32))
        n_rows = n_view_rows if rows is None else len(check(rows, np.int32))
        if keys is not None:
            keys = check(self.asarray(keys), np.uint32, shape=(len(slots), PERMUTATION_KEYS))
        launch(
            self.xp,
            f"probes.gather_columns_{table.dtype.name}",
            n_rows,
            check(design, table.dtype, shape=(len(design), n_rows)),
            n_rows,
            check(table, *_CELL_TYPES),
            table.shape[1],
            view_rows,
            n_view_rows,
            self._indices(slots, len(slots), len(design)),
            self._indices(sources, len(slots), len(table)),
            len(slots),
            rows,
            keys,
            *permutation_grid(n_view_rows),
            across=len(slots),
        )

    def distinct_numbers(self, count: int, below: int, keys: Ints) -> Array:
        if count > below:
            raise ValueError(f"a kernel cannot draw {count} distinct numbers below {below}")
        numbers = self.xp.empty(count, np.int32)
        keys = check(self.asarray(keys), np.uint32, shape=(PERMUTATION_KEYS,))
        grid = permutation_grid(below)
        launch(self.xp, "probes.distinct_numbers", count, numbers, count, below, keys, *grid)
        return numbers

    def uniform_column(
        self, column: Array, rows: Array | None, keys: Ints, values: UniformValues
    ) -> None:
        launch(
            self.xp,
            f"probes.uniform_column_{column.dtype.name}",
            len(column),
            check(column, *_CELL_TYPES),
            len(column),
            None if rows is None else check(rows, np.int32, shape=column.shape),
            check(self.asarray(keys), np.uint32, shape=(2,)),
            values.n_values,
            np.float64(values.first),
            np.float64(values.step),
        )

    def segment_ends(
        self, points: Array, tolerances: Floats, spreads: Floats, probes: Ints, n_lanes: int
    ) -> Ints:
        n_columns, n_rows = check(points, np.float64).shape
        if n_columns < 2 or (probes[:, 0] >= n_rows).any():
            raise ValueError("a kernel needs two columns, and probes among their rows")
        scales = [
            check(self.asarray(np.ascontiguousarray(each)), np.float64, shape=(n_columns,))
            for each in (tolerances, spreads)
        ]
        spans = self._indices(probes.ravel(), 3 * len(probes), n_rows + 1)
        ends = self.xp.zeros(len(probes), np.uint64)
        arguments = (points, n_columns, n_rows, *scales, spans, len(probes), n_lanes, ends)
        launch(self.xp, "segments.segment_ends", len(probes) * n_lanes, *arguments)
        return ends.get().view(np.int32).reshape(-1, 2) - 1

    def shap_sums(
        self,
        program: ShapProgram,
        table: Array,
        weights: Array | None,
        missing: float,
        row_max: bool,
    ) -> Floats:
        xp = self.xp
        n_features = len(program.features)
        n_rows = table.shape[1]
        explain = self._explainer(program, table, missing)
        if weights is not None:
            weights = check(self.asarray(weights, np.float32), np.float32, shape=(n_rows,))

        tile_rows = min(n_rows, max(1, _SHAP_TILE_CELLS // max(1, n_features)))
        phi = xp.zeros(n_features * tile_rows, np.float32)
        tile = phi if program.n_outputs == 1 else xp.zeros(len(phi), np.float32)
        lanes = xp.zeros(n_features * _LANES, np.float64)
        for first in range(0, n_rows, tile_rows):
            size = min(tile_rows, n_rows - first)
            for output in range(program.n_outputs):
                explain(output, first, size, phi)
                if tile is not phi:
                    n_cells = n_features * size
                    launch(xp, "tree_shap.join_output", n_cells, phi, tile, n_cells, row_max)
            tile_weights = None if weights is None else weights[first:]
            launch(
                xp, "tree_shap.sum_tile", len(lanes), tile, n_features, size, tile_weights, lanes
            )
        sums = xp.zeros(n_features, np.float64)
        launch(xp, "tree_shap.sum_lanes", n_features, lanes, n_features, sums)
        return sums.get()

    def shap_values(self, program: ShapProgram, table: Array, missing: float) -> Array:
        n_rows = table.shape[1]
        explain = self._explainer(program, table, missing)
        values = self.xp.zeros((program.n_outputs, len(program.features), n_rows), np.float32)
        for output in range(program.n_outputs):
            explain(output, 0, n_rows, values[output])
        return values

    def _explainer(
        self, program: ShapProgram, table: Array, missing: float
    ) -> Callable[[int, int, int, Array], None]:
        """Return a function that adds one output's SHAP values to `phi`, features x some rows."""
        column_stride, row_stride = element_strides(
            check(table, np.uint8, np.float32, strided=True)
        )
        features = self._indices(program.features, len(program.features), len(table))
        steps = self.asarray(program.steps.view(np.uint8))
        sides = self.asarray(program.sides)
        stack_depth = next(depth for depth in _STACK_DEPTHS if depth >= program.depth)

        def explain(output: int, first: int, n_rows: int, phi: Array) -> None:
            start, stop = program.output_starts[output : output + 2].tolist()
            launch(
                self.xp,
                f"tree_shap.explain_rows_{table.dtype.name}_{stack_depth}",
                n_rows,
                table[:, first:],
                n_rows,
                row_stride,
                column_stride,
                np.float32(missing),
                features,
                steps[start * STEP.itemsize :],
                stop - start,
                sides,
                phi,
            )

        return explain


def _restored(ordinal: int, n_threads: int) -> CudaBackend:
    import cupy

    return CudaBackend(cupy, ordinal, n_threads)
