"""The launchers of the kernels in kernels/codes.cu that read values."""

import math
from typing import Any

import numpy as np

from gpusel._backend.base import CUTS_PER_COLUMN, Cuts, infinity_bits
from gpusel._backend.cuda_launch import Launcher, check, element_strides, launch_blocks
from gpusel._types import Array, Ints

_VALUE_TYPES = (np.float32, np.float64, np.int64)

# These are as in kernels/codes.cu.
_THREADS = 256
_PANEL_ROWS = 1024
_PANEL_BYTES = 128


class CudaCodes(Launcher):
    """The CUDA backend's coding of values. `Backend` describes each method."""

    def apply_cuts(
        self, values: Array, cuts: Cuts, codes: Array, positions: Ints, first_row: int = 0
    ) -> None:
        n_rows, n_columns = values.shape
        self._read_values(
            "apply_cuts",
            values,
            check(cuts.edges, np.int64, shape=(n_columns, CUTS_PER_COLUMN)),
            check(cuts.counts, np.int32, shape=(n_columns,)),
            self._indices(positions, n_columns, len(codes)),
            check(check(codes, np.uint8)[0, first_row:][:n_rows], np.uint8, shape=(n_rows,)),
            codes.shape[1],
        )

    def _order_keys(self, values: Array) -> Array:
        """Return the keys of rows x columns `values`, as columns x rows."""
        keys = self.xp.empty(values.shape[::-1], np.int64)
        self._read_values("order_keys", values, keys)
        return keys

    def _read_values(self, kernel: str, values: Array, *more: Any) -> None:
        """Launch a kernel of codes.cu that reads rows x columns `values` with any strides."""
        n_rows, n_columns = check(values, *_VALUE_TYPES, strided=True).shape
        panel_columns = _PANEL_BYTES // values.itemsize
        launch_blocks(
            self.xp,
            f"codes.{kernel}_{values.itemsize}",
            (math.ceil(n_rows / _PANEL_ROWS), math.ceil(n_columns / panel_columns)),
            _THREADS,
            values,
            n_columns,
            n_rows,
            *element_strides(values),
            infinity_bits(values.dtype),
            *more,
        )
