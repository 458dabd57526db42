"""Public data sets with known answers, read from a folder that the user supplies.

docs/quality.md says what the folder holds, and credits the data.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.generated import Problem

NAMES = ("madelon", "ozone", "srx", "gametes_binary", "appliances")
_MADELON_TRAINING_ROWS = 2000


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
