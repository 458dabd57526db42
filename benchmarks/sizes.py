"""One fit with its time and peak memory, in a process of its own, for benchmarks.speed."""

import json
import sys
import threading
import time
import timeit
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import xgboost

import gpusel
from benchmarks import generated, public
from benchmarks.generated import Problem

_GIVEN = range(10, 40)  # half of a tall table's signals, and twenty columns of noise


def tall(n_rows: int, n_columns: int, gaps: bool = False) -> Problem:
    problem = generated.independent(0, n_rows, n_columns, 20)
    if gaps:
        problem.X[np.arange(n_rows), np.arange(n_rows) % n_columns] = np.nan
    return problem


def tall_regression(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((10_000_000, 100), np.float32)
    return generated.first_relevant(X, X[:, :20].sum(axis=1) + rng.normal(size=len(X)), 20)


def many_outputs(seed: int, n_rows: int, n_columns: int, n_outputs: int, classes: bool) -> Problem:
    """Two columns drive every output, or the odds of every class."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    effects = X[:, :2] @ rng.normal(size=(2, n_outputs))
    if classes:
        y = (effects + rng.gumbel(size=effects.shape)).argmax(axis=1).astype(str)
    else:
        y = effects + rng.normal(size=effects.shape)
    return generated.first_relevant(X, y, 2)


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
    "1,000,000 x 500": lambda _: tall(1_000_000, 500),
    "10,000,000 x 100, a quantity": tall_regression,
    "6,000 x 10, 300 classes": lambda seed: many_outputs(seed, 6000, 10, 300, classes=True),
    "500 x 5, 100 outputs": lambda seed: many_outputs(seed, 500, 5, 100, classes=False),
    "200 x 5,000": partial(generated.very_wide, n_columns=5000),
    "200 x 20,000": generated.very_wide,
    "LightGBM on 20,000 x 100": with_lightgbm,
    "defaults": rare_and_weak,
    "all rows": partial(rare_and_weak, shortlist=False, train_rows=None, explain_rows=None),
    "no shortlist": partial(rare_and_weak, shortlist=False),
}


def watched(work: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    process = psutil.Process()
    done = threading.Event()
    resident = [process.memory_info().rss]

    def poll() -> None:
        while not done.wait(0.02):
            resident.append(process.memory_info().rss)

    threading.Thread(target=poll, daemon=True).start()
    started = time.perf_counter()
    made = work()
    seconds = time.perf_counter() - started
    done.set()
    return made, {"seconds": seconds, "peak MB": (max(resident) - resident[0]) / 1e6}


def seconds_of_one_pass(X: Any) -> float:
    """Return the least time of a few products ``X @ v``. No fit can read the table faster."""
    vector = np.ones(X.shape[1], X.dtype)
    return min(timeit.repeat(lambda: X @ vector, number=1, repeat=5))


def measure(name: str, seed: int, folder: Path, method: str) -> dict[str, Any]:
    problem = PROBLEMS[name](seed) if name in PROBLEMS else public.load(folder, name)
    if method == "QuantileDMatrix":
        return watched(lambda: xgboost.QuantileDMatrix(problem.X, problem.y))[1]
    options: dict[str, Any] = problem.options | {"time_ordered": name in public.IN_TIME_ORDER}
    warm = tall(70_000, 40)  # these two load the kernels
    gpusel.BorutaShap(n_trials=1, train_rows=1000).fit(warm.X, warm.y)
    gpusel.BorutaShap(n_trials=1, **options).fit(problem.X[:2000], problem.y[:2000])
    given = list(_GIVEN) if method == "ConditionalFDR" else []
    options |= {"given": given} if given else {}
    selector = getattr(gpusel, method)(random_state=seed, **options)
    cost = watched(lambda: selector.fit(problem.X, problem.y))[1]
    if isinstance(problem.X, np.ndarray):
        cost["passes"] = cost["seconds"] / seconds_of_one_pass(problem.X)
    found = selector.support_ & ~np.isin(np.arange(len(selector.support_)), given)
    known = {"found": problem.relevant, "false": problem.noise} if problem.relevant.any() else {}
    return cost | {
        "trials": selector.n_trials_,
        "selected": len(selector.selected_),
        **{count: int(found[mask].sum()) for count, mask in known.items()},
        "stages": selector.timings_,
    }


def twenty_targets(seed: int, held: bool) -> dict[str, Any]:
    """On 200,000 x 300, each with ten columns of its own."""
    rng = np.random.default_rng(seed)
    warm = tall(70_000, 40)
    X = rng.standard_normal((200_000, 300), np.float32)
    ys = [
        generated.labels(X[:, first : first + 10].sum(axis=1), rng) for first in range(0, 200, 10)
    ]
    opened: Any = gpusel.Table if held else np.asarray
    gpusel.BorutaShap(n_trials=1).fit(opened(warm.X), warm.y)

    def select() -> list[Any]:
        table = opened(X)
        return [gpusel.BorutaShap(random_state=seed).fit(table, y).support_ for y in ys]

    supports, cost = watched(select)
    found = sum(each[10 * at :][:10].sum() for at, each in enumerate(supports))
    return cost | {"found": int(found), "false": int(np.sum(supports) - found)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", gpusel.SelectionWarning)
    name, seed, folder, method = sys.argv[1:]
    if name == "twenty targets":
        print(json.dumps(twenty_targets(int(seed), method == "Table")))
    else:
        print(json.dumps(measure(name, int(seed), Path(folder), method)))
