"""The launchers of kernels/combinations.cu."""

import math

import numpy as np

from gpusel._backend.base import BestPartners
from gpusel._backend.combinations import bundles_of, check_sums, checked_starts, split_terms
from gpusel._backend.cuda_launch import Launcher, check, launch, launch_blocks
from gpusel._types import Array, Floats, Ints

# As in the kernels.
_SIDE = 16
_TILE = 64
_SEARCHING_THREADS = 32
_INDEX_BITS = 32
_LAST_INDEX = 2**_INDEX_BITS - 1

# How work is divided. None of these is tuned on a real GPU yet, and none changes a result.
_BUNDLES_PER_THREAD = 8  # A thread reads the numbers of its rows once for all of them.
_WANTED_BLOCKS = 2**13  # It is also the most spans, and so must be below CUDA's limit on a grid.
_MIN_SPAN_WORDS = 2**8  # A block ends with an atomic in global memory for each of its sums.
_PREFIXES_PER_THREAD = 16  # Each thread that tests combinations ends with one too.


class CudaCombinations(Launcher):
    """The CUDA backend's search of combinations. `Backend` describes each method."""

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
        n_words = check(bits, np.uint64).shape[1]
        bundles = bundles_of(sources, sides)
        n_bundles = len(bundles.sources)
        launch(
            self.xp,
            "combinations.pack_splits",
            n_words * bits.itemsize,
            check(table, np.uint8),
            table.shape[1],
            check(rows, np.int32),
            check(borders, np.int32, shape=(n_words + 1,)),
            n_words,
            self._indices(bundles.sources, n_bundles, len(table)),
            self.asarray(bundles.borders),
            self.asarray(bundles.masks),
            n_bundles,
            self._indices(slots, len(sources), len(bits)),
            bits,
            across=math.ceil(n_bundles / _BUNDLES_PER_THREAD),
        )

    def parity_sums(self, bits: Array, weights: Array, prefixes: Ints, starts: Ints) -> Array:
        n_splits, n_words = check(bits, np.uint64).shape
        n_prefixes, prefix_length = prefixes.shape
        starts = checked_starts(starts, n_prefixes, n_splits)
        width = n_splits - int(starts[0])
        n_tiles = math.ceil(n_prefixes / _TILE) * math.ceil(width / _TILE)
        n_spans = max(1, min(_WANTED_BLOCKS // (n_tiles or 1), n_words // _MIN_SPAN_WORDS))
        sums = self.xp.zeros((2, n_prefixes, width), np.int64)
        launch_blocks(
            self.xp,
            "combinations.parity_sums",
            (n_tiles, n_spans),
            _SIDE * _SIDE,
            bits,
            n_splits,
            n_words,
            check(weights, np.int32, shape=(2, n_words)),
            self._indices(prefixes.ravel(), prefixes.size, n_splits),
            n_prefixes,
            prefix_length,
            self.asarray(starts),
            math.ceil(n_words / n_spans),
            sums,
        )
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
        n_prefixes, prefix_length = prefix_columns.shape
        n_splits = len(split_columns)
        starts = checked_starts(starts, n_prefixes, n_splits)
        check_sums(sums, split_sums, starts, n_splits)
        if isinstance(sums, np.ndarray):
            sums = self.asarray(np.ascontiguousarray(sums))
        _, squares, floor = np.array(totals, np.float64)
        starts_here = self.asarray(starts)
        statistics = self.xp.empty(sums.shape[1:], np.float32)
        keys = self.xp.zeros(n_prefixes + n_splits, np.int64)  # One download brings both kinds.
        launch(
            self.xp,
            "combinations.test_combinations",
            sums.shape[2],
            check(sums, np.int64),
            n_prefixes,
            n_splits,
            starts_here,
            self.asarray(np.ascontiguousarray(split_sums, np.int64)),
            self.asarray(split_terms(split_sums, totals)),
            squares,
            floor,
            self.asarray(np.ascontiguousarray(prefix_columns, np.int32)),
            prefix_length,
            self.asarray(np.ascontiguousarray(split_columns, np.int32)),
            statistics,
            keys[n_prefixes:],
            across=math.ceil(n_prefixes / _PREFIXES_PER_THREAD),
        )
        launch(
            self.xp,
            "combinations.best_of_prefixes",
            n_prefixes * _SEARCHING_THREADS,
            statistics,
            n_prefixes,
            n_splits,
            starts_here,
            keys,
        )
        prefix_keys, split_keys = np.split(keys.get(), [n_prefixes])
        return BestPartners(*_unpacked(prefix_keys), *_unpacked(split_keys))


def _unpacked(keys: Ints) -> tuple[Floats, Ints]:
    """Return the statistics and indices in the kernels' keys, with 0 where there is none."""
    statistics = (keys >> _INDEX_BITS).astype(np.int32).view(np.float32)
    return statistics, np.where(keys == 0, 0, _LAST_INDEX - (keys & _LAST_INDEX))
