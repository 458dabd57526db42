"""Holds the selectors to their rates over many seeds: `python -m benchmarks.promises`.

The tests run the first few seeds of each. `benchmarks.trust` gives the figures on larger tables.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

import gpusel
from benchmarks import generated, trust

METHODS = ("Boruta", "BorutaShap", "PowerShap", "ShadowFDR")
DEPENDENT = ("groups of unequal size, with their ID", "hour and weekday", "groups in time order")


class Promise(NamedTuple):
    what: str
    n_runs: int
    measured: float
    least: float = 0
    most: float = float("inf")

    @property
    def holds(self) -> bool:
        return self.least <= self.measured <= self.most


def runs(make: Callable[[int], generated.Problem], method: str, n_seeds: int) -> pd.DataFrame:
    options: dict[str, Any] = {"n_trials": 20} if method.startswith("Boruta") else {}
    return pd.DataFrame([trust.select(make, method, seed, **options) for seed in range(n_seeds)])


def nothing_from_nothing(n_seeds: int = 100) -> Iterator[Promise]:
    make = partial(generated.no_signal, n_rows=200, n_columns=20)
    share = (runs(make, "BorutaShap", n_seeds)["false"] > 0).mean()
    yield Promise("BorutaShap: runs with noise, on a random target", n_seeds, share, most=0.1)
    share = runs(make, "PowerShap", n_seeds)["false"].mean() / 20
    yield Promise("PowerShap: share of columns, on a random target", n_seeds, share, most=0.02)


def false_discoveries(n_seeds: int = 50) -> Iterator[Promise]:
    make = partial(generated.independent, n_rows=400, n_columns=25, n_signals=5)
    records = pd.DataFrame([trust.select_at_each_fdr(make, seed) for seed in range(n_seeds)])
    for fdr in trust.FDRS:
        shares, recall = records[f"false share at {fdr}"], records[f"recall at {fdr}"].mean()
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


def all_promises() -> Iterator[Promise]:
    yield from nothing_from_nothing()
    yield from false_discoveries()
    for method in METHODS:
        for name in DEPENDENT:
            yield from dependent_noise(name, method)
    for method in ("PowerShap", "ShadowFDR"):
        yield from noisy_pair(method)


def main() -> int:
    warnings.simplefilter("ignore", gpusel.SelectionWarning)
    broken = 0
    for promise in all_promises():
        verdict = "holds " if promise.holds else "BROKEN"
        print(f"{verdict} {promise.what}: {promise.measured:.3g} in {promise.n_runs} runs")
        broken += not promise.holds
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main())
