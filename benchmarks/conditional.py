"""`ConditionalFDR` on real columns with a planted truth: `python -m benchmarks.conditional`."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy import special, stats

import gpusel
from benchmarks.contenders import as_numbers, quiet
from benchmarks.markdown import to_markdown
from benchmarks.public import random_rows
from benchmarks.store import Store
from gpusel._types import Mask

FDR = 0.1
TABLES = ("ames", "telco", "breast cancer", "concrete", "credit_data", "College", "Boston", "OJ")
CORRELATED = ("ames", "breast cancer", "cells", "appliances")
TALL = ("diamonds", "flights", "lending_club", "appliances", "Computers")
USEFUL = ["Gr_Liv_Area", "Total_Bsmt_SF", "Year_Built", "Garage_Cars", "Neighborhood"]
_MAX_ROWS = 3000
_ALL_ROWS = 10**6
_MAX_GIVEN = 30
_EACH_KIND = 10


class Planted(NamedTuple):
    X: pd.DataFrame
    y: Any
    given: Any
    useful: list[Any]


def derived(known: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Noisy copies, sums, products and ratios: they tell nothing that `known` does not."""
    numbers = known.select_dtypes("number").astype(float)
    numbers = numbers.loc[:, numbers.nunique() > 2].fillna(numbers.median())
    made = {}
    for at in range(_EACH_KIND):
        first, second = rng.choice(numbers.shape[1], 2, replace=False)
        a = numbers.iloc[:, first]
        b = numbers.iloc[:, second]
        ratio = a / (b - b.min() + 0.1 * b.std())
        kinds = {"copy": a, "sum": a / a.std() + b / b.std(), "product": a * b, "ratio": ratio}
        for kind, values in kinds.items():
            noise = rng.choice([0.05, 0.2, 0.5]) * values.std() * rng.normal(size=len(a))
            made[f"{kind} {at}"] = values + noise
    return pd.DataFrame(made)


def proxies(folder: Path, seed: int, names: Any = TABLES, most_rows: int = _MAX_ROWS) -> Planted:
    X, y, rng = random_rows(folder, names[seed % len(names)], most_rows, seed)
    X = X.iloc[:, rng.permutation(X.shape[1])[:_MAX_GIVEN]]
    return Planted(X.join(derived(X, rng)), y, list(X), [])


def tall_proxies(folder: Path, seed: int) -> Planted:
    """With more rows, a smaller flaw of the fits shows."""
    return proxies(folder, seed, TALL, 20_000)


def useful_among_proxies(folder: Path, seed: int) -> Planted:
    X, y, rng = random_rows(folder, "ames", _MAX_ROWS, seed)
    others = X.drop(columns=USEFUL)
    known = others.iloc[:, rng.permutation(others.shape[1])[:_MAX_GIVEN]]
    return Planted(known.join([derived(known, rng), X[USEFUL]]), np.log(y), list(known), USEFUL)


def markers(_: Path, seed: int, n_rows: int = 1000, n_markers: int = 500) -> Planted:
    """Age and site drive the outcome and every marker. The outcome also shifts ten markers."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=n_rows)
    site = rng.integers(6, size=n_rows)
    y = rng.random(n_rows) < special.expit(age + rng.normal(size=6)[site])
    values = age[:, None] * rng.normal(size=n_markers) + rng.normal(size=(6, n_markers))[site]
    values += rng.normal(size=values.shape)
    values[:, :10] += y[:, None] * rng.uniform(0.2, 0.45, 10)
    X = pd.DataFrame(values).add_prefix("m").assign(age=60 + 10 * age, site=site.astype(str))
    return Planted(X, y, ["age", "site"], list(X)[:10])


def correlated(folder: Path, seed: int) -> Planted:
    """Eight of a real table's columns make the target: lines, curves, a step and a product."""
    X, y, rng = random_rows(folder, CORRELATED[seed % len(CORRELATED)], 2000, seed)
    X = as_numbers(X.select_dtypes("number"), y)[0]
    X = X.loc[:, X.nunique() > 10].fillna(X.median())
    useful = list(rng.choice(X.columns, 8, replace=False))
    a, b, c, d, e, f, g, h = stats.zscore(special.ndtri(X[useful].rank() / (len(X) + 1))).T
    signal = a - b + np.sin(2 * c) * 1.5 + 1.5 * np.abs(d) + 2 * (e > 0) + 0.7 * f**2 + g * h
    return Planted(X, signal + rng.normal(size=len(X)), "others", useful)


