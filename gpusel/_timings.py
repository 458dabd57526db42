"""Where a fit's time goes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STAGES = ("prepare", "probes", "matrix", "train", "explain", "decide")


class Timings:
    def __init__(self, synchronize: Callable[[], None], started: float | None = None) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self._synchronize = synchronize
        self._started = time.perf_counter() if started is None else started

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def add(self, seconds: dict[str, float]) -> None:
        for name, spent in seconds.items():
            self.seconds[name] += spent

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._synchronize()
        self.seconds[name] += time.perf_counter() - start
