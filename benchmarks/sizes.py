"""One fit with its time and peak memory, in a process of its own, for benchmarks.speed."""

import json
import sys
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import gpusel
from benchmarks import generated, public
from benchmarks.generated import Problem


def tall(n_rows: int, n_columns: int, gaps: bool = False) -> Problem:
    problem = generated.independent(0, n_rows, n_columns, 20)
    if gaps:
        problem.X[np.arange(n_rows), np.arange(n_rows) % n_columns] = np.nan
    return problem


def rare_and_weak(seed: int, **options: Any) -> Problem:
    """The weakest signals are at the edge of what all rows can show."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((1_000_000, 60), np.float32)
    X[:, 0] = rng.random(len(X)) < 0.001
    odds = 2.5 * X[:, 0] + X[:, 1:20] @ np.geomspace(0.04, 0.3, 19) - 5.7
    return generated.first_relevant(X, generated.labels(odds, rng), 20, options=options)


def with_lightgbm(_: int) -> Problem:
    import lightgbm

    return replace(tall(20_000, 100), options={"model": lightgbm.LGBMClassifier()})


PROBLEMS: dict[str, Callable[[int], Problem]] = {
    "100,000 x 100": lambda _: tall(100_000, 100),
    "100,000 x 1,000": lambda _: tall(100_000, 1000),
    "1,000,000 x 100": lambda _: tall(1_000_000, 100),
    "1,000,000 x 100, a gap in every row": lambda _: tall(1_000_000, 100, gaps=True),
    "200 x 20,000": generated.very_wide,
    "LightGBM on 20,000 x 100": with_lightgbm,
    "defaults": rare_and_weak,
    "all rows": partial(rare_and_weak, train_rows=None, explain_rows=None),
    "by hits": partial(rare_and_weak, by_margin=False),
}


def measure(name: str, seed: int, folder: Path) -> dict[str, Any]:
    problem = PROBLEMS[name](seed) if name in PROBLEMS else public.load(folder, name)
    options: dict[str, Any] = problem.options | {"time_ordered": name in public.IN_TIME_ORDER}
    warm = tall(70_000, 20)  # these two load the kernels
    gpusel.BorutaShap(n_trials=1, train_rows=1000).fit(warm.X, warm.y)
    gpusel.BorutaShap(n_trials=1, **options).fit(problem.X[:2000], problem.y[:2000])
    process, done = psutil.Process(), threading.Event()
    resident = [process.memory_info().rss]

    def poll() -> None:
        while not done.wait(0.02):
            resident.append(process.memory_info().rss)

    threading.Thread(target=poll, daemon=True).start()
    started = time.perf_counter()
    selector = gpusel.BorutaShap(random_state=seed, **options).fit(problem.X, problem.y)
    seconds = time.perf_counter() - started
    done.set()
    known = {"found": problem.relevant, "false": problem.noise} if problem.relevant.any() else {}
    return {
        "seconds": seconds,
        "trials": selector.n_trials_,
        "selected": len(selector.selected_),
        **{count: int(selector.support_[mask].sum()) for count, mask in known.items()},
        "peak MB": (max(resident) - resident[0]) / 1e6,
        "stages": selector.timings_,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", gpusel.SelectionWarning)
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))))
