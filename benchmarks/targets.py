"""Survival, count and ranking targets, and offsets, each with a decoy that must not be selected.

In every table, columns 0 to 2 matter and column 3 is the decoy.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

DECOY = 3


class Case(NamedTuple):
    X: Any
    y: Any
    task: str
    per_row: dict[str, Any]


def _start(seed: int, n_rows: int) -> tuple[np.random.Generator, Any, Any]:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 12))
    return rng, X, X[:, 0] - 0.7 * X[:, 1] + 0.8 * (X[:, 2] > 0)


def survival(seed: int, n_rows: int = 2000, law: str = "Weibull", shared: bool = False) -> Case:
    """With `shared`, a signal drives the censoring too."""
    rng, X, signal = _start(seed, n_rows)
    errors = rng.normal(size=n_rows) if law == "log-normal" else -rng.gumbel(size=n_rows)
    time = np.exp(0.6 * errors - signal)
    end = rng.exponential(size=n_rows) * np.exp(1.5 * X[:, DECOY] - shared * X[:, 0])
    return Case(X, np.column_stack([np.minimum(time, end), time <= end]), "survival", {})


def count(seed: int, n_rows: int = 2000) -> Case:
    """More spread out than Poisson's law."""
    rng, X, signal = _start(seed, n_rows)
    exposure = np.exp(X[:, DECOY])
    counts = rng.poisson(exposure * np.exp(0.6 * signal - 1) * rng.gamma(4, 1 / 4, n_rows))
    return Case(X, counts, "count", {"exposure": exposure})


def ranking(seed: int, n_rows: int = 2000) -> Case:
    """Five grades, which a query's level can exhaust. The queries' rows are mixed."""
    rng, X, signal = _start(seed, n_rows)
    queries = rng.integers(n_rows // 15, size=n_rows)
    X[:, DECOY] = rng.normal(size=n_rows)[queries]
    labels = np.digitize(signal + 1.5 * X[:, DECOY] + rng.normal(size=n_rows), [-1, 0.5, 2, 3.5])
    return Case(X, labels, "ranking", {"groups": queries})


def with_offset(
    seed: int, n_rows: int = 2000, task: str = "classification", classes: int = 2
) -> Case:
    rng, X, signal = _start(seed, n_rows)
    known = 1.2 * X[:, DECOY]
    margin = signal + known
    per_row = {"offset": known}
    y: Any = margin + rng.logistic(size=n_rows)
    if task == "classification" and classes > 2:
        y = (np.outer(margin, [-1, 0, 1]) + rng.gumbel(size=(n_rows, 3))).argmax(axis=1)
        per_row["offset"] = np.outer(known, [-1, 0, 1])
    elif task == "classification":
        y = y > 1
    elif task == "count":
        y = rng.poisson(np.exp(margin - 2))
    elif task == "survival":
        time = rng.exponential(np.exp(-margin))
        end = rng.exponential(2, n_rows)
        y = np.column_stack([np.minimum(time, end), time <= end])
    elif task == "ranking":
        y = np.digitize(y, [0, 2, 4])
        per_row["groups"] = np.arange(n_rows) // 15
    return Case(X, y, task, per_row)


CASES: dict[str, Callable[..., Case]] = {
    "survival, Weibull": survival,
    "survival, log-normal": partial(survival, law="log-normal"),
    "survival, log-normal, a signal censors too": partial(survival, law="log-normal", shared=True),
    "count": count,
    "ranking": ranking,
    **{
        f"{task} with an offset": partial(with_offset, task=task)
        for task in ("classification", "regression", "count", "survival", "ranking")
    },
    "three classes with an offset": partial(with_offset, classes=3),
}


def measure(kind: Any, name: str, seed: int, n_rows: int = 2000, **options: Any) -> dict[str, Any]:
    case = CASES[name](seed, n_rows)
    selector = kind(task=case.task, random_state=seed, **options).fit(
        case.X, case.y, **case.per_row
    )
    found, decoy, noise = np.split(selector.support_, [DECOY, DECOY + 1])
    return {"found": int(found.sum()), "decoy": int(decoy[0]), "false": int(noise.sum())}
