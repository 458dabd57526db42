"""Models whose settings refer to columns, and pipelines that begin with a ColumnTransformer."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from gpusel import MinimalSet, PowerShap, compat, evaluate
from tests.tables import make_frame, quick

lightgbm, catboost = pytest.importorskip("lightgbm"), pytest.importorskip("catboost")
pytestmark = pytest.mark.filterwarnings(
    "ignore:PowerShap stopped short", "ignore:.*keyword has been"
)
CAT = {"n_estimators": 15, "depth": 3, "learning_rate": 0.5}
LGBM = {"n_estimators": 15, "learning_rate": 0.3}


def with_text():
    X, y = make_frame("regression", n_columns=4)
    rng = np.random.default_rng(1)
    X = X.assign(
        town=rng.choice(["x", "y", "z", None], 400), colour=rng.choice(["red", "tan"], 400)
    )
    return X, y + 3 * (X["town"] == "y")


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMRegressor(monotone_constraints=[1, -1, 0, 0], **LGBM),
        lightgbm.LGBMRegressor(
            feature_contri=[1, 0, 1, 1], interaction_constraints=[[0], [1, 2, 3]], **LGBM
        ),
        catboost.CatBoostRegressor(monotone_constraints={"b": -1}, **CAT),
        catboost.CatBoostRegressor(monotone_constraints="a:1,1:-1", **CAT),
        catboost.CatBoostRegressor(ignored_features=["b"], **CAT),
        HistGradientBoostingRegressor(
            monotonic_cst={"b": -1}, interaction_cst=[{0, 1}], max_iter=15
        ),
        RandomForestRegressor(10, max_depth=4, monotonic_cst=[1, -1, 0, 0]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_constraint_follows_its_column(model):
    """Each one keeps the model from using b, which raises the target."""
    X, y = make_frame("regression", n_columns=4)
    importances = quick(model=model, n_trials=3).fit(X, y).history_
    assert (importances[["a", "c"]].min(axis=1) > 5 * importances["b"]).all()


@pytest.mark.parametrize(
    ("model", "levels_of"),
    [
        (catboost.CatBoostRegressor(cat_features=["town", "colour"], **CAT), "cat_features"),
        (
            catboost.CatBoostRegressor(cat_features=[4, 5], use_best_model=True, **CAT),
            "cat_features",
        ),
        (
            lightgbm.LGBMRegressor(categorical_feature="name:town,colour", **LGBM),
            "categorical_feature",
        ),
        (
            HistGradientBoostingRegressor(categorical_features=["town", "colour"], max_iter=15),
            "categorical_features",
        ),
    ],
    ids=lambda each: type(each).__name__,
)
def test_levels_follow_their_columns_and_shadows(model, levels_of, monkeypatch):
    fit, counts = type(model).fit, []

    def recording(own, X, y, **options):
        levels = pd.DataFrame(X).iloc[:, own.get_params()[levels_of]]
        counts.append(sorted(levels.nunique(dropna=False)))
        return fit(own, X, y, **options)

    monkeypatch.setattr(type(model), "fit", recording)
    ranks = quick(model=model, n_trials=2).fit(*with_text()).results_["rank"]
    assert set(ranks.nsmallest(4).index) == {"a", "b", "c", "town"}
    assert counts == [[2, 2, 4, 4]] * 2


def test_evaluate_clones_a_catboost_model_with_levels():
    model = catboost.CatBoostRegressor(cat_features=["town", "colour"], **CAT)
    selector = quick(MinimalSet, model, screen=None, n_features=5, cv=2)
    assert evaluate(selector, *with_text(), cv=2).score_selected > 0.7


def fronts():
    numbers = make_pipeline(SimpleImputer(), FunctionTransformer(np.tanh), StandardScaler())
    filled = SimpleImputer(strategy="constant", fill_value="none")
    listed = OrdinalEncoder(categories=[["none", "x", "z", "y"], ["tan", "red"]])
    return {
        "names": make_column_transformer(
            (numbers, list("abcd")), (OneHotEncoder(), ["town", "colour"])
        ),
        "selector": make_column_transformer(
            (OneHotEncoder(drop="first"), make_column_selector(dtype_exclude="number")),
            remainder="passthrough",
        ),
        "positions": make_column_transformer(
            ("passthrough", slice(0, 3)), (make_pipeline(filled, listed), [4, -1])
        ),
    }


@pytest.mark.parametrize(
    ("front", "last", "kind", "options"),
    [
        ("names", Ridge(), PowerShap, {"n_trials": 3}),
        ("names", Ridge(), MinimalSet, {"screen": None, "n_features": 4, "cv": 2}),
        ("selector", lightgbm.LGBMRegressor(**LGBM), None, {}),
        ("selector", xgboost.XGBRegressor(n_estimators=9), None, {"importance": "model"}),
        ("positions", RandomForestRegressor(9, max_depth=5), None, {"importance": "permutation"}),
    ],
)
def test_importance_is_summed_back_through_a_column_transformer(front, last, kind, options):
    model, limit = make_pipeline(fronts()[front], last), {} if kind else {"n_trials": 2}
    selector = quick(*filter(None, [kind]), model=model, **options, **limit).fit(*with_text())
    assert set(selector.results_["rank"].nsmallest(4).index) == {"a", "b", "c", "town"}


def test_a_vectorizer_takes_its_one_column_and_a_mixer_is_named(rng):
    X, y = make_frame("regression", n_columns=3)
    X["note"] = [" ".join(words) for words in rng.choice(["good", "bad", "fine"], (400, 3))]
    y += 4 * X["note"].str.count("good")
    front = ColumnTransformer([("words", CountVectorizer(), "note")], remainder="passthrough")
    selector = quick(model=make_pipeline(front, Ridge()), n_trials=1).fit(X, y)
    assert selector.results_["rank"]["note"] == 1
    mixed = make_pipeline(make_column_transformer((PCA(), ["a", "b"])), Ridge())
    with pytest.raises(ValueError, match="PCA mixes its columns"):
        quick(model=mixed).fit(X, y)


def test_borutashap_lists_the_features_to_remove():
    X, y = make_frame("regression")
    selector = compat.BorutaShap(lightgbm.LGBMRegressor(**LGBM), classification=False)
    selector.fit(X=X, y=y, n_trials=15, sample=False, train_or_test="test", verbose=False)
    assert list(selector.features_to_remove) == selector.rejected != []


def test_powershaps_own_examples():
    X, y = with_text()
    model = catboost.CatBoostClassifier(verbose=0, use_best_model=True, **CAT)
    numbers = X[list("abcd")]
    assert {"a", "b", "c"} <= set(
        compat.PowerShap(model=model).fit(numbers, y > 1).transform(numbers)
    )
    selector = compat.PowerShap(model, automatic=False, power_iterations=3)
    assert "town" in selector.fit(X, y > 1, cat_features=["town", "colour"]).transform(X)
