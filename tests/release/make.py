"""Writes a release's files: run `python -m tests.release.make COMMIT` in its checkout."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import tarfile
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


def facts(selector):
    return {
        "attributes": sorted(each for each in vars(selector) if each.endswith("_")),
        "columns": {column: kind.kind for column, kind in selector.results_.dtypes.items()},
        "selected": selector.selected_,
        "summary": selector.summary(),
    }


def seeded_digests(folder):
    digests = {}
    scratch = Path(tempfile.mkdtemp(), "run.jsonl")
    for case in cases.SEEDED:
        path = folder / f"seeded-{case.replace(' ', '-')}.jsonl"
        cases.fit_seeded(case, path, resumed=False)
        with cases.digests_of_matrices() as digests[case]:
            cases.fit_seeded(case, shutil.copy(path, scratch), resumed=True)
    return digests


def stand_ins():
    X, y = cases.table()
    X = X[["a", "noise"]]
    model = LogisticRegression()
    return {
        "BorutaShap": compat.BorutaShap(model).fit(X, y, n_trials=8, stratify=y),
        "PowerShap": compat.PowerShap(automatic=False).fit(X, y),
        "BorutaPy": compat.BorutaPy(xgboost.XGBClassifier(), 5, max_iter=9, random_state=0).fit(
            X, y
        ),
        "Stability": gpusel.stability(gpusel.ShadowFDR(random_state=0), X, y, 2),
    }


def first_release(folder, scratch):
    selectors = {}
    for name in cases.SELECTORS:
        cases.fit_selector(name, cases.HALF, folder / f"{name}.jsonl")
        selector = cases.fit_selector(name, cases.WHOLE, folder / f"{name}-whole.jsonl")
        (scratch / f"{name}.pickle").write_bytes(pickle.dumps(selector))
        selectors[name] = facts(selector)
    (scratch / "others.pickle").write_bytes(pickle.dumps(stand_ins()))
    return selectors


def later_release(scratch):
    selectors = {}
    for case in cases.STORED_RUNS:
        selector = cases.fit_stored_run(case, scratch / f"{case}.jsonl")
        selector.save(scratch / f"{case}.json")
        (scratch / f"{case}.pickle").write_bytes(pickle.dumps(selector))
        selectors[case] = facts(selector)

    with_code = gpusel.BorutaShap(LogisticRegression(), n_trials=8)
    X, y = cases.table()
    with_code.fit(X[["a", "noise"]], y).save(scratch / "code.json")
    others = {
        "loaded": gpusel.load(scratch / "code.json"),
        "summary": with_code.summary(),
        "Evaluation": gpusel.evaluate(gpusel.MinimalSet(random_state=0), X, y, cv=2),
    }
    (scratch / "others.pickle").write_bytes(pickle.dumps(stand_ins() | others))
    if hasattr(gpusel, "Table"):
        (scratch / "table.pickle").write_bytes(pickle.dumps(cases.table_view()[0]))
    return selectors


def main(commit):
    folder = cases.FOLDER / commit
    is_first = commit == cases.RELEASES[0]
    folder.mkdir(exist_ok=True)
    scratch = Path(tempfile.mkdtemp())
    commands = ("demo", "select") if is_first else ("demo", "select", "apply")
    expected = {
        "xgboost": xgboost.__version__,
        "signatures": cases.signatures(),
        "flags": {command: flags(command) for command in commands},
        "selectors": first_release(folder, scratch) if is_first else later_release(scratch),
        "digests": seeded_digests(folder),
    }
    (scratch / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
    # The files have much in common, so one archive is far smaller than each by itself.
    with tarfile.open(folder / "runs.tar.xz", "w:xz") as archive:
        for path in sorted(scratch.iterdir()):
            member = tarfile.TarInfo(path.name)
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)


if __name__ == "__main__":
    main(sys.argv[1])
