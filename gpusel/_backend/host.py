"""What the host process must allow for: its memory limit, forks, threads and Numba's cache."""

import logging
import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import joblib
import psutil
from numba import extending, njit, types
from numba.core import event
from threadpoolctl import ThreadpoolController

_Result = TypeVar("_Result")
_PID_AT_IMPORT = os.getpid()


class _CgroupFiles(NamedTuple):
    """Where one version of Linux's control groups reports on memory."""

    mount: str  # the folder under /sys/fs/cgroup
    limit: str
    usage: str
    stat_prefix: str  # of the entries of memory.stat that count cached files


# The keys are controllers, as /proc/self/cgroup names them. Version 2 has an empty name there.
_CGROUP_FILES = {
    "": _CgroupFiles(mount="", limit="memory.max", usage="memory.current", stat_prefix=""),
    "memory": _CgroupFiles(
        mount="memory",
        limit="memory.limit_in_bytes",
        usage="memory.usage_in_bytes",
        stat_prefix="total_",
    ),
}


def free_host_bytes(root: Path = Path("/")) -> int:
    """Return the bytes of memory that this process can still take.

    A container's limit binds too, and it may be set on any cgroup above the process's own.
    `root` is the folder that holds `proc` and `sys`.
    """
    free_bytes = psutil.virtual_memory().available
    for folder, files in _memory_cgroups(root):
        with suppress(OSError, ValueError):  # not mounted here, or the limit is "max"
            free_bytes = min(free_bytes, _free_cgroup_bytes(folder, files))
    return free_bytes


def _memory_cgroups(root: Path) -> Iterator[tuple[Path, _CgroupFiles]]:
    """Yield the folder and the file names of each cgroup that may limit this process's memory."""
    listing = root / "proc/self/cgroup"
    if not listing.exists():
        return
    for line in listing.read_text().splitlines():
        _, controllers, absolute_path = line.split(":", 2)
        innermost = Path(absolute_path[1:])
        for controller in _CGROUP_FILES.keys() & controllers.split(","):
            files = _CGROUP_FILES[controller]
            for group in (innermost, *innermost.parents):
                yield root / "sys/fs/cgroup" / files.mount / group, files


def _free_cgroup_bytes(folder: Path, files: _CgroupFiles) -> int:
    """Return the room below a cgroup's limit. Cached files count as free, as they give way."""
    limit = int((folder / files.limit).read_text())
    usage = int((folder / files.usage).read_text())
    stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    cached = sum(
        int(stats.get(files.stat_prefix + name, 0)) for name in ("active_file", "inactive_file")
    )
    return limit - usage + cached


def is_forked() -> bool:
    """Return whether this process was forked after gpusel was imported."""
    return os.getpid() != _PID_AT_IMPORT


def run_fork_safe(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """Return `work(*arguments)`, run where OpenMP cannot hang.

    After a fork, GNU OpenMP waits for ever for the pool of threads that the forking thread had.
    A new thread has no pool, so the main thread of a child process hands the work to one.
    """
    is_child = is_forked() or multiprocessing.parent_process() is not None
    if not is_child or threading.current_thread() is not threading.main_thread():
        return work(*arguments)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, work, *arguments).result()


def compiled(**options: Any) -> Callable[[Any], Any]:
    """Return a decorator that compiles a loop with Numba, and caches it on disk if it can.

    The loop releases the GIL. It must allocate nothing: Numba's reference counting is turned off,
    which makes it compile much faster. `options` go to `numba.njit`.
    """
    options.update(nogil=True, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)

    def decorate(function: Any) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # no folder is writable, as in many containers
            return njit(**options)(function)

    return decorate


inner = compiled(no_cpython_wrapper=True)
"""The decorator for a function that only compiled loops call. Python must not call it."""

inlined = compiled(no_cpython_wrapper=True, forceinline=True)
"""The decorator for an `inner` function whose code is written into each loop that calls it."""

instruction: Callable[[Any], Any] = extending.intrinsic
"""The decorator for an operation that only compiled loops call, and that is written in LLVM.

The function takes Numba's typing context and the types of the arguments. It returns a signature,
and a function that generates the code.
"""


class _RegisterType(types.Type):
    """The type of a value that compiled loops hold in registers, and that Python never sees."""

    def __init__(self, name: str, llvm_type: Any) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type


@extending.register_model(_RegisterType)
class _RegisterModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _RegisterType) -> None:
        super().__init__(manager, numba_type, numba_type.llvm_type)


def register_type(name: str, llvm_type: Any, operators: dict[Any, str]) -> Any:
    """Return a Numba type for values of `llvm_type`, which instructions can take and return.

    `operators` maps each of Python's binary operators that two such values have to the method of
    LLVM's builder that computes it.
    """
    own = _RegisterType(name, llvm_type)

    def define(operation: Any, method: str) -> None:
        @extending.type_callable(operation)
        def type_of(context: Any) -> Any:
            return lambda first, second: own if first == second == own else None

        @extending.lower_builtin(operation, own, own)
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, method)(*arguments)

    for operation, method in operators.items():
        define(operation, method)
    return own


class _CompilationNotice(event.Listener):
    """Tells the user, once, why a run pauses while Numba compiles gpusel's loops."""

    has_logged = False

    def on_start(self, started: event.Event) -> None:
        if self.has_logged:
            return
        dispatcher = started.data["dispatcher"]
        if not dispatcher.py_func.__module__.startswith("gpusel."):
            return
        self.has_logged = True
        # Each loop is compiled when it is first needed, so no run can promise to be the last.
        message = (
            "compiling the CPU kernels that this run is the first to need. These are then cached, "
            "but other data or settings may need more."
        )
        if dispatcher.stats.cache_path is None:
            message = "compiling its CPU kernels. To cache them, set NUMBA_CACHE_DIR to a folder."
        logging.getLogger("gpusel").warning("gpusel: %s", message)

    def on_end(self, ended: event.Event) -> None:
        """Do nothing. Numba requires a listener to have this method."""


event.register("numba:compile", _CompilationNotice())


def in_threads(work: Callable[[Any], _Result], items: Iterable[Any]) -> Iterator[_Result]:
    """Yield `work(item)` for each item, in order, computed on every core.

    A pool's own `map` takes all items at once. This takes only one item ahead for each thread.
    """
    n_threads = joblib.cpu_count()
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


def blas_threads(limit: int | None) -> Any:
    """Return a context that holds BLAS to so many threads. With None, the present limit stands."""
    return _thread_pools(len(sys.modules)).limit(limits=limit, user_api="blas")


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """Search the loaded libraries. That takes milliseconds, so it is redone only after imports."""
    return ThreadpoolController()


@contextmanager
def thread_pool(n_threads: int) -> Iterator[ThreadPoolExecutor]:
    """Open a pool for work that fills the cores by itself, and hold BLAS to one thread meanwhile.

    Work that has not started by the end of the block is cancelled.
    """
    pool = ThreadPoolExecutor(n_threads)
    try:
        with blas_threads(1):
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)