def diamonds_with_derived(X: pd.DataFrame) -> dict[str, Any]:
    volume = X["x"] * X["y"] * X["z"]
    return {
        "volume": volume,
        "density": X["carat"] / (volume + 1),
        "length by width": X["x"] / (X["y"] + 0.01),
        "table by depth": X["table"] / X["depth"],
        "sum of sizes": X["x"] + X["y"] + X["z"],
        "log carat": np.log(X["carat"]),
        "a carat or more": X["carat"] >= 1,
        "ideal depth": X["depth"].between(60, 62.5),
        "colour and clarity": X["color"].astype(str) + X["clarity"].astype(str),
        "cut and colour": X["cut"].astype(str) + X["color"].astype(str),
    }


def flights_with_derived(X: pd.DataFrame) -> dict[str, Any]:
    return {
        "dew point spread": X["temp"] - X["dewp"],
        "day of year": 30.5 * X["month"] + X["day"],
        "distance by seats": X["distance"] / X["seats"],
        "wind by visibility": X["wind_speed"] / (X["visib"] + 1),
        "humidity times hour": X["humid"] * X["hour"],
        "evening": X["hour"] >= 17,
        "freezing": X["temp"] < 32,
        "weekend": X["dow"] >= 5,
        "carrier and origin": X["carrier"] + X["origin"],
        "origin and zone": X["origin"] + X["tzone"],
    }


DERIVED = {"diamonds": diamonds_with_derived, "flights": flights_with_derived}


def exactly_derived(name: str, folder: Path, seed: int) -> Planted:
    """A whole real table is given. The candidates are ten exact functions of its columns."""
    X, y, _ = random_rows(folder, name, _ALL_ROWS, seed)
    X = X.drop(columns="tailnum", errors="ignore")  # Its many levels would take most of the time.
    return Planted(X.assign(**DERIVED[name](X)), y, list(X), [])


def diamonds(folder: Path, seed: int) -> Planted:
    X, y, _ = random_rows(folder, "diamonds", _ALL_ROWS, seed)
    return Planted(X, y, "others", list(X))


def large(_: Path, seed: int, n_rows: int = 60_000) -> Planted:
    """200 candidates follow 29 given columns. One adds much to them, and 24 add a little."""
    rng = np.random.default_rng(seed)
    known = rng.normal(size=(n_rows, 29))
    new = 0.15 * known @ rng.normal(size=(29, 200)) + rng.normal(size=(n_rows, 200))
    margin = 0.3 * known[:, :10].sum(axis=1) + 0.4 * known[:, 0] * known[:, 1]
    margin += 0.6 * new[:, 0] + 0.05 * new[:, 1:25].sum(axis=1)
    X = pd.DataFrame(np.hstack([known, new])).add_prefix("c")
    return Planted(X, rng.random(n_rows) < special.expit(margin), list(X)[:29], list(X)[29:54])


def large_given_others(folder: Path, seed: int) -> Planted:
    X, y, given, useful = large(folder, seed)
    return Planted(X, y, "others", given[:10] + useful)


def own(problem: Planted, seed: int) -> Mask:
    selector = gpusel.ConditionalFDR(given=problem.given, fdr=FDR, random_state=seed)
    return selector.fit(problem.X, problem.y).support_


def regressions(problem: Planted, _: int) -> Mask:
    """Each marker on the outcome and the true covariates, by least squares."""
    X = problem.X
    known = pd.get_dummies(problem.X[problem.given]).to_numpy(float)
    both = np.column_stack([problem.y, X.drop(columns=problem.given)])
    left = both - known @ np.linalg.lstsq(known, both, rcond=None)[0]
    r = np.corrcoef(left.T)[0, 1:]
    freedom = len(X) - known.shape[1] - 1
    p_values = 2 * special.stdtr(freedom, -np.abs(r) * (freedom / (1 - r**2)) ** 0.5)
    return np.append(stats.false_discovery_control(p_values) <= FDR, [True, True])


def standardised(problem: Planted) -> Any:
    """The peers take only numbers, so levels become their codes."""
    X = problem.X.apply(lambda each: each if each.dtype.kind in "biuf" else each.factorize()[0])
    return stats.zscore(X.to_numpy(float))


def knockpy(statistic: str, problem: Planted, seed: int) -> Mask:
    from knockpy import KnockoffFilter

    np.random.seed(seed)  # noqa: NPY002
    X = standardised(problem)
    y = np.asarray(problem.y, float)
    return KnockoffFilter(ksampler="gaussian", fstat=statistic).forward(X=X, y=y, fdr=FDR) > 0


