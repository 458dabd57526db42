"""Verdicts over periods, their false alarms and their cost: `python -m benchmarks.periods`."""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import gpusel
from benchmarks import generated, scores
from benchmarks.contenders import quiet
from benchmarks.markdown import to_markdown
from benchmarks.public import IN_TIME_ORDER, load, random_rows

Case = tuple[Any, Any, dict[str, Any]]  # X, y, and the other arguments of `fit`.

TARGETS = ("two classes", "quantity", "four classes", "count", "survival", "ranking")
VERDICTS = {
    "steady": "steady",
    "noise": "steady",
    "new units": "steady",
    "drifting level": "steady",
    "curve under a new mix": "steady",
    "renamed levels": "steady",
    "died early": "faded",
    "died last": "faded",
    "empty last": "faded",
    "stuck last": "faded",
    "new units and dead": "faded",
    "levels died": "faded",
    "reversed last": "reversed",
    "reversed halfway": "reversed",
    "new units and reversed": "reversed",
    "reversed once": "unsteady",
    "dead once": "unsteady",
}
_N_YEARS = 6
_REAL_PERIODS = (2, 4, 12, 60)
_SHAPES = ((2000, 500), (20_000, 100), (100_000, 1000), (1_000_000, 100), (200, 20_000))


def changing_feeds(target: str, seed: int, rows_per_year: int = 3000) -> Case:
    """Six years in random order, with a column for each of the `VERDICTS`."""
    rng = np.random.default_rng(seed)
    year = rng.permutation(np.arange(_N_YEARS).repeat(rows_per_year))
    is_last = year == _N_YEARS - 1
    cause = rng.normal(size=len(year))
    moving = rng.normal(size=len(year)) + np.linspace(1, -1, _N_YEARS)[year]

    def feed(strength: Any = 1) -> Any:
        return 0.8 * strength * cause + rng.normal(size=len(year))

    def in_new_units(values: Any) -> Any:
        return (values + 6) * np.where(is_last, 1000, 1)

    def levels(values: Any) -> Any:
        return np.array(list("ecadb"))[np.digitize(values, [-1, -0.3, 0.3, 1])]

    renamed = levels(feed())
    columns = {
        "steady": feed(),
        "noise": feed(0),
        "new units": in_new_units(feed()),
        "drifting level": feed() + 1.5 * year,
        "curve under a new mix": moving,
        "renamed levels": np.where(is_last, np.char.upper(renamed), renamed),
        "died early": feed(year < 2),
        "died last": feed(~is_last),
        "empty last": np.where(is_last, np.nan, feed()),
        "stuck last": np.where(is_last, 0, feed()),
        "new units and dead": in_new_units(feed(~is_last)),
        "levels died": levels(feed(~is_last)),
        "reversed last": feed(np.where(is_last, -1, 1)),
        "reversed halfway": feed(np.where(year < 3, 1, -1)),
        "new units and reversed": in_new_units(feed(np.where(is_last, -1, 1))),
        "reversed once": feed(np.where(year == 2, -1, 1)),
        "dead once": feed(year != 3),
    }
    y, arguments = _target_of(target, cause + 0.6 * np.abs(moving) - 0.7, rng)
    return pd.DataFrame(columns), y, arguments | {"periods": 2019 + year}


def _target_of(target: str, margin: Any, rng: np.random.Generator) -> tuple[Any, dict[str, Any]]:
    """Return a target of this kind, and the further arguments that `fitted` needs for it."""
    n_rows = len(margin)
    noisy = margin + rng.logistic(size=n_rows)
    if target == "two classes":
        return noisy > 2.7, {}
    if target == "quantity":
        return np.exp(noisy / 2), {}
    if target == "four classes":
        return np.array(list("bdac"))[np.digitize(noisy, [-2, 0, 2])], {}
    if target == "count":
        exposure = rng.uniform(0.1, 1, n_rows)
        return rng.poisson(0.2 * exposure * np.exp(0.7 * margin)), {"exposure": exposure}
    if target == "survival":
        times = rng.exponential(np.exp(-0.7 * margin))
        ends = rng.exponential(0.3, n_rows)
        return np.column_stack([np.minimum(times, ends), times < ends]), {"task": target}
    queries = np.arange(n_rows) // 10
    return np.digitize(noisy, [0, 2]), {"task": target, "groups": queries}


