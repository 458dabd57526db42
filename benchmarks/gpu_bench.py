"""Tables, clocks and gauges for the steps of `benchmarks.gpu_check`."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import xgboost

from gpusel._backend.base import MISSING_CODE
from gpusel._backend.containers import to_host
from gpusel._backend.devices import choose_backend

Figures = Iterator[dict[str, Any]]
N_CODES = 32
_TINY = 600, 8


def expect(holds: Any, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def n_signals(n_columns: int) -> int:
    return min(20, n_columns * 2 // 5)


class Bench:
    """At a `scale` of 0 every table is tiny."""

    def __init__(self, scale: float) -> None:
        self.scale = scale
        self.backend = choose_backend("cuda", None, 0, None)
        self.xp = self.backend.xp

    def shape(self, n_rows: int, n_columns: int) -> tuple[int, int]:
        """The rows and columns of such a table at this scale."""
        return (max(_TINY[0], int(n_rows * self.scale)), n_columns) if self.scale else _TINY

    def table(self, n_rows: int, n_columns: int) -> tuple[Any, Any]:
        """Uniform columns on the device; the first ones decide the host's labels."""
        shape = self.shape(n_rows, n_columns)
        X = self.xp.random.default_rng(0).random(shape, np.float32)
        count = n_signals(shape[1])
        odds = 9 / count**0.5 * to_host((X[:, :count] - 0.5).sum(axis=1))
        return X, (odds + np.random.default_rng(1).logistic(size=len(X)) > 0).astype(int)

    def codes(self, n_rows: int, n_columns: int, missing: float = 0.01) -> tuple[Any, Any]:
        """Rows x columns in Fortran order, as a design matrix is."""
        X, y = self.table(n_rows, n_columns)
        codes = self.xp.where(missing > X, MISSING_CODE, X * N_CODES).astype(np.uint8)
        return self.xp.ascontiguousarray(codes.T).T, y

    @staticmethod
    def matrix(codes: Any, y: Any, types: list[str] | None = None, weights: Any = None) -> Any:
        options: dict[str, Any] = {"feature_types": types, "enable_categorical": bool(types)}
        counts = np.tile(np.arange(N_CODES, dtype=np.float32)[:, None], codes.shape[1])
        reference = xgboost.QuantileDMatrix(counts, **options)
        return xgboost.QuantileDMatrix(
            codes, y, weight=weights, missing=MISSING_CODE, ref=reference, **options
        )

    def train(self, matrix: xgboost.DMatrix, rounds: int, **params: Any) -> xgboost.Booster:
        params |= {"device": self.backend.name, "objective": "binary:logistic"}
        booster = xgboost.train(params, matrix, rounds if self.scale else 3)
        self.backend.check_ran_here(booster)
        return booster

    def best(self, work: Callable[[], Any], repeats: int = 3) -> float:
        seconds = []
        for _ in range(repeats):
            self.backend.synchronize()
            started = time.perf_counter()
            work()
            self.backend.synchronize()
            seconds.append(time.perf_counter() - started)
        return min(seconds)

    def used_memory(self) -> int:
        free, total = self.xp.cuda.runtime.memGetInfo()
        return total - free

    @contextmanager
    def peak_memory(self) -> Iterator[list[int]]:
        """Polls the whole card, since XGBoost allocates outside CuPy's pool."""
        self.xp.get_default_memory_pool().free_all_blocks()
        readings = [self.used_memory()]
        done = threading.Event()

        def poll() -> None:
            while not done.wait(0.005):
                readings.append(self.used_memory())

        with ThreadPoolExecutor(1) as pool:
            pool.submit(poll)
            try:
                yield readings
            finally:
                done.set()


def trial_seconds(selector: Any) -> float:
    return (sum(selector.timings_.values()) - selector.timings_["prepare"]) / selector.n_trials_


def report(name: str, selector: Any) -> Figures:
    """A fit's figures, which are kept even if it then turns out to be wrong."""
    timings = selector.timings_
    count = n_signals(len(selector.support_))
    in_xgboost = (timings["matrix"] + timings["train"]) / selector.n_trials_
    yield {
        name: {
            "total s": round(selector.duration_, 2),
            "trials": selector.n_trials_,
            "trial s": round(trial_seconds(selector), 4),
            "found": int(selector.support_[:count].sum()),
            "false": int(selector.support_[count:].sum()),
            "share outside XGBoost": round(1 - in_xgboost / trial_seconds(selector), 3),
            "stages": {stage: round(seconds, 3) for stage, seconds in timings.items()},
        }
    }
    expect(selector.device_.startswith("cuda"), f"{name} ran on {selector.device_}")
    fell_back = selector.explainer == "auto" and selector.explainer_ == "xgboost"
    expect(not fell_back, f"{name} could not use the fused kernel")
    mean = selector.history_.mean().fillna(0).to_numpy()
    expect(mean[:count].min() > mean[count:].max(), f"{name} puts noise above a signal")
