"""Generated tables whose rows are not independent, though nothing tells the selector so.

`rare_flags` alone passes its groups. Each function takes a seed, and relevant columns come first.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.generated import Problem, first_relevant


def _frame(values: Any, prefix: str) -> pd.DataFrame:
    return pd.DataFrame(values).add_prefix(prefix)


def panel(
    seed: int,
    *,
    n_customers: int = 300,
    rows_each: int = 10,
    uneven: bool = False,
    traits: str = "fixed",
    key: str | None = "text",
    task: str = "binary",
) -> Problem:
    """Rows of customers in random order. A column of each row and a trait of each customer matter.

    15 other `traits` are noise: "fixed", "coarse" as an age or a region is, "flags", or "alike"
    from row to row. The `key` is an ID of "text" or a "number", and counts as noise.
    """
    rng = np.random.default_rng(seed)
    sizes = rng.geometric(1 / rows_each, n_customers) if uneven else rows_each
    customer = rng.permutation(np.arange(n_customers).repeat(sizes))
    n_rows = len(customer)

    noise = rng.normal(size=(n_customers, 15))
    if traits == "coarse":
        noise = np.round(noise * np.geomspace(0.5, 10, 15))
    noise = (noise > 0 if traits == "flags" else noise)[customer]
    if traits == "alike":
        noise = noise + rng.normal(size=noise.shape)
    trait = rng.integers(3, size=n_customers)[customer]
    of_rows = rng.normal(size=(n_rows, 3))
    X = pd.DataFrame({"signal": of_rows[:, 0], "trait": trait})
    X = X.join(_frame(noise, "fixed")).join(_frame(of_rows[:, 1:], "noise"))
    if key is not None:
        numbers = 10_000 + rng.permutation(n_customers)[customer]
        X["customer"] = numbers if key == "number" else np.char.add("C", numbers.astype(str))

    own_effect = rng.normal(size=n_customers)[customer]
    if task == "hidden":  # The customers show only once the strong column's effect is taken off.
        y = 8 * X["signal"] + trait + 0.7 * own_effect + 0.3 * rng.normal(size=n_rows)
    else:
        y = X["signal"] + 1.5 * (trait - 1) + 1.5 * own_effect + rng.normal(size=n_rows)
    return first_relevant(X, y > 0 if task == "binary" else y, 2)


def purchases(seed: int) -> Problem:
    """Customers buy products. Each has an effect, a trait that matters and five that are noise."""
    rng = np.random.default_rng(seed)
    customer, product = rng.integers(200, size=(2, 3000))
    of_customers = rng.normal(size=(200, 7))[customer]
    of_products = rng.normal(size=(200, 7))[product]
    X = pd.DataFrame({"income": of_customers[:, 1], "price": of_products[:, 1]})
    X = X.join(_frame(of_customers[:, 2:], "customer")).join(_frame(of_products[:, 2:], "product"))
    effects = of_customers[:, :2].sum(axis=1) + of_products[:, :2].sum(axis=1)
    return first_relevant(X, effects + rng.normal(size=3000), 2)


def regions(seed: int, n_regions: int = 50) -> Problem:
    """An ordinary category with its code and its place, all of which tell the target."""
    rng = np.random.default_rng(seed)
    region = rng.integers(n_regions, size=3000)
    X = pd.DataFrame(
        {
            "region": np.char.add("R", region.astype(str)),
            "code": rng.permutation(n_regions)[region],
            "latitude": rng.normal(size=n_regions)[region],
        }
    )
    X = X.join(_frame(rng.normal(size=(3000, 10)), "noise"))
    return first_relevant(X, rng.normal(size=n_regions)[region] + rng.normal(size=3000), 3)


def rare_flags(seed: int, *, uneven: bool = False, task: str = "binary") -> Problem:
    """Flags, amounts and levels that are set in a few of 200 groups, and a target that is too.

    Only the first flag matters: it is set in six groups, all of which are extreme.
    """
    rng = np.random.default_rng(seed)
    sizes = 1 + rng.lognormal(2, 1, 200).astype(int) if uneven else 10
    groups = rng.permutation(np.arange(200).repeat(sizes))
    n_rows = len(groups)
    extreme = rng.choice(200, 12, replace=False)

    def rarely(share: float, n_columns: int) -> Any:
        return (rng.random((200, n_columns)) < share)[groups]

    parts = [
        pd.DataFrame({"signal": np.isin(groups, extreme[:6])}),
        _frame(rarely(0.015, 20), "flag"),
        _frame(rarely(0.03, 4) & (rng.random((n_rows, 4)) < 0.5), "in some rows"),
        _frame(rarely(0.04, 4) * rng.lognormal(size=(200, 4))[groups], "amount"),
        _frame(rng.geometric(0.6, (200, 4))[groups], "level").astype("category"),
    ]
    y = np.isin(groups, extreme)
    if task == "quantity":
        y = 8 * y + rng.standard_t(3, 200)[groups] + 0.5 * rng.normal(size=n_rows)
    return first_relevant(pd.concat(parts, axis=1), y, 1, groups=groups)


def with_smote(X: Any, y: Any, rng: np.random.Generator, fill: float = 1) -> tuple[Any, Any]:
    """Append rows of each smaller class, which lie between one row and one of its five nearest.

    That closes the share `fill` of the class's gap to the largest (Chawla and others, 2002).
    """
    sizes = np.bincount(y)
    all_rows = [X]
    all_classes = [y]
    for label in np.flatnonzero(sizes < sizes.max()):
        own = X[y == label]
        squares = (own**2).sum(axis=1)
        nearest = np.argsort(squares[:, None] + squares - 2 * own @ own.T, axis=1)[:, 1:6]
        n_made = int(fill * (sizes.max() - sizes[label]))
        starts = rng.integers(len(own), size=n_made)
        ends = nearest[starts, rng.integers(5, size=n_made)]
        all_rows.append(own[starts] + rng.random((n_made, 1)) * (own[ends] - own[starts]))
        all_classes.append(np.full(n_made, label))
    return np.vstack(all_rows), np.concatenate(all_classes)


def interpolated(
    seed: int, *, n_classes: int = 2, fill: float = 1, shuffled: bool = False, digits: int = 17
) -> Problem:
    """Rare classes of 8% of 1,000 rows each, filled up by SMOTE. Three of 20 columns matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 20))
    risk = X[:, 0] + X[:, 1] - X[:, 2] + rng.normal(size=1000)
    y = np.digitize(risk, np.quantile(risk, 1 - 0.08 * np.arange(n_classes - 1, 0, -1)))
    X, y = with_smote(X, y, rng, fill)
    rows = rng.permutation(len(y)) if shuffled else np.arange(len(y))
    return first_relevant(X[rows].round(digits), y[rows], 3)


