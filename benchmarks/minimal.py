"""`MinimalSet` beside other tools that remove columns: `python -m benchmarks.minimal`.

Each selects on the training rows. A default LightGBM on its columns is scored on the other rows.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from sklearn.feature_selection import RFE, RFECV
from sklearn.metrics import get_scorer

import gpusel
from benchmarks.contenders import as_numbers, is_classification, quiet
from benchmarks.markdown import to_markdown
from benchmarks.store import Store

TABLES = ("madelon", "flights", "telco", "ames", "appliances")
EQUAL_SIZE = 6
_MADELON_TRAINING_ROWS = 2000


class Found(NamedTuple):
    own_choice: list[str] | None
    at_equal_size: Callable[[], list[str]]  # not timed


def _model(y: Any) -> Any:
    kind = lightgbm.LGBMClassifier if is_classification(y) else lightgbm.LGBMRegressor
    return kind(verbose=-1)


def _scoring(y: Any) -> str:
    return "roc_auc" if is_classification(y) else "r2"


def own(X: pd.DataFrame, y: Any, seed: int, in_time: bool) -> Found:
    selector = gpusel.MinimalSet(random_state=seed, time_ordered=in_time).fit(X, y)
    best = selector.results_["rank"].nsmallest(EQUAL_SIZE).index
    return Found(list(map(str, selector.selected_)), lambda: list(best))


def rfecv(X: pd.DataFrame, y: Any, *_: Any) -> Found:
    step = max(1, X.shape[1] // 25)
    fitted = RFECV(_model(y), step=step, min_features_to_select=EQUAL_SIZE, scoring=_scoring(y))
    kept = X.loc[:, fitted.fit(X, y).support_]
    further = RFE(_model(y), n_features_to_select=EQUAL_SIZE)
    return Found(list(kept), lambda: list(further.fit(kept, y).get_feature_names_out()))


def catboost(X: pd.DataFrame, y: Any, seed: int, _: bool) -> Found:
    """It must be told the size, and scores none."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = (CatBoostClassifier if is_classification(y) else CatBoostRegressor)(random_seed=seed)
    options = {"num_features_to_select": EQUAL_SIZE, "steps": 3, "train_final_model": False}
    found = model.select_features(X, y, features_for_select=list(X), verbose=False, **options)
    return Found(None, lambda: found["selected_features_names"])


def probatus(X: pd.DataFrame, y: Any, seed: int, _: bool) -> Found:
    from probatus.feature_elimination import ShapRFECV

    fitted = ShapRFECV(_model(y), step=0.2, cv=5, scoring=_scoring(y), n_jobs=1, random_state=seed)
    columns = fitted.fit(X, y, check_additivity=False).get_reduced_features_set
    return Found(list(columns("best_parsimonious")), lambda: list(columns(EQUAL_SIZE)))


def everything(X: pd.DataFrame, *_: Any) -> Found:
    return Found(list(X), list)


TOOLS: dict[str, Callable[..., Found]] = {
    "all columns": everything,
    "gpusel MinimalSet": own,
    "RFECV": rfecv,
    "CatBoost select_features": catboost,
    "probatus ShapRFECV": probatus,
}


def measure(folder: Path, name: str, tool: str, seed: int) -> dict[str, Any]:
    """Madelon has its own split, flights a later quarter, and the others a random one."""
    X = pd.read_parquet(folder / f"{name}.parquet")
    target = X.pop(json.loads((folder / "truth.json").read_text())[name]["target"])
    X, y = as_numbers(X, target)
    rows = np.arange(len(y))
    in_time = name == "flights"
    if name not in ("madelon", "flights"):
        rows = np.random.default_rng(seed).permutation(rows)
    train, test = np.split(rows, [_MADELON_TRAINING_ROWS if name == "madelon" else len(y) * 3 // 4])
    seen = X.iloc[train].reset_index(drop=True), y.iloc[train].reset_index(drop=True)

    def score(columns: list[str] | None) -> float | None:
        model = columns and _model(y).fit(seen[0][columns], seen[1])
        return (
            get_scorer(_scoring(y))(model, X.iloc[test][columns], y.iloc[test]) if columns else None
        )

    with quiet():
        started = time.perf_counter()
        found = TOOLS[tool](*seen, seed, in_time)
        return {
            "seconds": time.perf_counter() - started,
            f"score of {EQUAL_SIZE}": score(found.at_equal_size()),
            "own size": found.own_choice and len(found.own_choice),
            "its score": score(found.own_choice),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder of the public data sets")
    parser.add_argument("--results", type=Path, default=Path("benchmark-results"))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    store = Store(options.results / "minimal.jsonl")
    small = np.random.default_rng(0).random((99, 3))
    gpusel.MinimalSet().fit(small, small[:, 0] > small[:, 1])  # loads the kernels
    for seed in range(options.seeds):
        for name in options.tables:
            for tool in options.tools:
                key = {"data": name, "tool": tool, "seed": seed}
                store.once(key, partial(measure, options.data, name, tool, seed))
    means = store.frame().drop(columns="seed").groupby(["data", "tool"], sort=False).mean()
    print(to_markdown(means.round(3).reset_index()))


if __name__ == "__main__":
    main()
