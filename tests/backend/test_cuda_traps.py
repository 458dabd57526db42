"""What the real libraries refuse or get wrong on a GPU, as the stand-ins do too."""

import ast
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier, XGBRegressor

from gpusel import Boruta, SelectionWarning, mean_abs_shap
from gpusel._backend.containers import to_host, widened
from gpusel._backend.cpu import CpuBackend
from gpusel._backend.cuda import CudaBackend
from gpusel._backend.devices import choose_backend
from gpusel._models import shap_sums
from gpusel._readers.memory import MemoryReader
from gpusel._run.fingerprint import fingerprint
from gpusel._target.reading import read_target
from tests.doubles import cudf, cuml, host_kernels, install, real_cupy
from tests.setups import binned, cells_of
from tests.tables import assert_finds_signals, make_frame, make_table, quick

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore:Byte codes cannot")


@pytest.fixture
def untrained(monkeypatch):
    monkeypatch.setattr("gpusel._models.estimator.copy_of", lambda *_, **__: pytest.fail("trained"))
    monkeypatch.setattr(XGBClassifier, "get_num_boosting_rounds", lambda _: pytest.fail("trained"))


@pytest.mark.parametrize("explainer", ["auto", "xgboost", "shap"])
def test_a_linear_booster_is_explained(cuda, explainer):
    model = XGBRegressor(booster="gblinear", n_estimators=8)
    X, y = make_table("regression")
    selector = quick(model=model, explainer=explainer, n_trials=8).fit(cuda.put(X), y)
    assert (selector.device_, selector.support_[:3].all()) == ("cuda:0", True)
    np.testing.assert_allclose(
        mean_abs_shap(model.fit(X, y), cuda.put(X)), np.abs(X * model.coef_).mean(axis=0), atol=1e-5
    )


def test_a_linear_booster_of_several_classes_scores_the_right_columns():
    model = XGBClassifier(booster="gblinear", n_estimators=8)
    assert_finds_signals(quick(Boruta, model).fit(*make_table("multiclass")))


@pytest.mark.filterwarnings("ignore:.*manually specified the `updater`")
@pytest.mark.parametrize(
    "setting", [{"tree_method": "exact"}, {"updater": "grow_quantile_histmaker"}], ids=str
)
def test_a_way_of_growing_that_the_gpu_lacks_stays_on_the_cpu(double, monkeypatch, setting):
    X, y = make_table()
    model = XGBClassifier(n_estimators=2, **setting)
    name = next(iter(setting))
    monkeypatch.setattr("gpusel._backend.devices.AUTO_CUDA_CELLS", 1)
    assert quick(model=model, n_trials=1).fit(X, y).device_ == "cpu"
    with pytest.warns(SelectionWarning, match=f"copied from the GPU.*{name}"):
        assert quick(model=model, n_trials=1).fit(double.asarray(X), y).device_ == "cpu"
    for asked, own in (("cuda", None), ("auto", "cuda")):
        with pytest.raises(ValueError, match=f"{name}=.* only on the CPU. Leave that setting"):
            quick(model=model.set_params(device=own), device=asked).fit(X, y)


@pytest.mark.parametrize("dtype", ["Int64", "UInt64", "Int16", "boolean", "int64[pyarrow]"])
def test_nullable_columns_behind_cudf_pandas(double, dtype):
    X, y = make_frame()
    X["a"] = (X["a"] > 0).astype(int).astype(dtype).mask(X.index % 9 == 0)
    on_gpu = quick(n_trials=2).fit(cudf.Proxy(cudf.from_pandas(X)), y)
    pd.testing.assert_frame_equal(on_gpu.history_, quick(n_trials=2).fit(X, y).history_, rtol=1e-4)


def test_a_linear_model_of_cumls_needs_no_tree_explainer(double):
    selector = quick(model=cuml.LogisticRegression(), n_trials=8).fit(*make_table())
    assert_finds_signals(selector)
    assert (selector.device_, selector.explainer_) == ("cuda:0", "shap")


def test_a_tree_too_deep_for_cuml_goes_to_the_shap_library(double):
    pytest.importorskip("shap")
    X = np.eye(90, 45)  # each split peels off one row
    model = cuml.RandomForestClassifier(3)
    y = np.arange(90) < 45
    with pytest.warns(SelectionWarning, match="max_depth of at most 31"):
        deep = quick(model=model, n_trials=1).fit(X.repeat(4, axis=0), y.repeat(4)).history_
    by_shap = quick(model=model, n_trials=1, explainer="shap").fit(X.repeat(4, axis=0), y.repeat(4))
    pd.testing.assert_frame_equal(deep, by_shap.history_)


