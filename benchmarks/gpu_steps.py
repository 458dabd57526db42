"""The steps of `benchmarks.gpu_check`. Each yields figures as it goes, and raises on a fault."""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xgboost

import gpusel
from benchmarks.gpu_check import RESULT_MARK
from gpusel._backend.base import Backend
from gpusel._backend.choice import choose_backend
from gpusel._backend.containers import to_host
from gpusel._importance.booster_shap import contribs_sums, fused_sums
from gpusel._learners.base import BoosterView
from gpusel._row_maps import draw_keys

Figures = Iterator[dict[str, Any]]
N_SIGNALS = 20
GIB = 2**30


class Steps:
    def __init__(self, scale: float) -> None:
        self._scale = scale
        self._backend: Backend = choose_backend("cuda", None, 0, None)
        self._xp = self._backend.xp

    def environment(self) -> Figures:
        """Getting here shows that CuPy compiles a kernel and that XGBoost trains on the GPU."""
        runtime = self._xp.cuda.runtime
        yield {
            "gpu": runtime.getDeviceProperties(0)["name"].decode(),
            "driver": runtime.driverGetVersion(),
            "cupy": self._xp.__version__,
            "xgboost": xgboost.__version__,
            "cpu threads": self._backend.n_threads,
        }
        for explainer in ("xgboost", "fused"):  # fills the compilers' caches for later steps
            gpusel.BorutaShap(n_trials=1, explainer=explainer).fit(*self._table(5000, 30))

    def reference_cuts(self) -> Figures:
        """Byte codes on the device take their cuts from a tiny host matrix, categories too."""
        codes, y = self._codes(20_000, 8)
        for types in (None, ["c"] + ["q"] * 7):
            matrix, on_host = (self._matrix(cells, y, types) for cells in (codes, to_host(codes)))
            booster = self._train(matrix, 10)
            if not np.array_equal(matrix.get_quantile_cut()[1], on_host.get_quantile_cut()[1]):
                raise AssertionError(f"the device's cuts differ from the host's for {types}")
            on_gpu = booster.predict(matrix, pred_contribs=True)
            booster.set_param({"device": "cpu"})
            gap = float(np.abs(on_gpu - booster.predict(on_host, pred_contribs=True)).max())
            yield {f"pred_contribs, GPU against CPU, {'categories' if types else 'numbers'}": gap}
            if gap > 1e-3:
                raise AssertionError("GPU and CPU contributions differ")

    def repeatable_training(self) -> Figures:
        matrix = self._matrix(*self._codes(100_000, 50))
        first, second = (self._train(matrix, 20, subsample=0.6).save_raw() for _ in range(2))
        yield {"two seeded fits are byte-equal": first == second}
        if first != second:
            raise AssertionError("seeded fits differ")

    def shap_speed(self) -> Figures:
        """If this shows the fused kernel right and faster, it can become CUDA's default."""
        codes, y = self._codes(200_000, 400)
        view = BoosterView(self._train(self._matrix(codes, y), 100), 255)
        fused = partial(fused_sums, view, codes, None, False, self._backend)
        chunked = partial(contribs_sums, view, codes, None, False)
        expected = chunked().mean
        error = float(np.abs(fused().mean - expected).max() / expected.max())
        ours, theirs = self._best(fused), self._best(chunked, 2)
        yield {"fused s": ours, "pred_contribs s": theirs, "ratio": theirs / ours, "error": error}
        rows, same_size = (
            xgboost.DMatrix(codes, missing=255),
            self._xp.zeros(codes.shape, np.float32),
        )
        bare = self._best(lambda: view.booster.predict(rows, pred_contribs=True), 2)
        yield {"bare pred_contribs s": bare, "a host copy of its size s": self._best(same_size.get)}
        if error > 1e-5:
            raise AssertionError("the fused kernel disagrees with pred_contribs")

    def shadow_bandwidth(self) -> Figures:
        table = self._codes(1_000_000, 500)[0].T
        design, columns = self._xp.empty(table.shape, np.uint8), np.arange(len(table))
        keys = draw_keys(np.random.default_rng(0), len(table))
        copy = self._best(lambda: design.__setitem__(Ellipsis, table))
        shuffle = self._best(
            lambda: self._backend.shuffle_columns(design, columns, table, columns, None, keys)
        )
        yield {"copy s": copy, "shadows s": shuffle, "share of copy bandwidth": copy / shuffle}

    def selectors(self) -> Figures:
        X, y = self._table(1_000_000, 500)
        for explainer in ("fused", "xgboost"):
            for name in ("BorutaShap", "ShadowFDR", "PowerShap"):
                selector = getattr(gpusel, name)(random_state=0, explainer=explainer)
                yield {f"{name}, {explainer}": _summary(selector.fit(X, y))}

    def usual_way(self) -> Figures:
        """One trial: shadows in pandas, XGBoost on the GPU, and `pred_contribs` of all rows."""
        X, y = self._table(500_000, 200)
        frame, model = pd.DataFrame(to_host(X)), partial(xgboost.XGBClassifier, device="cuda")

        def usual() -> None:
            shadows = frame.apply(np.random.default_rng(0).permutation).add_prefix("shadow")
            both = pd.concat([frame, shadows], axis=1).rename(columns=str)
            booster = model().fit(both, y).get_booster()
            np.abs(booster.predict(xgboost.DMatrix(both), pred_contribs=True)).mean(axis=0)

        baseline = self._best(usual, 1)
        for explainer in ("fused", "xgboost"):
            selector = gpusel.BorutaShap(
                model(), explainer=explainer, explain_rows=None, shadow_pool="all", n_trials=2
            )
            timings = selector.fit(X, y).timings_
            trial = (sum(timings.values()) - timings["prepare"]) / 2
            yield {
                "usual s": baseline,
                explainer: {"ratio": baseline / trial, **_summary(selector)},
            }

    def crossover(self) -> Figures:
        """Sets AUTO_CUDA_CELLS. The table starts on the host, as it does when that applies."""
        gpusel.BorutaShap(n_trials=1, device="cpu").fit(*map(to_host, self._table(1000, 30)))
        for n_rows, n_columns in (
            (2_000, 50),
            (2_000, 500),
            (20_000, 100),
            (100_000, 100),
            (200_000, 250),
        ):
            X, y = map(to_host, self._table(n_rows, n_columns))
            seconds = {
                device: self._best(
                    partial(gpusel.BorutaShap(n_trials=3, device=device).fit, X, y), 1
                )
                for device in ("cpu", "cuda")
            }
            yield {f"{len(X)} x {n_columns}": seconds}

    def tall_memory(self) -> Figures:
        X, y = self._table(10_000_000, 500)
        with self._peak_memory() as peak:
            selector = gpusel.BorutaShap(n_trials=2).fit(X, y)
        yield {"peak, table included, over the table": max(peak) / X.nbytes, **_summary(selector)}

    def host_table_memory(self) -> Figures:
        X, y = self._table(5_000_000, 800)
        X[::3, ::2], X[1::3, 1::2] = np.nan, np.nan
        X = to_host(X)
        with self._peak_memory() as peak:
            selector = gpusel.BorutaShap(n_trials=2, device="cuda").fit(X, y)
        yield {"peak GiB": max(peak) / GIB, **_summary(selector)}

    def repeated_fits(self) -> Figures:
        (X, y), used = self._table(50_000, 50), []
        for seed in range(50):
            gpusel.BorutaShap(n_trials=1, random_state=seed).fit(X, y)
            used.append(self._used_memory() / GIB)
        yield {"GiB after 5 fits": used[4], "GiB after 50 fits": used[-1]}

    def training_options(self) -> Figures:
        """Whether C order, threads or XGBoost's asynchronous pool would pay."""
        codes, y = self._codes(200_000, 200)

        def trial(cells: Any = codes, **config: Any) -> None:
            with xgboost.config_context(**config):
                self._train(self._matrix(cells, y), 30)

        yield {"one trial s": self._best(trial)}
        yield {"in C order s": self._best(partial(trial, self._xp.ascontiguousarray(codes)))}
        with ThreadPoolExecutor(4) as pool:
            yield {
                "each of 4 threads s": self._best(lambda: list(pool.map(trial, [codes] * 4))) / 4
            }
        yield {"with the async pool s": self._best(partial(trial, use_cuda_async_pool=True))}

    def _table(self, n_rows: int, n_columns: int) -> tuple[Any, Any]:
        """Uniform columns on the device; the first 20 decide the host's labels."""
        n_rows = max(300, int(n_rows * self._scale))
        X = self._xp.random.default_rng(0).random((n_rows, n_columns), dtype=np.float32)
        odds = 2 * to_host((X[:, :N_SIGNALS] - 0.5).sum(axis=1))
        return X, (odds + np.random.default_rng(0).logistic(size=n_rows) > 0).astype(int)

    def _codes(self, n_rows: int, n_columns: int) -> tuple[Any, Any]:
        """Rows x columns in Fortran order, as a design matrix is, with 1% missing."""
        X, y = self._table(n_rows, n_columns)
        codes = self._xp.where(X < 0.01, 255, X * 32).astype(np.uint8)
        return self._xp.ascontiguousarray(codes.T).T, y

    @staticmethod
    def _matrix(codes: Any, y: Any, types: list[str] | None = None) -> xgboost.QuantileDMatrix:
        options: dict[str, Any] = {"feature_types": types, "enable_categorical": bool(types)}
        counts = np.tile(np.arange(32, dtype=np.float32)[:, None], codes.shape[1])
        reference = xgboost.QuantileDMatrix(counts, **options)
        return xgboost.QuantileDMatrix(codes, y, missing=255, ref=reference, **options)

    def _train(self, matrix: xgboost.DMatrix, rounds: int, **params: Any) -> xgboost.Booster:
        params |= {"device": self._backend.name, "objective": "binary:logistic"}
        booster = xgboost.train(params, matrix, rounds)
        self._backend.check_ran_here(booster)
        return booster

    def _best(self, work: Callable[[], Any], repeats: int = 3) -> float:
        seconds = []
        for _ in range(repeats):
            self._backend.synchronize()
            started = time.perf_counter()
            work()
            self._backend.synchronize()
            seconds.append(time.perf_counter() - started)
        return min(seconds)

    def _used_memory(self) -> int:
        free, total = self._xp.cuda.runtime.memGetInfo()
        return total - free

    @contextmanager
    def _peak_memory(self) -> Iterator[list[int]]:
        """Polls the whole card, since XGBoost allocates outside CuPy's pool."""
        self._xp.get_default_memory_pool().free_all_blocks()
        readings, done = [self._used_memory()], threading.Event()

        def poll() -> None:
            while not done.wait(0.005):
                readings.append(self._used_memory())

        with ThreadPoolExecutor(1) as pool:
            pool.submit(poll)
            try:
                yield readings
            finally:
                done.set()


def _summary(selector: Any) -> dict[str, Any]:
    timings = selector.timings_
    in_trials = sum(timings.values()) - timings["prepare"]
    return {
        "total s": round(sum(timings.values()), 2),
        "trials": selector.n_trials_,
        "found": int(selector.support_[:N_SIGNALS].sum()),
        "false": int(selector.support_[N_SIGNALS:].sum()),
        "share outside XGBoost": round(1 - (timings["matrix"] + timings["train"]) / in_trials, 3),
        "stages": {stage: round(seconds, 3) for stage, seconds in timings.items()},
    }


if __name__ == "__main__":
    for figures in getattr(Steps(float(sys.argv[2])), sys.argv[1])():
        print(RESULT_MARK + json.dumps(figures), flush=True)
