"""The steps of `benchmarks.gpu_check`. Each yields figures as it goes, and raises on a fault."""

import faulthandler
import json
import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xgboost

import gpusel
from benchmarks import gpu_arms, gpu_combinations, gpu_kernels, targets
from benchmarks.gpu_bench import Bench, Figures, expect, n_signals, report, trial_seconds
from benchmarks.gpu_check import RESULT_MARK, SHOW_STACKS
from gpusel._backend.base import MISSING_CODE
from gpusel._backend.containers import to_host
from gpusel._models.learner import BoosterView
from gpusel._models.shap_sums import contribs_sums, fused_fault, fused_sums
from gpusel._run.data import FitData
from gpusel._run.executor import Executor
from gpusel._run.prepare import bin_table, prepare, read_target
from gpusel._run.run import open_run
from gpusel._screens.stages import SCREENS
from gpusel._screens.state import Screening

GIB = 2**30
_WARM_ROWS = 100_000
_AIMED_SECONDS = {1_000_000: 1, 10_000_000: 5}  # For so many rows x 500 columns, on an H100.


def environment(bench: Bench) -> Figures:
    """A bench exists only if CuPy compiles a kernel and XGBoost trains on the GPU."""
    runtime = bench.xp.cuda.runtime
    yield {
        "gpu": runtime.getDeviceProperties(0)["name"].decode(),
        "driver": runtime.driverGetVersion(),
        "cupy": bench.xp.__version__,
        "xgboost": xgboost.__version__,
        "cpu threads": bench.backend.n_threads,
    }
    fault = fused_fault(bench.backend)
    expect(fault is None, str(fault))


def reference_cuts(bench: Bench) -> Figures:
    """Byte codes on the device take their cuts from a tiny host matrix, categories too."""
    codes, y = bench.codes(20_000, 8)
    for types in (None, ["c"] + ["q"] * 7):
        matrix, on_host = (bench.matrix(cells, y, types) for cells in (codes, to_host(codes)))
        booster = bench.train(matrix, 10)
        same = np.array_equal(matrix.get_quantile_cut()[1], on_host.get_quantile_cut()[1])
        expect(same, f"the device's cuts differ from the host's for {types}")
        on_gpu = booster.predict(matrix, pred_contribs=True)
        booster.set_param({"device": "cpu"})
        gap = float(np.abs(on_gpu - booster.predict(on_host, pred_contribs=True)).max())
        yield {f"pred_contribs, GPU against CPU, {'categories' if types else 'numbers'}": gap}
        expect(gap <= 1e-3, "GPU and CPU contributions differ")


def repeatable(bench: Bench) -> Figures:
    X, y = bench.table(100_000, 50)
    first, second = (gpusel.PowerShap(n_trials=2, random_state=0).fit(X, y) for _ in range(2))
    yield {"largest gap between seeded fits": (first.history_ - second.history_).abs().max().max()}
    expect(first.history_.equals(second.history_), "seeded fits differ")


def one_fit_each(bench: Bench) -> Figures:
    return _whole_fits(bench, 20_000, 30, "Boruta", "BorutaShap", "PowerShap", "ShadowFDR")


def selectors(bench: Bench) -> Figures:
    return _whole_fits(bench, 1_000_000, 500, "BorutaShap", "ShadowFDR", "PowerShap")


def big_tables(bench: Bench) -> Figures:
    """Time default fits against their aims, and in passes. A missed aim is no fault."""
    for n_rows, aim in _AIMED_SECONDS.items():
        X, y = bench.table(n_rows, 500)
        if n_rows == min(_AIMED_SECONDS):
            _warm_up(X, y)
        one_pass = bench.best(partial(operator.matmul, X, bench.xp.ones(X.shape[1], np.float32)))
        selector = gpusel.BorutaShap(random_state=0).fit(X, y)
        seconds = selector.duration_
        figures = {"rows": len(X), "seconds": seconds, "passes": seconds / one_pass}
        yield {f"aim of {aim} s": figures | {"met": len(X) == n_rows and bool(seconds <= aim)}}
        yield from report(f"fit for the aim of {aim} s", selector)
        expect(selector.support_[: n_signals(X.shape[1])].all(), "the fit misses a signal")