def rare_events(seed: int) -> Case:
    """Periods of very unequal size, some with no event at all, and rare flags that tell much."""
    rng = np.random.default_rng(seed)
    y = rng.random(6000) < 0.02
    numbers = rng.normal(size=(6000, 10)) + np.linspace(0, 3, 10) * y[:, None]
    flags = rng.random((6000, 10)) < 0.005 + np.linspace(0, 0.5, 10) * y[:, None]
    periods = rng.choice(24, 6000, p=rng.dirichlet(np.full(24, 0.5)))
    return np.hstack([numbers, flags]), y, {"periods": periods}


def many_levels(seed: int) -> Case:
    """Categories of 20 to 300 levels, each with a faint effect."""
    rng = np.random.default_rng(seed)
    levels = {f"of {n}": rng.integers(n, size=5000) for n in (20, 40, 100, 300)}
    effects = sum(rng.normal(0, 0.3, 300)[each] for each in levels.values())
    X = pd.DataFrame(levels).astype("category")
    return X, generated.labels(effects - 1, rng), {"periods": rng.integers(12, size=5000)}


def wide(seed: int) -> Case:
    problem = generated.independent(seed, n_rows=1000, n_columns=1000)
    return problem.X, problem.y, {"periods": np.arange(1000) % 12}


def grouped(seed: int) -> Case:
    """Customers with ten rows each, all in one period, and alike in the target."""
    rng = np.random.default_rng(seed)
    groups = np.arange(600).repeat(10)
    X = rng.normal(size=(600, 10))[groups] + 0.3 * rng.normal(size=(6000, 10))
    y = X @ np.linspace(0, 0.6, 10) + 2 * rng.normal(size=600)[groups] + rng.normal(size=6000)
    return X, y, {"periods": groups % 12, "groups": groups}


def drifting(seed: int) -> Case:
    """Columns and errors that wander slowly, with effects that never change."""
    rng = np.random.default_rng(seed)
    shocks = pd.DataFrame(rng.normal(size=(6000, 11)))
    series = shocks.ewm(alpha=0.03).mean().to_numpy()[1000:] * 8
    y = series[:, :10] @ np.linspace(0, 0.6, 10) + series[:, 10] + rng.normal(size=5000)
    return series[:, :10], y, {"time_ordered": True}


STEADY: tuple[Callable[[int], Case], ...] = (rare_events, many_levels, wide, grouped, drifting)


def fitted(case: Case, seed: int, kind: Any = gpusel.BorutaShap, **options: Any) -> Any:
    """Fit a selector. Those of a case's arguments that are its parameters go to it."""
    X, y, arguments = case
    parameters = {name: arguments[name] for name in ("task", "time_ordered") if name in arguments}
    per_row = {name: value for name, value in arguments.items() if name not in parameters}
    with quiet():
        return kind(random_state=seed, **parameters, **options).fit(X, y, **per_row)


def judged(case: Case, seed: int) -> Any:
    """The verdicts come before the trials, so one trial is enough."""
    return fitted(case, seed, n_trials=1, max_order=1)


def _changes(_: Path | None, seeds: range) -> Iterator[dict[str, Any]]:
    for target in TARGETS:
        fits = (judged(changing_feeds(target, seed), seed) for seed in seeds)
        runs = pd.DataFrame([fit.results_["over_time"] for fit in fits])
        n_right = (runs[list(VERDICTS)] == list(VERDICTS.values())).sum()
        missed = n_right[n_right < len(runs)].to_dict()
        yield {"target": target, "runs": len(runs), "columns not right in every run": missed}


