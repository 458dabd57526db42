"""Where the work runs, and what crosses between host and device."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from xgboost import XGBClassifier

from gpusel import SelectionWarning, mean_abs_shap
from gpusel._backend import devices
from gpusel._backend.containers import to_host
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.cuda import CudaBackend
from gpusel._describe.leaks import determining_the_target
from gpusel._models.binned import BinnedLearner
from gpusel._readers import base, memory
from gpusel._run.data import FitData
from gpusel._run.fingerprint import fingerprint
from gpusel._table.binning import Encoding
from gpusel._target.reading import read_target
from gpusel._trial.folds import FoldTrials
from gpusel._trial.trials import Trials
from tests.conftest import why_no_gpu
from tests.doubles import cudf
from tests.doubles.install import clear_logs, install_libraries
from tests.setups import cells_of
from tests.tables import SELECTORS, assert_finds_signals, make_frame, make_table, quick


@pytest.mark.parametrize("kind", SELECTORS)
@pytest.mark.parametrize("container", ["cupy", "cudf", "cudf.pandas"])
def test_a_device_table_never_comes_to_the_host(double, monkeypatch, kind, container):
    bin_sums = CudaBackend.bin_sums
    best_partners = CudaBackend.best_partners

    def unlogged_histograms(*arguments):
        sums = bin_sums(*arguments)
        assert double.downloads.pop() == sums.nbytes  # which does not depend on the rows
        return sums

    def unlogged_partners(*arguments):
        n_earlier = len(double.downloads)
        best = best_partners(*arguments)
        assert sum(double.downloads[n_earlier:]) == 8 * (len(best[0]) + len(best[2]))
        del double.downloads[n_earlier:]  # One key for each prefix and split, whatever the rows.
        return best

    def unlogged_hessian(products):
        assert max(products.shape) < 200  # Terms x terms.
        return products.memory.copy()

    monkeypatch.setattr(CudaBackend, "bin_sums", unlogged_histograms)
    monkeypatch.setattr(CudaBackend, "best_partners", unlogged_partners)
    monkeypatch.setattr("gpusel._screens.interactions.hessian.to_host", unlogged_hessian)
    # The effects take a sample of a fixed size from the selected columns, whatever the rows.
    monkeypatch.setattr("gpusel._describe.sample._MAX_SAMPLED_ROWS", 256)
    X, y = make_frame(n_rows=3000)
    table = {
        "cupy": double.asarray(X.to_numpy()),
        "cudf": cudf.from_pandas(X),
        "cudf.pandas": cudf.Proxy(cudf.from_pandas(X)),
    }[container]
    selector = quick(kind).fit(table, y)
    reduced = selector.transform(table)
    assert max(double.downloads) <= 8 * 256 < len(X)  # one column's cuts, and less than its codes
    assert (selector.device_, type(reduced)) == ("cuda:0", type(table))
    np.testing.assert_array_equal(to_host(reduced), X.loc[:, selector.support_])
    assert_finds_signals(selector)


@pytest.mark.parametrize("kind", SELECTORS)
@pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")
@pytest.mark.parametrize("structure", ["none", "groups", "time"])
def test_nothing_that_grows_with_the_rows_crosses_in_a_trial(double, monkeypatch, kind, structure):
    X, y = make_table(n_rows=3000)
    run = Trials.run
    crossed = []
    groups = np.arange(3000) // 4
    X[:, 3] = X[groups, 3]

    def counted(*arguments):
        clear_logs()
        outcome = run(*arguments)
        crossed.append(max(double.uploads + double.downloads))
        return outcome

    monkeypatch.setattr(Trials, "run", counted)
    options = {"train_rows": 1500, "explain_rows": 400, "cv": 0.3, "n_trials": 3}
    stump = XGBClassifier(n_estimators=1, max_depth=1)
    selector = quick(kind, stump, device="cuda", time_ordered=structure == "time", **options)
    selector.fit(X, y, 1 + y, groups if structure == "groups" else None)
    assert crossed[0] >= 3000  # the first trial brings what is known of the rows
    assert max(crossed[1:]) < 400


def test_a_tall_host_array_goes_up_in_whole_rows_and_gets_the_same_codes(double, monkeypatch, rng):
    for reader in (base, memory):
        monkeypatch.setattr(reader, "BLOCK_CELLS", 2**18)
    X = rng.standard_normal((70_000, 20), np.float32)
    y = np.arange(70_000) % 2
    backend = devices.choose_backend("cuda", None, 0, 1)
    # Each download is a wait: for the bins, their marks, and the lowest and highest codes, and
    # for the repeated values in each of the sample's two blocks. Where rows are left out, a
    # histogram, and its scale, tell whether a column is crowded.
    for weights, n_downloads in ((None, 6), (np.arange(70_000) % 50, 8)):
        rows = read_target(y, weights, None, len(y), "auto", None)
        clear_logs()
        by_rows = FitData(X, y).table(rows, Encoding(32), backend)
        assert not double.strided_uploads
        assert max(double.uploads) < X.nbytes
        assert len(double.downloads) == n_downloads
        assert min(threads for name, threads in double.launches if name == "mark_cuts") > 20 * 32
        by_columns = memory.MemoryReader(np.asfortranarray(X))
        expected = FitData(by_columns, y).table(rows, Encoding(32), CpuBackend(1))
        np.testing.assert_array_equal(cells_of(by_rows), cells_of(expected))
        assert fingerprint(memory.MemoryReader(X), rows) == fingerprint(by_columns, rows)


def test_one_reference_matrix_serves_every_order_of_the_columns(monkeypatch):
    X, y = make_table(n_columns=12)
    X[:, 0] = X[:, 0] > 0
    X[::3, 0] = np.nan
    built = set()
    cuts_for = BinnedLearner._cuts_for
    monkeypatch.setattr(
        BinnedLearner, "_cuts_for", lambda *given: built.add(cuts := cuts_for(*given)) or cuts
    )
    padded = quick(n_trials=4).fit(X, y).history_
    assert len(built) == 1
    monkeypatch.setattr("gpusel._models.binned.MAX_BIN_PADDING", 1)
    monkeypatch.setattr("gpusel._models.binned._FEW_BINS", 0)
    assert quick(n_trials=4).fit(X, y).history_.equals(padded)
    assert len(built) == 1 + 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mean_abs_shap_takes_a_cudf_frame_in_one_copy(double, dtype):
    X, y = make_frame()
    model = XGBClassifier(n_estimators=2).fit(X, y)
    found = mean_abs_shap(model, cudf.from_pandas(X.astype(dtype)))
    assert cudf.column_steps == []
    np.testing.assert_allclose(found, mean_abs_shap(model, X), rtol=1e-5)
    mixed = X.assign(a=X["a"].round().astype("Int64").mask(X.index < 9), b=X["b"] > 0)
    np.testing.assert_allclose(
        mean_abs_shap(model, cudf.from_pandas(mixed)), mean_abs_shap(model, mixed), rtol=1e-5
    )


def test_a_host_table_goes_up_in_blocks(double, monkeypatch):
    for reader in (base, memory):
        monkeypatch.setattr(reader, "BLOCK_CELLS", 4 * 4000)
    X, y = make_frame(n_rows=4000)
    quick(device="cuda", n_trials=1, importance="model").fit(X, y)
    assert max(double.uploads) == X.iloc[:, :4].to_numpy().nbytes


@pytest.mark.parametrize("kind", SELECTORS)
@pytest.mark.parametrize("structured", [False, True])
def test_both_backends_feed_xgboost_the_same_bytes(double, kind, structured):
    """The double's XGBoost trains on the CPU, so only the kernels could make a difference."""
    X, y = make_table()
    groups = np.arange(400) % 25 if structured else None
    if structured:
        X[:, 3] = X[groups, 3]
        X[:, 4] = X[:, 4].cumsum()
        X[:, 5] = X[:, 5].reshape(16, 25).cumsum(0).ravel()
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
    monkeypatch.setattr(devices, "AUTO_CUDA_CELLS", X.size)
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
    monkeypatch.setattr(devices, "_try_xgboost", lambda backend: None)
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
    monkeypatch.setattr(devices, "AUTO_CUDA_CELLS", 1)
    assert quick(n_trials=1).fit(*make_table()).device_ == "cpu"


