"""A user's model gets the screens, the shortlist and the error level by default."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from benchmarks import kinds, users_models
from gpusel import Boruta, ConditionalFDR, MinimalSet, Table, compat, evaluate
from tests.selectors.test_published_rule import as_a_release_stored_it
from tests.setups import setup_of
from tests.tables import SELECTORS, make_table, quick

WIDE, Y = make_table("regression", n_rows=300, n_columns=40)
TREE = DecisionTreeRegressor(max_depth=4)
pytestmark = pytest.mark.filterwarnings("ignore:PowerShap stopped short")


def cheap(kind=Boruta, model=TREE, **options):
    return quick(kind, model, **{"importance": "model", "max_order": 1} | options)


def n_in_trials(selector):
    return int(selector.history_.notna().any().sum())


@pytest.mark.parametrize("kind", [*SELECTORS, MinimalSet])
def test_screens_find_the_copy_that_the_model_passes_over_on_a_shortlist(kind):
    X = np.column_stack([WIDE[:, :39], WIDE[:, 0] + WIDE[:, 39] / 2])
    selector = cheap(kind).fit(Table(X), Y)
    assert selector.support_[:3].all()
    assert selector.results_["p_value"].iloc[39] < 1e-6
    assert selector.support_[39] or kind is MinimalSet
    assert n_in_trials(selector) < 15


@pytest.mark.parametrize("n_columns", [12, 80], ids=["all columns", "a shortlist"])
def test_a_linear_models_collinear_noise_is_no_evidence(n_columns):
    """Against shadows that are shuffled one by one, such noise is selected in every run."""
    problem = users_models.collinear_noise(0, n_columns)
    problem.X[:, -4:] += 0.12 * problem.y[:, None] / problem.y.std()  # Lucky enough to be listed.
    selector = cheap(model=LinearRegression()).fit(problem.X, problem.y)
    assert selector.history_.iloc[0, -4:].max() > selector.history_.iloc[0, :2].max()
    assert (selector.results_["trial_p_value"].iloc[-4:] > 0.01).all()


def test_the_screens_see_text_of_many_levels_encoded_and_the_model_does_not():
    problem = kinds.postcodes(0)
    X, y = problem.X[:3000], problem.y[:3000]
    levels_seen = []

    def importance(model, rows, *_, **__):
        levels_seen.append(rows.max())
        return model.feature_importances_

    results = cheap(importance=importance, n_trials=1).fit(X, y).results_
    assert results["screen_p_value"].iloc[0] < 1e-30 < 0.05 < results["screen_p_value"].iloc[3]
    assert min(levels_seen) > 1000


@pytest.mark.parametrize(
    ("first_step", "importance"),
    [
        (PCA(30), "permutation"),
        (ColumnTransformer([("one", StandardScaler(), [39])]), "model"),
    ],
    ids=["counts columns", "drops columns"],
)
def test_a_model_that_might_fail_on_a_shortlist_gets_all_columns(first_step, importance):
    model = make_pipeline(first_step, LinearRegression())
    selector = cheap(model=model, importance=importance, n_trials=1).fit(WIDE, Y)
    assert n_in_trials(selector) == 40
    assert selector.selected_ == [0, 1, 2]


def test_settings_follow_their_columns_onto_a_shortlist():
    """The first signal may only lower the target, and a column off the list is named too."""
    names = [f"x{column}" for column in range(40)]
    constrained = DecisionTreeRegressor(max_depth=4, monotonic_cst=[-1] + [0] * 38 + [1])
    step = ColumnTransformer([("some", StandardScaler(), ["x1", "x39"])], remainder="passthrough")
    for model, found_by in ((constrained, "association"), (make_pipeline(step, TREE), "model")):
        selector = cheap(model=model).fit(pd.DataFrame(WIDE, columns=names), Y)
        assert selector.history_["x39"].isna().all()
        assert selector.results_["found_by"].iloc[:3].tolist() == [found_by, "model", "model"]


@pytest.mark.parametrize(
    ("options", "n_rows"),
    [({}, 100), ({"train_rows": None}, 300), ({"shortlist": False}, 300)],
    ids=str,
)
def test_a_shortlists_trials_sample_the_rows(options, n_rows, monkeypatch):
    monkeypatch.setattr("gpusel._methods.base._MAX_SHORTLIST_TRAIN_ROWS", 100)
    trained = []

    def importance(model, *_, **__):
        trained.append(model.tree_.n_node_samples[0])
        return model.feature_importances_

    cheap(importance=importance, n_trials=1, **options).fit(WIDE, Y)
    assert trained == [n_rows]


def test_a_conditional_test_refits_a_users_model_on_all_rows():
    choices = setup_of(ConditionalFDR(TREE), WIDE, Y).choices
    assert choices.row_limits.train is None
    assert not choices.lowers_train_rows


def two_targets(smaller_unit=1e-3):
    """Each is positive, and has one signal."""
    X = WIDE[:, :4]
    return X, (6 + X[:, :2] + 0.4 * WIDE[:, 4:6]) * [1, smaller_unit]


@pytest.mark.parametrize("criterion", ["squared_error", "poisson"])
def test_several_targets_count_alike_whatever_their_units(criterion):
    selector = cheap(model=DecisionTreeRegressor(max_depth=4, criterion=criterion), screens=False)
    history = selector.fit(*two_targets(2**-10)).history_
    assert selector.selected_ == [0, 1]
    pd.testing.assert_frame_equal(selector.fit(*two_targets(2**-30)).history_, history)


def test_the_widest_target_and_a_single_one_keep_their_units():
    X, y = two_targets()
    assert (setup_of(cheap(), X, y).target.values[:, 0] == y[:, 0]).all()
    assert (setup_of(cheap(), X, y[:, 1]).target.values[:, 0] == y[:, 1]).all()


def test_scores_stay_in_the_users_units():
    X, y = two_targets()
    options = {"scoring": "neg_mean_absolute_error", "cv": KFold(2)}
    minimal = cheap(MinimalSet, LinearRegression(), screen=None, **options).fit(X, y)
    assert minimal.path_.loc[4, "score"] == pytest.approx(
        cross_val_score(LinearRegression(), X, y, **options).mean()
    )
    assert minimal.results_["rank"].iloc[:2].max() == 2

    # `evaluate` scores the model that its user would train, which neglects the smaller target.
    model = DecisionTreeRegressor(max_depth=2)
    evaluation = evaluate(cheap(model=model, n_trials=1), X, y, cv=KFold(2))
    assert evaluation.score_all == pytest.approx(cross_val_score(model, X, y, cv=KFold(2)).mean())


def test_stand_ins_and_a_releases_checkpoint_leave_the_targets_as_they_are(tmp_path):
    X, y = two_targets()
    stand_in = compat.BorutaPy(
        RandomForestRegressor(max_depth=3), n_estimators=2, max_iter=10, random_state=0
    )
    assert not stand_in.fit(X, y).support_[1]

    path = tmp_path / "run.jsonl"
    cheap(screens=False, n_trials=1).fit(X, y, checkpoint=path)
    as_a_release_stored_it(path, {"screens": False})
    history = cheap(n_trials=2).fit(X, y, checkpoint=path).history_
    assert history.iloc[1, 1] < 0.05 < 0.3 < history.iloc[0, 1]