def _warm_up(X: Any, y: Any) -> None:
    """On enough rows to be sampled, so that every kernel of the timed fit is compiled."""
    gpusel.BorutaShap(n_trials=1).fit(X[:_WARM_ROWS], y[:_WARM_ROWS])


def _whole_fits(bench: Bench, n_rows: int, n_columns: int, *names: str) -> Figures:
    X, y = bench.table(n_rows, n_columns)
    _warm_up(X, y)
    for name in names:
        selector = getattr(gpusel, name)(random_state=0).fit(X, y)
        yield from report(name, selector)
        expect(selector.support_[: n_signals(X.shape[1])].all(), f"{name} misses a signal")


def first_fit(bench: Bench) -> Figures:
    """The difference is CuPy's compiling, unless its cache on disk already has the kernels."""
    X, y = bench.table(_WARM_ROWS, 100)
    first, second = (gpusel.BorutaShap(random_state=0).fit(X, y) for _ in range(2))
    yield {"first s": first.duration_, "second s": second.duration_}
    yield from report("fit", second)


def screens(bench: Bench) -> Figures:
    """Time each stage before the first trial by itself."""
    X, y = bench.table(1_000_000, 500)
    _warm_up(X, y)
    settings = gpusel.BorutaShap(random_state=0)._settings()
    yield {"reading the target s": bench.best(lambda: FitData(X, y).target(settings), 1)}
    with open_run(settings, Executor(settings, FitData(X, y))) as fit:
        setup = prepare(fit, bin_table(fit), read_target(fit))
        yield {"binning s": bench.best(lambda: bin_table(fit), 1)}

    state = Screening(setup.table, setup.target, setup.structure, setup.seeds, True, setup.search)
    seconds = {name: bench.best(partial(stage.run, state), 1) for name, stage in SCREENS.items()}
    yield {"seconds of the screens": seconds}
    of_signals = state.best_p_values[: n_signals(X.shape[1])]
    expect((of_signals < 1e-3).all(), "the screens miss a signal")


def many_targets(bench: Bench) -> Figures:
    """20,000 targets on 100,000 x 20,000. Each follows one column, faintly."""
    n_rows, n_columns = bench.shape(100_000, 20_000)
    n_columns = max(int(n_columns * bench.scale), 8)
    draw = bench.xp.random.default_rng(0).random
    X = draw((n_columns, n_rows), np.float32)
    Y = draw((n_columns, n_rows), np.float32)
    Y += X * (10 / n_rows**0.5)

    # These first few also compile the kernels.
    few = (X[:200].T, Y[:200].T)
    pairs = [
        gpusel.select_each(*arrays, fdr=1e-4, device=device).pairs
        for device, arrays in (("cuda", few), ("cpu", map(to_host, few)))
    ]
    expect(len(pairs[0]) == len(pairs[1]), "the GPU's pairs differ from the CPU's")
    gaps = np.log(pairs[0]["p_value"] / pairs[1]["p_value"]).abs()
    expect(gaps.max() < 0.05, "the GPU's p-values differ from the CPU's")

    with bench.peak_memory() as readings:
        links = gpusel.select_each(X.T, Y.T)
    n_found = int((links.pairs["target"] == links.pairs["column"]).sum())
    yield {
        "aim of 30 s": round(links.duration, 1),
        "found": n_found,
        "false": len(links.pairs) - n_found,
        "peak GiB beyond the tables": (max(readings) - readings[0]) / GIB,
    }
    expect(n_found >= 0.99 * n_columns, "the screens miss a signal")


def shortlist(bench: Bench) -> Figures:
    X, y = bench.table(1_000_000, 500)
    _warm_up(X, y)
    for on in (True, False):
        yield from report(
            f"shortlist={on}", gpusel.BorutaShap(shortlist=on, random_state=0).fit(X, y)
        )