def test_the_double_refuses_implicit_conversion(double):
    array = double.zeros(3)
    for convert in (np.asarray, np.abs, lambda array: array + np.ones(3)):
        with pytest.raises(TypeError):
            convert(array)


def test_the_warning_of_a_leak_uploads_only_its_sample_of_a_column(double, monkeypatch):
    monkeypatch.setattr("gpusel._describe.leaks._MAX_ORDERED_ROWS", 200)
    X, y = make_table("regression", n_rows=3000)
    X[:, 5] = y
    uploads = []

    def counted(*arguments):
        clear_logs()
        leaks = determining_the_target(*arguments)
        uploads.extend(double.uploads)
        return leaks

    monkeypatch.setattr("gpusel._describe.cautions.determining_the_target", counted)
    with pytest.warns(SelectionWarning, match="Column 5 alone nearly determines"):
        quick(device="cuda", n_trials=2).fit(X, y)
    assert max(uploads) == 200 * X.itemsize


def test_the_splits_of_a_tall_table_are_drawn_once_where_they_fit(double, monkeypatch):
    n_rows = 2**20 + 1
    drawn = []

    def n_splits_drawn(free_bytes):
        drawn.clear()
        monkeypatch.setattr(double.cuda.runtime, "memGetInfo", lambda: (free_bytes, 2**40))
        trials = object.__new__(FoldTrials)
        vars(trials).update(
            table=SimpleNamespace(backend=CudaBackend(double, 0, 1)),
            target=read_target(np.arange(n_rows) % 2, None, None, n_rows, "auto", None),
            splitter=SimpleNamespace(
                split=lambda fold: drawn.append(fold) or (fold, fold),
                for_early_stopping=lambda rows, seed: drawn.append(seed),
            ),
        )
        for fold in [0, 1, 2, 3, 4] * 3:
            trials._inner_split(fold, fold)
            trials.held_out(fold)
        return len(drawn)

    assert n_splits_drawn(free_bytes=2**30) == 2 * 5
    assert n_splits_drawn(free_bytes=2**26) == 2 * 15
