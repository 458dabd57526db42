"""The launchers of the kernels in kernels/binning.cu that cut and bin."""

import math
from typing import Any

import numpy as np

from gpusel._backend.base import (
    CUTS_PER_COLUMN,
    Cuts,
    infinity_bits,
)
from gpusel._backend.cuda_launch import Launcher, check, element_strides, launch
from gpusel._types import Array, Ints

_VALUE_TYPES = (np.float32, np.float64, np.int64)
_COLUMNS_PER_THREAD = 32  # As in kernels/binning.cu.


class CudaBinning(Launcher):
    """The CUDA backend's binning. `Backend` describes each method."""

    def find_cuts(self, sample: Array, max_bins: Ints, open_ended: bool) -> Cuts:
        xp = self.xp
        n_rows, n_columns = sample.shape
        keys = xp.empty((n_columns, n_rows), np.int64)
        self._read_values("order_keys", sample, keys)
        keys.sort(axis=1)
        marks = xp.empty(keys.shape, np.int32)
        launch(xp, "binning.mark_values", keys.size, keys, keys.size, n_rows, marks)
        ranks = check(xp.cumsum(marks, axis=1, dtype=np.int32), np.int32)

        # Both kernels take the columns' ranks, their shape and their numbers of bins.
        columns = (ranks, n_columns, n_rows, self._indices(max_bins, n_columns, CUTS_PER_COLUMN))
        cuts = Cuts(xp.empty((n_columns, CUTS_PER_COLUMN), np.int64), xp.empty(n_columns, np.int32))
        launch(xp, "binning.find_bin_starts", cuts.edges.size, keys, *columns, cuts.edges)
        launch(xp, "binning.list_cuts", n_columns, *columns, open_ended, *cuts)
        return cuts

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

    def _read_values(self, kernel: str, values: Array, *more: Any) -> None:
        """Launch a kernel of binning.cu that reads rows x columns `values` with any strides."""
        n_rows, n_columns = check(values, *_VALUE_TYPES, strided=True).shape
        launch(
            self.xp,
            f"binning.{kernel}_{values.itemsize}",
            n_rows,
            values,
            n_columns,
            n_rows,
            *element_strides(values),
            infinity_bits(values.dtype),
            *more,
            across=math.ceil(n_columns / _COLUMNS_PER_THREAD),
        )