def held_table(bench: Bench) -> Figures:
    """One `Table`, and two selections from it."""
    X, y = bench.table(1_000_000, 500)
    _warm_up(X, y)
    gpusel.BorutaShap(n_trials=1).fit(gpusel.Table(X[:_WARM_ROWS]), y[:_WARM_ROWS])
    tables: list[gpusel.Table] = []
    yield {"Table s": bench.best(lambda: tables.append(gpusel.Table(X)), 1)}
    whole = tables[0]
    half = np.arange(0, len(X), 2)
    expect(whole.device == bench.backend.name, "the codes have left the device")
    fits = [gpusel.BorutaShap(random_state=0).fit(each, y) for each in (whole, X)]
    yield from report("on the Table", fits[0])
    yield from report("on the array", fits[1])
    expect(fits[0].history_.equals(fits[1].history_), "a Table gives another result")
    yield from report(
        "half its rows", gpusel.BorutaShap(random_state=0).fit(whole.take(half), y[::2])
    )


def minimal_set(bench: Bench) -> Figures:
    X, y = bench.table(1_000_000, 500)
    _warm_up(X, y)
    gpusel.MinimalSet(screen=None, n_features=2, cv=2).fit(X[:5000, :2], y[:5000])
    selector = gpusel.MinimalSet(random_state=0).fit(X, y)
    yield {"seconds": selector.duration_, "stages": selector.timings_, "fits": selector.n_trials_}
    found = selector.support_[: n_signals(X.shape[1])].sum()
    expect(found > selector.support_.sum() / 2, "the minimal set ranks noise above signals")
    expect(selector.path_["score"].max() > 0.6, "the minimal set predicts little")


def periods(bench: Bench) -> Figures:
    """Twelve periods in random order. The first signal is cut off in the last three."""
    X, y = bench.table(1_000_000, 500)
    months = np.random.default_rng(0).integers(12, size=len(X))
    X[:, 0] = X[:, 0] * bench.xp.asarray((months < 9).astype(np.float32))
    _warm_up(X, y)
    without, with_periods = (
        gpusel.BorutaShap(random_state=0).fit(X, y, periods=each) for each in (None, months)
    )
    yield {"aim of 1.3 times": with_periods.duration_ / without.duration_}
    expect(with_periods.results_["over_time"].iloc[0] == "faded", "the verdict differs")


def evaluation(bench: Bench) -> Figures:
    X, y = bench.table(200_000, 100)
    selector = gpusel.BorutaShap(n_trials=8, random_state=0)
    found = []
    yield {"seconds": bench.best(lambda: found.append(gpusel.evaluate(selector, X, y, cv=2)), 1)}
    expect(found[0].score_selected > 0.6, "the selection predicts little on unseen rows")


def conditional(bench: Bench) -> Figures:
    X, y = bench.table(100_000, 1000)
    n_columns = X.shape[1]
    count = n_signals(X.shape[1])
    noise = list(range(max(n_columns - 30, count), n_columns))
    for name, given in {"given some": noise, "given the others": "others"}.items():
        selector = gpusel.ConditionalFDR(given=given, cv=2, random_state=0).fit(X, y)
        found = (selector.results_["adjusted_p_value"] <= selector.fdr).to_numpy()
        expect(2 * found[:count].sum() > found.sum(), "the tests rank noise above signals")
        yield from report(name, selector)
        expect(selector.results_["gain"].max() > 0, "the refits gain little")


def _target(name: str, bench: Bench) -> Figures:
    case = targets.CASES[name](0, max(1500, int(500_000 * bench.scale)))
    selector = gpusel.BorutaShap(task=case.task, n_trials=8, random_state=0)
    selector.fit(bench.xp.asarray(case.X), case.y, **case.per_row)
    yield {"seconds": selector.duration_, "stages": selector.timings_}
    best = selector.results_["rank"][: targets.DECOY].max() == targets.DECOY
    expect(best and not selector.support_[targets.DECOY], "the decoy or noise above a signal")


