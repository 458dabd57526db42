"""Compiles the CUDA kernels, checks their arguments and launches them."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpusel._types import Array, Ints

# How work is divided. Neither changes a result.
_THREADS = 128
_MAX_BLOCKS_ACROSS = 65535  # CUDA's limit on a grid's second dimension.


class Launcher:
    """Brings the arguments of kernels to the device. `xp` is CuPy."""

    xp: Any

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        return self.xp.asarray(array, dtype)

    def _indices(self, indices: Ints, count: int, bound: int) -> Array:
        """Upload host indices once they are known to be in range."""
        if len(indices) != count or (count and not 0 <= indices.min() <= indices.max() < bound):
            raise ValueError(f"a kernel needs {count} indices below {bound}")
        return self.asarray(np.ascontiguousarray(indices, np.int32))


def kernel_folder() -> Path:
    """Return the folder of the kernels: inside an installed package, or beside its source."""
    package = Path(__file__).resolve().parents[1]
    return package / "kernels" if (package / "kernels").is_dir() else package.parent / "kernels"


@cache
def _module(cupy: Any, file: str) -> Any:
    source = (kernel_folder() / f"{file}.cu").read_text(encoding="utf-8")
    return cupy.RawModule(code=source, options=("--std=c++17",))


def launch(cupy: Any, kernel: str, n_threads: int, *arguments: Any, across: int = 1) -> None:
    """Run ``file.function`` on `n_threads` threads, in a grid that is `across` columns high."""
    launch_blocks(cupy, kernel, (math.ceil(n_threads / _THREADS), across), _THREADS, *arguments)


def launch_blocks(
    cupy: Any, kernel: str, grid: tuple[int, int], block_threads: int, *arguments: Any
) -> None:
    """Run ``file.function`` on a grid of blocks, each of `block_threads` threads.

    The grid's height is capped, so a kernel must step through it by ``gridDim.y``. Python integers
    go as 64-bit ones, and None as a null pointer.
    """
    if 0 in grid:
        return
    file, function = kernel.split(".")
    grid = (grid[0], min(grid[1], _MAX_BLOCKS_ACROSS))
    typed = tuple(
        np.int64(value or 0) if value is None or isinstance(value, int) else value
        for value in arguments
    )
    _module(cupy, file).get_function(function)(grid, (block_threads,), typed)


def check(array: Array, *dtypes: Any, shape: tuple[int, ...] = (), strided: bool = False) -> Array:
    """Return `array` if a kernel may read it through a bare pointer."""
    if array.dtype not in dtypes:
        raise TypeError(f"a kernel got {array.dtype}, not {[np.dtype(d).name for d in dtypes]}")
    if shape and array.shape != shape:
        raise ValueError(f"a kernel got shape {array.shape}, not {shape}")
    if not (strided or array.flags.c_contiguous):
        raise ValueError("a kernel got an array that is not C-contiguous")
    return array


def element_strides(array: Array) -> tuple[int, ...]:
    return tuple(stride // array.itemsize for stride in array.strides)
