"""The error level with users' own models: `python -m benchmarks.users_models`.

Each seed gets one model, one table and one of `Boruta` and `BorutaShap`, all at gpusel's defaults.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble, linear_model
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusel
from benchmarks import generated, kinds, public, trust
from benchmarks.generated import Problem, first_relevant
from benchmarks.markdown import to_markdown

_REAL_TABLES = ("telco", "housevotes84", "ozone")
_REAL_ROWS = 600


def _lightgbm(has_classes: bool) -> Any:
    import lightgbm

    kind = lightgbm.LGBMClassifier if has_classes else lightgbm.LGBMRegressor
    return kind(n_estimators=25)


def _forest(has_classes: bool) -> Any:
    kind = ensemble.RandomForestClassifier if has_classes else ensemble.RandomForestRegressor
    return kind(n_estimators=15, max_features="sqrt")


def _xgboost(has_classes: bool) -> Any:
    kind = xgboost.XGBClassifier if has_classes else xgboost.XGBRegressor
    return kind(n_estimators=15)


def _catboost(has_classes: bool) -> Any:
    import catboost

    kind = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
    return kind(iterations=15, depth=4, learning_rate=0.3, border_count=64)


def _linear(has_classes: bool) -> Any:
    """Hardly penalised, so that collinear columns get large coefficients."""
    last = linear_model.RidgeClassifier(1e-3) if has_classes else linear_model.LinearRegression()
    return make_pipeline(SimpleImputer(), StandardScaler(), last)


# Each is small, so that a run takes about a second.
MODELS: dict[str, Callable[[bool], Any]] = {
    "LightGBM": _lightgbm,
    "random forest": _forest,
    "XGBoost": _xgboost,
    "CatBoost": _catboost,
    "linear pipeline": _linear,
}


def collinear_noise(seed: int, n_columns: int = 30) -> Problem:
    """Two pairs of noise columns are nearly equal, which inflates their coefficients."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, n_columns))
    X[:, -2:] = X[:, -4:-2] + 0.02 * X[:, -2:]
    return first_relevant(X, X[:, :2].sum(axis=1) + rng.normal(size=400), 2)


def numbers_among_flags(seed: int) -> Problem:
    """Six noise columns offer a tree hundreds of splits, where all others offer one."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.random((400, 114)) < 0.3, rng.normal(size=(400, 6))])
    return first_relevant(X, 1.5 * X[:, :2].sum(axis=1) + rng.normal(size=400), 2)


def tables(folder: Path | None) -> dict[str, Callable[[int], Problem]]:
    """Return the tables by name. Without a `folder`, the real ones are scikit-learn's."""
    made: dict[str, Callable[[int], Problem]] = {
        "500 x 40": partial(generated.independent, n_rows=500, n_columns=40, n_signals=4),
        "no signal": partial(generated.no_signal, n_rows=300, n_columns=20),
        "collinear noise": collinear_noise,
        "numbers among flags": numbers_among_flags,
        "many levels": kinds.many_levels,
        "breast cancer, shuffled target": partial(
            public.with_shuffled_target, None, "breast cancer", _REAL_ROWS
        ),
    }
    present = [name for name in _REAL_TABLES if folder and (folder / f"{name}.parquet").exists()]
    for name in [*present, "diabetes"]:
        with_copies = partial(public.with_shuffled_copies, folder, name, _REAL_ROWS)
        made[f"{name}, shuffled copies"] = with_copies
    return made


def select(seed: int, folder: Path | None = None, **options: Any) -> dict[str, Any]:
    """Return what `trust.select` does, with the names of the seed's model and table.

    The models take turns. Each table meets all of them, first under one selector and then under
    the other. `options` go to the selector.
    """
    turn, model_number = divmod(seed, len(MODELS))
    model_name = list(MODELS)[model_number]
    makers = tables(folder)
    table_name = list(makers)[turn // 2 % len(makers)]
    problem = makers[table_name](seed)

    has_classes = len(set(problem.y)) == 2
    model = MODELS[model_name](has_classes)
    method = trust.BORUTAS[turn % 2]
    record = trust.select(lambda _: problem, method, seed, model=model, **options)
    return record | {"model": model_name, "data": table_name}


def _table(records: pd.DataFrame, by: str) -> pd.DataFrame:
    records = records.assign(any=records["false"] > 0)
    both = pd.concat([records, records.assign(**{by: "all"})])
    table = both.groupby(by, sort=False).agg(
        runs=("any", "size"),
        with_noise=("any", "sum"),
        found=("found", "sum"),
        relevant=("relevant", "sum"),
        seconds=("seconds", "mean"),
    )
    return table.round(2).rename(columns=lambda name: name.replace("_", " ")).reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder of the public data sets")
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--no-screens", action="store_true", help="measure the published rule")
    options = parser.parse_args()
    warnings.simplefilter("ignore", gpusel.SelectionWarning)

    records = []
    for seed in range(options.runs):
        started = time.process_time()
        record = select(seed, options.data, screens=False if options.no_screens else "auto")
        records.append(record | {"seconds": time.process_time() - started})
    for by in ("model", "data"):
        print(to_markdown(_table(pd.DataFrame(records), by)), end="\n\n")


if __name__ == "__main__":
    main()
