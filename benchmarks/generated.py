"""Generated tables whose relevant columns are known."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter
from sklearn.datasets import make_classification


@dataclass(frozen=True)
class Problem:
    X: Any
    y: Any
    relevant: NDArray[np.bool_]
    noise: NDArray[np.bool_]  # a column may be in neither, where the truth is not known
    groups: Any = None
    options: dict[str, Any] = field(default_factory=dict)  # what a user would tell the selector


def first_relevant(X: Any, y: Any, n_relevant: int, **more: Any) -> Problem:
    relevant = np.arange(X.shape[1]) < n_relevant
    return Problem(X, y, relevant, ~relevant, **more)


def labels(odds: Any, rng: np.random.Generator) -> Any:
    return (odds + rng.logistic(size=len(odds)) > 0).astype(int)


def _drift(rng: np.random.Generator, n_rows: int, correlation: float) -> Any:
    """A standardised autoregressive series; a correlation of 1 is a random walk."""
    series = lfilter([1], [1, -correlation], rng.normal(size=n_rows + 500))[500:]
    return (series - series.mean()) / series.std()


def independent(seed: int, n_rows: int = 1000, n_columns: int = 50, n_signals: int = 8) -> Problem:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    return first_relevant(X, labels(X[:, :n_signals].sum(axis=1), rng), n_signals)


def no_signal(seed: int, n_rows: int = 500, n_columns: int = 30) -> Problem:
    return independent(seed, n_rows, n_columns, 0)


def correlated_blocks(seed: int, n_rows: int = 1000) -> Problem:
    """Ten blocks of five columns, correlated at 0.7. The first two blocks carry the signal."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n_rows, 10))
    X = 0.7**0.5 * factors.repeat(5, axis=1) + 0.3**0.5 * rng.normal(size=(n_rows, 50))
    return first_relevant(X, labels(1.5 * factors[:, :2].sum(axis=1), rng), 10)


def mixed_cardinalities(seed: int) -> Problem:
    """The signals have few values, and much of the noise has many: trees favour the latter."""
    rng = np.random.default_rng(seed)
    levels = [2, 2, 2, 2, 3, 3, 5, 5] + [2, 5, 20, 1000, 1000, 1000] * 7
    X = rng.integers(levels, size=(1000, len(levels)))
    signals = (X[:, :8] - X[:, :8].mean(axis=0)) / X[:, :8].std(axis=0)
    return first_relevant(X, labels(signals.sum(axis=1), rng), 8)


def rare_class(seed: int) -> Problem:
    """One row in 200 is positive, and is shifted in five columns."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(10_000, 25))
    y = rng.permutation(10_000) < 50
    X[y, :5] += 1.2
    return first_relevant(X, y.astype(int), 5)


def multiclass(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(800, 30))
    odds = 1.5 * (X[:, 0:3] + X[:, 3:6])
    return first_relevant(X, (odds + rng.gumbel(size=odds.shape)).argmax(axis=1), 6)


def regression(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 50))
    y = X[:, :5].sum(axis=1) + np.abs(X[:, 5]) * 1.5 + X[:, 6] * X[:, 7] + rng.normal(size=1000)
    return first_relevant(X, y, 8)


def very_wide(seed: int, n_columns: int = 20_000) -> Problem:
    """As in gene expression: 200 rows, and ten columns that differ between the classes."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((200, n_columns), np.float32)
    y = rng.permutation(200) % 2
    X[:, :10] += 1.2 * y[:, None]
    return first_relevant(X, y, 10)


