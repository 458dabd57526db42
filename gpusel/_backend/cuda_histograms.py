"""The launchers of kernels/histograms.cu."""

import math

import numpy as np

from gpusel._backend.base import N_CODES
from gpusel._backend.cuda_launch import Launcher, check, launch, launch_blocks
from gpusel._backend.fixed_point import ceilings_of, units_of
from gpusel._types import Array, Floats, Ints

# As in the kernels.
_BLOCK_THREADS = 256
_BLOCK_COLUMNS = 8

# How work is divided. None of these is tuned on a real GPU yet, and none changes a result.
_WANTED_BLOCKS = 2**13
_MIN_BLOCK_ROWS = 2**12  # A block ends with an atomic in global memory for each of its bins.
_ROWS_PER_MEASURING_THREAD = 128  # Each thread that measures the values ends with one too.


class CudaHistograms(Launcher):
    """The CUDA backend's histograms and look-ups. `Backend` describes each method."""

    def bin_sums(
        self,
        table: Array,
        sources: Ints,
        maps: Array | None,
        values: Array,
        n_slots: int,
        recoding: Ints | None = None,
    ) -> Floats:
        n_vectors, n_rows = check(values, np.float32).shape
        if (table if maps is None else check(maps, np.int32)).shape[1] != n_rows:
            raise ValueError(f"a kernel got values for {n_rows} rows, and codes for others")
        ceilings, units = self._fixed_point(values)

        n_maps = 1 if maps is None else len(maps)
        blocks_per_span = n_maps * math.ceil(len(sources) / _BLOCK_COLUMNS) * n_vectors
        n_spans = max(1, min(_WANTED_BLOCKS // (blocks_per_span or 1), n_rows // _MIN_BLOCK_ROWS))
        sums = self.xp.zeros((n_maps, len(sources), n_vectors, n_slots), np.int64)
        launch_blocks(
            self.xp,
            "histograms.bin_sums",
            (blocks_per_span * n_spans, 1),
            _BLOCK_THREADS,
            check(table, np.uint8),
            table.shape[1],
            self._indices(sources, len(sources), len(table)),
            len(sources),
            maps,
            self._recoding(recoding, len(sources)),
            values,
            self.asarray(ceilings.astype(np.int32)),
            n_vectors,
            n_rows,
            n_spans,
            n_slots,
            sums,
        )
        return sums.get() * units[:, None]

    def signed_roots(self, values: Array, largest: Floats) -> Array:
        codes = self.xp.empty(values.shape, np.uint8)
        sizes = check(self.asarray(largest.astype(np.float32)), np.float32, shape=(len(values),))
        launch(
            self.xp,
            "histograms.signed_roots",
            values.size,
            check(values, np.float32),
            values.size,
            values.shape[1],
            sizes,
            codes,
        )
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
        launch(
            self.xp,
            "histograms.look_up",
            len(rows),
            check(table, np.uint8),
            table.shape[1],
            check(rows, np.int32),
            len(rows),
            self._indices(sources, len(by_slot), len(table)),
            len(sources),
            self._recoding(recoding, len(sources)),
            self.asarray(np.ascontiguousarray(by_slot, np.float32)),
            by_slot.shape[1],
            self._indices(slots, len(sources), len(values)),
            check(values, np.float32, shape=(len(values), len(rows))),
            across=len(sources),
        )

    def _fixed_point(self, values: Array) -> tuple[Ints, Floats]:
        """Return the ceiling and the unit of each vector of values."""
        n_vectors, n_rows = values.shape
        n_threads = math.ceil(n_rows / _ROWS_PER_MEASURING_THREAD)
        measures = self.xp.zeros((2, n_vectors), np.int64)
        arguments = (values, n_vectors, n_rows, measures[0])
        launch(self.xp, "histograms.largest_exponents", n_threads, *arguments, across=n_vectors)
        launch(
            self.xp, "histograms.bound_sums", n_threads, *arguments, measures[1], across=n_vectors
        )
        largest, bound_sums = measures.get()
        ceilings = ceilings_of(largest, bound_sums)
        return ceilings, units_of(largest, ceilings)

    def _recoding(self, recoding: Ints | None, n_columns: int) -> Array | None:
        if recoding is None:
            return None
        return check(self.asarray(recoding), np.uint8, shape=(n_columns, N_CODES))
