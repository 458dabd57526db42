"""What gpusel and its peers select, and how a model does on it: `python -m benchmarks.quality`."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import check_cv, train_test_split

from benchmarks import generated, public, relevance
from benchmarks.charts import draw_scores
from benchmarks.contenders import CONTENDERS, as_numbers, is_classification, quietly
from benchmarks.generated import Problem
from benchmarks.markdown import read_tables, summary
from benchmarks.store import Store
from benchmarks.trust import counts

ALL_COLUMNS = "all columns"
PARTS = ("relevance", "scores")
EVALUATION_SETS = ("cross-validation", "test")
LABEL_SCORES = {
    "MCC": metrics.matthews_corrcoef,
    "accuracy": metrics.accuracy_score,
    "recall": partial(metrics.recall_score, zero_division=0),
    "F1": partial(metrics.f1_score, zero_division=0),
    "precision": partial(metrics.precision_score, zero_division=0),
}
QUANTITY_SCORES = {
    "R2": metrics.r2_score,
    "RMSE": metrics.root_mean_squared_error,
    "MAE": metrics.mean_absolute_error,
    "maximum error": metrics.max_error,
}
SCORES = ("AUC", *LABEL_SCORES, *QUANTITY_SCORES)


def problems(folder: Path | None) -> dict[str, Callable[[int], Problem]]:
    made: dict[str, Callable[[int], Problem]] = {
        "correlated blocks": generated.correlated_blocks,
        "regression": generated.regression,
        "no signal": generated.no_signal,
    }
    names = ("ozone", "gametes_binary", "madelon") if folder else ()
    return made | {name: partial(_public, folder, name) for name in names}


def _public(folder: Any, name: str, _: int) -> Problem:
    return public.load(folder, name, whole=True)


def scores(X: Any, y: Any, train: Any, test: Any) -> dict[str, float]:
    """Score the same model for every selection; with no columns, a constant."""
    labels = is_classification(pd.Series(y))
    if X.shape[1]:
        kind = xgboost.XGBClassifier if labels else xgboost.XGBRegressor
        model = kind(n_estimators=60, learning_rate=0.1, max_bin=64)
    else:
        model = DummyClassifier() if labels else DummyRegressor()
        X = np.zeros((len(y), 1))
    model.fit(X[train], y[train])
    predicted = model.predict(X[test])
    found = {
        name: score(y[test], predicted)
        for name, score in (LABEL_SCORES if labels else QUANTITY_SCORES).items()
    }
    if labels:
        found["AUC"] = metrics.roc_auc_score(y[test], model.predict_proba(X[test])[:, 1])
    return {name: float(value) for name, value in found.items()}


def measure(make: Callable[[int], Problem], method: str, seed: int) -> dict[str, Any]:
    """Select on three quarters of the rows. Selection never sees the rest, the test part."""
    problem = make(seed)
    X, y = as_numbers(problem.X, problem.y)
    labels = is_classification(y)
    train, test = train_test_split(
        np.arange(len(y)), test_size=0.25, random_state=seed, stratify=y if labels else None
    )
    started = time.perf_counter()
    support = np.ones(X.shape[1], bool)
    if method != ALL_COLUMNS:
        seen = X.iloc[train].reset_index(drop=True), y.iloc[train].reset_index(drop=True)
        support = quietly(CONTENDERS[method], *seen, seed)
    seconds = time.perf_counter() - started

    kept = X.to_numpy()[:, support]
    target = y.to_numpy()
    folds = check_cv(5, target[train], classifier=labels).split(train, target[train])
    by_fold = pd.DataFrame([scores(kept, target, train[fit], train[held]) for fit, held in folds])
    evaluated = by_fold.mean().to_dict(), scores(kept, target, train, test)
    return {
        **counts(problem, support),
        "seconds": seconds,
        **dict(zip(EVALUATION_SETS, evaluated, strict=True)),
    }


def report(records: pd.DataFrame) -> str:
    sections = [
        "## Selections",
        summary(records, ["data", "relevant", "method"], ["found", "false", "seconds"]),
    ]
    rows = pd.DataFrame(
        {"data": record["data"], "evaluated on": part, "method": record["method"], **record[part]}
        for part in EVALUATION_SETS
        for record in records.to_dict("records")
    )
    for title, first_score in (("Classification", "AUC"), ("Regression", "R2")):
        if first_score in rows:
            scored = rows[rows[first_score].notna()]
            sections += [
                f"## {title} scores",
                summary(scored, ["data", "evaluated on", "method"], SCORES),
            ]
    return "\n\n".join(sections) + "\n"


def main() -> None:
    methods = [ALL_COLUMNS, *CONTENDERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder of the public data sets")
    parser.add_argument("--results", type=Path, default=Path("benchmark-results"))
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run these data sets alone")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--draw", type=Path, metavar="FILE", help="only chart the tables in this Markdown file"
    )
    options = parser.parse_args()
    options.seeds = range(options.first_seed, options.first_seed + options.seeds)

    if "relevance" in options.parts and options.draw is None:
        store = Store(options.results / "relevance.jsonl")
        for key, job in relevance.jobs(options.data, options.methods, options.seeds):
            if key["data"] in (options.only or [key["data"]]):
                store.once(key, job)
        if store.records():
            (options.results / "relevance.md").write_text(relevance.report(store.frame()))
            print(f"See {options.results / 'relevance.md'}")
    if "scores" in options.parts:
        compare_scores(options)


def compare_scores(options: argparse.Namespace) -> None:
    store = Store(options.results / "quality.jsonl")
    tables = options.draw
    if tables is None:
        for name, make in problems(options.data).items():
            for seed in options.seeds if name in (options.only or [name]) else ():
                for method in options.methods:
                    store.once(
                        {"data": name, "method": method, "seed": seed},
                        partial(measure, make, method, seed),
                    )
        if not store.records():
            return
        tables = options.results / "quality.md"
        tables.write_text(report(store.frame()))
    draw_scores(read_tables(tables.read_text())).savefig(options.results / "quality.png", dpi=80)
    print(f"See {tables} and {options.results / 'quality.png'}")


if __name__ == "__main__":
    main()
