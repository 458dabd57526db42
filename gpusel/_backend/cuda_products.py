"""The GPU's product of many columns' bins with many vectors, by cuBLAS.

Both factors are float16. CuPy hands such a product to `cublasGemmEx`, which runs on the tensor
cores and adds up in float32. The indicators of the bins are exact in float16, and the values and
the results keep three digits.
"""

import math
from functools import partial

import numpy as np

from gpusel._backend.base import BinProduct
from gpusel._backend.cuda_launch import Launcher
from gpusel._types import Array

# The rows of one product. With values of at most 1, no sum of so many can overflow a float16.
_TILE_ROWS = 2**15
_ALIGNMENT = 8  # The tensor cores are fastest if every side of a matrix is a multiple of this.
_MAX_INDICATORS = 2**29  # They are made for so many cells at a time, which take 1.5 GiB.
_TINY = 1e-30


class CudaProducts(Launcher):
    """The CUDA backend's `bin_product`, which `Backend` describes."""

    def bin_product(self, values: Array) -> BinProduct:
        xp = self.xp
        sizes = xp.abs(values).max(axis=1, keepdims=True) + _TINY
        tiles = []
        for first in range(0, values.shape[1], _TILE_ROWS):
            own = values[:, first : first + _TILE_ROWS]
            tile = xp.zeros(tuple(map(_aligned, own.shape)), np.float16)
            tile[: len(own), : own.shape[1]] = own / sizes
            tiles.append(tile)
        return partial(self._sums, tiles, sizes.T)

    def _sums(self, tiles: list[Array], sizes: Array, codes: Array, n_slots: int) -> Array:
        xp = self.xp
        n_vectors = sizes.shape[1]
        slots = self.asarray(np.arange(n_slots, dtype=np.uint8)[:, None])
        sums = xp.zeros((len(codes), n_slots, n_vectors), np.float32)
        width = _aligned(_MAX_INDICATORS // (n_slots * tiles[0].shape[1]))
        for first in range(0, len(codes), width):
            columns = slice(first, first + width)
            for number, tile in enumerate(tiles):
                own = codes[columns, number * _TILE_ROWS : (number + 1) * _TILE_ROWS]
                padded = xp.zeros((_aligned(len(own)), 1, tile.shape[1]), np.uint8)
                padded[: len(own), 0, : own.shape[1]] = xp.minimum(own, np.uint8(n_slots - 1))
                indicators = (padded == slots).astype(np.float16).reshape(-1, tile.shape[1])
                products = (indicators @ tile.T).reshape(len(padded), n_slots, -1)
                sums[columns] += products[: len(own), :, :n_vectors]
        sums *= sizes
        return sums


def _aligned(count: int) -> int:
    return _ALIGNMENT * math.ceil(count / _ALIGNMENT)
