"""What cuML, ``cuml.accel`` and ``cudf.pandas`` do unlike the libraries that they stand for."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from gpusel import MinimalSet, SelectionWarning, mean_abs_shap
from tests.doubles import cudf, cuml
from tests.tables import make_frame, make_table, quick

pytestmark = pytest.mark.usefixtures("double")

FOREST = {"n_estimators": 3, "max_depth": 3}


def one_trial(model, X, y, **options):
    return quick(model=model, n_trials=1, screens=False, **options).fit(X, y)


def assert_same_importances(found, expected):
    assert expected.history_.to_numpy().max() > 0
    pd.testing.assert_frame_equal(found.history_, expected.history_, rtol=1e-4)


def predicted_spread(model, X, y, sample_weight=None):
    return np.abs(np.cov(X.T, model.predict_proba(X)[:, 1])[-1, :-1])


@pytest.mark.parametrize("importance", ["shap", "model", "permutation", predicted_spread])
def test_scikit_learns_steps_before_a_cuml_model_get_host_arrays(importance):
    X, y = make_table()
    mixed, plain = (
        one_trial(make_pipeline(StandardScaler(), forest(**FOREST)), X, y, importance=importance)
        for forest in (cuml.RandomForestClassifier, RandomForestClassifier)
    )
    assert mixed.device_ == "cuda:0"
    assert_same_importances(mixed, plain)


@pytest.mark.parametrize(
    "forest", [cuml.RandomForestClassifier, cuml.accelerated(RandomForestClassifier)]
)
@pytest.mark.parametrize("explainer", ["cuml", "fused"])
def test_a_column_transformer_before_a_forest_on_the_gpu(forest, explainer):
    X, y = make_frame()
    columns = make_column_transformer((StandardScaler(), ["a", "d"]), remainder="passthrough")
    model = make_pipeline(columns, forest(**FOREST))
    plain = make_pipeline(columns, RandomForestClassifier(**FOREST))
    found = one_trial(model, X, y, explainer=explainer, device="cuda")
    assert_same_importances(found, one_trial(plain, X, y, explainer=explainer))


def test_only_a_pipeline_of_cumls_own_steps_keeps_a_table_on_the_gpu(double):
    X, y = make_table()
    forest = cuml.RandomForestClassifier(**FOREST)
    own = make_pipeline(cuml.MaxAbsScaler(), "passthrough", forest)
    assert one_trial(own, double.asarray(X), y).warnings_ == []
    assert max(double.downloads) < X.nbytes

    nested = make_pipeline(make_pipeline(StandardScaler(), cuml.MaxAbsScaler()), forest)
    with pytest.warns(SelectionWarning, match="copied from the GPU, as StandardScaler takes"):
        one_trial(nested, double.asarray(X), y)


def test_a_pipeline_that_ends_in_cuml_is_scored_on_held_out_rows():
    model = make_pipeline(StandardScaler(), cuml.RandomForestClassifier(**FOREST))
    selector = MinimalSet(model, screen=None, cv=2, random_state=0, n_jobs=1)
    X, y = make_table(n_columns=3)
    assert selector.fit(X, y).support_.sum() >= 2


@pytest.mark.parametrize("has_gaps", [False, True], ids=["trained by cuML", "by scikit-learn"])
@pytest.mark.parametrize(
    "options",
    [
        {"device": "cpu"},
        {"device": "cuda"},
        {"explainer": "cuml"},
        {"explainer": "shap"},
        {"importance": "model"},
        {"importance": "permutation"},
    ],
    ids=str,
)
def test_a_proxy_of_cuml_accel_serves_as_the_forest_that_it_stands_for(options, has_gaps):
    X, y = make_table()
    if has_gaps:
        X[::9, 4] = np.nan
    proxy = cuml.accelerated(RandomForestClassifier)(**FOREST)
    found = one_trial(proxy, X, y, **options)
    expected = one_trial(RandomForestClassifier(**FOREST), X, y, **options | {"device": "auto"})
    assert found.explainer_ == expected.explainer_
    assert_same_importances(found, expected)


def test_a_proxy_of_a_linear_model_is_explained_by_its_coefficients():
    X, y = make_table()
    found = one_trial(cuml.accelerated(LogisticRegression)(), X, y)
    assert_same_importances(found, one_trial(LogisticRegression(), X, y))


@pytest.mark.parametrize(
    "forest", [cuml.RandomForestClassifier, cuml.accelerated(RandomForestClassifier)]
)
def test_mean_abs_shap_takes_a_forest_that_cuml_trained(forest):
    X, y = make_table()
    found = mean_abs_shap(forest(**FOREST, random_state=0).fit(X, y), X)
    expected = mean_abs_shap(RandomForestClassifier(**FOREST, random_state=0).fit(X, y), X)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_value_that_cuml_splits_at_stays_on_its_side():
    """In float32, 0.1 is a little more than in float64."""
    X = np.repeat([[0.1], [0.2]], [30, 10], axis=0)
    forest = cuml.RandomForestClassifier(1, random_state=0).fit(X, X[:, 0] > 0.15)
    at_the_midpoint = mean_abs_shap(forest, X)
    forest._forest.estimators_[0].tree_.threshold[0] = 0.1
    np.testing.assert_allclose(mean_abs_shap(forest, X), at_the_midpoint)


def with_many_levels(task):
    """Return a table whose column "a" is a category of 40 levels."""
    X, y = make_frame(task)
    return X.assign(a=pd.qcut(X["a"], 40, labels=False).astype("category")), y


@pytest.mark.parametrize(
    ("library", "settings", "task", "cause"),
    [
        ("xgboost", {"num_parallel_tree": 3}, "multiclass", "num_parallel_tree > 1"),
        ("xgboost", {"enable_categorical": True}, "binary", "splits on categories"),
        ("lightgbm", {"categorical_feature": [0], "min_data_per_group": 1}, "binary", "categories"),
        ("lightgbm", {"zero_as_missing": True}, "binary", "zero_as_missing"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*categorical_feature")
def test_what_cuml_would_explain_wrongly_goes_to_the_fused_kernel(library, settings, task, cause):
    X, y = with_many_levels(task)
    if library == "xgboost":
        model = XGBClassifier(n_estimators=2, **{"enable_categorical": False} | settings)
    else:
        model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=2, **settings)
    with pytest.warns(SelectionWarning, match=f"cuML's SHAP values can be wrong for .*{cause}"):
        found = one_trial(model, X, y, explainer="cuml")
    assert found.explainer_ == "fused"
    assert_same_importances(found, one_trial(model, X, y))


def test_parallel_trees_for_two_classes_stay_with_cuml():
    model = XGBClassifier(n_estimators=2, num_parallel_tree=3)
    found = one_trial(model, *make_table(), explainer="cuml")
    assert found.explainer_ == "cuml"
    assert_same_importances(found, one_trial(model, *make_table()))


@pytest.mark.parametrize("model", [XGBClassifier(n_estimators=2), DecisionTreeClassifier()])
def test_mean_abs_shap_reads_decimals_as_numbers(model):
    X, y = make_frame()
    X["a"] = X["a"].round(2).mask(X.index < 9)
    expected = mean_abs_shap(model.fit(X, y), X)
    objects = X.assign(a=[None if np.isnan(a) else Decimal(f"{a:.2f}") for a in X["a"]])
    typed = objects.astype({"a": pd.ArrowDtype(pa.decimal128(5, 2))})
    on_device = cudf.from_pandas(typed)
    for table in (objects, typed, pa.table(typed), cudf.Proxy(on_device)):
        np.testing.assert_allclose(mean_abs_shap(model, table), expected, rtol=1e-5)
    assert objects["a"].dtype == object
    assert on_device["a"].dtype == typed["a"].dtype


def test_an_old_cudf_pandas_is_refused_but_its_cudf_is_not(monkeypatch):
    X, y = make_frame()
    monkeypatch.setattr(cudf, "__version__", "26.06.00")
    one_trial(None, cudf.from_pandas(X), y)
    with pytest.raises(RuntimeError, match=r"needs cuDF 26\.8 or later, and this is 26\.06"):
        one_trial(None, cudf.Proxy(cudf.from_pandas(X)), y)


def test_the_stand_ins_have_these_traps(double):
    X, y = make_table("multiclass")
    with pytest.raises(TypeError, match="Implicit conversion"):
        StandardScaler().fit(double.asarray(X))

    proxy = cuml.accelerated(RandomForestClassifier)(**FOREST).fit(X, y)
    assert np.isnan(proxy.feature_importances_).all()
    with pytest.raises(ValueError, match="Unrecognized model"):
        cuml.TreeExplainer(model=proxy)

    decimals = pd.DataFrame({"a": [Decimal(1)]}, dtype=pd.ArrowDtype(pa.decimal128(5, 2)))
    with pytest.raises(TypeError, match="not supported in pandas"):
        _ = cudf.from_pandas(decimals).dtypes

    X[:, 0] = pd.qcut(X[:, 0], 40, labels=False)
    for n_parallel, kind in ((3, "q"), (1, "c")):
        rows = xgboost.DMatrix(X, y, feature_types=[kind, *"qqqqqq"], enable_categorical=True)
        params = {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": n_parallel}
        booster = xgboost.train(params, rows, 1)
        right = booster.predict(rows, pred_contribs=True)[..., :-1].transpose(0, 2, 1)
        assert np.abs(cuml.TreeExplainer(model=booster).shap_values(X) - right).max() > 0.05
