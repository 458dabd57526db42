"""Small tables with a known answer: the first three columns matter."""

import numpy as np
import pandas as pd

from gpusel import Boruta, BorutaShap, PowerShap, ShadowFDR

SELECTORS = [Boruta, BorutaShap, PowerShap, ShadowFDR]
SIGNALS = [0, 1, 2]


def make_table(task="binary", n_rows=400, n_columns=7, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    score = X[:, :3].sum(axis=1) + 0.3 * rng.normal(size=n_rows)
    targets = {"binary": (score > 0).astype(int), "multiclass": np.digitize(score, [-1, 1])}
    return X, targets.get(task, score)


def make_frame(task="binary", **options):
    X, y = make_table(task, **options)
    return pd.DataFrame(X, columns=list("abcdefghijklmnop"[: X.shape[1]])), pd.Series(y, name="y")


def quick(kind=BorutaShap, model=None, **options):
    """A seeded selector that will not linger over a tentative column."""
    limit = {"n_trials": 12} if kind in (Boruta, BorutaShap) else {}
    return kind(model, **{"random_state": 0, "n_jobs": 1, **limit, **options})


def assert_finds_signals(selector):
    """All three signals are selected, and ranked above whatever else is.

    The screens would find them beside any model, so a user's must also rely on them itself.
    """
    assert selector.support_[SIGNALS].all()
    if selector.model is not None and isinstance(selector, Boruta | BorutaShap | PowerShap):
        assert (selector.results_["found_by"].iloc[SIGNALS] == "model").all()
    assert sorted(selector.results_["rank"].iloc[SIGNALS]) == [1, 2, 3]
    assert selector.support_.sum() <= 4
