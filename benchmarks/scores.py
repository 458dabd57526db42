"""`evaluate` and `MinimalSet` beside the models that users know: `python -m benchmarks.scores`.

All meet the same five folds of at most 5,000 random rows. Each peer is scored on all columns, and
on the set that `MinimalSet` chose in that fold. A forest gains even from noise, so it is also
scored with the other columns shuffled.
"""

import argparse
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import gpusel
from benchmarks.contenders import is_classification, quiet
from benchmarks.markdown import to_markdown
from benchmarks.public import random_rows
from benchmarks.store import Store

TUNED_ON = (
    "attrition",
    "meats",
    "ames",
    "telco",
    "appliances",
    "concrete",
    "cells",
    "hpc_data",
    "Hitters",
    "Carseats",
    "ad_data",
    "mlc_churn",
    "Sacramento",
    "fgl",
    "credit_data",
    "stackoverflow",
    "car_prices",
    "College",
    "OJ",
    "Wage",
    "Auto",
    "HMDA",
    "spam7",
    "Computers",
    "pd_speech",
    "HousePrices",
    "diamonds",
    "NMES1988",
    "Pima",
    "Boston",
    "CollegeDistance",
    "Benefits",
    "Kakadu",
    "Workinghours",
    "caravan",
    "Credit",
    "deliveries",
    "bdims",
    "email",
    "wage2",
    "Schooling",
    "check_times",
)
FRESH = (
    "CreditCard",
    "hotel_rates",
    "SaratogaHouses",
    "births14",
    "loanapp",
    "loans_full_schema",
    "econmath",
    "gpa2",
    "alcohol",
    "HI",
    "nassCDS",
    "Males",
    "htv",
    "catholic",
    "rwm1984",
    "Chicago",
    "PSID7682",
    "VietNamI",
    "Griliches",
    "monica",
    "yrbss",
    "mlb_teams",
    "resume",
    "Pines",
    "twoyear",
    "recid",
    "beauty",
    "Gestation",
    "social_insure",
)
PEERS = ("LightGBM", "forest", "linear")
_WITH_NOISE = "forest, the rest shuffled"
_MAX_ROWS = 5000


def problem(folder: Path, name: str, n_folds: int = 5) -> tuple[pd.DataFrame, Any, list[Any]]:
    X, y, _ = random_rows(folder, name, _MAX_ROWS, 0)
    X = X.apply(lambda each: pd.to_numeric(each) if each.dtype.kind == "M" else each)
    X = X.apply(lambda each: each if each.dtype.kind in "iuf" else each.astype("category"))
    splitter = (StratifiedKFold if is_classification(y) else KFold)(5)
    y = pd.Series(y.factorize(sort=True)[0]) if is_classification(y) else y.astype(float)
    folds = list(splitter.split(X, y))[:n_folds]
    return X.set_axis([f"x{at}" for at in range(X.shape[1])], axis=1), y, folds


def peer(name: str, classifies: bool) -> Any:
    if name == "LightGBM":
        return (lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor)(
            verbose=-1, n_jobs=1
        )
    prepared = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
        sparse_threshold=0,
    )
    if name == "forest":
        forest = ensemble.RandomForestClassifier if classifies else ensemble.RandomForestRegressor
        return make_pipeline(prepared, forest(n_jobs=-1, random_state=0))
    if classifies:
        logistic = linear_model.LogisticRegressionCV(Cs=6, cv=3, scoring="neg_log_loss")
        return make_pipeline(prepared, logistic)
    return make_pipeline(prepared, linear_model.RidgeCV(np.logspace(-5, 4, 19)))


def peer_score(name: str, y: Any, folds: list[Any], tables: Iterable[pd.DataFrame]) -> float:
    scorer = get_scorer("roc_auc_ovr" if is_classification(y) else "r2")
    scores = []
    for (train, test), X in zip(folds, tables, strict=True):
        model = peer(name, is_classification(y)).fit(X.iloc[train], y.iloc[train])
        scores.append(scorer(model, X.iloc[test], y.iloc[test]))
    return float(np.mean(scores))


def shuffled_except(X: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return X.assign(
        **{name: X[name].array[rng.permutation(len(X))] for name in X.drop(columns=columns)}
    )


def on_all_columns(folder: Path, name: str, n_folds: int) -> dict[str, Any]:
    X, y, folds = problem(folder, name, n_folds)
    with quiet():
        return {each: peer_score(each, y, folds, [X] * len(folds)) for each in PEERS}


def on_minimal_sets(folder: Path, name: str, n_folds: int) -> dict[str, Any]:
    X, y, folds = problem(folder, name, n_folds)
    started = time.perf_counter()
    with quiet():
        found = gpusel.evaluate(gpusel.MinimalSet(random_state=0), X, y, cv=folds)
        sets = found.folds["selected"]
        return {
            "seconds": time.perf_counter() - started,
            "score_all": found.score_all,
            "score_selected": found.score_selected,
            "columns": X.shape[1],
            "selected": found.folds["n_selected"].mean(),
            **{each: peer_score(each, y, folds, (X[own] for own in sets)) for each in PEERS},
            _WITH_NOISE: peer_score("forest", y, folds, (shuffled_except(X, own) for own in sets)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder of the public data sets")
    parser.add_argument("--results", type=Path, default=Path("benchmark-results"))
    parser.add_argument("--tables", nargs="+", default=FRESH)
    parser.add_argument("--folds", type=int, default=5, help="how many of the five to use")
    options = parser.parse_args()
    parts = []
    for measure in (on_all_columns, on_minimal_sets):
        store = Store(options.results / f"{measure.__name__}_{options.folds}.jsonl")
        for name in options.tables:
            store.once({"data": name}, partial(measure, options.data, name, options.folds))
        parts.append(store.frame().set_index("data").loc[list(options.tables)])
    whole, own = parts
    table = own.drop(columns=list(PEERS)).assign(
        **{"less the best peer": own["score_all"] - whole.max(axis=1)},
        **{f"{name} on the sets": own[name] - whole[name] for name in PEERS},
        **{_WITH_NOISE: own[_WITH_NOISE] - whole["forest"]},
    )
    table = pd.concat([table, table.mean().to_frame("mean").T]).rename_axis("data")
    print(to_markdown(table.round(3).reset_index()))


if __name__ == "__main__":
    main()