def _in_time_order(seed: int) -> Problem:
    return replace(panel(seed), options={"time_ordered": True})


PANELS: dict[str, Callable[[int], Problem]] = {
    "an ID and fixed traits": panel,
    "no ID": partial(panel, key=None),
    "uneven sizes": partial(panel, uneven=True, key="number", task="quantity"),
    "traits that are only alike": partial(panel, traits="alike", key="number"),
    "coarse traits and no ID": partial(panel, traits="coarse", key=None),
    "flags and no ID": partial(panel, traits="flags", key=None, n_customers=200),
    "two rows each": partial(panel, n_customers=1000, rows_each=2),
    "few customers": partial(panel, n_customers=50, rows_each=40, task="hidden"),
    "behind a strong column": partial(panel, task="hidden"),
    "in time order": _in_time_order,
    "customers and products": purchases,
}
RARE_FLAGS: dict[str, Callable[[int], Problem]] = {
    "even groups": rare_flags,
    "uneven groups": partial(rare_flags, uneven=True),
    "a quantity": partial(rare_flags, uneven=True, task="quantity"),
}
OVERSAMPLED: dict[str, Callable[[int], Problem]] = {
    "appended": interpolated,
    "shuffled": partial(interpolated, shuffled=True),
    "three classes": partial(interpolated, n_classes=3),
    "a few rows": partial(interpolated, fill=0.1),
    "rounded": partial(interpolated, digits=2),
}
