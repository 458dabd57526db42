"""Public data sets with known answers, read from a folder that the user supplies.

docs/methods/quality.md says what the folder holds, and credits the data.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import datasets

from benchmarks.generated import Problem, first_relevant

NAMES = ("madelon", "ozone", "srx", "gametes_binary", "appliances")
REAL = ("telco", "ames", "housevotes84", "ozone", "flights", "appliances")
WITH_RARE_COLUMNS = ("caravan", "lending_club")
IN_TIME_ORDER = ("flights", "appliances")
BUNDLED = {"breast cancer": datasets.load_breast_cancer, "diabetes": datasets.load_diabetes}
_MADELON_TRAINING_ROWS = 2000
_PLAINLY_RELATED = 1e-8


def load(folder: Path, name: str, whole: bool = False) -> Problem:
    """`whole` adds Madelon's validation rows to its training rows."""
    truth = json.loads((folder / "truth.json").read_text())[name]
    table = pd.read_parquet(folder / f"{name}.parquet")
    if name == "madelon" and not whole:
        table = table[:_MADELON_TRAINING_ROWS]
    elif name == "ozone":
        table = table.dropna()
    elif name == "srx":
        table = pd.concat([table] * 8)
    table = table.reset_index(drop=True)
    X = table.drop(columns=truth["target"])
    relevant = np.asarray(X.columns.isin(truth["relevant"] or []))
    listed = isinstance(truth["irrelevant"], list)
    noise = np.asarray(X.columns.isin(truth["irrelevant"])) if listed else ~relevant
    return Problem(X, table[truth["target"]], relevant, noise)


def with_shuffled_copies(folder: Any, name: str, most_rows: int, seed: int) -> Problem:
    """Random rows of a real table, with a shuffled copy of each column as known noise.

    Relevant are the columns whose tenths, or levels, are plainly related to the target's fifths.
    """
    X, y, rng = random_rows(folder, name, most_rows, seed)
    tables = (pd.crosstab(_coarse(X[column], 10), _coarse(y, 5)) for column in X)
    related = np.array([stats.chi2_contingency(each).pvalue for each in tables]) < _PLAINLY_RELATED
    copies = {f"shuffled {column}": X[column].array.take(rng.permutation(len(X))) for column in X}
    is_copy = np.arange(2 * len(copies)) >= len(copies)
    return Problem(X.assign(**copies), y, np.tile(related, 2) & ~is_copy, is_copy)


def with_shuffled_target(folder: Any, name: str, most_rows: int, seed: int) -> Problem:
    """All columns are noise, and keep their ties to one another."""
    X, y, rng = random_rows(folder, name, most_rows, seed)
    return first_relevant(X, y.iloc[rng.permutation(len(y))].reset_index(drop=True), 0)


def random_rows(folder: Any, name: str, most: int, seed: int) -> tuple[Any, Any, Any]:
    if name in BUNDLED:
        X, y = BUNDLED[name](return_X_y=True, as_frame=True)
    else:
        target = json.loads((folder / "truth.json").read_text())[name]["target"]
        X = pd.read_parquet(folder / f"{name}.parquet").dropna(subset=target)
        y = X.pop(target)
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(X))[:most]
    return X.iloc[rows].reset_index(drop=True), y.iloc[rows].reset_index(drop=True), rng


def _coarse(values: "pd.Series[Any]", n_bins: int) -> Any:
    if values.dtype.kind in "iufM" and values.nunique() > n_bins:
        return np.ceil(values.rank(pct=True).astype(float) * n_bins).fillna(0).to_numpy()
    return values.factorize()[0]
