"""Other libraries' trees in the fused kernel, against each library's own SHAP values."""

import itertools
import math
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, tree

from gpusel import mean_abs_shap
from gpusel._models import mean_abs_shap as mean_abs_shap_module
from gpusel._models.libraries import library_of
from tests.tables import quick

lightgbm = pytest.importorskip("lightgbm")
catboost = pytest.importorskip("catboost")

SMALL_LIGHTGBM = {"n_estimators": 5, "verbose": -1, "min_child_samples": 5, "n_jobs": 1}
SMALL_CATBOOST = {"n_estimators": 5, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
MODELS = {
    "LightGBM": lambda: lightgbm.LGBMRegressor(**SMALL_LIGHTGBM),
    "LightGBM, classes": lambda: lightgbm.LGBMClassifier(**SMALL_LIGHTGBM),
    "LightGBM, zero is missing": lambda: lightgbm.LGBMRegressor(
        zero_as_missing=True, **SMALL_LIGHTGBM
    ),
    "LightGBM, nothing is": lambda: lightgbm.LGBMRegressor(use_missing=False, **SMALL_LIGHTGBM),
    "LightGBM, stumps": lambda: lightgbm.LGBMRegressor(min_split_gain=500, **SMALL_LIGHTGBM),
    "CatBoost": lambda: catboost.CatBoostRegressor(**SMALL_CATBOOST),
    "CatBoost, classes": lambda: catboost.CatBoostClassifier(
        nan_mode="Max", depth=8, **SMALL_CATBOOST
    ),
    "tree": lambda: tree.DecisionTreeRegressor(random_state=0),
    "forest, classes": lambda: ensemble.RandomForestClassifier(4, random_state=0),
    "forest, a pair of classes": lambda: ensemble.ExtraTreesClassifier(4, random_state=0),
    "histograms": lambda: ensemble.HistGradientBoostingRegressor(max_iter=5),
    "histograms, classes": lambda: ensemble.HistGradientBoostingClassifier(max_iter=5),
    "boosting, without gaps": lambda: ensemble.GradientBoostingRegressor(n_estimators=5),
}


@pytest.fixture
def fused_only(monkeypatch):
    """Make any fall-back from the fused kernel an error."""
    for name in ("chunked_sums", "contribs_sums"):
        monkeypatch.setattr(mean_abs_shap_module, name, pytest.fail)


def assert_agree(actual, shap_values, outputs="sum"):
    """Compare a result of `mean_abs_shap` with SHAP values: rows x columns, then any outputs."""
    magnitudes = np.abs(np.atleast_3d(shap_values))
    by_row = magnitudes.max(axis=2) if outputs == "max" else magnitudes.sum(axis=2)
    expected = by_row.mean(axis=0)
    np.testing.assert_allclose(actual, expected, atol=1e-5 * expected.max(), rtol=0)


def lightgbm_shap_values(model, X):
    return model.predict(X, pred_contrib=True)[:, :-1]


def xgboost_shap_values(booster, X):
    matrix = xgboost.DMatrix(X, enable_categorical=True)
    return booster.predict(matrix, pred_contribs=True)[:, :-1]


@pytest.mark.parametrize("name", MODELS)
def test_numbers_gaps_and_zeros(name, device, rng, fused_only):
    X = rng.normal(size=(600, 5)).round(1)
    y = X[:, 0] * X[:, 1] + X[:, 2:].sum(axis=1)
    if "without gaps" not in name:
        X[:, :3][rng.random((600, 3)) < 0.15] = np.nan
        X[400::7, 3] = np.nan  # a column without gaps in training
    if name in ("tree", "boosting, without gaps"):
        X = X.astype(np.float32)
    if "pair" in name:
        y = y > 0
    elif "classes" in name:
        y = np.digitize(y, [-1, 1])
    model = MODELS[name]().fit(X[:400], y[:400])

    shap_values = library_of(model).shap_values(model)(X[400:])
    for outputs in ("sum", "max"):
        actual = mean_abs_shap(model, device.put(X[400:]), device.name, outputs=outputs)
        assert_agree(actual, shap_values, outputs)


def test_values_that_float32_cannot_tell_apart(device, rng, fused_only):
    X = np.column_stack([1e9 + rng.integers(20, size=400), rng.normal(size=400)])
    model = MODELS["LightGBM"]().fit(X, X[:, 0] % 5 + X[:, 1])
    assert_agree(mean_abs_shap(model, device.put(X), device.name), lightgbm_shap_values(model, X))


def table_with_levels(rng):
    """Return a frame of one numeric and one categorical column, and a target of both."""
    codes = rng.integers(40, size=800)
    X = pd.DataFrame({"a b": rng.normal(size=800), "level": pd.Categorical(codes.astype(str))})
    y = rng.normal(size=40)[codes] * (1 + X["a b"])
    X.loc[::9, "level"] = np.nan
    return X, y


def test_splits_on_levels_which_a_new_frame_numbers_otherwise(device, rng, fused_only):
    X, y = table_with_levels(rng)
    reversed_levels = X["level"].cat.categories[::-1]
    renumbered = X.assign(level=X["level"].cat.reorder_categories(reversed_levels))

    model = lightgbm.LGBMRegressor(min_data_per_group=2, cat_smooth=1, **SMALL_LIGHTGBM).fit(X, y)
    expected = lightgbm_shap_values(model, X)
    assert_agree(mean_abs_shap(model, renumbered, device.name), expected)
    assert_agree(mean_abs_shap(model.booster_, renumbered, device.name), expected)

    odd_levels = np.column_stack([np.zeros(4), [-3, 40, 1e6, 7]])  # only the last is known
    expected = lightgbm_shap_values(model.booster_, odd_levels)
    assert_agree(mean_abs_shap(model, odd_levels, device.name), expected)

    booster = xgboost.train({}, xgboost.DMatrix(X, y, enable_categorical=True), 4)
    table = renumbered if hasattr(booster, "get_categories") else X  # XGBoost 3.0 stores no levels
    assert_agree(mean_abs_shap(booster, table, device.name), xgboost_shap_values(booster, X))


def test_histogram_boosting_on_levels_agrees_with_shapleys_own_formula(rng, fused_only):
    """The shap library cannot read these splits. On a full grid, covers give plain means."""
    X = np.array(list(itertools.product(range(3), [5, 7, 20, 31, 90], range(4))) * 12, float)
    y = np.tile(rng.normal(size=60), 12)
    model = ensemble.HistGradientBoostingRegressor(max_iter=3, categorical_features=[1]).fit(X, y)
    predicted = model.predict(X)
    row = X[27]

    def conditional_mean(known_columns):
        matches_row = (X[:, known_columns] == row[known_columns]).all(axis=1)
        return predicted[matches_row].mean()

    shap_values = np.zeros(3)
    for order in map(list, itertools.permutations(range(3))):
        means = [conditional_mean(order[:n_known]) for n_known in range(4)]
        shap_values[order] += np.diff(means) / math.factorial(3)
    assert_agree(mean_abs_shap(model, row[None]), shap_values[None])


def test_what_has_no_reader_goes_to_its_own_library(rng):
    X, y = table_with_levels(rng)
    X = X.assign(level=X["level"].cat.codes)
    for options in ({"cat_features": ["level"]}, {"grow_policy": "Depthwise"}):
        model = catboost.CatBoostRegressor(**SMALL_CATBOOST, **options).fit(X, y)
        pool = catboost.Pool(X, cat_features=options.get("cat_features"))
        expected = model.get_feature_importance(pool, type="ShapValues")[:, :-1]
        assert_agree(mean_abs_shap(model, X), expected)

    with pytest.raises(ValueError, match="'level' where the model has 'a b'"):
        mean_abs_shap(model, X.iloc[:, ::-1])


@pytest.mark.parametrize("name", ["LightGBM", "CatBoost, classes", "forest, a pair of classes"])
def test_a_selector_gets_the_same_importances_as_by_the_library(name, rng):
    X = rng.normal(size=(300, 4))
    y = (X[:, 0] > X[:, 1]).astype(float)
    fused = quick(model=MODELS[name](), explainer="auto", screens=False, n_trials=2).fit(X, y)
    by_library = quick(model=MODELS[name](), explainer="shap", screens=False, n_trials=2).fit(X, y)

    assert fused.explainer_ == "fused"
    assert by_library.explainer_ == "shap"
    np.testing.assert_allclose(fused.history_, by_library.history_, atol=1e-5)


def awkward_columns(rng, kinds):
    """Return a frame with one column of each kind, and a target that depends on every value."""
    draw = {
        "zeros": lambda: rng.choice([0.0, 0, 0, 1, 2, -1], 300),
        "tiny": lambda: rng.choice([0.0, 1e-42, -1e-42, 1e-40, 1], 300).astype("f4"),
        "dates": lambda: (20240101 + rng.integers(30, size=300)).astype("i4"),
        "large": lambda: 2**40 + 2**14 * rng.integers(40, size=300),
        "infinite": lambda: rng.choice([np.inf, -np.inf, np.nan, 0, 1], 300),
        "gaps": lambda: rng.choice([np.inf, np.nan, 3], 300),
        "flag": lambda: rng.random(300) < 0.3,
    }
    X = pd.DataFrame({f"x{position}": draw[kind]() for position, kind in enumerate(kinds)})
    y = sum(rng.normal(size=301)[X[name].factorize()[0]] for name in X)
    return X, y


def fit_and_explain(name, X, y):
    """Return the named model, fitted, and its own library's SHAP values of `X`."""
    if name == "XGBoost":
        model = xgboost.XGBRegressor(n_estimators=4).fit(X, y)
        return model, xgboost_shap_values(model.get_booster(), X)

    model = MODELS[name]().fit(X, y)
    if name.startswith("LightGBM"):
        return model, lightgbm_shap_values(model, X)
    explain = library_of(model).shap_values(model)
    return model, explain(X if name == "CatBoost" else np.asarray(X, float))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name", ["XGBoost", "LightGBM", "LightGBM, zero is missing", "CatBoost", "tree", "histograms"]
)
def test_awkward_columns_go_the_way_that_the_library_sends_them(name, device):
    rng = np.random.default_rng(len(name))
    all_kinds = ["dates", "large", "zeros", "tiny", "flag"]
    if name not in ("tree", "XGBoost"):  # these two refuse infinite values
        all_kinds += ["infinite", "gaps"]

    # Tables of one integer type come first, each as a frame and as an array. Mixed ones follow.
    for turn in range(8):
        if turn < 2:
            kinds = ["dates", "dates"]
        elif turn < 4:
            kinds = ["large", "large"]
        else:
            kinds = rng.permutation(all_kinds)[:4]
        X, y = awkward_columns(rng, kinds)
        if turn % 2 == 1 and X.dtypes.nunique() == 1:
            X = X.to_numpy()

        model, expected = fit_and_explain(name, X, y)
        assert_agree(mean_abs_shap(model, X, device.name), expected)


