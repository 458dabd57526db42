"""Divides the work of a compiled loop among threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

_Result = TypeVar("_Result")

# Work is divided into pieces of about a millisecond, against the cost of starting a thread. The
# pieces fix the order of a sum of SHAP values, and so its last bits.
_WORK_PER_PIECE = 2**20  # Cells, or steps of a SHAP program.
_MAX_PIECES = 256


class Threaded:
    """Runs tasks on `n_threads` threads."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    def _in_pieces(
        self, task: Callable[[slice], _Result], n_items: int, work: int
    ) -> list[_Result]:
        """Run `task` over spans of items. The spans ignore the thread count, so sums repeat."""
        n_pieces = max(1, min(n_items, work // _WORK_PER_PIECE, _MAX_PIECES))
        borders = (n_items * piece // n_pieces for piece in range(n_pieces + 1))
        spans = [slice(start, stop) for start, stop in pairwise(borders)]
        if n_pieces == 1 or self.n_threads == 1:
            return list(map(task, spans))
        with ThreadPoolExecutor(self.n_threads) as pool:
            return list(pool.map(task, spans))
