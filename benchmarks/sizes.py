"""One large fit with its time and peak memory, in a process of its own, for benchmarks.speed."""

import json
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import psutil

import gpusel
from benchmarks import generated
from benchmarks.generated import Problem
from benchmarks.trust import counts

NO_SHORTCUTS = {
    "shadow_pool": "all",
    "early_rejection": False,
    "early_stopping": False,
    "train_rows": None,
    "explain_rows": None,
}


def tall(n_rows: int, n_columns: int, gaps: bool = False) -> Problem:
    problem = generated.independent(0, n_rows, n_columns, 20)
    if gaps:
        problem.X[np.arange(n_rows), np.arange(n_rows) % n_columns] = np.nan
    return problem


def rare_and_weak() -> Problem:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1_000_000, 80), np.float32)
    X[:, 0] = rng.random(len(X)) < 0.001
    odds = 2.5 * X[:, 0] + X[:, 1:20] @ np.linspace(0.1, 0.3, 19) - 5.7
    relevant = np.arange(80) < 20
    return Problem(X, (odds + rng.logistic(size=len(X)) > 0).astype(int), relevant, ~relevant)


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "100,000 x 100": partial(tall, 100_000, 100),
    "1,000,000 x 100": partial(tall, 1_000_000, 100),
    "1,000,000 x 100, a gap in every row": partial(tall, 1_000_000, 100, gaps=True),
    "1,000,000 x 200": partial(tall, 1_000_000, 200),
    "200 x 20,000": partial(generated.very_wide, 0),
    "defaults": rare_and_weak,
    "no shortcuts": rare_and_weak,
}


def measure(name: str) -> dict[str, Any]:
    warm = tall(70_000, 20)
    gpusel.BorutaShap(n_trials=1, train_rows=1000).fit(warm.X, warm.y)
    problem, process, done = PROBLEMS[name](), psutil.Process(), threading.Event()
    resident = [process.memory_info().rss]

    def poll() -> None:
        while not done.wait(0.02):
            resident.append(process.memory_info().rss)

    threading.Thread(target=poll, daemon=True).start()
    options: dict[str, Any] = NO_SHORTCUTS if name == "no shortcuts" else {}
    started = time.perf_counter()
    selector = gpusel.BorutaShap(random_state=0, **options).fit(problem.X, problem.y)
    seconds = time.perf_counter() - started
    done.set()
    seen, growth = (
        counts(problem, selector.support_),
        (np.array(resident) - resident[0]) / problem.X.nbytes,
    )
    return {
        "seconds": seconds,
        "trials": selector.n_trials_,
        "found": seen["found"],
        "false": seen["false"],
        "memory, first half": growth[: len(growth) // 2].max(),
        "second half": growth[len(growth) // 2 :].max(),
        "stages": selector.timings_,
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
