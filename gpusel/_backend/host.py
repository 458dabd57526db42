"""What the host process must allow for: its memory, being a fork, and an unwritable cache."""

import logging
import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any, TypeVar

import joblib
import psutil
from numba import njit
from numba.core import event
from threadpoolctl import threadpool_limits

# For cgroup versions 2 and 1: the mount, the limit, the usage, and the prefix of cached files.
_CGROUPS = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_Result = TypeVar("_Result")
_IMPORTED_BY = os.getpid()


def free_host_bytes(root: Path = Path("/")) -> int:
    """A container's limit binds too. It may be set on any cgroup above the process's own."""
    free, listing = psutil.virtual_memory().available, root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, own = line.split(":", 2)
        for controller in _CGROUPS.keys() & controllers.split(","):
            mount, limit, usage, prefix = _CGROUPS[controller]
            for group in (Path(own[1:]), *Path(own[1:]).parents):
                folder = root / "sys/fs/cgroup" / mount / group
                with suppress(OSError, ValueError):  # not mounted here, or the limit is "max"
                    most, used = (int((folder / name).read_text()) for name in (limit, usage))
                    stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    cached = (int(stat.get(f"{prefix}{a}active_file", 0)) for a in ("", "in"))
                    free = min(free, most - used + sum(cached))
    return free


def is_forked() -> bool:
    return os.getpid() != _IMPORTED_BY


def despite_a_fork(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """GNU OpenMP waits for ever for the pool that the forking thread had. A new thread has none."""
    is_child = is_forked() or multiprocessing.parent_process() is not None
    if not is_child or threading.current_thread() is not threading.main_thread():
        return work(*arguments)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, work, *arguments).result()


def compiled(**options: Any) -> Callable[[Any], Any]:
    """The loops allocate nothing, and compile much faster without Numba's reference counting."""
    options.update(nogil=True, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)

    def decorate(function: Any) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # no folder is writable, as in many containers
            return njit(**options)(function)

    return decorate


inner = compiled(no_cpython_wrapper=True)
"""For a loop that only other loops call."""


class _FirstCompilation(event.Listener):
    said = False

    def on_start(self, started: event.Event) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("gpusel."):
            self.said = True
            logging.getLogger("gpusel").warning(
                "gpusel: compiling its CPU kernels, for a few seconds. Later runs find them cached."
            )

    def on_end(self, ended: event.Event) -> None:
        """Once is enough."""


event.register("numba:compile", _FirstCompilation())


def in_threads(work: Callable[[Any], _Result], items: Iterable[Any]) -> Iterator[_Result]:
    """`map`, which unlike a pool's own takes only a few items ahead."""
    n_threads, pending = joblib.cpu_count(), deque[Future[_Result]]()
    with ThreadPoolExecutor(n_threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)


@contextmanager
def thread_pool(n_threads: int) -> Iterator[ThreadPoolExecutor]:
    """For work that fills the cores by itself, so that matrix products must not."""
    pool = ThreadPoolExecutor(n_threads)
    try:
        with threadpool_limits(1, "blas"):
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)
