"""Finds, compiles and launches the kernels in ``kernels/``."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpusel._types import Array

_THREADS = 128
_MOST_BLOCKS_ACROSS = 65535


def kernel_folder() -> Path:
    """Inside the package once installed; beside it in a source tree or an editable install."""
    package = Path(__file__).resolve().parents[1]
    return package / "kernels" if (package / "kernels").is_dir() else package.parent / "kernels"


@cache
def _module(cupy: Any, file: str) -> Any:
    source = (kernel_folder() / f"{file}.cu").read_text(encoding="utf-8")
    return cupy.RawModule(code=source, options=("--std=c++17",))


def launch(cupy: Any, kernel: str, n_threads: int, *arguments: Any, across: int = 1) -> None:
    """Run ``file.function`` on `n_threads` threads, in a grid that is `across` columns high.

    Python integers go as 64-bit ones, and None as a null pointer.
    """
    if n_threads == 0 or across == 0:
        return
    file, function = kernel.split(".")
    grid = (-(-n_threads // _THREADS), min(across, _MOST_BLOCKS_ACROSS))
    typed = tuple(
        np.int64(value or 0) if value is None or isinstance(value, int) else value
        for value in arguments
    )
    _module(cupy, file).get_function(function)(grid, (_THREADS,), typed)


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
