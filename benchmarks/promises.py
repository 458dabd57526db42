"""Holds the selectors to their rates over many seeds: `python -m benchmarks.promises`.

The tests run the first few seeds of each. `benchmarks.trust` gives the figures on larger tables.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import pandas as pd

import gpusel
from benchmarks import dependent_rows, generated, kinds, public, trust, users_models

METHODS = ("Boruta", "BorutaShap", "PowerShap", "ShadowFDR")
DEPENDENT = ("groups of unequal size, with their ID", "hour and weekday", "groups in time order")
LEVELS = (0.01, 0.05, 0.2)
_DEFAULT_ALPHA = gpusel.BorutaShap().alpha
_REAL_ROWS = 3000

Make = Callable[[int], generated.Problem]


class Promise(NamedTuple):
    what: str
    n_runs: int
    measured: float
    least: float = 0
    most: float = float("inf")

    @property
    def holds(self) -> bool:
        return self.least <= self.measured <= self.most


def _each(measure: Callable[[int], dict[str, Any]], seeds: range) -> pd.DataFrame:
    def quietly(seed: int) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore", category=gpusel.SelectionWarning):
            return measure(seed)

    return pd.DataFrame(joblib.Parallel()(map(joblib.delayed(quietly), seeds)))


def runs(make: Make, method: str, n_seeds: int) -> pd.DataFrame:
    options: dict[str, Any] = {"n_trials": 20} if method.startswith("Boruta") else {}
    return _each(partial(trust.select, make, method, **options), range(n_seeds))


def _in_turn(makers: Sequence[Make]) -> Make:
    """Two seeds in a row get one kind of table, so that both selectors meet each."""
    return lambda seed: makers[seed // 2 % len(makers)](seed)


def families(folder: Path | None) -> dict[str, Make]:
    plain = partial(generated.independent, n_rows=300, n_signals=2)
    made = [kinds.rare_columns, kinds.claims, kinds.many_levels, kinds.rare_classes]
    found = {"generated": _in_turn([*made, *(partial(plain, n_columns=n) for n in (10, 200))])}
    names = [*public.BUNDLED, *public.REAL, *public.WITH_RARE_COLUMNS]
    names = [name for name in names if folder and (folder / f"{name}.parquet").exists()]
    for family, make in {
        "shuffled copies": public.with_shuffled_copies,
        "a shuffled target": public.with_shuffled_target,
    }.items():
        tables = [partial(make, folder, name, _REAL_ROWS) for name in names or public.BUNDLED]
        found[family] = _in_turn(tables)
    return found


def _either_boruta(make: Make, alpha: float, seed: int) -> dict[str, Any]:
    return trust.select(make, METHODS[seed % 2], seed, alpha=alpha)


def _with_sampling_error(level: float, n_runs: int) -> float:
    """A share of runs may pass its level by two standard errors."""
    return float(level + 2 * (level * (1 - level) / n_runs) ** 0.5)


def error_levels(family: str, make: Make, seeds: range) -> Iterator[Promise]:
    """`Boruta` and `BorutaShap` take turns."""
    n_runs = len(seeds)
    for level in LEVELS:
        runs = _each(partial(_either_boruta, make, level), seeds)
        most = _with_sampling_error(level, n_runs)
        what = f"Boruta, {family}: runs with any noise at {level}"
        yield Promise(what, n_runs, (runs["false"] > 0).mean(), most=most)
    runs = _each(partial(trust.select_at_each_fdr, make, fdrs=LEVELS), seeds)
    for level in LEVELS:
        shares = runs[f"false share at {level}"]
        what = f"ShadowFDR, {family}: false share at {level}"
        yield Promise(what, n_runs, shares.mean(), most=level + 2 * shares.sem())


def at_the_defaults(
    what: str, select: Callable[[int], dict[str, Any]], seeds: range
) -> Iterator[Promise]:
    """Noise is selected at most as often as the default level says, and the signals are found."""
    n_runs = len(seeds)
    runs = _each(select, seeds)
    most = _with_sampling_error(_DEFAULT_ALPHA, n_runs)
    yield Promise(f"{what}: runs with any noise", n_runs, (runs["false"] > 0).mean(), most=most)
    share_found = runs["found"].sum() / runs["relevant"].sum()
    yield Promise(f"{what}: share of signals found", n_runs, share_found, least=0.9)


def ordinary_cases(folder: Path | None, seeds: range) -> Iterator[Promise]:
    """A user's model, and rows that are not independent. Each case's tables take turns."""
    with_model = partial(users_models.select, folder=folder)
    yield from at_the_defaults("Boruta, a user's model", with_model, seeds)
    cases: dict[str, Mapping[str, Make]] = {
        "panels without groups=": dependent_rows.PANELS,
        "rare flags in groups": dependent_rows.RARE_FLAGS,
        "rows from SMOTE": dependent_rows.OVERSAMPLED,
        "an ordinary category": {"regions": dependent_rows.regions},
    }
    for case, tables in cases.items():
        select = partial(_either_boruta, _in_turn(list(tables.values())), _DEFAULT_ALPHA)
        yield from at_the_defaults(f"Boruta, {case}", select, seeds)


def larger_levels_find_more(n_seeds: int = 20) -> Iterator[Promise]:
    fewer = 0.0
    for alpha in (0.0001, *LEVELS):
        select = partial(trust.select, kinds.ladder, "BorutaShap", alpha=alpha)
        found = _each(select, range(n_seeds))["found"].mean()
        yield Promise(f"BorutaShap: faint signals of 20 at {alpha}", n_seeds, found, fewer + 0.5)
        fewer = found


def nothing_from_nothing(n_seeds: int = 100) -> Iterator[Promise]:
    make = partial(generated.no_signal, n_rows=200, n_columns=20)
    share = (runs(make, "BorutaShap", n_seeds)["false"] > 0).mean()
    yield Promise("BorutaShap: runs with noise, on a random target", n_seeds, share, most=0.1)
    share = runs(make, "PowerShap", n_seeds)["false"].mean() / 20
    yield Promise("PowerShap: share of columns, on a random target", n_seeds, share, most=0.02)


def false_discoveries(n_seeds: int = 50) -> Iterator[Promise]:
    make = partial(generated.independent, n_rows=400, n_columns=25, n_signals=5)
    records = _each(partial(trust.select_at_each_fdr, make), range(n_seeds))
    for fdr in trust.FDRS:
        shares = records[f"false share at {fdr}"]
        recall = records[f"recall at {fdr}"].mean()
        most = fdr + 2 * shares.std() / n_seeds**0.5
        yield Promise(f"ShadowFDR: false share at {fdr}", n_seeds, shares.mean(), most=most)
        yield Promise(f"ShadowFDR: recall at {fdr}", n_seeds, recall, least=0.8)


def dependent_noise(name: str, method: str, n_seeds: int = 5) -> Iterator[Promise]:
    counts = runs(generated.DEPENDENT_PROBLEMS[name], method, n_seeds)
    yield Promise(f"{method}, {name}: fewest found", n_seeds, counts["found"].min(), least=3)
    yield Promise(f"{method}, {name}: noise of 6", n_seeds, counts["false"].mean(), most=1)


def noisy_pair(method: str, n_seeds: int = 50) -> Iterator[Promise]:
    make = partial(generated.noisy_pair, flipped={"PowerShap": 0.2, "ShadowFDR": 0.3}[method])
    share = (runs(make, method, n_seeds)["found"] == 2).mean()
    yield Promise(f"{method}: runs that find a noisy pair", n_seeds, share, least=0.9)


def all_promises(folder: Path | None, seeds: range) -> Iterator[Promise]:
    for family, make in families(folder).items():
        yield from error_levels(family, make, seeds)
    yield from ordinary_cases(folder, seeds)
    yield from larger_levels_find_more()
    yield from nothing_from_nothing()
    yield from false_discoveries()
    for method in METHODS:
        for name in DEPENDENT:
            yield from dependent_noise(name, method)
    for method in ("PowerShap", "ShadowFDR"):
        yield from noisy_pair(method)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder of the public data sets")
    parser.add_argument("--runs", type=int, default=400, help="for each error level")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--ordinary", action="store_true", help="only the ordinary cases")
    options = parser.parse_args()
    promises = ordinary_cases if options.ordinary else all_promises
    broken = 0
    seeds = range(options.first_seed, options.first_seed + options.runs)
    with joblib.parallel_config("loky", n_jobs=-1):
        for promise in promises(options.data, seeds):
            verdict = "holds " if promise.holds else "BROKEN"
            print(
                f"{verdict} {promise.what}: {promise.measured:.3g} in {promise.n_runs} runs",
                flush=True,
            )
            broken += not promise.holds
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main())
