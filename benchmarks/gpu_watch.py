"""A pytest plugin for `benchmarks.gpu_check`: a time-out must not take the tracebacks with it."""

import faulthandler
import os
from collections import Counter
from typing import Any

from benchmarks.gpu_check import SHOW_STACKS

_outcomes: Counter[str] = Counter()
faulthandler.register(SHOW_STACKS, os.dup(2))  # now, before pytest captures standard error


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call":
        _outcomes[report.outcome] += 1
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        print(f"\nERROR {report.nodeid}\n{report.longreprtext}", flush=True)


def pytest_sessionfinish(session: Any) -> None:
    if not _outcomes["passed"]:
        print("\nNo test passed on a GPU.", flush=True)
        session.exitstatus = 1
