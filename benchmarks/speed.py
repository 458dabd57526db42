"""Times gpusel beside its peers on the CPU: `python -m benchmarks.speed`.

Contenders take turns, so that a slow spell of the machine hits all of them. Each part is stored
once it has finished, and is not run again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost

import gpusel
from benchmarks import generated, public
from benchmarks.contenders import CONTENDERS, as_numbers, boruta_shap_modern, quietly
from benchmarks.markdown import to_markdown
from benchmarks.sizes import watched
from benchmarks.store import Store
from benchmarks.trust import counts

Runs = list[dict[str, Any]]
Work = Callable[[int], dict[str, Any]]


def take_turns(contenders: dict[str, Work], repeats: int) -> Runs:
    """Each contender is timed as a whole, unless it reports its own `seconds`."""
    runs = []
    for turn in range(repeats):
        for name, work in contenders.items():
            started = time.perf_counter()
            seen = work(turn)
            runs.append({"contender": name, "seconds": time.perf_counter() - started, **seen})
            print(runs[-1], flush=True)
    return runs


def _madelon(names: list[str], options: argparse.Namespace) -> Runs:
    problem = public.load(options.data, "madelon")
    X, y = as_numbers(problem.X, problem.y)

    def select(name: str, seed: int) -> dict[str, Any]:
        seen = counts(problem, quietly(CONTENDERS[name], X, y, seed))
        return {"found": seen["found"], "false": seen["false"]}

    return take_turns({name: partial(select, name) for name in names}, options.repeats)


def boruta(options: argparse.Namespace) -> Runs:
    """Madelon, each tool as its own README sets it up."""
    return _madelon(["gpusel BorutaShap", *options.peers], options)


def powershap(options: argparse.Namespace) -> Runs:
    """Madelon, both at their defaults."""
    return _madelon(["gpusel PowerShap", "powershap"], options)


def same_model(options: argparse.Namespace) -> Runs:
    """The published rule, with `XGBClassifier()` in both: three trials at 20,000 x 100."""
    problem = generated.independent(0, 20_000, 100, 20)
    X, y = as_numbers(problem.X, problem.y)
    published: dict[str, Any] = {"shadow_pool": "active", "null_guard": False, "explain_rows": None}
    published |= {"early_rejection": False, "early_stopping": False, "by_margin": False}

    def own(seed: int) -> dict[str, Any]:
        model = xgboost.XGBClassifier()
        stages = (
            gpusel.BorutaShap(model, n_trials=3, random_state=seed, **published).fit(X, y).timings_
        )
        inside = (stages["matrix"] + stages["train"]) / sum(stages.values())
        return {"% outside XGBoost": 100 * (1 - inside), "stages": stages}

    def peer(seed: int) -> dict[str, Any]:
        model = xgboost.XGBClassifier()
        quietly(boruta_shap_modern, X, y, seed, model, n_trials=3, train_or_test="train")
        return {}

    return take_turns({"gpusel BorutaShap": own, "borutashap-modern": peer}, options.repeats)


def shap(options: argparse.Namespace) -> Runs:
    """Mean absolute SHAP of 100 trees of depth 6 over 50,000 x 400."""
    from woodelf import WoodelfExplainer

    problem = generated.independent(0, 50_000, 400, 20)
    X, y = as_numbers(problem.X, problem.y)
    model = xgboost.XGBClassifier(max_bin=64).fit(X, y)
    rows = xgboost.DMatrix(X)  # built ahead, in XGBoost's favour
    explainers: dict[str, Callable[[], Any]] = {
        "mean_abs_shap": lambda: gpusel.mean_abs_shap(model, X),
        "pred_contribs": lambda: np.abs(model.get_booster().predict(rows, pred_contribs=True)).mean(
            axis=0
        ),
        "woodelf-explainer": lambda: np.abs(WoodelfExplainer(model).shap_values(X)).mean(axis=0),
    }
    explainers["mean_abs_shap"]()

    def explain(name: str, _: int) -> dict[str, Any]:
        return {"largest value": float(np.max(explainers[name]()[:400]))}

    return take_turns({name: partial(explain, name) for name in explainers}, options.repeats)


def _library_shap(library: str, options: argparse.Namespace) -> Runs:
    problem = generated.independent(0, 20_000, 100, 20)
    X = problem.X
    y = problem.y
    own: Callable[[], Any]
    if library == "LightGBM":
        import lightgbm

        model: Any = lightgbm.LGBMClassifier(verbose=-1).fit(X, y)
        own = partial(model.predict, X, pred_contrib=True)
    else:
        import catboost

        model = catboost.CatBoostClassifier(250, verbose=0, allow_writing_files=False).fit(X, y)
        own = partial(model.get_feature_importance, catboost.Pool(X), "ShapValues")
    gpusel.mean_abs_shap(model, X[:10])  # these two compile the kernels
    gpusel.BorutaShap(model, screens=False, n_trials=1, explain_rows=100).fit(X[:300, :5], y[:300])

    def trial(seed: int) -> dict[str, Any]:
        selector = gpusel.BorutaShap(model, screens=False, n_trials=1, random_state=seed)
        stages = selector.fit(X, y).timings_
        seconds = sum(stages.values()) - stages["prepare"]
        return {"seconds": seconds, "% outside fit": 100 * (1 - stages["train"] / seconds)}

    contenders: dict[str, Work] = {
        "mean_abs_shap": lambda _: {"largest value": gpusel.mean_abs_shap(model, X).max()},
        library: lambda _: {"largest value": np.abs(own()[:, :-1]).mean(axis=0).max()},
        "a trial": trial,
    }
    return take_turns(contenders, options.repeats)


def lightgbm_shap(options: argparse.Namespace) -> Runs:
    """Mean absolute SHAP of `LGBMClassifier()` over 20,000 x 100, and a trial with it."""
    return _library_shap("LightGBM", options)


def catboost_shap(options: argparse.Namespace) -> Runs:
    """The same of `CatBoostClassifier(250)`."""
    return _library_shap("CatBoost", options)


def _in_own_process(
    options: argparse.Namespace,
    problem: str,
    seed: int,
    release: Path | None = None,
    method: str = "BorutaShap",
) -> dict[str, Any]:
    """An earlier release lends only its gpusel, and not its benchmarks."""
    lend = f"sys.path.insert(0, {str(release)!r}); import gpusel; del sys.path[0]; "
    run = "runpy.run_module('benchmarks.sizes', run_name='__main__')"
    script = f"import runpy, sys; {lend if release else ''}{run}"
    arguments = [sys.executable, "-c", script, problem, str(seed), str(options.data), method]
    return json.loads(subprocess.check_output(arguments, text=True))


def _each_in_own_process(options: argparse.Namespace, repeats: int, *names: str) -> Runs:
    return take_turns({name: partial(_in_own_process, options, name) for name in names}, repeats)


def shapes(options: argparse.Namespace) -> Runs:
    """`BorutaShap()` on ten times the rows, or the columns."""
    names = "100,000 x 1,000", "1,000,000 x 100", "1,000,000 x 100, a gap in every row"
    return _each_in_own_process(options, options.repeats, "100,000 x 100", *names)


def big_tables(options: argparse.Namespace) -> Runs:
    """`BorutaShap()` on the largest tables, also in passes over them."""
    names = "1,000,000 x 500", "10,000,000 x 100, a quantity"
    return _each_in_own_process(options, options.repeats, *names)


def many_outputs(options: argparse.Namespace) -> Runs:
    """`BorutaShap()` for many classes, and for many outputs."""
    names = "6,000 x 10, 300 classes", "500 x 5, 100 outputs"
    return _each_in_own_process(options, options.repeats, *names)


def wide_selectors(options: argparse.Namespace) -> Runs:
    """Two selectors on 200 x 5,000."""
    work = partial(_in_own_process, options, "200 x 5,000")
    names = "BorutaShap", "ShadowFDR"
    return take_turns({name: partial(work, method=name) for name in names}, options.repeats)


def selectors(options: argparse.Namespace) -> Runs:
    """Each selector on 100,000 x 1,000; `ConditionalFDR` is given 30 columns."""
    work = partial(_in_own_process, options, "100,000 x 1,000")
    names = "BorutaShap", "ShadowFDR", "ConditionalFDR", "MinimalSet"
    return take_turns({name: partial(work, method=name) for name in names}, options.repeats)


def one_matrix(options: argparse.Namespace) -> Runs:
    """On 1,000,000 x 500: XGBoost builds one default matrix, and gpusel makes a whole selection."""
    work = partial(_in_own_process, options, "1,000,000 x 500")
    names = "QuantileDMatrix", "BorutaShap"
    return take_turns({name: partial(work, method=name) for name in names}, options.repeats)


def twenty_targets(options: argparse.Namespace) -> Runs:
    """`BorutaShap()` for twenty targets on 200,000 x 300, with the making of the `Table`."""
    work = partial(_in_own_process, options, "twenty targets")
    contenders: dict[str, Work] = {name: partial(work, method=name) for name in ("Table", "array")}
    if options.release:
        contenders["release"] = partial(work, release=options.release.resolve())
    return take_turns(contenders, options.repeats)


def held(options: argparse.Namespace) -> Runs:
    """Making a `Table`, adding to one, and a fit on one."""
    problem = generated.independent(0, 1_000_000, 110, 20)
    X = np.array(problem.X[:, :100])
    more = np.array(problem.X[:, 100:])
    y = problem.y
    table = gpusel.Table(X)
    short = gpusel.Table(X[:100_000])
    gpusel.BorutaShap(n_trials=1).fit(short, y[:100_000])
    works: dict[str, Callable[[], Any]] = {
        "Table of 1,000,000 x 100": lambda: gpusel.Table(X),
        "with_columns of 10": lambda: table.with_columns(more),
        "a fit on it": lambda: gpusel.BorutaShap().fit(table, y),
        "Table of 100,000 x 100": lambda: gpusel.Table(X[:100_000]),
        "a fit on that": lambda: gpusel.BorutaShap().fit(short, y[:100_000]),
    }

    def timed(name: str, _: int) -> dict[str, Any]:
        return {"seconds": watched(works[name])[1]["seconds"]}

    return take_turns({name: partial(timed, name) for name in works}, options.repeats)


def shortcuts(options: argparse.Namespace) -> Runs:
    """1,000,000 x 60 with 0.5% positives, 19 weak signals and a flag set in 0.1% of rows."""
    return _each_in_own_process(options, options.repeats, "defaults", "no shortlist", "all rows")


def _beside_release(
    problem: str, method: str = "BorutaShap"
) -> Callable[[argparse.Namespace], Runs]:
    def part(options: argparse.Namespace) -> Runs:
        now = partial(_in_own_process, options, problem, method=method)
        contenders = {"now": now, "release": partial(now, release=options.release.resolve())}
        return take_turns(dict(contenders), options.repeats)

    part.__doc__ = f"`{method}()` beside an earlier release: {problem}."
    return part


def start_up(options: argparse.Namespace) -> Runs:
    """The command line, in a new process each time."""

    def command(argument: str, _: int, **environment: str) -> dict[str, Any]:
        arguments = [sys.executable, "-m", "gpusel", argument]
        subprocess.run(arguments, env=os.environ | environment, check=True, capture_output=True)
        return {}

    with tempfile.TemporaryDirectory() as empty:
        first = take_turns({"demo, compiling": partial(command, "demo", NUMBA_CACHE_DIR=empty)}, 1)
        later = {
            "--help": partial(command, "--help"),
            "demo": partial(command, "demo", NUMBA_CACHE_DIR=empty),
        }
        return take_turns(dict(later), options.repeats) + first


PARTS: dict[str, Callable[[argparse.Namespace], Runs]] = {
    part.__name__: part
    for part in (
        boruta,
        powershap,
        same_model,
        shap,
        lightgbm_shap,
        catboost_shap,
        shapes,
        big_tables,
        many_outputs,
        selectors,
        wide_selectors,
        one_matrix,
        shortcuts,
        twenty_targets,
        held,
        start_up,
    )
}
BESIDE_RELEASE = {
    **{name: name for name in ("flights", "appliances", "telco", "ames", "madelon")},
    **{"tall": "1,000,000 x 100", "wide": "200 x 20,000", "lightgbm": "LightGBM on 20,000 x 100"},
    **{"largest": "1,000,000 x 500", "tallest": "10,000,000 x 100, a quantity"},
}
PARTS |= {f"release_{name}": _beside_release(table) for name, table in BESIDE_RELEASE.items()}
PARTS |= {
    f"release_{method}": _beside_release("100,000 x 1,000", method)
    for method in ("BorutaShap", "ShadowFDR", "ConditionalFDR", "MinimalSet")
}


def _span(values: "pd.Series[Any]") -> str:
    if values.isna().all():
        return ""
    low = f"{values.min():.3g}"
    high = f"{values.max():.3g}"
    return low if low == high else f"{low} to {high}"


def table_of(runs: Runs) -> pd.DataFrame:
    """The range of each figure, and of each contender's time over the first one's in its turn."""
    frame = pd.DataFrame(runs).drop(columns="stages", errors="ignore")
    turn = frame.groupby("contender").cumcount()
    frame.insert(2, "ratio", frame["seconds"] / frame.groupby(turn)["seconds"].transform("first"))
    return frame.groupby("contender", sort=False).agg(_span).reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data", type=Path, help="folder of the public data sets")
    parser.add_argument("--release", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--results", type=Path, default=Path("benchmark-results"))
    peers = ["BorutaPy", "borutashap-modern", "boruta-fru"]
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers, help="of `boruta`")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    small = generated.independent(0, 300, 10)
    for kind in (gpusel.BorutaShap, gpusel.PowerShap):  # `start_up` times the compilation
        kind(n_trials=10).fit(*as_numbers(small.X, small.y))
    store = Store(options.results / "speed.jsonl")
    for name in options.parts:
        needed = []
        if name in ("boruta", "powershap"):
            needed = ["data"]
        elif name.startswith("release"):
            needed = ["data", "release"]
        lacking = [option for option in needed if getattr(options, option) is None]
        if lacking:
            print(f"{name} is skipped: it needs --{lacking[0]}")
            continue
        store.once({"part": name}, partial(lambda part: {"runs": part(options)}, PARTS[name]))
    for record in store.records():
        print(f"\n{PARTS[record['part']].__doc__}\n\n{to_markdown(table_of(record['runs']))}")


if __name__ == "__main__":
    main()
