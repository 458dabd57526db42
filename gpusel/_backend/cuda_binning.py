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

        # Each kernel from here on has a thread for each rank, and begins with these arguments.
        starts, n_distinct = self._distinct_values(keys)
        values = (starts, n_distinct, n_columns, n_rows)
        scores = xp.empty(starts.shape, np.int64)
        launch(xp, "binning.score_spikes", starts.size, *values, scores)
        scores.sort(axis=1)

        marks = xp.empty(starts.shape, np.uint8)
        is_cut = xp.empty(starts.shape, np.int32)
        wishes = (self._indices(max_bins, n_columns, CUTS_PER_COLUMN), open_ended)
        launch(xp, "binning.mark_cuts", starts.size, *values, keys, scores, *wishes, marks, is_cut)

        bins = self._running_sums(is_cut)
        cuts = Cuts(
            edges=xp.zeros((n_columns, CUTS_PER_COLUMN), np.int64),
            counts=xp.zeros(n_columns, np.int32),
            marks=xp.zeros((n_columns, CUTS_PER_COLUMN), np.uint8),
            n_repeated=xp.zeros(n_columns, np.int32),
        )
        launch(xp, "binning.list_cuts", starts.size, *values, keys, marks, bins, open_ended, *cuts)
        return cuts

    def _distinct_values(self, keys: Array) -> tuple[Array, Array]:
        """Return the first row of each distinct value in sorted columns, and how many each has."""
        xp = self.xp
        n_columns, n_rows = keys.shape
        flags = xp.empty(keys.shape, np.int32)
        launch(xp, "binning.flag_values", keys.size, keys, keys.size, n_rows, flags)
        so_far = self._running_sums(flags)
        starts = xp.empty((n_columns, n_rows + 1), np.int32)
        n_distinct = xp.zeros(n_columns, np.int32)
        launch(xp, "binning.list_starts", keys.size, so_far, keys.size, n_rows, starts, n_distinct)
        return starts, n_distinct

    def _running_sums(self, flags: Array) -> Array:
        return check(self.xp.cumsum(flags, axis=1, dtype=np.int32), np.int32)
