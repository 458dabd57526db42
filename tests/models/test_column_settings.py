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

from gpusel import BorutaShap, MinimalSet, PowerShap, compat, evaluate
from tests.tables import make_frame, quick

lightgbm = pytest.importorskip("lightgbm")
catboost = pytest.importorskip("catboost")

pytestmark = pytest.mark.filterwarnings(
    "ignore:PowerShap stopped short", "ignore:.*keyword has been"
)

CATBOOST_PARAMS = {"n_estimators": 15, "depth": 3, "learning_rate": 0.5}
LIGHTGBM_PARAMS = {"n_estimators": 15, "learning_rate": 0.3}


def with_text():
    """Return a table with two columns of text, of which "town" is a signal, and its target."""
    X, y = make_frame("regression", n_columns=4)
    rng = np.random.default_rng(1)
    X = X.assign(
        town=rng.choice(["x", "y", "z", None], 400), colour=rng.choice(["red", "tan"], 400)
    )
    return X, y + 3 * (X["town"] == "y")


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMRegressor(monotone_constraints=[1, -1, 0, 0], **LIGHTGBM_PARAMS),
        lightgbm.LGBMRegressor(
            feature_contri=[1, 0, 1, 1], interaction_constraints=[[0], [1, 2, 3]], **LIGHTGBM_PARAMS
        ),
        catboost.CatBoostRegressor(monotone_constraints={"b": -1}, **CATBOOST_PARAMS),
        catboost.CatBoostRegressor(monotone_constraints="a:1,1:-1", **CATBOOST_PARAMS),
        catboost.CatBoostRegressor(ignored_features=["b"], **CATBOOST_PARAMS),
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
    importances = quick(model=model, screens=False, n_trials=3).fit(X, y).history_
    assert (importances[["a", "c"]].min(axis=1) > 5 * importances["b"]).all()


@pytest.mark.parametrize(
    ("model", "setting"),
    [
        (
            catboost.CatBoostRegressor(cat_features=["town", "colour"], **CATBOOST_PARAMS),
            "cat_features",
        ),
        (
            catboost.CatBoostRegressor(cat_features=[4, 5], use_best_model=True, **CATBOOST_PARAMS),
            "cat_features",
        ),
        (
            lightgbm.LGBMRegressor(categorical_feature="name:town,colour", **LIGHTGBM_PARAMS),
            "categorical_feature",
        ),
        (
            HistGradientBoostingRegressor(categorical_features=["town", "colour"], max_iter=15),
            "categorical_features",
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_levels_follow_their_columns_and_shadows(model, setting, monkeypatch):
    fit = type(model).fit
    level_counts = []

    def recording(clone, X, y, **options):
        categorical = pd.DataFrame(X).iloc[:, clone.get_params()[setting]]
        level_counts.append(sorted(categorical.nunique(dropna=False)))
        return fit(clone, X, y, **options)

    monkeypatch.setattr(type(model), "fit", recording)
    ranks = quick(model=model, screens=False, n_trials=2).fit(*with_text()).results_["rank"]
    assert set(ranks.nsmallest(4).index) == {"a", "b", "c", "town"}
    # Both trials have "colour" and "town", and a shadow of each.
    assert level_counts == [[2, 2, 4, 4]] * 2


def test_evaluate_clones_a_catboost_model_with_levels():
    model = catboost.CatBoostRegressor(cat_features=["town", "colour"], **CATBOOST_PARAMS)
    selector = quick(MinimalSet, model, screen=None, n_features=5, cv=2)
    assert evaluate(selector, *with_text(), cv=2).score_selected > 0.7


def column_transformers():
    """Return a ColumnTransformer for each way of saying which columns a transformer takes."""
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
    ("columns_by", "last_step", "kind", "options"),
    [
        ("names", Ridge(), PowerShap, {"n_trials": 3}),
        ("names", Ridge(), MinimalSet, {"screen": None, "n_features": 4, "cv": 2}),
        ("selector", lightgbm.LGBMRegressor(**LIGHTGBM_PARAMS), BorutaShap, {"n_trials": 2}),
        (
            "selector",
            xgboost.XGBRegressor(n_estimators=9),
            BorutaShap,
            {"importance": "model", "n_trials": 2},
        ),
        (
            "positions",
            RandomForestRegressor(9, max_depth=5),
            BorutaShap,
            {"importance": "permutation", "n_trials": 2},
        ),
    ],
)
def test_importance_is_summed_back_through_a_column_transformer(
    columns_by, last_step, kind, options
):
    model = make_pipeline(column_transformers()[columns_by], last_step)
    selector = quick(kind, model, screens=False, **options).fit(*with_text())
    assert set(selector.results_["rank"].nsmallest(4).index) == {"a", "b", "c", "town"}


def test_a_vectorizer_takes_its_one_column_and_a_mixer_is_named(rng):
    X, y = make_frame("regression", n_columns=3)
    X["note"] = [" ".join(words) for words in rng.choice(["good", "bad", "fine"], (400, 3))]
    y += 4 * X["note"].str.count("good")
    vectorizer = ColumnTransformer([("words", CountVectorizer(), "note")], remainder="passthrough")
    selector = quick(model=make_pipeline(vectorizer, Ridge()), screens=False, n_trials=1).fit(X, y)
    assert selector.results_["rank"]["note"] == 1
    mixed = make_pipeline(make_column_transformer((PCA(), ["a", "b"])), Ridge())
    with pytest.raises(ValueError, match="PCA mixes its columns"):
        quick(model=mixed).fit(X, y)


def test_borutashap_lists_the_features_to_remove():
    X, y = make_frame("regression")
    selector = compat.BorutaShap(lightgbm.LGBMRegressor(**LIGHTGBM_PARAMS), classification=False)
    selector.fit(X=X, y=y, n_trials=15, sample=False, train_or_test="test", verbose=False)
    assert list(selector.features_to_remove) == selector.rejected != []


def test_powershaps_own_examples():
    X, y = with_text()
    model = catboost.CatBoostClassifier(verbose=0, use_best_model=True, **CATBOOST_PARAMS)
    numbers = X[list("abcd")]
    selected = compat.PowerShap(model=model).fit(numbers, y > 1).transform(numbers)
    assert {"a", "b", "c"} <= set(selected)

    selector = compat.PowerShap(model, automatic=False, power_iterations=3)
    assert "town" in selector.fit(X, y > 1, cat_features=["town", "colour"]).transform(X)