def copies(seed: int) -> Problem:
    """Four signals of falling strength, then an exact copy and a monotone transform of two."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 20))
    X[:, 4] = X[:, 0]
    X[:, 5] = np.exp(X[:, 0])
    return first_relevant(X, X[:, :4] @ [4, 1.6, 1, 0.6] + rng.normal(size=1000), 6)


def noisy_pair(seed: int, flipped: float) -> Problem:
    """Two flags that act only together, and a share of the labels turned over."""
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(1200, 20))
    return first_relevant(X, (X[:, 0] == X[:, 1]) ^ (rng.random(1200) < flipped), 2)


def paper_simulation(seed: int, n_columns: int, share: float) -> Problem:
    """The simulation of the PowerShap paper."""
    informative = int(n_columns * share)
    X, y = make_classification(
        5000, n_columns, n_informative=informative, n_redundant=0, shuffle=False, random_state=seed
    )
    return first_relevant(X, y, informative)


def grouped(seed: int, equal_sizes: bool = True, with_id: bool = False) -> Problem:
    """50 customers with own effects: two row signals, one group signal, six group noise."""
    rng = np.random.default_rng(seed)
    shares = None if equal_sizes else rng.dirichlet(np.full(50, 1.5))
    groups = rng.permutation(1500) % 50 if equal_sizes else rng.choice(50, 1500, p=shares)
    X = np.column_stack([rng.normal(size=(1500, 2)), rng.normal(size=(50, 7))[groups]])
    y = X[:, :3] @ [1, 0.4, 1.5] + rng.normal(size=50)[groups] + rng.normal(size=1500)
    problem = first_relevant(X, y, 3, groups=groups)
    if not with_id:
        return problem
    relevant = np.append(problem.relevant, False)
    noise = np.append(problem.noise, False)
    return Problem(np.column_stack([X, groups]), y, relevant, noise, groups)


def drifting(seed: int, correlation: float = 0.99) -> Problem:
    """Two plain signals, a short-lived one, and six noise columns that drift as the target does."""
    rng = np.random.default_rng(seed)
    series = [_drift(rng, 1500, each) for each in (0, 0, 0.8, *[correlation] * 6)]
    X = np.column_stack(series)
    y = X[:, :3] @ [1, 0.4, 1] + _drift(rng, 1500, correlation) + rng.normal(size=1500)
    return first_relevant(X, y, 3, options={"time_ordered": True})


def hourly(seed: int, trend: bool = False) -> Problem:
    """Hour, weekday (or a trend) and a weak signal, beside six drifting noise columns."""
    rng = np.random.default_rng(seed)
    time = np.arange(1500)
    hour = time % 24
    weekday = time // 24 % 7
    weak = rng.normal(size=1500)
    slow, effect = (time, time / 300) if trend else (weekday, 2.0 * (weekday >= 5))
    X = np.column_stack([hour, slow, weak, *(_drift(rng, 1500, 0.99) for _ in range(6))])
    y = 2 * np.sin(hour * np.pi / 12) + effect + 0.3 * weak
    y = y + 0.5 * _drift(rng, 1500, 0.99) + rng.normal(size=1500)
    return first_relevant(X, y, 3, options={"time_ordered": True})


def panel(seed: int) -> Problem:
    """30 shops over 50 days. The noise is fixed per shop, drifts per shop, or drifts for all."""
    rng = np.random.default_rng(seed)
    shops = np.tile(np.arange(30), 50)

    def per_shop() -> Any:
        return np.column_stack([_drift(rng, 50, 0.9) for _ in range(30)]).ravel()

    def fixed() -> Any:
        return rng.normal(size=30)[shops]

    def shared() -> Any:
        return _drift(rng, 50, 0.9).repeat(30)

    noise = [make() for make in (fixed, per_shop, shared) for _ in range(2)]
    X = np.column_stack([*rng.normal(size=(2, 1500)), per_shop(), *noise])
    y = X[:, :3] @ [1, 0.4, 1] + 0.7 * (fixed() + per_shop() + shared()) + rng.normal(size=1500)
    return first_relevant(X, y, 3, groups=shops, options={"time_ordered": True})


FDR_PROBLEMS: dict[str, Callable[[int], Problem]] = {
    "independent columns": independent,
    "correlated blocks": correlated_blocks,
    "mixed cardinalities": mixed_cardinalities,
    "a class of 0.5%": rare_class,
    "multiclass": multiclass,
    "regression": regression,
    "200 x 20,000": very_wide,
    "no signal": no_signal,
}

DEPENDENT_PROBLEMS: dict[str, Callable[[int], Problem]] = {
    "groups of equal size": grouped,
    "groups of unequal size, with their ID": lambda seed: grouped(seed, False, True),
    "drift of 0.9": lambda seed: drifting(seed, 0.9),
    "drift of 0.99": drifting,
    "hour and weekday": hourly,
    "hour and a trend": lambda seed: hourly(seed, trend=True),
    "groups in time order": panel,
    "random walks": lambda seed: drifting(seed, 1.0),
}
