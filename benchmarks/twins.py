"""Each original beside its twin in `gpusel.compat`, same model: `python -m benchmarks.twins`."""

import argparse
import runpy
from collections.abc import Callable
from functools import partial
from importlib import import_module, metadata
from itertools import combinations, count, product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from xgboost import XGBClassifier

from benchmarks.contenders import as_numbers, quietly
from benchmarks.markdown import to_markdown
from benchmarks.store import Store
from gpusel._types import Mask


def _model() -> XGBClassifier:
    return XGBClassifier(n_estimators=20, max_depth=3, subsample=0.7, n_jobs=1)


def boruta_shap(home: Any, X: pd.DataFrame, y: Any, seed: int) -> Mask:
    selector = home.BorutaShap(model=_model(), importance_measure="shap", classification=True)
    selector.fit(X=X, y=y, n_trials=30, random_state=seed, verbose=False)
    return np.asarray(X.columns.isin(selector.accepted))


def boruta_py(home: Any, X: pd.DataFrame, y: Any, seed: int) -> Mask:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(max_depth=4)
    selector = home.BorutaPy(forest, n_estimators=25, max_iter=30, random_state=seed)
    return selector.fit(X.to_numpy(), y.to_numpy()).support_


def powershap(home: Any, X: pd.DataFrame, y: Any, seed: int) -> Mask:
    """The original takes no seed, so both get the rows shuffled by one."""
    order = np.random.default_rng(seed).permutation(len(X))
    selector = home.PowerShap(_model(), show_progress=False)
    return selector.fit(X.iloc[order], y.iloc[order]).get_support()


def kxy(home: Any, X: pd.DataFrame, y: Any, seed: int) -> Mask:
    """The twin seeds each trial's model afresh, so the original's factory does too."""
    seeds = count(1000 * seed)
    selector = home.Boruta(lambda **_: _model().set_params(random_state=next(seeds)))
    selector.fit(X, y.to_frame(), n_evaluations=30)
    return np.asarray(X.columns.isin(selector.selected_variables))


PAIRS: dict[str, Callable[..., Mask]] = {
    "BorutaShap": boruta_shap,
    "boruta": boruta_py,
    "powershap": powershap,
    "kxy": kxy,
}


def graded_signals() -> tuple[pd.DataFrame, Any]:
    """Signals from strong to faint, so that there is something to disagree on."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 30))
    return as_numbers(X, X[:, :15] @ np.linspace(1.2, 0.1, 15) + rng.logistic(size=600) > 0)


def _module(name: str) -> Any:
    if name != "kxy":
        return import_module(name)
    # The package fails to import under pandas 3, but this file of it stands alone.
    file = metadata.distribution("kxy").locate_file("kxy/misc/boruta.py")
    return SimpleNamespace(**runpy.run_path(str(file)))


def selection(package: str, home: str, seed: int) -> dict[str, Any]:
    support = quietly(PAIRS[package], _module(home), *graded_signals(), seed)
    return {"selected": np.flatnonzero(support).tolist()}


def agreement(pairs: Any) -> float:
    """The mean Jaccard index."""
    return round(float(np.mean([len(a & b) / len(a | b) if a | b else 1 for a, b in pairs])), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("benchmark-results"))
    parser.add_argument("--seeds", type=int, default=8)
    options = parser.parse_args()
    store = Store(options.results / "twins.jsonl")
    rows = []
    for package in PAIRS:
        homes = package, "gpusel.compat"
        for seed, home in product(range(options.seeds), homes):
            key = {"package": package, "home": home, "seed": seed}
            store.once(key, partial(selection, package, home, seed))
        own = [record for record in store.records() if record["package"] == package]
        original = [set(record["selected"]) for record in own if record["home"] == package]
        twin = [set(record["selected"]) for record in own if record["home"] == "gpusel.compat"]
        rows.append(
            {
                "package": package,
                "original with itself": agreement(combinations(original, 2)),
                "twin with original": agreement(product(twin, original)),
                "original's columns": np.mean(list(map(len, original))),
                "twin's": np.mean(list(map(len, twin))),
            }
        )
    print(to_markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
