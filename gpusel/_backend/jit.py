"""Compiles the CPU backend's loops."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # no folder is writable, as in many containers
            return njit(nogil=True, **options)(function)

    return decorate
