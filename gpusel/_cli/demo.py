"""`gpusel demo`: a selection whose right answer is known."""

import sys
import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

import gpusel
from gpusel._display.answers import run_line
from gpusel._display.summary import listing
from gpusel._selectors.base import result_of

_ROWS, _NOISE_COLUMNS, _FOLDS = 5_000, 94, 3


def demo_table() -> tuple[pd.DataFrame, "pd.Series[bool]"]:
    """Who leaves a subscription: five causes, a near-copy of one of them, and noise."""
    rng = np.random.default_rng(2026)
    table = pd.DataFrame(
        {
            "months": rng.integers(1, 72, _ROWS),
            "price": rng.normal(50, 15, _ROWS),
            "complaints": rng.poisson(1, _ROWS),
            "plan": rng.choice(["basic", "family", "pro"], _ROWS),
            "rating": np.where(rng.random(_ROWS) < 0.3, np.nan, rng.integers(1, 6, _ROWS)),
        }
    )
    table["yearly_price"] = 12 * table["price"] + rng.normal(0, 20, _ROWS)
    odds = (
        (table["price"] - 50) / 15
        - table["months"] / 24
        + 0.7 * table["complaints"]
        + 1.2 * (table["plan"] == "basic")
        + 1.2 * table["rating"].isna()
    )
    noise = pd.DataFrame(rng.normal(size=(_ROWS, _NOISE_COLUMNS))).add_prefix("noise_")
    return table.join(noise), odds + rng.logistic(size=_ROWS) > 0


def run(options: Namespace) -> None:
    X, y = demo_table()
    relevant = set(X.columns[:-_NOISE_COLUMNS])
    print(
        f"A generated table of {_ROWS:,} customers: {len(relevant)} columns bear on who leaves, "
        f"and {_NOISE_COLUMNS} are noise. The first run also compiles the kernels.",
        file=sys.stderr,
    )
    settings = {"device": options.device, "random_state": options.seed}
    selector = getattr(gpusel, options.selector)(**settings)
    selected = set(selector.fit(X, y).selected_)
    print(run_line(result_of(selector)), file=sys.stderr)
    print(listing(result_of(selector)))
    print(
        f"\nFound {len(selected & relevant)} of the {len(relevant)} relevant columns, and kept "
        f"{len(selected - relevant)} of the {_NOISE_COLUMNS} noise columns."
    )
    if options.method != "minimal":
        selector = gpusel.MinimalSet(screen=selector, **settings).fit(X, y)
        print(f"\nHow few are enough? {', '.join(selector.selected_)}.")
    print(f"\n{gpusel.evaluate(selector, X, y, cv=_FOLDS).summary()}")
    with tempfile.TemporaryDirectory() as folder:
        selector.save(path := Path(folder, "selection.json"))
        small = gpusel.load(path).subset(X)
    print(f"\nSaved, loaded and applied: {X.shape[1]} columns became {small.shape[1]}.")
