"""gpusel's selectors and their peers behind one call: table, target and seed in, a mask out.

Each peer is set up as its own README shows, on all cores, and is imported only when it runs.
"""

import contextlib
import io
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import gpusel
from gpusel._types import Mask

Contender = Callable[[pd.DataFrame, "pd.Series[Any]", int], Mask]


def is_classification(y: "pd.Series[Any]") -> bool:
    return y.nunique() <= 20


def as_numbers(X: pd.DataFrame, y: Any) -> tuple[pd.DataFrame, "pd.Series[Any]"]:
    """The cleaning that the peers need; gpusel gets the same table."""
    X = pd.DataFrame(X).rename(columns=str)
    y = pd.Series(y)
    X = X.apply(
        lambda column: column if column.dtype.kind in "biuf" else column.factorize(sort=True)[0]
    )
    return X.astype(float), pd.Series(y.factorize(sort=True)[0]) if is_classification(
        y
    ) else y.astype(float)


def own(method: str, X: pd.DataFrame, y: "pd.Series[Any]", seed: int, **options: Any) -> Mask:
    return getattr(gpusel, method)(random_state=seed, **options).fit(X, y).support_


def boruta_py(X: pd.DataFrame, y: "pd.Series[Any]", seed: int) -> Mask:
    from boruta import BorutaPy

    forest = RandomForestClassifier if is_classification(y) else RandomForestRegressor
    selector = BorutaPy(forest(n_jobs=-1, max_depth=5), n_estimators="auto", random_state=seed)
    return selector.fit(X.to_numpy(), y.to_numpy()).support_


def boruta_shap_modern(
    X: pd.DataFrame, y: "pd.Series[Any]", seed: int, model: Any = None, **options: Any
) -> Mask:
    from BorutaShap import BorutaShap

    if model is None:
        import lightgbm

        kind = lightgbm.LGBMClassifier if is_classification(y) else lightgbm.LGBMRegressor
        model = kind(n_estimators=50, max_depth=5, verbose=-1)
    selector = BorutaShap(
        model=model, importance_measure="shap", classification=is_classification(y)
    )
    selector.fit(X=X, y=y, random_state=seed, verbose=False, **{"n_trials": 100} | options)
    return np.asarray(X.columns.isin(selector.accepted))


def powershap(X: pd.DataFrame, y: "pd.Series[Any]", seed: int) -> Mask:
    """It takes no seed, so the rows are shuffled by one."""
    from powershap import PowerShap

    order = np.random.default_rng(seed).permutation(len(X))
    return PowerShap(show_progress=False).fit(X.iloc[order], y.iloc[order]).get_support()


def boruta_fru(X: pd.DataFrame, y: "pd.Series[Any]", seed: int) -> Mask:
    from boruta_fru import Boruta

    selector = Boruta(seed=seed)
    selector.fit(X, y.astype(str).astype("category") if is_classification(y) else y)
    return selector.final_decision() == "Confirmed"


def ipss(X: pd.DataFrame, y: "pd.Series[Any]", seed: int) -> Mask:
    """It gets `ShadowFDR`'s rate. It takes no seed, and draws from NumPy's global generator."""
    from ipss import ipss

    np.random.seed(seed)  # noqa: NPY002
    selected = ipss(X.to_numpy(), y.to_numpy(), target_fdr=0.1)["selected_features"]
    return np.isin(np.arange(X.shape[1]), selected)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """The peers print, warn, and let CatBoost write logs into the current folder."""
    with (
        warnings.catch_warnings(),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
    ):
        warnings.simplefilter("ignore")
        yield


def quietly(contender: Callable[..., Mask], *arguments: Any, **options: Any) -> Mask:
    with quiet():
        return np.asarray(contender(*arguments, **options), bool)


CONTENDERS: dict[str, Contender] = {
    **{
        f"gpusel {method}": partial(own, method)
        for method in ("Boruta", "BorutaShap", "PowerShap", "ShadowFDR")
    },
    "BorutaPy": boruta_py,
    "borutashap-modern": boruta_shap_modern,
    "powershap": powershap,
    "boruta-fru": boruta_fru,
    "ipss": ipss,
}
