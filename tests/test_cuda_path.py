"""Where the work runs, and what crosses between host and device."""

import sys

import numpy as np
import pandas as pd
import pytest
from xgboost import XGBClassifier

from gpusel import SelectionWarning
from gpusel._backend import choice
from gpusel._backend.containers import to_host
from gpusel._table import source
from tests.conftest import why_no_gpu
from tests.doubles import cudf
from tests.doubles.install import install_libraries
from tests.tables import SELECTORS, assert_finds_signals, make_frame, make_table, quick


@pytest.mark.parametrize("kind", SELECTORS)
@pytest.mark.parametrize("container", ["cupy", "cudf", "cudf.pandas"])
def test_a_device_table_never_comes_to_the_host(double, kind, container):
    X, y = make_frame(n_rows=1000)
    table = {
        "cupy": double.asarray(X.to_numpy()),
        "cudf": cudf.from_pandas(X),
        "cudf.pandas": cudf.Proxy(cudf.from_pandas(X)),
    }[container]
    selector = quick(kind, explainer="fused").fit(table, y)
    reduced = selector.transform(table)
    assert max(double.downloads) <= 8 * 2 * X.shape[1]  # one score for each column and shadow
    assert (selector.device_, type(reduced)) == ("cuda:0", type(table))
    np.testing.assert_array_equal(to_host(reduced), X.loc[:, selector.support_])
    assert_finds_signals(selector)


def test_a_host_table_goes_up_in_blocks(double, monkeypatch):
    monkeypatch.setattr(source, "_BLOCK_CELLS", 2 * 400)
    X, y = make_frame()
    quick(device="cuda", n_trials=1).fit(X, y)
    assert max(double.uploads) == X[["a", "b"]].to_numpy().nbytes


@pytest.mark.parametrize("kind", SELECTORS)
@pytest.mark.parametrize("structured", [False, True])
def test_both_backends_feed_xgboost_the_same_bytes(double, kind, structured):
    """The double's XGBoost trains on the CPU, so only the kernels could make a difference."""
    X, y = make_table()
    groups = np.arange(400) % 25 if structured else None
    if structured:
        X[:, 3], X[:, 4], X[:, 5] = (
            X[groups, 3],
            X[:, 4].cumsum(),
            X[:, 5].reshape(16, 25).cumsum(0).ravel(),
        )
    cpu, cuda = (
        quick(kind, device=device, explainer="xgboost", time_ordered=structured).fit(
            X, y, groups=groups
        )
        for device in ("cpu", "cuda")
    )
    pd.testing.assert_frame_equal(cpu.history_, cuda.history_, check_exact=True)
    pd.testing.assert_series_equal(
        cpu.threshold_history_, cuda.threshold_history_, check_exact=True
    )


def test_auto_means_xgboosts_shap_on_cuda_and_the_fused_kernel_on_the_cpu(double):
    chosen = [
        quick(n_trials=1, device=name).fit(*make_table()).explainer_ for name in ("cuda", "cpu")
    ]
    assert chosen == ["xgboost", "fused"]
    assert not any(name.startswith("explain_rows") for name in double.launches)


def test_device_follows_the_request_then_the_model_then_the_data_then_the_size(double, monkeypatch):
    X, y = make_table()
    with double.Device(1):
        on_second = double.asarray(X)

    def ran_on(table, **options):
        return quick(n_trials=1, **options).fit(table, y).device_

    assert [ran_on(X), ran_on(X, device="cuda:1"), ran_on(on_second)] == ["cpu", "cuda:1", "cuda:1"]
    assert [ran_on(on_second, device=name) for name in ("cpu", "cuda", "cuda:0")] == [
        "cpu",
        "cuda:1",
        "cuda:0",
    ]
    assert ran_on(X, model=XGBClassifier(n_estimators=1, device="cuda:1")) == "cuda:1"
    with pytest.warns(SelectionWarning, match="overrides the model's own"):
        assert ran_on(X, model=XGBClassifier(n_estimators=1, device="cuda"), device="cpu") == "cpu"
    with pytest.raises(RuntimeError, match="no cuda:2"):
        ran_on(X, device="cuda:2")
    monkeypatch.setattr(choice, "AUTO_CUDA_CELLS", X.size)
    assert ran_on(X) == "cuda:0"


def test_xgboosts_fall_back_to_the_cpu_is_caught(monkeypatch):
    if not why_no_gpu():
        pytest.skip("XGBoost has a GPU here, so it will not fall back")
    install_libraries(monkeypatch)
    X, y = make_table()
    with pytest.raises(RuntimeError, match="XGBoost ran on cpu, not on cuda:0"):
        quick(device="cuda").fit(X, y)
    with pytest.warns(SelectionWarning, match="runs on the CPU"):
        assert quick(n_trials=1).fit(sys.modules["cupy"].asarray(X), y).device_ == "cpu"


def test_every_trial_checks_where_it_trained(double, monkeypatch):
    monkeypatch.setattr(choice, "_try_xgboost", lambda backend: None)
    monkeypatch.setattr("xgboost.Booster.attr", lambda *_: None)
    with pytest.raises(RuntimeError, match="XGBoost ran on cpu"):
        quick(device="cuda").fit(*make_table())


@pytest.mark.parametrize(
    ("broken", "message"),
    [("cupy", r"gpusel\[cuda13\]"), ("driver", "NVIDIA driver"), ("nvrtc", "cannot run a kernel")],
)
def test_cuda_says_what_to_install(double, monkeypatch, broken, message):
    def fail(*_, **__):
        raise RuntimeError("not found")

    if broken == "cupy":
        monkeypatch.setitem(sys.modules, "cupy", None)
    elif broken == "driver":
        monkeypatch.setattr(double.cuda.runtime, "getDeviceCount", fail)
    else:
        monkeypatch.setattr(double.RawModule, "get_function", fail)
    with pytest.raises(RuntimeError, match=message):
        quick(device="cuda").fit(*make_table())
    monkeypatch.setattr(choice, "AUTO_CUDA_CELLS", 1)
    assert quick(n_trials=1).fit(*make_table()).device_ == "cpu"


def test_the_double_refuses_implicit_conversion(double):
    array = double.zeros(3)
    for convert in (np.asarray, np.abs, lambda array: array + np.ones(3)):
        with pytest.raises(TypeError):
            convert(array)