def hidimstat_cfi(problem: Planted, seed: int) -> Mask:
    from hidimstat import CFICV
    from lightgbm import LGBMRegressor
    from sklearn.model_selection import KFold

    model = LGBMRegressor(verbose=-1, n_jobs=joblib.cpu_count())
    test = CFICV(model, cv=KFold(5), feature_types="continuous", random_state=seed)
    test.fit_importance(standardised(problem), np.asarray(problem.y, float))
    return stats.false_discovery_control(np.nan_to_num(test.pvalues_, nan=1)) <= FDR


def hidimstat_d0crt(problem: Planted, seed: int) -> Mask:
    from hidimstat import D0CRT
    from sklearn.linear_model import LassoCV

    test = D0CRT(LassoCV(), random_state=seed)
    test.fit_importance(standardised(problem), np.asarray(problem.y, float))
    return stats.false_discovery_control(np.nan_to_num(test.pvalues_, nan=1)) <= FDR


RATES = (proxies, tall_proxies, useful_among_proxies, markers, correlated)
WORK: dict[str, Callable[[Path, int], Planted]] = {
    **{each.__name__: each for each in (*RATES, diamonds, large, large_given_others)},
    **{f"derived_{name}": partial(exactly_derived, name) for name in DERIVED},
}
TOOLS: dict[str, Callable[[Planted, int], Mask]] = {
    "ConditionalFDR": own,
    "regressions": regressions,
    "knockpy lasso": partial(knockpy, "lasso"),
    "knockpy forest": partial(knockpy, "randomforest"),
    "hidimstat CFI": hidimstat_cfi,
    "hidimstat D0CRT": hidimstat_d0crt,
}


def measure(folder: Path, work: str, tool: str, seed: int) -> dict[str, Any]:
    problem = WORK[work](folder, seed)
    with quiet():
        started = time.perf_counter()
        selected = set(problem.X.columns[TOOLS[tool](problem, seed)])
    selected -= set() if problem.given == "others" else set(problem.given)
    false = sorted(selected - set(problem.useful))
    return {
        "seconds": time.perf_counter() - started,
        "found": len(selected) - len(false),
        "false found": len(false),
        "runs with any false": bool(false),
        "false share": len(false) / max(len(selected), 1),
        "false": false,
    }


def gains_beside_lightgbm(folder: Path, seed: int) -> pd.DataFrame:
    from lightgbm import LGBMRegressor
    from sklearn.model_selection import KFold, cross_val_score

    X, y, given, useful = useful_among_proxies(folder, seed)
    folds = KFold(5)
    X = X.apply(lambda each: each if each.dtype.kind in "iuf" else each.astype("category"))
    results = gpusel.ConditionalFDR(given=given, cv=folds, random_state=seed).fit(X, y).results_

    def score_with(added: list[Any]) -> float:
        model = LGBMRegressor(verbose=-1, n_jobs=joblib.cpu_count())
        return cross_val_score(model, X[given + added], y, cv=folds).mean()

    base = score_with([])
    scores = [score_with([name]) for name in useful]
    return results.loc[useful, ["gain", "gain_se"]].assign(LightGBM=np.array(scores) - base)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder of the public data sets")
    parser.add_argument("--results", type=Path, default=Path("benchmark-results"))
    rates = [each.__name__ for each in RATES]
    parser.add_argument("--work", nargs="+", choices=[*WORK, "gains"], default=rates)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=["ConditionalFDR"])
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side; 1 for timings")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    if options.work == ["gains"]:
        gains = pd.concat(gains_beside_lightgbm(options.data, seed) for seed in seeds)
        print(to_markdown(gains.groupby("column").mean().round(4).reset_index()))
        print(f"Correlation over all runs: {gains['gain'].corr(gains['LightGBM']):.3f}")
        return
    store = Store(options.results / "conditional.jsonl")
    keys = [
        {"work": work, "tool": tool, "seed": seed}
        for work in options.work
        for seed in seeds
        for tool in options.tools
    ]
    once = joblib.delayed(store.once)
    joblib.Parallel(options.jobs)(once(key, partial(measure, options.data, **key)) for key in keys)
    by_tool = store.frame().drop(columns=["seed", "false"]).groupby(["work", "tool"], sort=False)
    print(to_markdown(by_tool.mean().assign(runs=by_tool.size()).round(3).reset_index()))


if __name__ == "__main__":
    main()
