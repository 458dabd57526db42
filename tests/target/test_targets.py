"""Survival, count and ranking targets, and offsets."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.neighbors import KNeighborsRegressor

import gpusel
from benchmarks import targets
from gpusel import BorutaShap, MinimalSet, SelectionWarning
from gpusel._cli.main import main
from gpusel._target import target_kind
from gpusel._target.held_out import HeldOut
from gpusel._target.reading import read_target
from gpusel._target.survival import concordance, expected_events
from tests.selectors.test_trust import DATA
from tests.tables import SELECTORS, quick

pytestmark = pytest.mark.filterwarnings("ignore:PowerShap stopped short")
ONE_CASE_OF_EACH_TASK = [
    "survival, log-normal",
    "count",
    "ranking",
    "classification with an offset",
]


def fit(name, kind=BorutaShap, model=None, n_rows=900, **options):
    case = targets.CASES[name](0, n_rows)
    return quick(kind, model, task=case.task, **options).fit(case.X, case.y, **case.per_row)


def assert_signals_without_decoy(selector):
    """Columns 0 to 2 are the signals, and column 3 the decoy. One noise column may slip in."""
    assert selector.support_[:4].tolist() == [True, True, True, False]
    assert selector.support_.sum() <= 4


@pytest.mark.full_learner
@pytest.mark.parametrize("name", targets.CASES)
def test_the_signals_are_found_and_the_decoy_is_not(name):
    assert_signals_without_decoy(fit(name, n_rows=1500, n_trials=8))


@pytest.mark.parametrize("kind", [*SELECTORS, MinimalSet])
@pytest.mark.parametrize("name", ONE_CASE_OF_EACH_TASK)
def test_every_selector_on_the_device(name, kind, cuda):
    selector = fit(name, kind, device=cuda.name)
    assert selector.support_[:4].tolist() == [True, True, True, False]
    assert sorted(selector.results_["rank"][:3]) == [1, 2, 3]


@pytest.mark.parametrize("name", targets.CASES)
def test_evaluate_on_each_backend(name, device):
    case = targets.CASES[name](1, 900)
    selector = quick(task=case.task, n_trials=1, max_order=1, device=device.name)
    with_signals = gpusel.evaluate(selector, case.X, case.y, cv=2, **case.per_row)
    only_noise = gpusel.evaluate(selector, case.X[:, 4:], case.y, cv=2, **case.per_row)
    assert with_signals.score_selected > only_noise.score_selected + 0.01
    assert target_kind(case.task).score_name in with_signals.summary()


def test_gbsg_keeps_nodes_and_pgr():
    if not DATA.is_dir():
        pytest.skip(f"the public data sets are not in {DATA}")
    X = pd.read_parquet(DATA / "gbsg.parquet").drop(columns="pid")
    y = np.rec.fromarrays([X.pop("status") == 1, X.pop("rfstime")], names="event,time")
    selector = quick().fit(X, y)
    assert selector.task_ == "survival"
    assert {"nodes", "pgr"} <= set(selector.selected_)


def test_forms_of_a_survival_target():
    X, y, *_ = targets.survival(0, 400)
    frame = pd.DataFrame({"t": pd.to_timedelta(y[:, 0], "D"), "e": np.where(y[:, 1], "Yes", "no")})
    plain = quick(task="survival").fit(X, y)
    worded = quick(task="survival").fit(X, frame)
    assert plain.results_["reason"][targets.DECOY] == "nuisance"
    pd.testing.assert_frame_equal(plain.history_, worded.history_)
    assert quick(task="survival", keep=[targets.DECOY]).fit(X, y).support_[targets.DECOY]
    with pytest.warns(SelectionWarning, match="looks like times and events"):
        assert quick(n_trials=1).fit(X, y[:, ::-1]).task_ == "regression"


def test_a_column_that_drives_the_censoring_and_matters_stays_and_so_does_its_proxy(rng):
    X, y, *_ = targets.survival(0, 1500, shared=True)
    X[:, 4] = X[:, 0] + 0.3 * rng.normal(size=1500)
    assert quick(task="survival").fit(X, y).selected_ == [0, 1, 2, 4]


def test_a_column_with_an_effect_beyond_its_offset_is_selected():
    case = targets.with_offset(0)
    assert quick().fit(case.X, case.y, offset=case.per_row["offset"] / 2).support_[:4].all()


@pytest.mark.full_learner
def test_a_column_of_the_query_is_selected_if_it_changes_the_order(rng):
    queries = np.arange(3000) // 15
    X = rng.normal(size=(3000, 4))
    X[:, 2:] = rng.normal(size=(200, 2))[queries]
    labels = np.digitize(np.where(X[:, 2] > 0, X[:, 0], X[:, 1]) + X[:, 3], [-1, 0, 1])
    selector = quick(task="ranking").fit(X, labels, groups=queries)
    assert selector.selected_ == [0, 1, 2]
    assert selector.results_["reason"][3] == "nuisance"


def test_the_hazard_is_nelson_and_aalens():
    times = np.array([3.0, 1, 2, 2])
    events = np.array([1.0, 1, 1, 0])
    hazards = expected_events(times, events, risks=np.ones(4), weights=None)
    np.testing.assert_allclose(hazards, [1 / 4 + 1 / 3 + 1, 1 / 4, 1 / 4 + 1 / 3, 1 / 4 + 1 / 3])


@pytest.mark.parametrize("n_rows", [2, 16, 101])
def test_concordance_counts_every_comparable_pair(n_rows, device, rng):
    times, risks = rng.integers(6, size=(2, n_rows)).astype(float)
    events = np.arange(n_rows) % 3 < 2
    weights = rng.random(n_rows)
    times[:2] = [0, 1]  # So at least one pair can be compared.
    outlasts = (times > times[:, None]) | ((times == times[:, None]) & ~events)
    pairs = np.outer(weights * events, weights) * outlasts
    expected = (pairs * (np.sign(risks[:, None] - risks) + 1) / 2).sum() / pairs.sum()
    on_device = map(device.put, (times, events.astype(float), risks, weights))
    assert concordance(*on_device) == pytest.approx(expected)


def test_ndcg_and_deviance_are_scikit_learns(device, rng):
    labels, scores = rng.integers(1, 5, size=(2, 60, 1)).astype(float)
    exposure = rng.random(60) + 0.5
    held_out = HeldOut(
        expected=device.put(labels),
        weights=device.put(np.ones(60)),
        observed=device.put(labels),
        exposure=device.put(exposure),
        removed=None,
        groups=device.put(np.arange(60) // 6),
        scaling=(0, 1),
    )

    ndcg = metrics.ndcg_score(labels.reshape(-1, 6), scores.reshape(-1, 6))
    assert target_kind("ranking").score(device.put(scores), held_out) == pytest.approx([ndcg])
    deviance = metrics.mean_poisson_deviance(labels, scores[:, 0] * exposure)
    assert target_kind("count").score(device.put(scores), held_out) == pytest.approx([-deviance])


def test_queries_come_together_and_those_of_one_label_go():
    target = read_target(
        y=[1, 0, 5, 2, 5, 7, 3],
        sample_weight=None,
        groups=list("abcacbb"),
        n_rows=7,
        task="ranking",
        model_task=None,
    )
    assert target.source_rows.tolist() == [0, 3, 1, 5, 6]
    assert target.groups.tolist() == [0, 0, 1, 1, 1]
    assert target.values[:2, 0].tolist() == [-1, 1]


def library_model(library, kind, **options):
    if library == "catboost":
        model_class = getattr(pytest.importorskip(library), f"CatBoost{kind}")
        return model_class(n_estimators=20, depth=3, learning_rate=0.3, **options)
    prefix = {"xgboost": "XGB", "lightgbm": "LGBM"}[library]
    model_class = getattr(pytest.importorskip(library), prefix + kind)
    return model_class(n_estimators=15, max_depth=3, learning_rate=0.3, **options)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ranking", "Ranker"),
        ("ranking with an offset", "Ranker"),
        ("count", "Regressor"),
        ("survival, Weibull", "Regressor"),
        ("three classes with an offset", "Classifier"),
    ],
)
def test_a_users_model_with_weights_and_early_stopping(name, kind, library):
    case = targets.CASES[name](0, 900)
    model = library_model(library, kind, early_stopping_rounds=5)
    task = "auto" if kind == "Ranker" or name == "count" else case.task
    selector = quick(MinimalSet, model, task=task, screen=None, n_features=3, cv=2)
    selector.fit(case.X[:, :5], case.y, sample_weight=1 + np.arange(900) % 2, **case.per_row)
    assert selector.task_ == case.task
    assert selector.selected_ == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "model", "options"),
    [
        ("survival, Weibull", xgboost.XGBRegressor(n_estimators=9, objective="survival:cox"), {}),
        ("count", RandomForestRegressor(20, max_depth=4, max_features=0.5), {}),
        ("ranking", xgboost.XGBRanker(n_estimators=9, tree_method="approx"), {}),
        ("classification with an offset", None, {"importance": "permutation", "cv": 0.3}),
    ],
)
def test_other_models_and_importances(name, model, options, recwarn):
    results = fit(name, model=model, n_trials=3, **options).results_
    assert sorted(results["rank"][:3]) == [1, 2, 3]
    assert sorted(results["importance"].nlargest(3).index) == [0, 1, 2]


@pytest.mark.parametrize("name", ONE_CASE_OF_EACH_TASK)
def test_a_checkpoint_continues_and_knows_its_data(name, tmp_path):
    X, y, task, per_row = targets.CASES[name](0, 600)
    path = tmp_path / "run"
    quick(task=task, n_trials=2).fit(X, y, checkpoint=path, **per_row)
    resumed = quick(task=task, n_trials=4).fit(X, y, checkpoint=path, **per_row)
    assert resumed.results_.equals(quick(task=task, n_trials=4).fit(X, y, **per_row).results_)
    with pytest.raises(ValueError, match="differs in the target"):
        quick(task=task).fit(X, y, checkpoint=path, **per_row | {"offset": X[:, 5]})


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("survival, Weibull", "--event e"),
        ("count", "--exposure exposure --method minimal"),
        ("ranking", "--task ranking --group groups --evaluate"),
        ("regression with an offset", "--offset offset --repeats 2"),
    ],
)
def test_on_the_command_line(name, flags, tmp_path, capsys):
    X, y, _, per_row = targets.CASES[name](0, 900)
    # Only a survival target has a second column, of events.
    target_columns = dict(zip(["y", "e"], np.reshape(y, (900, -1)).T, strict=False))
    table = pd.DataFrame(X[:, :5], columns=list("abcdf")).assign(**target_columns, **per_row)
    path = tmp_path / "table.csv"
    table.to_csv(path, index=False)

    command = f"select {path} --target y --seed 0 --json --trials 8 {flags}"
    assert main(command.split()) == 0
    assert json.loads(capsys.readouterr().out)["selected"] == ["a", "b", "c"]


ONES = np.ones(6)
AT_2 = np.arange(6) == 2  # True only in row 2, where most of the faults below are put.


@pytest.mark.parametrize(
    ("options", "y", "per_row", "message"),
    [
        ({"task": "survival"}, np.c_[1 - 3 * AT_2, ONES], {}, "time is negative.*row 2 .*-2"),
        ({"task": "survival"}, np.c_[2 * ONES, 1 + AT_2], {}, "not yes or no.*row 2 "),
        ({"task": "survival"}, np.c_[ONES, np.arange(6)], {}, "The time comes first"),
        ({"task": "survival"}, np.c_[ONES, 0 * ONES], {}, "no event at all"),
        ({"task": "survival"}, ONES, {}, "time, then event"),
        ({"task": "count"}, pd.Series(1 - 3 * AT_2, range(5, 11)), {}, "negative.*row 2 .*it 7"),
        ({"task": "count"}, 0 * ONES, {}, "no event at all"),
        ({}, ONES, {"exposure": ~AT_2}, "exposure is 0 or less.*row 2 "),
        ({}, ONES, {"exposure": ~AT_2, "sample_weight": np.arange(6)}, "0 or less.*row 2 "),
        ({}, AT_2, {"offset": np.where(AT_2, np.nan, 0)}, "offset is missing.*row 2 "),
        ({}, np.arange(6) % 3, {"offset": ONES}, "offset must have 3 column"),
        ({"task": "regression"}, AT_2, {"exposure": ONES}, 'belongs to task="count"'),
        ({"task": "ranking"}, AT_2, {}, "needs groups"),
        ({"task": "ranking"}, AT_2, {"groups": [0, 0, 1, 1, 2, 2]}, "Fewer than two queries"),
        (
            {"model": RandomForestClassifier()},
            AT_2,
            {"offset": ONES},
            "cannot start from an offset",
        ),
        ({"model": KNeighborsRegressor()}, ONES, {"exposure": 1 + AT_2}, "needs sample_weight"),
    ],
)
def test_faults_name_their_cause_and_row(options, y, per_row, message):
    with pytest.raises((ValueError, TypeError), match=message):
        quick(**options).fit(np.arange(12.0).reshape(6, 2), y, **per_row)


def test_on_dask_the_trials_spread_and_the_rows_do_not(client):
    X, y, task, per_row = targets.count(0, 600)
    serial = quick().fit(X, y, **per_row)
    on_dask = quick(client=client).fit(X, y, **per_row)
    assert serial.results_.equals(on_dask.results_)
    spread = pytest.importorskip("dask.array").from_array(X, (300, -1))
    with pytest.raises(ValueError, match="exposure and the task count cannot be honoured"):
        quick(task=task, client=client).fit(spread, y, **per_row)