survival_target = partial(_target, "survival, log-normal")
count_target = partial(_target, "count")
ranking_target = partial(_target, "ranking")
offset_target = partial(_target, "classification with an offset")


def shap_speed(bench: Bench) -> Figures:
    codes, y = bench.codes(200_000, 400)
    view = BoosterView(bench.train(bench.matrix(codes, y), 100), MISSING_CODE)
    fused = partial(fused_sums, view, codes, None, False, bench.backend)
    chunked = partial(contribs_sums, view, codes, None, False)
    expected = chunked().mean
    error = float(np.abs(fused().mean - expected).max() / expected.max())
    ours = bench.best(fused)
    theirs = bench.best(chunked, 2)
    yield {"fused s": ours, "pred_contribs s": theirs, "ratio": theirs / ours, "error": error}
    rows = xgboost.DMatrix(codes, missing=MISSING_CODE)
    bare = bench.best(lambda: view.booster.predict(rows, pred_contribs=True), 2)
    copy = bench.best(bench.xp.zeros(codes.shape, np.float32).get)
    yield {"bare pred_contribs s": bare, "a host copy of its size s": copy}
    expect(error <= 1e-5, "the fused kernel disagrees with pred_contribs")


def usual_way(bench: Bench) -> Figures:
    """One trial: shadows in pandas, XGBoost on the GPU, and `pred_contribs` of all rows."""
    X, y = bench.table(500_000, 200)
    frame = pd.DataFrame(to_host(X))
    model = partial(xgboost.XGBClassifier, device="cuda")

    def usual() -> None:
        shadows = frame.apply(np.random.default_rng(0).permutation).add_prefix("shadow")
        both = pd.concat([frame, shadows], axis=1).rename(columns=str)
        booster = model().fit(both, y).get_booster()
        np.abs(booster.predict(xgboost.DMatrix(both), pred_contribs=True)).mean(axis=0)

    baseline = bench.best(usual, 1)
    yield {"usual s": baseline}
    for explainer in ("auto", "xgboost"):
        selector = gpusel.BorutaShap(
            model(),
            screens=False,
            explainer=explainer,
            explain_rows=None,
            shadow_pool="all",
            n_trials=2,
        ).fit(X, y)
        yield {f"ratio, {selector.explainer_}": baseline / trial_seconds(selector)}
        yield from report(str(selector.explainer_), selector)


def tall_memory(bench: Bench) -> Figures:
    X, y = bench.table(10_000_000, 500)
    _warm_up(X, y)
    with bench.peak_memory() as peak:
        selector = gpusel.BorutaShap(random_state=0).fit(X, y)
    yield {"peak, table included, over the table": max(peak) / X.nbytes}
    yield from report("fit", selector)


def host_table_memory(bench: Bench) -> Figures:
    X, y = bench.table(5_000_000, 800)
    X[::3, ::2] = np.nan
    X[1::3, 1::2] = np.nan
    X = to_host(X)
    with bench.peak_memory() as peak:
        selector = gpusel.BorutaShap(n_trials=2, device="cuda", random_state=0).fit(X, y)
    yield {"peak GiB": max(peak) / GIB}
    yield from report("fit", selector)


def repeated_fits(bench: Bench) -> Figures:
    X, y = bench.table(50_000, 50)
    used = []
    for seed in range(50 if bench.scale else 8):
        gpusel.BorutaShap(n_trials=1, random_state=seed).fit(X, y)
        used.append(bench.used_memory() / GIB)
    yield {"GiB after 5 fits": used[4], f"GiB after {len(used)} fits": used[-1]}
    expect(used[-1] - used[4] < 0.05, "device memory grows from fit to fit")


def step_named(name: str) -> Callable[[Bench], Figures]:
    return (vars(gpu_arms) | vars(gpu_combinations) | vars(gpu_kernels) | globals())[name]


def main(name: str, scale: float) -> None:
    faulthandler.register(SHOW_STACKS)
    for figures in step_named(name)(Bench(scale)):
        print(RESULT_MARK + json.dumps(figures), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
