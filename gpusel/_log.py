"""Where a run's time goes, and which explainers did its work."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpusel._plan import Outcome
from gpusel._warnings import warn

STAGES = ("prepare", "probes", "matrix", "train", "explain", "decide")


class Report(NamedTuple):
    """A trial that ran in another process."""

    outcome: Outcome
    seconds: dict[str, float]
    explainers: set[str]
    warnings: list[str]


class RunLog:
    def __init__(self, synchronize: Callable[[], None], started: float | None = None) -> None:
        self.seconds, self.explainers = dict.fromkeys(STAGES, 0.0), set[str]()
        self._synchronize = synchronize
        self._started = time.perf_counter() if started is None else started

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def add(self, report: Report) -> Outcome:
        for name, spent in report.seconds.items():
            self.seconds[name] += spent
        self.explainers |= report.explainers
        for message in report.warnings:
            warn(message)
        return report.outcome

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._synchronize()
        self.seconds[name] += time.perf_counter() - start


def is_watched() -> bool:
    """Whether a progress bar would be seen: in a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
