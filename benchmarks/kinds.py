"""Generated tables of the kinds that mislead boosted trees. Relevant columns come first."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.generated import Problem, first_relevant, independent, labels


def proxies(seed: int) -> Problem:
    """Four causes, each seen through six gauges of rising noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 50))
    causes = rng.normal(size=(1500, 4))
    X[:, :24] = X[:, :24] * np.tile(np.geomspace(0.2, 2, 6), 4) + causes.repeat(6, axis=1)
    return first_relevant(X, causes.sum(axis=1) + rng.normal(size=1500), 24)


def exact_copies(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(600, 60))
    X[:, 2:17] = X[:, [1]]
    return first_relevant(X, X[:, 0] + 0.4 * X[:, 1] + rng.normal(size=600), 17)


def spectrum(seed: int) -> Problem:
    """200 readings of one quantity."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(800, 220))
    quantity = rng.normal(size=800)
    X[:, :200] = quantity[:, None] + X[:, :200] / 4
    return first_relevant(X, quantity + rng.normal(size=800), 200)


def dominant(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2500, 20))
    return first_relevant(X, 60 * X[:, 0] + X[:, 1:5].sum(axis=1) + rng.normal(size=2500), 5)


def pair(seed: int) -> Problem:
    """Two columns that act only together, and three that act alone, among 400."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 400))
    y = 0.5 * X[:, 0] * X[:, 1] + X[:, 2:5].sum(axis=1) + rng.normal(size=2000)
    return first_relevant(X, y, 5)


def epistasis(seed: int, n_columns: int = 1000) -> Problem:
    """Genotypes. The risk is raised where just one of two is mixed, so no slope shows it."""
    rng = np.random.default_rng(seed)
    X = rng.binomial(2, 0.5, (1600, n_columns))
    return first_relevant(X, labels(1.5 * ((X[:, 0] == 1) ^ (X[:, 1] == 1)) - 0.75, rng), 2)


def parity(seed: int) -> Problem:
    """Three flags that act only all together, which no screen can see."""
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(2000, 12))
    return first_relevant(X, (X[:, :3].sum(axis=1) + (rng.random(2000) < 0.1)) % 2, 3)


def mistyped(seed: int) -> Problem:
    """The target of row 7 is a code for "unknown"."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 20))
    y = X[:, :4].sum(axis=1) + rng.normal(size=1500)
    y[7] = -99_999
    return first_relevant(X, y, 4)


def oversampled(seed: int) -> Problem:
    """Each row of a rare class is there twelve times."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 18))
    y = labels(1.2 * X[:, :3].sum(axis=1) - 4, rng)
    rows = rng.permutation(np.arange(1500).repeat(1 + 11 * y))
    return first_relevant(X[rows], y[rows], 3)


def postcodes(seed: int) -> Problem:
    """Two text columns of 1,200 levels, of which the first is the strongest signal."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(6000, 7)))
    codes = rng.integers(1200, size=(2, 6000))
    y = rng.normal(size=1200)[codes[0]] + (X[1] + X[2]) / 3 + rng.normal(size=6000)
    X[0], X[3] = codes.astype(str)
    return first_relevant(X, y, 3)


def seasons(seed: int) -> Problem:
    """Three years of days: the day of the year, the weekday and a plain signal."""
    rng = np.random.default_rng(seed)
    day = np.arange(1095)
    X = rng.normal(size=(1095, 10))
    X[:, 0] = day % 365
    X[:, 1] = day % 7
    y = 1.5 * np.sin(day / 58.1 + rng.uniform(0, 7)) + (day % 7 == 0) + X[:, 2] / 2
    return first_relevant(X, y + rng.normal(size=1095) / 2, 3, options={"time_ordered": True})


def rare_columns(seed: int) -> Problem:
    """Rare events. Flags come with their amounts; the first, and a plain column, raise the risk."""
    rng = np.random.default_rng(seed)
    flags = rng.random((4000, 5)) < [0.02, 0.02, 0.01, 0.005, 0.002]
    paired = np.stack([flags, flags * rng.lognormal(5, 1, flags.shape)], axis=2).reshape(4000, -1)
    X = np.column_stack([rng.normal(size=4000), paired, rng.normal(size=(4000, 4))])
    return first_relevant(X, labels(0.7 * X[:, 0] + 2 * X[:, 1] - 3.3, rng), 3)


def claims(seed: int) -> Problem:
    """Rare flags, and a target that is mostly 0 and otherwise skewed."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=500), rng.random((500, 20)) < 0.01])
    return first_relevant(X, rng.lognormal(0, 2, 500) * labels(X[:, 0] - 3.3, rng), 1)


def many_levels(seed: int) -> Problem:
    """Text of up to 300 levels, most of them rare, and a skewed target."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(1000, 2)))
    for n_levels in (5, 12, 30, 48, 100, 300):
        X[len(X.columns)] = (rng.zipf(1.3, 1000) % n_levels).astype(str)
    return first_relevant(X, np.exp(X[0] + X[1] / 2 + 1.5 * rng.normal(size=1000)), 2)


def rare_classes(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(600, 5)), rng.random((600, 10)) < 0.02])
    odds = np.outer(X[:, 0], [0, 1, -1, 0.5]) - [0, 3, 3, 4]
    return first_relevant(X, (odds + rng.gumbel(size=odds.shape)).argmax(axis=1), 1)


def ladder(seed: int) -> Problem:
    """Twenty signals, from far too faint to plain, among 40 columns."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 40))
    return first_relevant(X, X[:, :20] @ np.linspace(0.03, 0.2, 20) + rng.normal(size=1000), 20)


KINDS: dict[str, Callable[[int], Problem]] = {
    "proxies": proxies,
    "exact copies": exact_copies,
    "a spectrum": spectrum,
    "a dominant column": dominant,
    "a pair among 400": pair,
    "epistasis among 1,000": epistasis,
    "parity of three": parity,
    "a mistyped target": mistyped,
    "oversampled": oversampled,
    "postcodes": postcodes,
    "seasons": seasons,
    "one signal in five": partial(independent, n_columns=5, n_signals=1),
}
