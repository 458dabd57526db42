"""The launchers of the kernels in kernels/binning.cu that find cuts."""

import numpy as np

from gpusel._backend.base import CUTS_PER_COLUMN, Cuts
from gpusel._backend.cuda_codes import CudaCodes
from gpusel._backend.cuda_launch import check, launch
from gpusel._types import Array, Ints


class CudaBinning(CudaCodes):
    """The CUDA backend's binning. `Backend` describes each method."""

    def find_cuts(self, sample: Array, max_bins: Ints, open_ended: bool) -> Cuts:
        xp = self.xp
        n_rows, n_columns = sample.shape
        keys = self._order_keys(sample)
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