@pytest.mark.parametrize(
    "model",
    [
        catboost.CatBoostRegressor(loss_function="Cox", eval_metric="Cox", **SMALL_CATBOOST),
        catboost.CatBoostRegressor(loss_function="SurvivalAft:dist=Normal", **SMALL_CATBOOST),
        lightgbm.LGBMRegressor(objective="regression", **SMALL_LIGHTGBM),
        lightgbm.LGBMRegressor(objective="l2", **SMALL_LIGHTGBM),
        lightgbm.LGBMRegressor(objective="mse", **SMALL_LIGHTGBM),
    ],
)
def test_survival_losses_and_squared_error_learn_rates_by_poissons(model, rng):
    X = rng.normal(size=(300, 3))
    y = np.column_stack([rng.exponential(np.exp(-X[:, 0])), rng.random(300) < 0.8])
    param_values = set()

    def importance(fitted, *_, **__):
        param_values.update(map(str, fitted.get_params().values()))
        return fitted.feature_importances_

    selector = quick(model=model, task="survival", importance=importance, screens=False, n_trials=2)
    selector.fit(X, y)
    assert param_values & {"poisson", "Poisson"}
    assert selector.results_["rank"][0] == 1


@pytest.mark.parametrize(
    ("model", "scale", "message"),
    [
        (lightgbm.LGBMRanker(**SMALL_LIGHTGBM), 0.5, "whole numbers from 0 to 30, but one is 0.5"),
        (lightgbm.LGBMRanker(**SMALL_LIGHTGBM), 20, "but one is 40.* a longer label_gain"),
        (xgboost.XGBRanker(n_estimators=2), 20, "from 0 to 31.*ndcg_exp_gain=False"),
        (xgboost.XGBRanker(n_estimators=2, objective="rank:map"), 1, "from 0 to 1, but one is 2"),
        (xgboost.XGBRanker(n_estimators=2, ndcg_exp_gain=False), 20.25, None),
        (catboost.CatBoostRanker(**SMALL_CATBOOST), 20.25, None),
    ],
)
def test_a_ranker_says_which_labels_it_takes_and_is_quiet(model, scale, message, rng, capfd):
    X = rng.normal(size=(300, 3))
    labels = scale * np.digitize(X[:, 0], [0, 1])
    weights = 1 + np.arange(300) // 150
    queries = np.arange(300) // 10
    selector = quick(model=model, n_trials=2)

    expectation = pytest.raises(ValueError, match=message) if message else nullcontext()
    with expectation:
        selector.fit(X, labels, sample_weight=weights, groups=queries)
    assert capfd.readouterr() == ("", "")


def test_vector_leaves_without_their_rows_counts_are_refused(rng, monkeypatch):
    X = rng.normal(size=(50, 2))
    model = xgboost.XGBRegressor(n_estimators=1, multi_strategy="multi_output_tree").fit(X, X)
    save_raw = xgboost.Booster.save_raw

    def save_without_covers(*arguments):
        return save_raw(*arguments).replace(b"sum_hessian", b"_" * len("sum_hessian"))

    monkeypatch.setattr(xgboost.Booster, "save_raw", save_without_covers)
    with pytest.raises(ValueError, match=r"Before 3\.2, XGBoost does not record"):
        mean_abs_shap(model, X)
