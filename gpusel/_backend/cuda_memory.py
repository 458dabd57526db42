"""Keeps CuPy's memory pool in use while gpusel works.

Importing cuDF or cuML makes CuPy allocate through RMM. Unless the user has given RMM a pool, each
array then costs a `cudaMalloc` and a `cudaFree`, which waits for the whole device.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


def rmm_is_configured() -> bool:
    """Return whether RMM does more than call the driver, as with a pool or managed memory."""
    resources = sys.modules.get("rmm.mr")
    if resources is None:
        return False
    return not isinstance(resources.get_current_device_resource(), resources.CudaMemoryResource)


class _PoolKeeper:
    """Swaps the allocator of the whole process, from the first user's entry to the last one's exit.

    CuPy's `using_allocator` would serve one thread, but cuML cannot be imported inside it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_users = 0
        self._replaced: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._replace_plain_rmm()
            self._n_users += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_users -= 1
                if self._n_users:
                    self._replace_plain_rmm()
                else:
                    self._restore()

    def _replace_plain_rmm(self) -> None:
        allocators = sys.modules.get("rmm.allocators.cupy")
        cupy = sys.modules.get("cupy")
        if allocators is None or cupy is None:
            return
        if cupy.cuda.get_allocator() is allocators.rmm_cupy_allocator and not rmm_is_configured():
            with suppress(ValueError):  # The caller chose RMM by `using_allocator`.
                cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
                self._replaced = allocators.rmm_cupy_allocator

    def _restore(self) -> None:
        if self._replaced is None:
            return
        cupy = sys.modules["cupy"]
        pool = cupy.get_default_memory_pool()
        if cupy.cuda.get_allocator() == pool.malloc:
            cupy.cuda.set_allocator(self._replaced)
            self._replaced = None
        pool.free_all_blocks()  # cuDF cannot use what the pool keeps.


keeping_the_pool = _PoolKeeper()
"""A context in which CuPy uses its own pool in place of an RMM that has none.

Several threads may enter it, and it may be nested. If an import inside a nested one replaces the
allocator, the pool is back at its end.
"""
