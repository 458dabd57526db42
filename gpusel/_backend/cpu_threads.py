"""Divides the work of a compiled loop among threads."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from gpusel._backend.host import blas_threads
from gpusel._types import Ints

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Work is divided into pieces of about a millisecond, against the cost of waking a thread. The
# pieces fix the order of a sum of SHAP values, and so its last bits.
WORK_PER_PIECE = 2**20  # Cells, or steps of a SHAP program.
_MAX_PIECES = 256

_CACHE_LINE_BYTES = 64


def even_spans(n_items: int, n_spans: int) -> list[slice]:
    """Return `n_spans` spans of nearly equal length that cover the items."""
    borders = (n_items * span // n_spans for span in range(n_spans + 1))
    return [slice(start, stop) for start, stop in pairwise(borders)]


def aligned_zeros(count: int) -> Ints:
    """Return int64 zeros that begin a cache line, so that no vector of lanes straddles two."""
    padded = np.zeros(count + _CACHE_LINE_BYTES // 8, np.int64)
    skipped = -padded.ctypes.data % _CACHE_LINE_BYTES // 8
    return padded[skipped : skipped + count]


class Threaded:
    """Runs tasks on `n_threads` threads: the caller's, and a pool that ends with this object."""

    _pool: ThreadPoolExecutor
    _pool_process: int | None = None

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    def __getstate__(self) -> dict[str, Any]:
        """Leave the pool out of a pickle."""
        return {"n_threads": self.n_threads}

    def side_by_side(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Give each task one thread, as those of BLAS would spin while a kernel needs the cores."""
        if len(items) < self.n_threads or self.n_threads == 1:
            return list(map(task, items))
        with blas_threads(1):
            return self._map(task, items)

    def _in_pieces(
        self, task: Callable[[slice], _Result], n_items: int, work: int
    ) -> list[_Result]:
        """Run `task` over spans of items. The spans ignore the thread count, so sums repeat."""
        n_pieces = max(1, min(n_items, work // WORK_PER_PIECE, _MAX_PIECES))
        return self._map(task, even_spans(n_items, n_pieces))

    def _map(self, task: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
        """Return ``task(item)`` for each item, in order.

        The caller takes items too, and waits only for threads that have begun. So a busy pool
        cannot block it, and a task may itself call this method.
        """
        n_helpers = min(self.n_threads, len(items)) - 1
        if n_helpers < 1:
            return list(map(task, items))
        waiting = deque(enumerate(items))
        results: list[Any] = [None] * len(items)

        def take_items() -> None:
            try:
                while True:
                    try:
                        place, item = waiting.popleft()
                    except IndexError:
                        return
                    results[place] = task(item)
            finally:
                waiting.clear()  # After an error or an interrupt, the other threads stop too.

        helpers = [self._own_pool().submit(take_items) for _ in range(n_helpers)]
        try:
            take_items()
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        return results

    def _own_pool(self) -> ThreadPoolExecutor:
        """Return the pool. A forked process inherits no threads, and so starts another."""
        if self._pool_process != os.getpid():
            self._pool = ThreadPoolExecutor(self.n_threads - 1, "gpusel")
            self._pool_process = os.getpid()
        return self._pool