@pytest.mark.parametrize(
    ("model", "explainer", "n_targets", "message"),
    [
        (cuml.KNeighborsClassifier(), "auto", 1, 'neither. Use importance="permutation"'),
        (cuml.LogisticRegression(), "cuml", 1, "needs a random forest"),
        (LogisticRegression(), "cuml", 1, "needs a random forest"),
        (XGBClassifier(booster="gblinear"), "cuml", 1, "needs a random forest"),
        (XGBClassifier(), "cuml", 2, "only one target column"),
    ],
)
def test_what_cuml_cannot_explain_is_refused_before_training(
    double, untrained, model, explainer, n_targets, message
):
    X, _ = make_table()
    with pytest.raises((ValueError, TypeError), match=message):
        quick(model=model, explainer=explainer).fit(X, X[:, :n_targets] > 0)


@pytest.mark.parametrize("container", ["cudf", "cupy"])
def test_a_table_on_one_gpu_is_worked_on_by_another(double, container, tmp_path, monkeypatch):
    X, y = make_frame()
    table = cudf.from_pandas(X) if container == "cudf" else double.asarray(X.to_numpy())
    weights = np.arange(400) % 3
    there = quick(device="cuda:1", n_trials=2).fit(table, y, weights, checkpoint=tmp_path / "run")
    assert there.device_ == "cuda:1"
    assert there.history_.equals(quick(n_trials=2).fit(table, y, weights).history_)

    monkeypatch.setattr("gpusel._models.mean_abs_shap._CUDF_BLOCK_CELLS", 1000)
    for booster in ("gbtree", "dart"):  # the fused kernel, and XGBoost's own SHAP
        params = {"booster": booster, "rate_drop": 0.5, "verbosity": 0}
        with xgboost.config_context():
            model = xgboost.train(params, xgboost.DMatrix(X, y), 3)
        found = mean_abs_shap(model, table, "cuda:1")
        np.testing.assert_allclose(found, mean_abs_shap(model, X), rtol=1e-5)


def test_denormals_are_the_same_data_on_both_backends(cuda):
    tiny = np.finfo(np.float32).smallest_subnormal
    X = np.float32([[0, -0.0, tiny, -tiny, 2**22 * tiny, 2**23 * tiny, 1, np.inf, np.nan]]).T
    wide = to_host(widened(cuda.put(X)))
    assert wide.tobytes() == X.astype(np.float64).tobytes()
    rows = read_target(np.arange(9) % 2, None, None, 9, "auto", None)
    assert fingerprint(MemoryReader(cuda.put(X)), rows) == fingerprint(MemoryReader(X), rows)
    for backend in (cuda.backend, CpuBackend(1)):
        assert cells_of(binned(X, backend, missing=0)).tolist() == [
            [255, 255, 1, 0, 2, 3, 4, 5, 255]
        ]


@pytest.mark.filterwarnings("error")
def test_a_copy_to_the_host_is_never_silent(cuda):
    X, y = make_table()
    options = {"kind": Boruta, "model": LogisticRegression(), "n_trials": 1}
    with pytest.warns(SelectionWarning, match="copied from the GPU.*LogisticRegression takes"):
        assert quick(**options).fit(cuda.put(X), y).device_ == "cpu"
    quick(**options, device="cpu").fit(cuda.put(X), y)
    quick(**options).fit(X, y)


def test_the_fused_kernel_is_the_default_and_is_checked_once(cuda, monkeypatch):
    checks = []
    check = shap_sums._largest_error
    monkeypatch.setattr(shap_sums, "_faults", {})
    monkeypatch.setattr(shap_sums, "_largest_error", lambda on: checks.append(on) or check(on))
    for _ in range(2):
        assert quick(n_trials=1, device=cuda.name).fit(*make_table()).explainer_ == "fused"
    assert len(checks) == 1


