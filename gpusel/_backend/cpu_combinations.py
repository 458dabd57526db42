"""Divides the CPU's search of combinations into pieces, for `cpu_combination_loops`."""

import numpy as np

from gpusel._backend import cpu_combination_loops as loops
from gpusel._backend.base import BestPartners
from gpusel._backend.cpu_threads import Threaded
from gpusel._types import Array, Floats, Ints


class CpuCombinations(Threaded):
    """The CPU backend's search of combinations. `Backend` describes each method."""

    def pack_splits(
        self,
        bits: Array,
        slots: Ints,
        table: Array,
        sources: Ints,
        sides: Ints,
        rows: Array,
        borders: Array,
    ) -> None:
        slots = slots.astype(np.int32)
        sources = sources.astype(np.int32)
        sides = np.ascontiguousarray(sides, np.uint8)

        def pack(span: slice) -> None:
            loops.pack_splits(bits, slots[span], table, sources[span], sides[span], rows, borders)

        self._in_pieces(pack, len(slots), len(slots) * len(rows))

    def parity_sums(self, bits: Array, weights: Array, prefixes: Ints, starts: Ints) -> Array:
        prefixes = np.ascontiguousarray(prefixes, np.int32)
        starts = np.ascontiguousarray(starts, np.int32)
        sums = np.zeros((2, len(prefixes), len(bits) - starts[0]), np.int64)

        def add_up(span: slice) -> None:
            parity = np.empty(bits.shape[1], np.uint64)
            loops.parity_sums(
                bits, weights, prefixes, starts, (span.start, span.stop), parity, sums
            )

        self._in_pieces(add_up, len(prefixes), sums[0].size * bits.shape[1])
        return sums

    def best_partners(
        self,
        sums: Array,
        split_sums: Ints,
        totals: Floats,
        prefix_columns: Ints,
        split_columns: Ints,
        starts: Ints,
    ) -> BestPartners:
        best = BestPartners(
            np.full(len(starts), -1, np.float32),
            np.zeros(len(starts), np.int32),
            np.full(len(split_columns), -1, np.float32),
            np.zeros(len(split_columns), np.int32),
        )
        loops.best_partners(
            np.ascontiguousarray(sums, np.int64),
            np.ascontiguousarray(split_sums, np.int64),
            np.array(totals, np.float64),
            np.ascontiguousarray(prefix_columns, np.int32),
            np.ascontiguousarray(split_columns, np.int32),
            np.ascontiguousarray(starts, np.int32),
            *best,
        )
        for statistics in (best.prefix_statistics, best.split_statistics):
            np.maximum(statistics, 0, out=statistics)
        return best
