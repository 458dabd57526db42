"""Choices that only a GPU can settle. Each step times the default first, then the other ways."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import xgboost

import gpusel
from benchmarks.gpu_bench import Bench, Figures, expect, report
from gpusel._backend.containers import to_host
from gpusel._models import binned


def column_sampling(bench: Bench) -> Figures:
    """XGBoost shuffles and sorts the columns on the device for each sample."""
    X, y = bench.table(250_000, 500)
    settings: dict[str, Any] = {"n_estimators": 30, "max_bin": 32, "subsample": 0.63}
    gpusel.BorutaShap(n_trials=1).fit(X, y)
    for name in ("colsample_bynode", "colsample_bylevel"):
        model = xgboost.XGBClassifier(learning_rate=0.2, **settings | {name: 0.3})
        selector = gpusel.BorutaShap(model, screens=False, n_trials=3, random_state=0)
        yield from report(name, selector.fit(X, y))


def complete_row(bench: Bench) -> Figures:
    """XGBoost takes its sparse layout if no row is complete. One of weight 0 changes no tree."""
    xp = bench.xp
    for missing in (0.1, 0.9):
        codes, y = bench.codes(250_000, 400, missing)
        longer = xp.concatenate([codes.T, xp.ones((codes.shape[1], 1), np.uint8)], axis=1).T
        arms = {
            "as it is": (codes, y, np.ones(len(y))),
            "with a complete row": (longer, np.append(y, 0), np.append(np.ones(len(y)), 0)),
        }

        def trial(cells: Any, labels: Any, weights: Any) -> xgboost.Booster:
            return bench.train(bench.matrix(cells, labels, None, weights), 30, base_score=0.5)

        seconds = {name: bench.best(partial(trial, *arm)) for name, arm in arms.items()}
        predictions = [
            to_host(trial(*arm).inplace_predict(codes, missing=255)) for arm in arms.values()
        ]
        gap = float(np.abs(predictions[0] - predictions[1]).mean())
        yield {f"{missing:.0%} missing": seconds | {"mean gap in predictions": gap}}
        expect(gap < 0.02, "a row of weight 0 changes the model")


def padded_bins(bench: Bench) -> Figures:
    """Sets MAX_BIN_PADDING: empty bins on the device, against a new reference in every trial."""
    X, y = bench.table(250_000, 500)
    X[:, X.shape[1] // 2 :] = X[:, X.shape[1] // 2 :] > 0.5
    gpusel.BorutaShap(n_trials=1).fit(X, y)
    for name, most in (("a reference for each trial", binned.MAX_BIN_PADDING), ("padded", np.inf)):
        with mock.patch.object(binned, "MAX_BIN_PADDING", most):
            yield from report(
                name, gpusel.BorutaShap(n_trials=3, shortlist=False, random_state=0).fit(X, y)
            )


def training_options(bench: Bench) -> Figures:
    """Whether C order, threads or XGBoost's asynchronous pool would pay."""
    codes, y = bench.codes(200_000, 200)
    dumps = set()

    def trial(cells: Any = codes, **config: Any) -> None:
        with xgboost.config_context(**config):
            dumps.add(tuple(bench.train(bench.matrix(cells, y), 30).get_dump()))

    yield {"one trial s": bench.best(trial)}
    yield {"in C order s": bench.best(partial(trial, bench.xp.ascontiguousarray(codes)))}
    with ThreadPoolExecutor(4) as pool:
        yield {"each of 4 threads s": bench.best(lambda: list(pool.map(trial, [codes] * 4))) / 4}
    yield {"with the async pool s": bench.best(partial(trial, use_cuda_async_pool=True))}
    expect(len(dumps) == 1, "an option changes the trees")


def crossover(bench: Bench) -> Figures:
    """Sets AUTO_CUDA_CELLS. The table starts on the host, as it does when that applies."""
    shapes = (2_000, 50), (2_000, 500), (20_000, 100), (100_000, 100), (200_000, 250)
    for turn, shape in enumerate([shapes[0], *shapes]):
        X, y = map(to_host, bench.table(*shape))
        fits = [gpusel.BorutaShap(n_trials=3, device=name).fit(X, y) for name in ("cpu", "cuda")]
        if turn:  # the first one compiles
            yield {f"{shape[0]} x {shape[1]}": {fit.device_: fit.duration_ for fit in fits}}
        agreement = np.corrcoef([fit.history_.mean().fillna(0) for fit in fits])[0, 1]
        expect(agreement > 0.5, "the CPU's and the GPU's importances have little in common")
