import gc
import os
import sys
from dataclasses import dataclass
from functools import cache

import numpy as np
import portalocker
import pytest
from hypothesis import settings
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

from benchmarks.gpu_check import REHEARSAL
from gpusel._backend.cuda import CudaUnavailableError
from gpusel._backend.devices import choose_backend
from gpusel._run import choices
from tests.doubles import cupy as cupy_double
from tests.doubles.install import install_libraries, pretend_xgboost_has_a_gpu

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


def pytest_configure(config):
    """Workers that run side by side get a thread each: OpenMP's threads spin while they wait."""
    if config.getoption("numprocesses"):
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # At the usual threshold of 700, a tenth of a report's time goes into looking for cycles.
    gc.set_threshold(20_000)


def pytest_collection_finish():
    """Spare each garbage collection the libraries and the tests, which stay to the end."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def each_loop_is_compiled_by_one_worker(request, tmp_path_factory):
    """Have a worker wait for a loop that another is compiling, and take it from Numba's cache."""
    if not hasattr(request.config, "workerinput"):
        yield
        return
    shared_folder = tmp_path_factory.getbasetemp().parent
    compile_or_load = Dispatcher.compile

    def in_turn(loop, signature):
        function = loop.py_func
        if not str(function.__module__).startswith("gpusel."):  # Only these are cached.
            return compile_or_load(loop, signature)
        path = shared_folder / f"{function.__module__}-{function.__code__.co_firstlineno}.lock"
        # Numba's own lock comes first, or two threads could each hold what the other waits for.
        with global_compiler_lock, path.open("a") as file:
            portalocker.lock(file, portalocker.LOCK_EX)
            return compile_or_load(loop, signature)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dispatcher, "compile", in_turn)
        yield


REAL_GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@dataclass
class Device:
    name: str

    @property
    def backend(self):
        return choose_backend(self.name, None, 0, 2, for_xgboost=False)

    def put(self, array):
        return array if self.name == "cpu" else sys.modules["cupy"].asarray(array)

    def put_frame(self, frame):
        return frame if self.name == "cpu" else pytest.importorskip("cudf").from_pandas(frame)


@cache
def why_no_gpu():
    try:
        choose_backend("cuda", None, 0, 1)
    except CudaUnavailableError as error:
        return str(error)
    return None


def open_device(request):
    if request.param == "double":
        request.getfixturevalue("double")
    elif request.param == "gpu" and os.environ.get(REHEARSAL):
        monkeypatch = request.getfixturevalue("monkeypatch")
        install_libraries(monkeypatch, rapids=False)
        pretend_xgboost_has_a_gpu(monkeypatch)
    elif request.param == "gpu" and why_no_gpu():
        pytest.skip(f"needs a GPU: {why_no_gpu()}")
    return Device("cpu" if request.param == "cpu" else "cuda:0")


@pytest.fixture(autouse=True)
def tiny_learner(request, monkeypatch):
    """gpusel's own learner with few and shallow trees, unless the test is about its answers."""
    if request.node.get_closest_marker("full_learner"):
        return
    full = choices.default_settings

    def tiny(*arguments):
        rounds = {"n_estimators": 10, "learning_rate": 0.3, "max_depth": 4, "colsample_bynode": 0.6}
        return full(*arguments) | rounds

    monkeypatch.setattr(choices, "default_settings", tiny)


@pytest.fixture
def double(monkeypatch):
    """The CuPy double, with XGBoost playing along."""
    install_libraries(monkeypatch)
    pretend_xgboost_has_a_gpu(monkeypatch)
    return cupy_double


@pytest.fixture(params=["cpu", "double", REAL_GPU])
def device(request):
    return open_device(request)


@pytest.fixture(params=["double", REAL_GPU])
def cuda(request):
    return open_device(request)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def cluster():
    from tests.clusters import start_cluster

    with start_cluster() as started:
        yield started


@pytest.fixture
def client(cluster):
    """Whatever a test does with it, the cluster must be empty afterwards."""
    from tests.clusters import assert_holds_nothing, wait_for_both_workers

    with cluster.get_client() as connected:
        wait_for_both_workers(connected)
        connected.run(gc.freeze)  # so that the search for leftovers need not pass the libraries
        yield connected
        assert_holds_nothing(connected)
