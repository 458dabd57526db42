"""Lets OpenMP run in a forked process."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_IMPORTED_BY = os.getpid()


def is_forked() -> bool:
    return os.getpid() != _IMPORTED_BY


def despite_a_fork(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """GNU OpenMP waits for ever for the pool that the forking thread had. A new thread has none."""
    is_child = is_forked() or multiprocessing.parent_process() is not None
    if not is_child or threading.current_thread() is not threading.main_thread():
        return work(*arguments)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, work, *arguments).result()