def _false_alarms(folder: Path | None, seeds: range) -> Iterator[dict[str, Any]]:
    def row(name: str, runs: list[Any]) -> dict[str, Any]:
        return {
            "tables": name,
            "runs": len(runs),
            "any not steady": sum((run.results_["over_time"] != "steady").any() for run in runs),
            "any shift": sum("shifted in" in " ".join(run.warnings_) for run in runs),
        }

    for make in STEADY:
        yield row(make.__name__, [judged(make(seed), seed) for seed in seeds])
    if folder is None:
        return
    for number, n_periods in enumerate(_REAL_PERIODS):
        runs = []
        for place, name in enumerate(scores.TUNED_ON + scores.FRESH):
            seed = (seeds[0] + place) * len(_REAL_PERIODS) + number
            X, y, rng = random_rows(folder, name, 10_000, seed)
            runs.append(judged((X, y, {"periods": rng.integers(n_periods, size=len(y))}), seed))
        yield row(f"real, in {n_periods} random periods", runs)
    for name in IN_TIME_ORDER:
        problem = load(folder, name)
        case = (problem.X, problem.y, {"time_ordered": True})
        yield row(f"{name}, in time order", [judged(case, 0)])


def _next_period(_: Path | None, seeds: range) -> Iterator[dict[str, Any]]:
    """Three columns are chosen, and a model of all six years is scored on more of the last."""
    from lightgbm import LGBMClassifier
    from sklearn.metrics import roc_auc_score

    for kind in (gpusel.BorutaShap, gpusel.MinimalSet):
        for uses_periods in (False, True):
            aucs = []
            n_failed = 0
            for seed in seeds:
                X, y, arguments = changing_feeds("two classes", seed, 6000)
                X = X.select_dtypes(float)
                is_new = (np.arange(len(y)) % 2 == 1) & (arguments["periods"] == 2024)
                old = slice(None, None, 2)
                periods = {"periods": arguments["periods"][old]} if uses_periods else {}
                chosen = fitted((X[old], y[old], periods), seed, kind, max_features=3).selected_
                model = LGBMClassifier(verbose=-1, num_leaves=8).fit(X[old][chosen], y[old])
                aucs.append(roc_auc_score(y[is_new], model.predict_proba(X[is_new][chosen])[:, 1]))
                n_failed += any(VERDICTS[name] in ("faded", "reversed") for name in chosen)
            yield {
                "selector": kind.__name__,
                "periods": uses_periods,
                "runs": len(aucs),
                "with a failed column": n_failed,
                "AUC": round(np.mean(aucs), 3),
            }


def _accuracy(_: Path | None, seeds: range) -> Iterator[dict[str, Any]]:
    """The gini of a continuous target beside SciPy's Somers' D, on the same ten values."""
    rng = np.random.default_rng(seeds[0])
    for noise in (3, 1, 0.5, 0.2):
        x = rng.integers(10, size=1000)
        y = x / x.std() + noise * rng.normal(size=1000)
        gini = fitted((x[:, None], y, {}), 0, n_trials=1).results_["gini"].iloc[0]
        exact = stats.somersd(y, pd.Series(y).rank().groupby(x).transform("mean")).statistic
        yield {"noise": noise, "gini": round(gini, 3), "Somers' D": round(exact, 3)}


def time_ratio(n_rows: int, n_columns: int, is_numeric: bool, device: str, turns: int = 3) -> Any:
    """Return the best times of a fit without periods, and with twelve in random order."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    y = X[:, :10].sum(axis=1) + 2 * rng.normal(size=n_rows)
    cases = [{}, {"periods": rng.integers(12, size=n_rows)}]
    seconds = np.zeros((turns, 2))
    for turn, place in np.ndindex(turns, 2):
        started = time.perf_counter()
        fitted((X, y if is_numeric else y > 0, cases[place]), 0, device=device)
        seconds[turn, place] = time.perf_counter() - started
    return seconds.min(axis=0)


def _times(_: Path | None, __: range) -> Iterator[dict[str, Any]]:
    for shape in _SHAPES:
        for is_numeric in (False, True):
            without, with_periods = time_ratio(*shape, is_numeric, "auto")
            yield {
                "table": "{:,} x {:,}".format(*shape),
                "target": TARGETS[is_numeric],
                "seconds without": round(without, 2),
                "ratio": round(with_periods / without, 2),
            }


PARTS = {
    "changes": _changes,
    "alarms": _false_alarms,
    "next-period": _next_period,
    "accuracy": _accuracy,
    "times": _times,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder of the public data sets")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    for part in options.parts:
        print(to_markdown(pd.DataFrame(PARTS[part](options.data, seeds))), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
