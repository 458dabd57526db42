"""`select_each`'s error rate, power and time: `python -m benchmarks.each`."""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, special, stats

import gpusel
from benchmarks.contenders import quiet
from benchmarks.markdown import to_markdown
from benchmarks.public import random_rows
from benchmarks.store import Store
from gpusel._types import Floats, Mask

FDR = 0.1
REAL = ("ames", "caravan", "lending_club", "telco", "loans_full_schema", "attrition", "cells")
CURVES: dict[str, Callable[[Floats], Floats]] = {
    "U": np.square,
    "V": np.abs,
    "wave": lambda x: np.sin(3 * x),
    "bump": lambda x: np.exp(-4 * (x - 0.5) ** 2),
    "tail": lambda x: 1.0 * (x > 2),
    "band": lambda x: 1.0 * (np.abs(x - 0.3) < 0.1),
}


class Planted(NamedTuple):
    X: pd.DataFrame
    Y: pd.DataFrame
    is_planted: Mask  # Targets x columns.
    is_false: Mask  # The same. A real column that follows a planted one is neither.
    arguments: dict[str, Any]


def _columns(latent: Floats, rng: np.random.Generator) -> pd.DataFrame:
    """In turn: a number, a skewed one, a genotype, a rare flag, a category, and one with gaps."""
    columns: dict[str, Any] = {}
    for at, x in enumerate(stats.zscore(latent).T):
        kinds = (
            x,
            np.exp(1.5 * x),
            np.digitize(x, [0.3, 1.5]),
            x > np.quantile(x, 1 - rng.choice([0.002, 0.01, 0.03])),
            np.array(list("cadbe"))[np.digitize(x, [-1, 0, 0.5, 2])],
            np.where(rng.random(len(x)) < 0.3, np.nan, x),
        )
        columns[f"x{at}"] = kinds[at % len(kinds)]
    return pd.DataFrame(columns)


def _targets(margins: Floats, rng: np.random.Generator, spreads: Any = 1) -> pd.DataFrame:
    """In turn: a number, a skewed one, counts that are mostly 0, a rare event, and four classes."""
    columns: dict[str, Any] = {}
    for at, margin in enumerate(margins.T):
        noisy = margin + spreads * rng.normal(size=len(margin))
        kinds = (
            noisy,
            np.exp(noisy),
            rng.poisson(np.exp(np.minimum(margin - 2, 5)) * rng.gamma(1, size=len(margin))),
            1.0 * (noisy > np.quantile(noisy, 0.98)),
            np.array(list("bdac"))[np.digitize(noisy, np.quantile(noisy, [0.5, 0.8, 0.98]))],
        )
        columns[f"y{at}"] = kinds[at % len(kinds)]
    return pd.DataFrame(columns)


