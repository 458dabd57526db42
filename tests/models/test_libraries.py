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
from gpusel._models import mean_abs_shap as public
from gpusel._models.libraries import library_of
from tests.tables import quick

lightgbm, catboost = pytest.importorskip("lightgbm"), pytest.importorskip("catboost")
LGBM = {"n_estimators": 5, "verbose": -1, "min_child_samples": 5, "n_jobs": 1}
CAT = {"n_estimators": 5, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
MODELS = {
    "LightGBM": lambda: lightgbm.LGBMRegressor(**LGBM),
    "LightGBM, classes": lambda: lightgbm.LGBMClassifier(**LGBM),
    "LightGBM, zero is missing": lambda: lightgbm.LGBMRegressor(zero_as_missing=True, **LGBM),
    "LightGBM, nothing is": lambda: lightgbm.LGBMRegressor(use_missing=False, **LGBM),
    "LightGBM, stumps": lambda: lightgbm.LGBMRegressor(min_split_gain=500, **LGBM),
    "CatBoost": lambda: catboost.CatBoostRegressor(**CAT),
    "CatBoost, classes": lambda: catboost.CatBoostClassifier(nan_mode="Max", depth=8, **CAT),
    "tree": lambda: tree.DecisionTreeRegressor(random_state=0),
    "forest, classes": lambda: ensemble.RandomForestClassifier(4, random_state=0),
    "forest, a pair of classes": lambda: ensemble.ExtraTreesClassifier(4, random_state=0),
    "histograms": lambda: ensemble.HistGradientBoostingRegressor(max_iter=5),
    "histograms, classes": lambda: ensemble.HistGradientBoostingClassifier(max_iter=5),
    "boosting, without gaps": lambda: ensemble.GradientBoostingRegressor(n_estimators=5),
}


@pytest.fixture
def fused_only(monkeypatch):
    for name in ("chunked_sums", "contribs_sums"):
        monkeypatch.setattr(public, name, pytest.fail)


def assert_agree(found, values, outputs="sum"):
    sizes = getattr(np.abs(np.atleast_3d(values)), outputs)(axis=2).mean(axis=0)
    np.testing.assert_allclose(found, sizes, atol=1e-5 * sizes.max(), rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_numbers_gaps_and_zeros(name, device, rng, fused_only):
    X = rng.normal(size=(600, 5)).round(1)
    y = X[:, 0] * X[:, 1] + X[:, 2:].sum(axis=1)
    if "without gaps" not in name:
        X[:, :3][rng.random((600, 3)) < 0.15] = np.nan
        X[400::7, 3] = np.nan  # a column without gaps in training
    X = X.astype(np.float32) if name in ("tree", "boosting, without gaps") else X
    y = y > 0 if "pair" in name else np.digitize(y, [-1, 1]) if "classes" in name else y
    model = MODELS[name]().fit(X[:400], y[:400])
    values = library_of(model).shap_values(model)(X[400:])
    for outputs in ("sum", "max"):
        found = mean_abs_shap(model, device.put(X[400:]), device.name, outputs=outputs)
        assert_agree(found, values, outputs)


def test_values_that_float32_cannot_tell_apart(device, rng, fused_only):
    X = np.column_stack([1e9 + rng.integers(20, size=400), rng.normal(size=400)])
    model = MODELS["LightGBM"]().fit(X, X[:, 0] % 5 + X[:, 1])
    expected = model.predict(X, pred_contrib=True)[:, :-1]
    assert_agree(mean_abs_shap(model, device.put(X), device.name), expected)


def with_levels(rng):
    codes = rng.integers(40, size=800)
    X = pd.DataFrame({"a b": rng.normal(size=800), "level": pd.Categorical(codes.astype(str))})
    y = rng.normal(size=40)[codes] * (1 + X["a b"])
    X.loc[::9, "level"] = np.nan
    return X, y


def test_splits_on_levels_which_a_new_frame_numbers_otherwise(device, rng, fused_only):
    X, y = with_levels(rng)
    new = X.assign(level=X["level"].cat.reorder_categories(X["level"].cat.categories[::-1]))
    model = lightgbm.LGBMRegressor(min_data_per_group=2, cat_smooth=1, **LGBM).fit(X, y)
    expected = model.predict(X, pred_contrib=True)[:, :-1]
    for given in (model, model.booster_):
        assert_agree(mean_abs_shap(given, new, device.name), expected)
    booster = xgboost.train({}, rows := xgboost.DMatrix(X, y, enable_categorical=True), 4)
    new = new if hasattr(booster, "get_categories") else X  # XGBoost 3.0 stores no levels
    assert_agree(
        mean_abs_shap(booster, new, device.name), booster.predict(rows, pred_contribs=True)[:, :-1]
    )
    odd = np.column_stack([np.zeros(4), [-3, 40, 1e6, 7]])
    assert_agree(
        mean_abs_shap(model, odd, device.name),
        model.booster_.predict(odd, pred_contrib=True)[:, :-1],
    )


def test_histogram_boosting_on_levels_agrees_with_shapleys_own_formula(rng, fused_only):
    """The shap library cannot read these splits. On a full grid, covers give plain means."""
    X = np.array(list(itertools.product(range(3), [5, 7, 20, 31, 90], range(4))) * 12, float)
    y = np.tile(rng.normal(size=60), 12)
    model = ensemble.HistGradientBoostingRegressor(max_iter=3, categorical_features=[1]).fit(X, y)
    predicted, row, values = model.predict(X), X[27], np.zeros(3)
    for order in map(list, itertools.permutations(range(3))):
        worths = [
            predicted[(X[:, order[:n]] == row[order[:n]]).all(axis=1)].mean() for n in range(4)
        ]
        values[order] += np.diff(worths) / math.factorial(3)
    assert_agree(mean_abs_shap(model, row[None]), values[None])


def test_what_has_no_reader_goes_to_its_own_library(rng):
    X, y = with_levels(rng)
    X = X.assign(level=X["level"].cat.codes)
    for options in ({"cat_features": ["level"]}, {"grow_policy": "Depthwise"}):
        model = catboost.CatBoostRegressor(**CAT, **options).fit(X, y)
        pool = catboost.Pool(X, cat_features=options.get("cat_features"))
        expected = model.get_feature_importance(pool, type="ShapValues")[:, :-1]
        assert_agree(mean_abs_shap(model, X), expected)
    with pytest.raises(ValueError, match="'level' where the model has 'a b'"):
        mean_abs_shap(model, X.iloc[:, ::-1])


@pytest.mark.parametrize("name", ["LightGBM", "CatBoost, classes", "forest, a pair of classes"])
def test_a_selector_gets_the_same_importances_as_by_the_library(name, rng):
    X = rng.normal(size=(300, 4))
    fused, by_library = (
        quick(model=MODELS[name](), explainer=each, n_trials=2).fit(X, (X[:, 0] > X[:, 1]) * 1.0)
        for each in ("auto", "shap")
    )
    assert (fused.explainer_, by_library.explainer_) == ("fused", "shap")
    np.testing.assert_allclose(fused.history_, by_library.history_, atol=1e-5)


def awkward_columns(rng, kinds):
    draw = {
        "zeros": lambda: rng.choice([0.0, 0, 0, 1, 2, -1], 300),
        "tiny": lambda: rng.choice([0.0, 1e-42, -1e-42, 1e-40, 1], 300).astype("f4"),
        "dates": lambda: (20240101 + rng.integers(30, size=300)).astype("i4"),
        "large": lambda: 2**40 + 2**14 * rng.integers(40, size=300),
        "infinite": lambda: rng.choice([np.inf, -np.inf, np.nan, 0, 1], 300),
        "gaps": lambda: rng.choice([np.inf, np.nan, 3], 300),
        "flag": lambda: rng.random(300) < 0.3,
    }
    X = pd.DataFrame({f"x{at}": draw[kind]() for at, kind in enumerate(kinds)})
    y = sum(rng.normal(size=301)[X[name].factorize()[0]] for name in X)
    return X, y


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name", ["XGBoost", "LightGBM", "LightGBM, zero is missing", "CatBoost", "tree", "histograms"]
)
def test_awkward_columns_go_the_way_that_the_library_sends_them(name, device):
    rng = np.random.default_rng(len(name))
    for turn in range(8):
        kinds = ["dates", "large", "zeros", "tiny", "flag"] + ["infinite", "gaps"] * (
            name not in ("tree", "XGBoost")
        )
        X, y = awkward_columns(
            rng, ["dates", "large"][turn // 2 :][:1] * 2 if turn < 4 else rng.permutation(kinds)[:4]
        )
        X = X.to_numpy() if turn % 2 and X.dtypes.nunique() == 1 else X
        model = (xgboost.XGBRegressor(n_estimators=4) if name == "XGBoost" else MODELS[name]()).fit(
            X, y
        )
        if name == "XGBoost":
            expected = model.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)[:, :-1]
        elif name.startswith("LightGBM"):
            expected = model.predict(X, pred_contrib=True)[:, :-1]
        else:
            expected = library_of(model).shap_values(model)(
                X if name == "CatBoost" else np.asarray(X, float)
            )
        assert_agree(mean_abs_shap(model, X, device.name), expected)


@pytest.mark.parametrize(
    "model",
    [
        catboost.CatBoostRegressor(loss_function="Cox", eval_metric="Cox", **CAT),
        catboost.CatBoostRegressor(loss_function="SurvivalAft:dist=Normal", **CAT),
        *(lightgbm.LGBMRegressor(objective=each, **LGBM) for each in ("regression", "l2", "mse")),
    ],
)
def test_survival_losses_and_squared_error_learn_rates_by_poissons(model, rng):
    X = rng.normal(size=(300, 3))
    y = np.column_stack([rng.exponential(np.exp(-X[:, 0])), rng.random(300) < 0.8])
    seen = set()

    def importance(fitted, *_, **__):
        seen.update(map(str, fitted.get_params().values()))
        return fitted.feature_importances_

    selector = quick(model=model, task="survival", importance=importance, n_trials=2).fit(X, y)
    assert seen & {"poisson", "Poisson"}
    assert selector.results_["rank"][0] == 1


@pytest.mark.parametrize(
    ("model", "scale", "message"),
    [
        (lightgbm.LGBMRanker(**LGBM), 0.5, "whole numbers from 0 to 30, but one is 0.5"),
        (lightgbm.LGBMRanker(**LGBM), 20, "but one is 40.* a longer label_gain"),
        (xgboost.XGBRanker(n_estimators=2), 20, "from 0 to 31.*ndcg_exp_gain=False"),
        (xgboost.XGBRanker(n_estimators=2, objective="rank:map"), 1, "from 0 to 1, but one is 2"),
        (xgboost.XGBRanker(n_estimators=2, ndcg_exp_gain=False), 20.25, None),
        (catboost.CatBoostRanker(**CAT), 20.25, None),
    ],
)
def test_a_ranker_says_which_labels_it_takes_and_is_quiet(model, scale, message, rng, capfd):
    X, selector = rng.normal(size=(300, 3)), quick(model=model, n_trials=2)
    with pytest.raises(ValueError, match=message) if message else nullcontext():
        selector.fit(
            X, scale * np.digitize(X[:, 0], [0, 1]), 1 + np.arange(300) // 150, np.arange(300) // 10
        )
    assert capfd.readouterr() == ("", "")


def test_vector_leaves_without_their_rows_counts_are_refused(rng, monkeypatch):
    X, save = rng.normal(size=(50, 2)), xgboost.Booster.save_raw
    model = xgboost.XGBRegressor(n_estimators=1, multi_strategy="multi_output_tree").fit(X, X)
    monkeypatch.setattr(
        xgboost.Booster, "save_raw", lambda *given: save(*given).replace(b"sum_hessian", b"_" * 11)
    )
    with pytest.raises(ValueError, match=r"Before 3\.2, XGBoost does not record"):
        mean_abs_shap(model, X)
