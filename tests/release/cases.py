"""The runs behind the files. They use the public interface alone, so any release can run them."""

import hashlib
import inspect
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import xgboost
from sklearn.model_selection import KFold

import gpusel
from gpusel import compat

FOLDER = Path(__file__).parent
RELEASES = ("88f8b71", "b6cd305", "9115bb8")
SELECTORS = ("Boruta", "BorutaShap", "PowerShap", "ShadowFDR")
HALF = 5  # trials
WHOLE = 10


def table(n_rows=300):
    """Made without a random generator, whose stream a later NumPy may change."""
    draws = pd.util.hash_array(np.arange(n_rows * 8)).reshape(n_rows, 8) % 1000 / 1000
    X = pd.DataFrame(
        {
            "a": draws[:, 0],
            "b": np.where(draws[:, 1] < 0.1, np.nan, draws[:, 1]).astype(np.float32),
            "level": np.array(["low", "mid", "high"])[(draws[:, 2] * 3).astype(int)],
            "noise": draws[:, 3],
            "of group": draws[np.arange(n_rows) % 25, 4],
            "drift": np.cumsum(draws[:, 5] - 0.5),
            "constant": 1,
        }
    )
    return X, (draws[:, 0] + draws[:, 1] + 0.3 * draws[:, 6] > 1.3).astype(int)


def fit_selector(name, n_trials, checkpoint=None):
    selector = getattr(gpusel, name)(n_trials=n_trials, random_state=7, n_jobs=1)
    return selector.fit(*table(), checkpoint=checkpoint)


def wide_table():
    """Enough columns for the early options, and faint signals that a later rule may judge anew."""
    draws = pd.util.hash_array(np.arange(400 * 71)).reshape(400, 71) % 1000 / 1000
    X = pd.DataFrame(draws[:, :70]).add_prefix("x")
    faint = draws[:, 2:22] @ np.linspace(0.1, 0.5, 20)
    return X.assign(copy=X["x0"]), draws[:, :2].sum(axis=1) + faint + draws[:, 70]


BLOCKS = {"keep": ["x30"], "blocks": {"strong": ["x1", "x31"], "noise": ["x32", "x33", "x34"]}}
STORED_RUNS = {  # the selector and its options, on `wide_table`
    "Boruta": ("Boruta", {"early_rejection": False, "early_stopping": False, "n_trials": 26}),
    "BorutaShap": ("BorutaShap", {}),
    "no-screens": ("BorutaShap", {"screens": False}),
    "blocks": ("BorutaShap", BLOCKS),
    "PowerShap": ("PowerShap", {"n_trials": 3, **BLOCKS}),
    "ShadowFDR": ("ShadowFDR", {}),
    "MinimalSet": ("MinimalSet", {"cv": 2}),
    "MinimalSet-blocks": ("MinimalSet", {"cv": 2, "n_features": 12, **BLOCKS}),
    "MinimalSet-races": ("MinimalSet", {"cv": 3, "n_features": 3}),
    "ConditionalFDR": ("ConditionalFDR", {"cv": 2, "fdr": 1e-4}),
    "ConditionalFDR-given": ("ConditionalFDR", {"cv": 2, "fdr": 1e-4, "given": ["x0"]}),
    "Table": ("BorutaShap", {}),
    "Table-view": ("MinimalSet", {"cv": 2}),
}


def data_of(case):
    """Return the X and y that a stored run was fitted on."""
    X, y = wide_table()
    if case.startswith("ConditionalFDR"):
        # Its tests run again on a resume. Without faint signals, every XGBoost selects alike.
        return X.drop(columns="copy"), X["x0"] + X["x1"] + X["x2"] + y % 0.1
    if case == "Table":
        return gpusel.Table(X), y
    if case == "Table-view":
        rows = np.arange(len(X)) % 4 > 0
        joined = gpusel.Table(X.iloc[:, :40]).with_columns(X.iloc[:, 40:])
        return joined.take(rows), y[rows]
    return X, y


def table_view():
    """Return a Table of some rows and columns of two frames, with the target of those rows."""
    X, y = table()
    X["shop"] = (np.arange(len(X)) % 60).astype(str)
    rows = np.arange(len(X)) % 4 > 0
    joined = gpusel.Table(X, columns=["b", "a", "shop"]).with_columns(X[["level", "noise"]])
    return joined.drop("noise").take(rows), y[rows]


def fit_stored_run(case, checkpoint=None, **more):
    name, options = STORED_RUNS[case]
    selector = getattr(gpusel, name)(random_state=7, n_jobs=1, **options | more)
    return selector.fit(*data_of(case), checkpoint=checkpoint)


GROUPS = np.arange(300) % 25
WEIGHTS = np.arange(300) % 4
SEEDED = {  # the selector, its options, those of `fit`, and the rows
    "plain": ("BorutaShap", {}, {}, 300),
    "samples": (
        "ShadowFDR",
        {"train_rows": 150, "explain_rows": 60},
        {"sample_weight": WEIGHTS},
        300,
    ),
    "held-out share": ("PowerShap", {"train_rows": 100, "stratify": False}, {}, 300),
    "folds of groups": ("BorutaShap", {"cv": 3}, {"groups": GROUPS}, 300),
    "time": ("PowerShap", {"time_ordered": True}, {}, 300),
    "groups in time": ("Boruta", {"time_ordered": True}, {"groups": GROUPS}, 300),
    "splitter": ("BorutaShap", {"cv": KFold(2, shuffle=True)}, {}, 300),
    "sampled cuts": ("BorutaShap", {"train_rows": 200, "early_rejection": False}, {}, 70_000),
}


def fit_seeded(case, checkpoint, resumed, device="cpu"):
    """One trial; or, resumed, four. XGBoost's own SHAP is used so that it sees every row set."""
    name, options, per_row, n_rows = SEEDED[case]
    limit = {"n_trials": 4, "max_duration": None if resumed else 0}
    selector = getattr(gpusel, name)(
        explainer="xgboost", device=device, random_state=7, n_jobs=1, **limit, **options
    )
    return selector.fit(*table(n_rows), checkpoint=checkpoint, **per_row)


@contextmanager
def digests_of_matrices(to_host=lambda array: array):
    """Of the codes, labels and weights in each matrix that XGBoost is given."""
    digests = []

    def recording(owner):
        original = owner.__init__

        def init(self, data, label=None, **options):
            if getattr(data, "dtype", None) == np.uint8:
                parts = (data, label, options.get("weight"))
                content = b"".join(
                    np.asarray(to_host(part), "<f4").tobytes() for part in parts if part is not None
                )
                digests.append(hashlib.sha256(content).hexdigest()[:16])
            original(self, data, label, **options)

        return mock.patch.object(owner, "__init__", init)

    with recording(xgboost.DMatrix), recording(xgboost.QuantileDMatrix):
        yield digests


@cache
def signatures():
    """Each public callable's parameters: name, kind and default."""
    public = {name: getattr(gpusel, name) for name in gpusel.__all__ if name != "SelectionWarning"}
    public |= {f"compat.{name}": getattr(compat, name) for name in compat.__all__}
    for name, owner in list(public.items()):
        if inspect.isclass(owner):
            public |= {
                f"{name}.{method}": function
                for method, function in inspect.getmembers(owner, inspect.isfunction)
                if method[0] != "_"
                and not method.endswith("_request")
                and inspect.unwrap(function).__module__.startswith("gpusel")
            }
    return {
        name: [
            [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
            for each in inspect.signature(function).parameters.values()
        ]
        for name, function in public.items()
    }