@pytest.mark.parametrize(
    ("broken", "message"),
    [(lambda sums: 1.01 * sums, "differs"), (lambda sums: np.nan * sums, "differs"), (int, "run")],
)
def test_a_fused_kernel_that_fails_its_check_is_not_used(double, monkeypatch, broken, message):
    X, y = make_table()
    working = CudaBackend.shap_sums
    expected = quick(n_trials=2, explainer="xgboost").fit(X, y).history_
    monkeypatch.setattr(shap_sums, "_faults", {"cpu": None})
    monkeypatch.setattr(CudaBackend, "shap_sums", lambda *given: broken(working(*given)))
    with pytest.warns(SelectionWarning, match=f"fused SHAP kernel .*{message}"):
        selector = quick(n_trials=2, device="cuda").fit(X, y)
    assert (selector.explainer_, selector.history_.equals(expected)) == ("xgboost", True)
    model = XGBClassifier(n_estimators=2).fit(X, y)
    with pytest.warns(SelectionWarning, match="fused SHAP kernel"):
        found = mean_abs_shap(model, double.asarray(X))
    np.testing.assert_allclose(found, mean_abs_shap(model, X), atol=1e-6)


def cupy_uses(path):
    """Each dotted name below `xp` or `cupy`, with the arguments of its call."""
    tree = ast.parse(path.read_text())
    calls = {node.func: node for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        names = ast.unparse(node).split(".") if isinstance(node, ast.Attribute) else []
        roots = [at for at, name in enumerate(names[:-1]) if name in ("xp", "_xp", "cupy")]
        if roots and all(name.isidentifier() for name in names[roots[-1] :]):
            call = calls.get(node)
            given = (len(call.args), tuple(each.arg for each in call.keywords)) if call else ()
            yield ".".join(names[roots[-1] + 1 :]), *given


@pytest.mark.skipif(real_cupy.library is None, reason="needs CuPy, but no GPU")
def test_the_real_cupy_has_every_name_and_signature_in_use():
    """The methods of arrays are checked as the stand-in runs them."""
    paths = [path for part in ("gpusel", "benchmarks") for path in (ROOT / part).rglob("*.py")]
    uses = {use for path in paths for use in cupy_uses(path)}
    assert {("argsort", 1, ("kind",)), ("RawModule", 0, ("code", "options"))} < uses
    for use in uses:
        real_cupy.check_use(*use)
    real_cupy.check_use("RawModule.get_function", 2)
    real_cupy.check_use("cuda.Device.synchronize", 1)
    real_cupy.check_use("cuda.MemoryPool.free_all_blocks", 1)
    with pytest.raises(AttributeError):
        real_cupy.check_use("nanquantile")
    for wrong in (("sort", 1, ("stable",)), ("ndarray.max", 1, ("initial",))):
        with pytest.raises(TypeError):
            real_cupy.check_use(*wrong)


def test_the_stand_ins_have_these_traps(double):
    X, y = make_frame()
    tiny = double.asarray(np.float32([1e-45]))
    frame = cudf.from_pandas(X)
    assert (tiny.astype(np.float64).get(), (tiny == 0).get()) == (0, True)
    with double.Device(1), pytest.raises(AssertionError, match="does not hold the data"):
        frame.iloc[:, 0]
    with pytest.raises(ValueError, match="cannot convert NA"):
        cudf.from_pandas(pd.Series([1, None], dtype="Int64")).astype(np.int64)
    rows = xgboost.DMatrix(X, y)
    with pytest.raises(xgboost.core.XGBoostError, match="not supported on GPU"):
        xgboost.train({"device": "cuda", "tree_method": "exact"}, rows, 1)
    linear = xgboost.train({"device": "cuda", "booster": "gblinear"}, rows, 1)
    with pytest.raises(install.SegmentationFault):
        linear.predict(rows, pred_contribs=True)


def test_a_device_without_cublas_is_passed_over(double, monkeypatch):
    def refuse(*_):
        raise ImportError("libcublas.so.13: cannot open shared object file")

    monkeypatch.setattr(double.ndarray, "__matmul__", refuse)
    assert choose_backend("auto", None, 10**9, 1).name == "cpu"
    with pytest.raises(RuntimeError, match="libcublas"):
        choose_backend("cuda", None, 0, 1)


def test_the_check_of_the_fused_kernel_notices_flushed_thresholds(double):
    backend = choose_backend("cuda", None, 0, 1)
    source = (Path(__file__).parents[2] / "kernels/tree_shap.cu").read_text()
    assert shap_sums._error_at_zero(backend) < 1e-6
    naive = host_kernels.build(
        source.replace("a < b || (a == b && signed_size(a) < signed_size(b))", "a < b")
    )
    launch = host_kernels.launch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host_kernels, "launch", lambda _, *rest: launch(naive, *rest))
        assert shap_sums._error_at_zero(backend) > 0.1
