"""Which allocator CuPy uses during a fit, once cuDF or cuML has brought in RMM."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType, SimpleNamespace

import pytest
from xgboost import XGBClassifier

from gpusel import Table
from gpusel._backend.cuda import CudaBackend
from tests.doubles import cuml
from tests.tables import make_table, quick


class CudaMemoryResource:
    """RMM's default, which calls the driver for every array."""


def rmm_cupy_allocator(n_bytes):
    raise AssertionError("the double's arrays are NumPy's")


@pytest.fixture
def import_rapids(double, monkeypatch):
    """A function that does to the process what importing cuDF or cuML does."""

    def run(resource_type=CudaMemoryResource):
        resources = SimpleNamespace(
            CudaMemoryResource=CudaMemoryResource, get_current_device_resource=resource_type
        )
        allocators = SimpleNamespace(rmm_cupy_allocator=rmm_cupy_allocator)
        monkeypatch.setitem(sys.modules, "rmm.mr", resources)
        monkeypatch.setitem(sys.modules, "rmm.allocators.cupy", allocators)
        double.cuda.set_allocator(rmm_cupy_allocator)

    yield run
    double.cuda.set_allocator(double.get_default_memory_pool().malloc)


def test_a_fit_uses_cupys_pool_and_then_hands_back_the_allocator(double, import_rapids):
    import_rapids()
    X, y = make_table()
    quick(device="cuda", n_trials=2).fit(Table(X, device="cuda"), y)
    assert double.allocators == {double.get_default_memory_pool().malloc}
    assert double.cuda.get_allocator() is rmm_cupy_allocator


def test_a_pool_that_the_user_gave_rmm_is_used(double, import_rapids):
    import_rapids(resource_type=object)
    quick(device="cuda", n_trials=2).fit(*make_table())
    assert double.allocators == {rmm_cupy_allocator}


def test_the_pool_outlasts_the_import_of_cumls_explainer(double, import_rapids, monkeypatch):
    def look_up(name):
        if name != "TreeExplainer":
            raise AttributeError(name)
        import_rapids()
        return cuml.TreeExplainer

    explainer = ModuleType("cuml.explainer")
    explainer.__getattr__ = look_up
    monkeypatch.setitem(sys.modules, "cuml.explainer", explainer)
    model = XGBClassifier(n_estimators=2)
    quick(model=model, device="cuda", explainer="cuml", n_trials=2).fit(*make_table())
    assert double.allocators == {double.get_default_memory_pool().malloc}
    assert double.cuda.get_allocator() is rmm_cupy_allocator


def test_the_last_thread_to_leave_hands_back_the_allocator_and_the_memory(double, import_rapids):
    import_rapids()
    backend = CudaBackend(double, 0, 1)
    pool = double.get_default_memory_pool()
    n_releases = pool.n_releases

    def fail():
        with backend.activated():
            raise MemoryError

    with backend.activated(), ThreadPoolExecutor(1) as thread:
        assert isinstance(thread.submit(fail).exception(), MemoryError)
        assert (double.cuda.get_allocator(), pool.n_releases) == (pool.malloc, n_releases)
    assert (double.cuda.get_allocator(), pool.n_releases) == (rmm_cupy_allocator, n_releases + 1)


def test_the_drivers_free_memory_counts_unless_rmm_may_hold_some(double, import_rapids):
    free, total = double.cuda.runtime.memGetInfo()
    import_rapids()
    assert CudaBackend(double, 0, 1).free_bytes() == free
    import_rapids(resource_type=object)
    assert CudaBackend(double, 0, 1).free_bytes() == total
