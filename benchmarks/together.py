"""Tables whose columns act together in known sets, and tables in which they only seem to."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks import public
from benchmarks.generated import labels


class Case(NamedTuple):
    X: Any
    y: Any
    sets: list[tuple[int, ...]]  # The positions of the columns that act together.
    options: Mapping[str, Any] = MappingProxyType({})  # Of the selector.
    per_row: Mapping[str, Any] = MappingProxyType({})  # Further arguments of `fit`.


Make = Callable[[int], Case]


def _noise(seed: int, n_rows: int, n_columns: int) -> tuple[np.random.Generator, Any]:
    rng = np.random.default_rng(seed)
    return rng, rng.standard_normal((n_rows, n_columns), np.float32)


def with_target(X: Any, margin: Any, kind: str, rng: np.random.Generator, **more: Any) -> Case:
    """Return a case whose target has this margin on the scale of its kind's link."""
    n_rows = len(margin)
    options = more.pop("options", {})
    y: Any
    if kind == "a quantity":
        y = margin + rng.normal(size=n_rows)
    elif kind == "a precise quantity":
        y = margin + rng.normal(size=n_rows) / 20
    elif kind == "two classes":
        y = labels(2 * margin, rng)
    elif kind == "a rare class":
        y = labels(margin - 4, rng)
    elif kind == "three classes":
        y = (np.outer(margin, [-1, 0, 1]) + rng.gumbel(size=(n_rows, 3))).argmax(axis=1)
    elif kind == "counts":
        y = rng.poisson(np.exp(margin.clip(max=16) / 2))
        options = options | {"task": "count"}
    else:
        times = rng.exponential(np.exp(-margin.clip(-20, 20)))
        ends = rng.exponential(3, n_rows)
        y = np.column_stack([np.minimum(times, ends), times <= ends])
        options = options | {"task": "survival"}
    return Case(X, y, options=options, **more)


KINDS = (
    "a quantity",
    "a precise quantity",
    "two classes",
    "a rare class",
    "three classes",
    "counts",
    "survival",
)


def faint_product(seed: int, n_rows: int = 500_000, n_columns: int = 300, z: float = 24) -> Case:
    """A product of `z` standard errors, beside a strong column."""
    rng, X = _noise(seed, n_rows, n_columns)
    margin = X[:, 0] / 2 + z / n_rows**0.5 * X[:, 1] * X[:, 2]
    return with_target(X, margin, "a quantity", rng, sets=[(1, 2)])


def with_category(seed: int, second: str, z: float, n_rows: int = 20_000) -> Case:
    """Twelve levels act only together with those of a second "category", or with a "number"."""
    rng, values = _noise(seed, n_rows, 100)
    X = pd.DataFrame(values)
    levels = rng.integers(12, size=(2, n_rows))
    effects = rng.normal(size=(12, 12))
    effects -= effects.mean(axis=0)
    X[1] = pd.Categorical(levels[0])
    if second == "category":
        X[2] = pd.Categorical(levels[1])
        joint = (effects - effects.mean(axis=1, keepdims=True))[levels[0], levels[1]]
    else:
        joint = effects[levels[0], 0] * values[:, 2]
    margin = values[:, 0] + z * joint / np.linalg.norm(joint)
    return with_target(X, margin, "a quantity", rng, sets=[(1, 2)])


def parity(seed: int, order: int, n_rows: int = 1600) -> Case:
    """The class is the parity of some of 20 genotypes, which are 0, 1 or 2."""
    rng = np.random.default_rng(seed)
    frequencies = np.where(np.arange(20) < order, 0.5, rng.uniform(0.05, 0.5, 20))
    X = rng.binomial(2, frequencies, (n_rows, 20))
    return Case(X, X[:, :order].sum(axis=1) % 2, [tuple(range(order))])


def with_gaps(seed: int, n_rows: int = 5000) -> Case:
    """One column's slope depends on whether another is missing."""
    rng, X = _noise(seed, n_rows, 50)
    is_missing = rng.random(n_rows) < 0.2
    X[is_missing, 1] = np.nan
    return with_target(
        X, X[:, 0] + (is_missing - 0.2) * X[:, 2] / 2, "a quantity", rng, sets=[(1, 2)]
    )


def product_in(seed: int, kind: str, n_rows: int = 10_000) -> Case:
    """Two columns act alone and together, and two others only together."""
    rng, X = _noise(seed, n_rows, 30)
    margin = X[:, 0] + X[:, 1] + (X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3]) / 2
    return with_target(X, margin, kind, rng, sets=[(0, 1), (2, 3)])


