"""Generated tables whose signals hide from coarse bins, from a sample of rows, or from a trend.

Relevant columns come first, except in `bumps`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.signal import lfilter

from benchmarks.generated import Problem, first_relevant, labels

Make = Callable[[int], Problem]


def extreme_rows(seed: int, *, lowest: bool, quantity: bool, n_rows: int = 20_000) -> Problem:
    """The target differs only in the 20 most extreme rows of a skewed column.

    They are all of a class that has 2% of the others, or else 30 standard deviations higher.
    """
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 11))
    X[:, 0] = rng.gamma(1.5, size=n_rows)
    order = np.argsort(X[:, 0] if lowest else -X[:, 0])
    y = rng.normal(size=n_rows) if quantity else (rng.random(n_rows) < 0.02).astype(int)
    y[order[:20]] = y[order[:20]] + 30 if quantity else 1
    return first_relevant(X, y, 1)


def coded_values(seed: int, codes: tuple[float, ...], n_rows: int = 5000) -> Problem:
    """Each code stands in 70 rows of a measurement, and they raise and lower the risk in turn."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 11))
    X[:, 0] = rng.normal(500, 100, n_rows).round(1)
    log_odds = X[:, 1].copy()
    coded_rows = rng.choice(n_rows, (len(codes), 70), replace=False)
    for turn, (code, rows) in enumerate(zip(codes, coded_rows, strict=True)):
        X[rows, 0] = code
        log_odds[rows] = 3 * (-1) ** turn
    return first_relevant(X, labels(log_odds, rng), 2)


def faint_in_many_rows(seed: int, beside: str, n_rows: int = 1_000_000) -> Problem:
    """Three signals, each of ten standard errors over all rows, beside "groups" or "drift".

    A noise column is then constant in groups of 50 rows, or drifts.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 9), np.float32)
    y = X[:, 0] / 2 + X[:, 1:4].sum(axis=1) * 10 / n_rows**0.5 + rng.normal(size=n_rows)
    if beside == "drift":
        X[:, -1] = lfilter([1], [1, -0.99], X[:, -1])
        return first_relevant(X, y, 4, options={"time_ordered": True})
    groups = rng.permutation(n_rows) // 50
    X[:, -1] = X[groups, -1]
    return first_relevant(X, y, 4, groups=groups)


def bumps(seed: int, classes: bool = False) -> Problem:
    """The nonlinear design of Melikechi, Dunson and Miller's study of IPSS, on 500 x 500.

    Neighbouring columns correlate at 0.5, and 5 to 15 of them each add a bell curve. As in that
    study, their neighbours count as noise.
    """
    rng = np.random.default_rng(seed)
    correlations = 0.5 ** np.abs(np.subtract.outer(range(500), range(500)))
    X = rng.multivariate_normal(np.zeros(500), correlations, size=500, method="cholesky")
    relevant = rng.permutation(500) < rng.integers(5, 16)
    bells = np.exp(-np.square(X[:, relevant])).sum(axis=1)
    if classes:
        y = labels((bells - bells.mean()) * rng.uniform(1, 3), rng)
    else:
        signal_to_noise = rng.uniform(0.5, 2)
        y = rng.normal(bells, bells.std() / signal_to_noise**0.5)
    return Problem(X, y, relevant, ~relevant)


IN_FEW_ROWS: dict[str, Make] = {
    "the highest rows, a class": partial(extreme_rows, lowest=False, quantity=False),
    "the lowest rows, a class": partial(extreme_rows, lowest=True, quantity=False),
    "the highest rows, a quantity": partial(extreme_rows, lowest=False, quantity=True),
    "the codes -2 and -1": partial(coded_values, codes=(-2, -1)),
    "the codes 998 and 999": partial(coded_values, codes=(998, 999)),
    "a code in mid-range": partial(coded_values, codes=(480,)),
}
IN_ALL_ROWS: dict[str, Make] = {
    "faint beside groups": partial(faint_in_many_rows, beside="groups"),
    "faint beside drift": partial(faint_in_many_rows, beside="drift"),
}
SMOOTH: dict[str, Make] = {
    "bumps, a quantity": bumps,
    "bumps, two classes": partial(bumps, classes=True),
}
