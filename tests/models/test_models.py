"""Users' own models, and each importance and explainer."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

from gpusel import Boruta, BorutaShap, PowerShap, SelectionWarning
from gpusel._models.binned import BinnedLearner
from tests.tables import assert_finds_signals, make_frame, make_table, quick


def library(name):
    return pytest.importorskip(name)


def catboost(kind, **options):
    return getattr(library("catboost"), kind)(iterations=15, depth=4, learning_rate=0.3, **options)


# For each name: the task that the model is tried on, and a function that makes the model.
MODELS = {
    "xgboost": ("multiclass", lambda: XGBClassifier(n_estimators=8)),
    "xgboost, early": ("binary", lambda: XGBClassifier(n_estimators=30, early_stopping_rounds=2)),
    "xgboost, piped": (
        "regression",
        lambda: make_pipeline(StandardScaler(), XGBRegressor(n_estimators=8)),
    ),
    "lightgbm": ("multiclass", lambda: library("lightgbm").LGBMClassifier(n_estimators=10)),
    "lightgbm, early": (
        "regression",
        lambda: library("lightgbm").LGBMRegressor(n_estimators=15, early_stopping_round=2),
    ),
    "catboost": ("multiclass", lambda: catboost("CatBoostClassifier")),
    "catboost, early": (
        "regression",
        lambda: catboost("CatBoostRegressor", od_wait=3, random_state=1),
    ),
    "forest": ("binary", lambda: RandomForestClassifier(10, max_depth=5)),
    "extra trees": ("regression", lambda: ExtraTreesRegressor(8, max_depth=5)),
    "boosting": ("binary", lambda: GradientBoostingClassifier(n_estimators=15)),
    "linear": ("regression", LinearRegression),
    "logistic, piped": (
        "multiclass",
        lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    ),
}


@pytest.mark.filterwarnings("ignore:Byte codes cannot")
@pytest.mark.parametrize("kind", [Boruta, BorutaShap, PowerShap])
@pytest.mark.parametrize("name", MODELS)
def test_model_is_used_quietly_and_left_untouched(kind, name, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task, make_model = MODELS[name]
    model = make_model()
    X, y = make_table(task)
    before = pickle.dumps(model)
    selector = quick(kind, model, n_trials=8).fit(X, y, sample_weight=1 + np.arange(400) % 2)
    assert sorted(selector.results_["rank"].iloc[:3]) == [1, 2, 3]
    assert (selector.results_["found_by"].iloc[:3] == "model").all()
    assert pickle.dumps(model) == before
    assert capfd.readouterr().out == ""
    assert list(tmp_path.iterdir()) == []


class Correlations:
    """A model that has no scikit-learn base class, and no `get_params`."""

    def fit(self, X, y):
        self.feature_importances_ = np.corrcoef(X.T, y)[-1, :-1]


def test_anything_with_feature_importances():
    assert_finds_signals(quick(Boruta, Correlations()).fit(*make_table()))


def test_class_weights_still_name_the_callers_labels():
    X, y = make_table()
    model = LogisticRegression(class_weight={"no": 1, "yes": 2})
    assert_finds_signals(quick(model=model).fit(X, np.array(["no", "yes"])[y]))


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("importance", ["shap", "model", "permutation"])
def test_each_importance(device, importance, task):
    selector = quick(importance=importance, n_trials=8, device=device.name)
    assert_finds_signals(selector.fit(*make_table(task)))


@pytest.mark.parametrize("model", [KNeighborsClassifier(20), RidgeClassifier()], ids=str)
def test_permutation_importance_serves_any_model(model):
    X, y = make_table("multiclass", n_columns=4)
    assert_finds_signals(quick(model=model, importance="permutation", cv=0.5, n_trials=8).fit(X, y))


def test_a_function_gets_an_estimator_and_real_values(device):
    X, y = make_table()
    X[:, 0] = 1000 + X[:, 0] / 7
    slots_of_first_column = []

    def importance(model, rows, target, *, sample_weight):
        assert isinstance(model, XGBClassifier)
        assert type(rows) is type(device.put(X))
        np.testing.assert_array_equal(target, y)
        np.testing.assert_array_equal(sample_weight, np.ones(400))
        first_column = device.put(X[:, 0])
        matches = [bool((rows[:, slot] == first_column).all()) for slot in range(rows.shape[1])]
        slots_of_first_column.append(matches.index(True))
        return model.feature_importances_

    selector = quick(importance=importance, n_trials=8, device=device.name)
    assert_finds_signals(selector.fit(X, y, sample_weight=np.ones(400)))
    assert len(set(slots_of_first_column)) > 3


@pytest.mark.parametrize("explainer", ["xgboost", "shap", "cuml", "auto"])
@pytest.mark.parametrize("kind", [BorutaShap, PowerShap])
@pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")
def test_explainers_agree(device, kind, explainer):
    X, y = make_table("multiclass")
    X[::5, 0] = np.nan
    if explainer in ("shap", "cuml") and device.name != "cpu":
        library(explainer)

    def history(explainer):
        selector = quick(
            kind,
            XGBClassifier(n_estimators=5),
            explainer=explainer,
            screens=False,
            n_trials=2,
            device=device.name,
        )
        return selector.fit(X, y, sample_weight=np.arange(400) % 3).history_

    if explainer == "cuml" and device.name == "cpu":
        with pytest.raises(ValueError, match="cuML needs a GPU"):
            history(explainer)
    else:
        pd.testing.assert_frame_equal(history(explainer), history("fused"), rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{}, {"explainer": "shap"}, {"importance": "model"}, {"importance": "permutation"}],
    ids=str,
)
def test_cuml_forest(cuda, options):
    forest = library("cuml").RandomForestClassifier(n_estimators=8, max_depth=5)
    selector = quick(model=forest, n_trials=8, **options).fit(*make_table())
    assert_finds_signals(selector)
    assert selector.device_ == "cuda:0"


@pytest.fixture
def fits(monkeypatch):
    """The layout, the fitted booster and the training cells of each trial on the fast path."""
    recorded = []
    fit = BinnedLearner.fit

    def recording(self, layout, *arguments):
        fitted = fit(self, layout, *arguments)
        recorded.append((layout, fitted, fitted.train.cells.copy()))
        return fitted

    monkeypatch.setattr(BinnedLearner, "fit", recording)
    return recorded


@pytest.mark.parametrize(
    "settings",
    [
        {
            "max_depth": 2,
            "learning_rate": 0.7,
            "reg_lambda": 9,
            "scale_pos_weight": 3,
            "max_bin": 17,
        },
        {"subsample": 0.5, "num_parallel_tree": 2, "grow_policy": "lossguide", "max_leaves": 5},
    ],
)
def test_fast_path_trains_what_the_estimator_would(fits, monkeypatch, settings):
    monkeypatch.setattr("gpusel._plan.Seeds.integer", lambda *_: 5)
    X, y = make_table()
    X[::4, 1] = np.nan
    model = XGBClassifier(n_estimators=4, **settings)
    quick(model=model, n_trials=1).fit(X, y)

    assert len(fits) == 1
    _, fitted, cells = fits[0]
    values = np.where(cells == 255, np.nan, cells).T
    assert np.nanmax(values) == settings.get("max_bin", 254) - 1
    model.set_params(random_state=5, max_bin=256).fit(values, y)
    np.testing.assert_allclose(
        fitted.predict(cells.T)[:, 0], model.predict_proba(values)[:, 1], rtol=1e-5
    )


@pytest.mark.parametrize(
    "constraints", [{"a": -1}, (-1, 0, 0, 0, 0, 0, 0), "(-1,0,0,0,0,0,0)"], ids=str
)
def test_monotone_constraints_follow_their_column(constraints):
    model = XGBRegressor(n_estimators=8, max_depth=3, monotone_constraints=constraints)
    selector = quick(model=model, screens=False).fit(*make_frame("regression"))
    decisions = selector.results_["decision"]
    assert decisions[["a", "b", "c"]].tolist() == ["rejected", "selected", "selected"]


def test_feature_weights_follow_their_column():
    weights = np.array([1e-9, 1, 1, 1, 1, 1, 1])
    model = XGBRegressor(n_estimators=8, colsample_bynode=0.5, feature_weights=weights)
    history = quick(model=model, n_trials=4).fit(*make_frame("regression")).history_
    assert (history["a"] < 0.05 * history["b"]).all()


def test_interaction_constraints_follow_their_columns(fits):
    model = XGBRegressor(n_estimators=6, interaction_constraints=[["a", "b"], ["c", "d"]])
    quick(model=model, n_trials=3).fit(*make_frame("regression"))
    for layout, fitted, _ in fits:
        splits = fitted.model.trees_to_dataframe().query("Feature != 'Leaf'")
        for _, features in splits.groupby("Tree")["Feature"]:
            used = {layout.sources[int(name[1:])] for name in features}
            assert used <= {0, 1} or used <= {2, 3} or len(used) == 1


def test_native_categories_and_a_missing_marker_are_honoured(device, fits, rng):
    X, y = make_frame("regression")
    X["c"] = pd.Categorical(np.array(list("qwertyuiop"))[pd.qcut(X["c"], 10, labels=False)])
    X.loc[::7, "a"] = -999
    model = XGBRegressor(n_estimators=8, enable_categorical=True, missing=-999)
    selector = quick(model=model, n_trials=8, explainer="fused", device=device.name)
    assert_finds_signals(selector.fit(X, y))

    layout, fitted, cells = fits[0]
    assert [kind == "c" for kind in fitted.view.feature_types] == list(layout.sources == 2)
    assert float((cells[int(layout.real_slots[0])] == 255).sum()) == len(X[::7])


def squared_error(truth, predicted):
    return predicted - truth, np.ones_like(truth)


@pytest.mark.parametrize("kind", [Boruta, BorutaShap])
@pytest.mark.parametrize(
    "setting",
    [
        {"max_bin": 1000},
        {"tree_method": "exact"},
        {"booster": "gblinear"},
        {"objective": squared_error},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_what_codes_cannot_honour_is_named_and_still_honoured(kind, setting, fits):
    (setting_name,) = setting
    selector = quick(kind, XGBRegressor(n_estimators=8, **setting), n_trials=8)
    with pytest.warns(SelectionWarning, match=setting_name):
        selector.fit(*make_table("regression"))
    assert (selector.results_["found_by"].iloc[:3] == "model").all()
    assert not fits


def test_a_users_model_gets_the_target_as_it_is(rng):
    X, score = make_table("regression")
    model = XGBRegressor(n_estimators=15, max_depth=3, objective="count:poisson")
    counts = rng.poisson(np.exp(1 + score / 2))
    assert_finds_signals(quick(model=model, task="regression").fit(X, counts))


def test_verbosity_does_not_leak():
    before = xgboost.get_config()
    quick(model=XGBClassifier(n_estimators=1, verbosity=0), n_trials=1).fit(*make_table())
    assert xgboost.get_config() == before


class WithoutImportances(BaseEstimator):
    def fit(self, X, y):
        return self


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": RandomForestClassifier}, "estimator object"),
        ({"model": XGBRegressor(), "task": "classification"}, "contradicts the model"),
        ({"model": xgboost.XGBRanker()}, "needs groups"),
        (
            {"model": XGBClassifier(monotone_constraints={"z": 1})},
            "monotone_constraints name column 'z'",
        ),
        ({"model": XGBClassifier(feature_weights=[1, 2])}, "2 feature_weights"),
        ({"model": HistGradientBoostingClassifier(monotonic_cst=[1] * 9)}, "9 monotonic_cst"),
        ({"model": make_pipeline(PCA(), LogisticRegression())}, "add, drop, move or mix"),
        ({"model": LogisticRegression(), "explainer": "fused"}, "needs an XGBoost model"),
        ({"model": LogisticRegression(), "device": "cuda"}, "cannot be honoured"),
        ({"model": KNeighborsClassifier()}, "shap cannot explain"),
        ({"model": WithoutImportances(), "importance": "model"}, "neither feature_importances_"),
        ({"importance": lambda *_, **__: [1, 2]}, "one score for each"),
        ({"importance": lambda _, X, *__, **___: X[0] * np.nan}, "NaN"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        quick(**options).fit(*make_frame())


def test_weights_are_never_dropped_unsaid():
    with pytest.raises(TypeError, match="sample_weight"):
        quick(Boruta, Correlations()).fit(*make_table(), sample_weight=np.arange(400))


@pytest.mark.filterwarnings("ignore:Byte codes cannot")
def test_a_pipeline_that_reorders_columns_is_permuted_rightly_and_not_explained():
    X, y = make_table("regression")
    model = make_pipeline(
        FunctionTransformer(np.fliplr), XGBRegressor(n_estimators=10, max_depth=2)
    )
    assert_finds_signals(quick(model=model, importance="permutation").fit(X, y))
    for importance in ("shap", "model"):
        with pytest.raises(ValueError, match="move or mix columns"):
            quick(model=model, importance=importance).fit(X, y)
    model.steps[0] = ("squash", FunctionTransformer(np.tanh))
    assert_finds_signals(quick(model=model).fit(X, y))


def test_explainer_names_what_did_the_work():
    X, y = make_frame()
    model = XGBClassifier(n_estimators=5, enable_categorical=True)
    assert quick(model=model, n_trials=2).fit(X, y).explainer_ == "fused"
    X["a"] = pd.qcut(X["a"], 5, labels=False).astype("category")
    fused = quick(model=model, n_trials=2, explainer="auto").fit(X, y)
    native = quick(model=model, n_trials=2, explainer="xgboost").fit(X, y)
    assert fused.explainer_ == "fused"
    assert native.explainer_ == "xgboost"
    np.testing.assert_allclose(fused.history_, native.history_, atol=1e-6)
    model.set_params(booster="dart", rate_drop=0.5)
    assert quick(model=model, n_trials=2).fit(X, y).explainer_ == "xgboost"


@pytest.mark.parametrize("field", [b"left_children", b"sum_hessian", b"tree_info"])
def test_an_unknown_dump_is_explained_slowly_with_a_warning(field, monkeypatch):
    save_raw = xgboost.Booster.save_raw

    def save_with_field_renamed(*arguments):
        return save_raw(*arguments).replace(field, field.upper())

    monkeypatch.setattr(xgboost.Booster, "save_raw", save_with_field_renamed)
    with pytest.warns(SelectionWarning, match="is not recognised") as warned:
        selector = quick(model=XGBClassifier(n_estimators=5)).fit(*make_table())
    assert_finds_signals(selector)
    assert selector.explainer_ == "xgboost"
    assert len(warned) == 1


def test_warnings_from_before_the_first_trial_are_kept():
    model = XGBClassifier(n_estimators=2, tree_method="approx")
    with pytest.warns(SelectionWarning) as warned:
        selector = quick(model=model, n_trials=2).fit(*make_table())
    assert selector.warnings_ == [str(warning.message) for warning in warned]
    assert selector.warnings_[0].startswith("Byte codes cannot")