def several_pairs(seed: int, n_rows: int, n_columns: int) -> Case:
    """Six pairs of several shapes, each of twelve standard errors, beside five strong columns."""
    rng, X = _noise(seed, n_rows, n_columns)
    x = X.T
    pairs = {
        (0, 1): x[0] * x[1],
        (2, 5): x[2] * x[5],
        (6, 7): x[6] * x[7],
        (8, 9): np.sign(x[8] * x[9]),
        (10, 11): (np.abs(x[10]) - 0.8) * x[11],
        (12, 13): ((x[12] > 0.5) - 0.31) * ((x[13] < -0.5) - 0.31),
    }
    margin = x[:5].sum(axis=0) / 2 + sum(
        12 * term / np.linalg.norm(term) for term in pairs.values()
    )
    return with_target(X, margin, "a quantity", rng, sets=list(pairs))


def public_parity(folder: Path | None, order: int, seed: int) -> Case:
    """A table of the ReBATE benchmark, with its rows shuffled."""
    X, y, _ = public.random_rows(folder, f"rebate_xor{order}", 1600, seed)
    return Case(X, y, [tuple(range(20 - order, 20))])


_CURVES: list[Callable[[Any], Any]] = [
    lambda x: x,
    lambda x: x**2,
    lambda x: np.sin(2 * x),
    lambda x: 1.0 * (x > np.median(x)),
    lambda x: np.log1p(x - x.min()),
]


def additive(folder: Path | None, name: str, kind: str, seed: int, n_rows: int = 20_000) -> Case:
    """A real table, whose target is a sum of lines, curves and steps of six of its columns."""
    X, _, rng = public.random_rows(folder, name, n_rows, seed)
    margin = np.zeros(len(X))
    for column in rng.permutation(X.shape[1])[:6]:
        values = X.iloc[:, column]
        if values.dtype.kind in "iuf":
            numbers = values.astype(float).fillna(values.median()).to_numpy()
            effect = _CURVES[rng.integers(len(_CURVES))](_standardised(numbers))
        else:
            effect = rng.normal(size=len(X) + 1)[values.factorize()[0]]
        margin += rng.choice([-1, 1]) * _standardised(effect)
    return with_target(X, _standardised(margin), kind, rng, sets=[])


def _standardised(values: Any) -> Any:
    return (values - values.mean()) / (values.std() + 1e-12)


def varying_slope(seed: int, across: str, interacts: bool = False, n_rows: int = 6000) -> Case:
    """Column 0's slope varies by chance across "groups" or "time", as do columns 1 to 5 themselves.

    All six add up in the target. If it `interacts`, the slope also follows column 1.
    """
    rng, X = _noise(seed, n_rows, 12)
    more: dict[str, Any]
    if across == "groups":
        groups = rng.permutation(n_rows) % 150
        slow = rng.normal(size=(150, 7))[groups]
        more = {"per_row": {"groups": groups}}
    else:
        slow = _standardised(lfilter([1], [1, -0.97], rng.normal(size=(7, n_rows))).T)
        more = {"options": {"time_ordered": True}}
    X[:, 1:6] = slow[:, :5]
    slopes = 1 + slow[:, 5] / 2 + interacts * X[:, 1] / 2
    margin = slopes * X[:, 0] + X[:, 1:6].sum(axis=1) + slow[:, 6] / 2
    return with_target(X, margin, "a quantity", rng, sets=[(0, 1)] * interacts, **more)


WITH_SETS: dict[str, Make] = {
    "two categories, z = 30": partial(with_category, second="category", z=30),
    "a slope by category, z = 9": partial(with_category, second="number", z=9),
    "a slope where another column is missing": with_gaps,
    **{f"the parity of {order} genotypes": partial(parity, order=order) for order in (3, 4, 5)},
    **{f"two products, {kind}": partial(product_in, kind=kind) for kind in KINDS},
    **{
        f"a slope that follows a column, across {across}": partial(
            varying_slope, across=across, interacts=True
        )
        for across in ("groups", "time")
    },
    "a product in 500,000 x 300, z = 24": faint_product,
}
WITHOUT_SETS: dict[str, Make] = {
    f"a slope that varies by chance, across {across}": partial(varying_slope, across=across)
    for across in ("groups", "time")
}