def _with_gaps(Y: pd.DataFrame, X: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Up to 70% of each target is missing: at random, or where some column is high."""
    ranks = X.select_dtypes("number").rank(pct=True).fillna(0).to_numpy()
    by_column = ranks[:, rng.integers(ranks.shape[1], size=Y.shape[1])]
    draws = np.where(rng.random(Y.shape[1]) < 0.5, rng.random(Y.shape), by_column)
    return Y.mask(draws > rng.uniform(0.3, 1, Y.shape[1]))


def generated(traits: str, _: Any, seed: int, has_signals: bool) -> Planted:
    """2,000 rows, 120 columns and 50 targets. Half of those have two signals each, if any has."""
    rng = np.random.default_rng(seed)
    n_rows, n_columns, n_targets = 2000, 120, 50
    strength = 1
    if "strong" in traits:  # On many rows, a smaller flaw of their fit shows.
        n_rows, strength = 30_000, 2
    own = rng.normal(size=(n_rows, n_columns))
    margins = np.zeros((n_rows, n_targets))
    shared = np.zeros_like(own)
    spreads: Any = 1
    arguments: dict[str, Any] = {}

    if "groups" in traits:  # Of uneven sizes. Some columns are fixed within them.
        groups = rng.choice(80, n_rows, p=rng.dirichlet(np.full(80, 2)))
        alike = rng.choice([0, 0.5, 1], n_columns)
        own = own * (1 - alike) + alike * rng.normal(size=(80, n_columns))[groups]
        margins += rng.normal(size=(80, n_targets))[groups] * rng.uniform(0, 1.2, n_targets)
        arguments["groups"] = groups
    if "time" in traits:
        own = np.column_stack([_drifting(n_rows, rng) for _ in range(n_columns)])
        margins += np.column_stack([_drifting(n_rows, rng) for _ in range(n_targets)])
        arguments["time_ordered"] = True
    if "covariates" in traits:  # They explain about half of each side, and set the noise's size.
        age = rng.gamma(4, size=n_rows)
        batch = rng.integers(8, size=n_rows)
        curves = stats.zscore(np.column_stack([age, np.log(age), np.abs(age - 4)]))
        for values in (shared, margins):
            values += strength * 0.45 * curves @ rng.normal(size=(3, values.shape[1]))
            values += strength * 0.7 * rng.normal(size=(8, values.shape[1]))[batch]
        spreads = rng.uniform(0.5, 1.5, 8)[batch]
        arguments["given"] = pd.DataFrame({"age": age, "batch": batch.astype(str)})
    if "weights" in traits:
        arguments["sample_weight"] = np.exp(0.6 * own[:, 0] + 0.4 * rng.normal(size=n_rows))

    X = _columns(own + shared, rng)
    is_planted = np.zeros((n_targets, n_columns), bool)
    for target in range(0, n_targets * has_signals, 2):
        chosen = rng.choice(n_columns, 2, replace=False)
        is_planted[target, chosen] = True
        margins[:, target] += (own + shared)[:, chosen] @ rng.uniform(0.15, 0.6, 2)
    Y = _targets(margins, rng, spreads)
    if "gaps" in traits:
        Y = _with_gaps(Y, X, rng)
    return Planted(X, Y, is_planted, ~is_planted, arguments)


def _drifting(n_rows: int, rng: np.random.Generator) -> Floats:
    memory = rng.choice([0, 0.8, 0.97, 0.999])
    return stats.zscore(signal.lfilter([1], [1, -memory], rng.normal(size=n_rows)))


def real(folder: Path, seed: int, has_signals: bool) -> Planted:
    """Real columns on both sides, with gaps. Only targets that are made of the columns are related.

    Those are made of a second, shuffled copy of the table, so every column of the first is noise.
    """
    X, _, rng = random_rows(folder, REAL[seed % len(REAL)], 3000, seed)
    other = random_rows(folder, REAL[(seed + 1 + seed // len(REAL)) % len(REAL)], 3000, seed + 1)[0]
    n_rows = min(len(X), len(other))
    X = X[:n_rows]
    Y = other[:n_rows].add_prefix("real ")
    copy = X.iloc[rng.permutation(n_rows)].reset_index(drop=True).add_prefix("copy of ")
    X = X.join(copy) if has_signals else X

    is_planted = np.zeros((Y.shape[1] + 25 * has_signals, X.shape[1]), bool)
    is_false = ~is_planted
    if has_signals:
        numbers = copy.select_dtypes("number").rank(pct=True).fillna(0.5)
        chosen = numbers[rng.choice(numbers.columns[numbers.std() > 0.1], 25)]
        is_false[-25:, -copy.shape[1] :] = False
        is_planted[np.arange(-25, 0), X.columns.get_indexer(chosen.columns)] = True
        Y = Y.join(_targets(stats.zscore(chosen.to_numpy()) * rng.uniform(0.15, 0.6, 25), rng))
    return Planted(X, _with_gaps(Y, X, rng), is_planted, is_false, {})


def effects(shapes: list[Any], n_targets: int, _: Any, seed: int, __: bool) -> Planted:
    """2,000 x 200 normal columns. Each target has five signals, from faint to clear."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 200))
    Y = rng.normal(size=(2000, n_targets))
    is_planted = np.zeros((n_targets, 200), bool)
    for target in range(n_targets):
        for column in rng.choice(200, 5, replace=False):
            effect = stats.zscore(shapes[rng.integers(len(shapes))](X[:, column]))
            largest = 6 if len(shapes) == 1 else 9
            Y[:, target] += effect * rng.uniform(2, largest) * rng.choice([-1, 1]) / len(X) ** 0.5
            is_planted[target, column] = True
    return Planted(pd.DataFrame(X), pd.DataFrame(Y), is_planted, ~is_planted, {})


def own(problem: Planted, seed: int) -> Mask:
    links = gpusel.select_each(
        problem.X, problem.Y, fdr=FDR, random_state=seed, **problem.arguments
    )
    return np.array([problem.X.columns.isin(links.selected[name]) for name in problem.Y])


def correlation_scan(problem: Planted, _: int) -> Mask:
    """Pearson's t-test of every pair, as in MatrixEQTL, with text as the codes of its levels."""
    sides = []
    for frame in (problem.Y, problem.X):
        numbers = frame.apply(
            lambda each: each if each.dtype.kind in "iuf" else each.factorize()[0]
        )
        centred = (numbers - numbers.mean()).fillna(0).to_numpy(float)
        sides.append(centred / (np.linalg.norm(centred, axis=0) + 1e-300))
    r = sides[0].T @ sides[1]
    freedom = len(problem.X) - 2
    p_values = 2 * special.stdtr(freedom, -np.abs(r) * (freedom / (1 - r**2)) ** 0.5)
    return stats.false_discovery_control(p_values, axis=None).reshape(r.shape) <= FDR


def shadow_fdr_loop(problem: Planted, seed: int) -> Mask:
    table = gpusel.Table(problem.X)
    selector = gpusel.ShadowFDR(fdr=FDR, random_state=seed)
    return np.array([selector.fit(table, y).support_ for _, y in problem.Y.items()])


TRAITS = ("plain", "gaps", "weights", "covariates", "strong covariates", "groups", "time")
ALL_AT_ONCE = "gaps, weights, covariates, groups"
WORK: dict[str, Callable[..., Planted]] = {
    **{traits: partial(generated, traits) for traits in (*TRAITS, ALL_AT_ONCE)},
    "real": real,
    "lines": partial(effects, [np.positive], 100),
    "curves": partial(effects, list(CURVES.values()), 20),
}
TOOLS = {"select_each": own, "correlations": correlation_scan, "ShadowFDR": shadow_fdr_loop}


def measure(folder: Path, work: str, signals: bool, tool: str, seed: int) -> dict[str, Any]:
    problem = WORK[work](folder, seed, signals)
    with quiet():
        started = time.perf_counter()
        is_selected = TOOLS[tool](problem, seed)
    return {
        "seconds": time.perf_counter() - started,
        "found": float((is_selected & problem.is_planted).sum() / max(problem.is_planted.sum(), 1)),
        "false share": float((is_selected & problem.is_false).sum() / max(is_selected.sum(), 1)),
    }


def timings(slopes: tuple[float, ...] = (0.04, 0.3)) -> pd.DataFrame:
    """On 20,000 x 1,000, with five signals for each target. Strong ones call for a second round."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 1000), np.float32)
    table = gpusel.Table(X)
    records = []
    for slope, n_targets in [*((slope, 1000) for slope in slopes), (slopes[0], 10_000)]:
        Y = rng.standard_normal((len(X), n_targets), np.float32)
        for columns in rng.integers(X.shape[1], size=(5, n_targets)):
            Y += slope * X[:, columns]
        gpusel.select_each(table, Y[:, :5])  # This loads the kernels.
        one_fit = np.median([_seconds(gpusel.BorutaShap().fit, table, y) for y in Y.T[:5]])
        seconds = _seconds(gpusel.select_each, table, Y)
        tracemalloc.start()
        gpusel.select_each(table, Y)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        records.append((slope, n_targets, seconds, one_fit, seconds / one_fit, peak / 1e6))
    names = ["slope", "targets", "seconds", "one BorutaShap fit", "fits", "peak MB"]
    return pd.DataFrame(records, columns=names)


def _seconds(function: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder of the public data sets, for `real`")
    parser.add_argument("--results", type=Path, default=Path("benchmark-results"))
    parser.add_argument("--work", nargs="+", choices=[*WORK, "timings"], default=list(WORK))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=["select_each"])
    parser.add_argument("--noise", action="store_true", help="plant no signal")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    if options.work == ["timings"]:
        print(to_markdown(timings().round(2)))
        return

    store = Store(options.results / "each.jsonl")
    for work in options.work:
        for seed in range(options.first_seed, options.first_seed + options.runs):
            for tool in options.tools:
                key = {"work": work, "signals": not options.noise, "tool": tool, "seed": seed}
                store.once(key, partial(measure, options.data, **key))
    by_work = store.frame().drop(columns="seed").groupby(["work", "signals", "tool"], sort=False)
    print(to_markdown(by_work.mean().assign(runs=by_work.size()).round(3).reset_index()))


if __name__ == "__main__":
    main()
