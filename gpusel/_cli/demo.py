"""`gpusel demo`: a selection whose right answer is known."""

import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gpusel
from gpusel import _METHODS as METHODS
from gpusel._cli.results import print_result

_N_ROWS = 5_000
_N_NOISE_COLUMNS = 94  # with the six relevant ones, that makes 100
_N_FOLDS = 3  # of the evaluation


def demo_table() -> tuple[pd.DataFrame, "pd.Series[bool]"]:
    """Return a table of customers, and whether each leaves their subscription.

    Its columns are five causes, a near-copy of one of them, and then noise.
    """
    rng = np.random.default_rng(2026)
    table = pd.DataFrame(
        {
            "months": rng.integers(1, 72, _N_ROWS),
            "price": rng.normal(50, 15, _N_ROWS),
            "complaints": rng.poisson(1, _N_ROWS),
            "plan": rng.choice(["basic", "family", "pro"], _N_ROWS),
            "rating": np.where(rng.random(_N_ROWS) < 0.3, np.nan, rng.integers(1, 6, _N_ROWS)),
        }
    )
    table["yearly_price"] = 12 * table["price"] + rng.normal(0, 20, _N_ROWS)
    noise = pd.DataFrame(rng.normal(size=(_N_ROWS, _N_NOISE_COLUMNS))).add_prefix("noise_")

    log_odds = (
        (table["price"] - 50) / 15
        - table["months"] / 24
        + 0.7 * table["complaints"]
        + 1.2 * (table["plan"] == "basic")
        + 1.2 * table["rating"].isna()
    )
    leaves = log_odds + rng.logistic(size=_N_ROWS) > 0
    return table.join(noise), leaves


def run(options: Namespace) -> None:
    X, y = demo_table()
    relevant = set(X.columns[:-_N_NOISE_COLUMNS])
    print(
        f"A generated table of {_N_ROWS:,} customers: {len(relevant)} columns bear on who leaves, "
        f"and {_N_NOISE_COLUMNS} are noise. The first run also compiles the kernels.",
        file=sys.stderr,
    )

    settings = {"device": options.device, "random_state": options.seed}
    selector_class = getattr(gpusel, METHODS[options.method])
    selector = selector_class(**settings).fit(X, y)
    print_result(selector)
    selected = set(selector.selected_)
    print(
        f"\nFound {len(selected & relevant)} of the {len(relevant)} relevant columns, and kept "
        f"{len(selected - relevant)} of the {_N_NOISE_COLUMNS} noise columns."
    )

    if options.method != "minimal":
        selector = gpusel.MinimalSet(screen=selector, **settings).fit(X, y)
        print(f"\nHow few are enough? {', '.join(selector.selected_)}.")

    print(f"\n{gpusel.evaluate(selector, X, y, cv=_N_FOLDS).summary()}")

    subset = _save_load_and_apply(selector, X)
    print(f"\nSaved, loaded and applied: {X.shape[1]} columns became {subset.shape[1]}.")


def _save_load_and_apply(selector: Any, X: pd.DataFrame) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "selection.json")
        selector.save(path)
        return gpusel.load(path).subset(X)
