"""A record of where a run's time goes, and of which explainers did its work."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpusel._plan import Outcome
from gpusel._warnings import warn

STAGES = ("prepare", "probes", "matrix", "train", "explain", "decide")


class Report(NamedTuple):
    """The outcome of a trial that ran in another process, with what it logged and warned of."""

    outcome: Outcome
    seconds: dict[str, float]
    explainers: set[str]
    warnings: list[str]


class RunLog:
    """Adds up the seconds of each stage, and collects the names of the explainers in use.

    `synchronize` waits for the device, so that queued work counts for the stage that queued it.
    `started` is the `time.perf_counter()` at the start of the run, if that was earlier.
    """

    def __init__(self, synchronize: Callable[[], None], started: float | None = None) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self.explainers: set[str] = set()
        self._synchronize = synchronize
        self._started = time.perf_counter() if started is None else started

    @property
    def elapsed(self) -> float:
        """The seconds since the run started."""
        return time.perf_counter() - self._started

    def deadline(self, max_duration: float | None) -> float:
        """Return the `time.perf_counter()` at which the run's time is up."""
        return math.inf if max_duration is None else self._started + max_duration

    def add(self, report: Report) -> Outcome:
        """Merge a report into this log, repeat its warnings here, and return its outcome."""
        for stage_name, seconds in report.seconds.items():
            self.seconds[stage_name] += seconds
        self.explainers |= report.explainers
        for message in report.warnings:
            warn(message)
        return report.outcome

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Count the time of the `with` block towards one of the STAGES."""
        start = time.perf_counter()
        yield
        self._synchronize()
        self.seconds[name] += time.perf_counter() - start


def is_watched() -> bool:
    """Return whether a progress bar would be seen, which it is in a terminal or a notebook."""
    in_notebook = "ipykernel" in sys.modules
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())
