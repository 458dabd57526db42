"""Writes the files here: run `python -m tests.release.make` in a checkout of 88f8b71."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import xgboost
from sklearn.linear_model import LogisticRegression

import gpusel
from gpusel import compat
from tests.release import cases


def flags(command):
    usage = subprocess.check_output([sys.executable, "-m", "gpusel", command, "--help"], text=True)
    return sorted(set(re.findall(r"--[a-z-]+", usage)))


def main():
    folder, scratch = cases.FOLDER, Path(tempfile.mkdtemp(), "run.jsonl")
    expected = {
        "xgboost": xgboost.__version__,
        "signatures": cases.signatures(),
        "flags": {command: flags(command) for command in ("demo", "select")},
        "selectors": {},
        "digests": {},
    }
    for name in cases.SELECTORS:
        cases.fit_selector(name, cases.HALF, folder / f"{name}.jsonl")
        selector = cases.fit_selector(name, cases.WHOLE)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(selector))
        expected["selectors"][name] = {
            "attributes": sorted(each for each in vars(selector) if each.endswith("_")),
            "columns": {column: kind.kind for column, kind in selector.results_.dtypes.items()},
            "selected": selector.selected_,
            "summary": selector.summary(),
        }
    for case in cases.SEEDED:
        path = folder / f"seeded-{case.replace(' ', '-')}.jsonl"
        cases.fit_seeded(case, path, resumed=False)
        with cases.digests_of_matrices() as expected["digests"][case]:
            cases.fit_seeded(case, shutil.copy(path, scratch), resumed=True)

    X, y = cases.table()
    X, model = X[["a", "noise"]], LogisticRegression()
    others = {
        "BorutaShap": compat.BorutaShap(model).fit(X, y, n_trials=8, stratify=y),
        "PowerShap": compat.PowerShap(automatic=False).fit(X, y),
        "BorutaPy": compat.BorutaPy(xgboost.XGBClassifier(), 5, max_iter=9, random_state=0).fit(
            X, y
        ),
        "Stability": gpusel.stability(gpusel.ShadowFDR(random_state=0), X, y, 2),
    }
    (folder / "others.pickle").write_bytes(pickle.dumps(others))
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
