"""Needless warnings, and how often `evaluate`'s interval holds: `python -m benchmarks.cautions`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import gpusel
from benchmarks import scores
from benchmarks.contenders import quiet
from benchmarks.public import IN_TIME_ORDER, load, random_rows

SLOPES = {"weak signals": np.append([1, 0.5], np.full(8, 0.15)), "few signals": np.array([1, 0.5])}
_ROWS = 300
_COLUMNS = 20
_NEW_ROWS = 20_000


def covers(name: str, seed: int) -> bool:
    """The truth is what the folds' own selections and models score on very many new rows."""
    rng = np.random.default_rng(seed)
    folds = list(KFold(5).split(np.arange(_ROWS)))
    X = rng.normal(size=(_ROWS + _NEW_ROWS, _COLUMNS))
    y = X[:, : len(SLOPES[name])] @ SLOPES[name] + rng.normal(size=len(X))
    selector = gpusel.BorutaShap(n_trials=2, random_state=seed, n_jobs=1)
    found = gpusel.evaluate(selector, X[:_ROWS], y[:_ROWS], model=Ridge(), cv=folds)

    def score(rows: Any, columns: Any) -> float:
        model = Ridge().fit(X[rows][:, columns], y[rows])
        return model.score(X[_ROWS:, columns], y[_ROWS:])

    pairs = zip(folds, found.folds["selected"], strict=True)
    truth = np.mean([score(rows, own) - score(rows, slice(None)) for (rows, _), own in pairs])
    return bool(found.difference_interval[0] <= truth <= found.difference_interval[1])


def warned(X: Any, y: Any, seed: int) -> dict[str, bool]:
    selector = gpusel.BorutaShap(time_ordered=True, n_trials=2, random_state=seed)
    with quiet():
        said = " ".join(selector.fit(X, y).warnings_)
        summary = gpusel.evaluate(selector, X, y, cv=5).summary() if seed == 0 else None
    falls: Any = np.nan if summary is None else "fall with time" in summary
    return {"near leak": "singles out" in said, "falling scores": falls}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder of the public data sets")
    parser.add_argument("--runs", type=int, default=100, help="for each interval")
    options = parser.parse_args()
    for name in SLOPES:
        held = sum(covers(name, seed) for seed in range(options.runs))
        print(f"{name}: the interval holds the truth in {held} of {options.runs} runs", flush=True)
    runs = pd.DataFrame(
        warned(*random_rows(options.data, name, 3000, seed)[:2], seed)
        for name in scores.TUNED_ON[:30]  # the manual's rates are of these
        for seed in range(5)
    ).astype(float)
    print("Real tables in random order, declared to be in time order:")
    print(runs.agg(["sum", "count"]).astype(int).to_string(), flush=True)
    for name in IN_TIME_ORDER:
        problem = load(options.data, name)
        print(f"{name}, in its own order:", warned(problem.X, problem.y, 0))


if __name__ == "__main__":
    main()
