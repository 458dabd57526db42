import logging
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

from gpusel._plan import Outcome
from gpusel._trial.trials import Trials
from gpusel.compat import Boruta, BorutaPy, BorutaShap, PowerShap, _row_sample, load_data
from gpusel.compat._boruta_py import automatic_trees
from gpusel.compat._kxy import kxy_votes
from tests.scripted import GOLDEN
from tests.tables import make_frame

X, Y = make_frame()
pytestmark = pytest.mark.filterwarnings("ignore:PowerShap stopped short")


def booster(**options):
    return XGBClassifier(**{"n_estimators": 10, "max_depth": 3, "n_jobs": 1} | options)


def forest():
    return RandomForestClassifier(10, max_depth=4)


@pytest.fixture
def scripted(monkeypatch):
    """Return a function that scripts each trial's importances, and returns a table to match."""

    def script(real, probes):
        def run(_, plan, timings):
            scores = np.asarray(real(plan.index), float)[list(plan.columns)]
            return Outcome(
                scores, np.resize(np.asarray(probes(plan.index), float), len(plan.probes))
            )

        monkeypatch.setattr(Trials, "run", run)
        values = np.random.default_rng(0).normal(size=(len(Y), len(real(0))))
        return pd.DataFrame(values).add_prefix("f"), Y

    return script


@pytest.mark.parametrize("case", GOLDEN["histories"])
def test_each_class_decides_as_its_original(scripted, case):
    golden = GOLDEN["histories"][case]
    expected = GOLDEN["compat_histories"][case]
    patterns = golden["patterns"]
    n_trials = len(golden["patterns"][0])
    table = scripted(
        lambda trial: [2 if pattern[trial] == "1" else 0.5 for pattern in patterns], lambda _: 1
    )

    def letters(selected, tentative):
        """Spell the decisions: C is confirmed, T tentative and R rejected."""
        decided = dict.fromkeys(tentative, "T") | dict.fromkeys(selected, "C")
        return "".join(decided.get(name, "R") for name in table[0])

    kxy = Boruta(lambda n_vars: booster())
    learner = kxy.fit(*table, n_evaluations=n_trials)
    assert (learner is None) == ("C" not in expected["kxy"]["decision"])
    assert list(kxy.hits.values()) == expected["kxy"]["hits"]
    assert letters(kxy.selected_variables, kxy.ambiguous_variables) == expected["kxy"]["decision"]
    assert kxy.selected_variables == expected["kxy"]["selected_order"]

    shap = BorutaShap(booster()).fit(*table, n_trials=n_trials, verbose=False)
    assert letters(shap.accepted, shap.tentative) == golden["bonferroni-active"]["decisions"]

    for correction in ("bonferroni", "two-step"):
        py = BorutaPy(forest(), two_step=correction == "two-step", max_iter=n_trials).fit(*table)
        assert py.support_.tolist() == [letter == "C" for letter in golden[correction]["decisions"]]
        assert py.support_weak_.tolist() == golden[correction]["rough_fix_selects"]
    assert py.ranking_.tolist() == expected["ranking"]
    assert py.importance_history_.shape == (golden["two-step"]["n_trials"] + 1, len(patterns))


def test_the_originals_tables_of_numbers():
    for row in GOLDEN["kxy_thresholds"]:
        decisions = kxy_votes(np.arange(row["trials"] + 1), row["trials"], row["pval"])
        assert "".join("CTR"[vote] for vote in decisions) == row["decision_for_hits_0_to_T"]
    for row in GOLDEN["auto_trees"]:
        assert automatic_trees(row["active"], row["max_depth"]) == row["trees"]
    for n_rows, sizes in GOLDEN["sample_ladder"].items():
        assert _row_sample.sample_sizes(int(n_rows)) == sizes


def test_boruta_shaps_histories_hold_z_scores_below_a_row_of_zeros(scripted, monkeypatch):
    monkeypatch.setattr("gpusel._methods.shadow_pool._MIN_SHADOWS", 4)  # as the golden row has
    golden = GOLDEN["z_scores"]
    table = scripted(lambda _: golden["real"], lambda _: golden["shadow"])
    selector = BorutaShap(booster()).fit(*table, n_trials=1)
    assert not selector.history_x.iloc[0].any()
    z = np.array(golden["z"])
    figures = [np.max, np.min, np.mean, np.median]
    np.testing.assert_allclose(selector.history_x.iloc[1], [*z[:4], *(f(z[4:]) for f in figures)])
    np.testing.assert_allclose(selector.history_shadow[1], z[4:])
    assert selector.history_hits.tolist() == [[0, 0, 0, 0], [1, 1, 0, 0]]


def test_boruta_shaps_rough_fix_empties_the_tentative_list(scripted, capsys):
    golden = GOLDEN["rough_fix"]
    table = scripted(golden["importance_by_trial"].__getitem__, golden["shadow_max"].__getitem__)
    selector = BorutaShap(booster()).fit(*table, n_trials=5, normalize=False)
    assert selector.Subset(tentative=True).shape[1] == 3
    selector.TentativeRoughFix()
    assert (selector.accepted, selector.tentative, selector.rejected) == (["f0", "f2"], [], ["f1"])
    assert "3 attributes remain tentative" in capsys.readouterr().out


@pytest.mark.parametrize("measure", ["Shap", "gini", "perm"])
@pytest.mark.parametrize(
    "rows", [{"train_or_test": "Train"}, {"stratify": Y, "sample_weight": Y + 1}]
)
def test_boruta_shap_finds_the_signals_by_each_measure(device, measure, rows):
    selector = BorutaShap(booster(), measure, device=device.name)
    assert selector.fit(X, Y, n_trials=9, verbose=False, **rows).accepted[:3] == ["a", "b", "c"]
    assert pickle.loads(pickle.dumps(selector)).transform(X[:3]).equals(selector.Subset()[:3])


def test_boruta_shaps_readme_script(tmp_path):
    X, y = load_data(data_type="regression")
    assert (X.shape, load_data()[0].shape) == ((442, 10), (569, 30))
    selector = BorutaShap(importance_measure="gini", classification=False)
    selector.fit(X=X[["bmi", "s5", "sex"]][:150], y=y[:150], n_trials=6, random_state=0)
    assert selector.accepted == ["bmi", "s5"]
    selector.results_to_csv(filename=str(tmp_path / "out"))
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["Average Feature Importance"].is_monotonic_decreasing
    assert table["Decision"].value_counts().to_dict() == {"Shadow": 4, "Accepted": 2, "Rejected": 1}
    ax = selector.plot(which_features="accepted", display=False)
    assert len(ax.get_xticklabels()) == 6


def test_on_cuda_the_default_forest_is_xgboosts(cuda):
    selector = BorutaShap(importance_measure="gini", device=cuda.name).fit(X, Y, n_trials=1)
    assert selector._selector.model.num_parallel_tree == 100
    assert (selector._selector.device_, selector.hits[:3].tolist()) == ("cuda:0", [1, 1, 1])


@pytest.mark.parametrize(
    ("options", "size"), [({"sample": True}, 40), ({"sample_fraction": 0.3}, 120)]
)
def test_sampled_rows_pass_the_kolmogorov_smirnov_test(monkeypatch, options, size):
    seen = []
    test = _row_sample.stats.ks_2samp

    def recording(scores, drawn):
        result = test(scores, drawn)
        seen.append((len(scores), len(drawn), result.pvalue))
        return result

    monkeypatch.setattr(_row_sample.stats, "ks_2samp", recording)
    selector = BorutaShap(booster()).fit(X, Y, n_trials=1, train_or_test="train", **options)
    assert seen[0][:2] == (400, size)
    assert [p > 0.95 for *_, p in seen] == [False] * (len(seen) - 1) + [True]
    everything = BorutaShap(booster()).fit(X, Y, n_trials=1, train_or_test="train")
    assert not selector.history_x.equals(everything.history_x)


def test_kxys_factory_gets_the_column_count_and_lastly_the_path():
    calls = []

    def factory(n_vars, path=None):
        calls.append((n_vars, path))
        return forest().set_params(random_state=0)

    selector = Boruta(factory, path="model.bin", random_state=0)
    learner = selector.fit(X.rename(columns={"a": "shaddow_a"}), Y, n_evaluations=6)
    assert selector.selected_variables == ["shaddow_a", "c", "b"]
    assert (set(calls[:-1]), calls[-1]) == ({(14, None)}, (3, "model.bin"))
    assert learner.score(X[["a", "c", "b"]].to_numpy(), Y) > 0.8


def test_kxys_warnings(scripted, caplog):
    table = scripted(lambda _: [0.5], lambda _: 1)
    with caplog.at_level(logging.WARNING):
        assert Boruta(lambda n_vars: booster()).fit(*table, max_duration=1e-9) is None
    for words in ("ran out after 1 trial", "Ambiguous variables: ['f0']", "No variable"):
        assert words in caplog.text


def test_powershaps_table_is_the_originals(scripted):
    golden = GOLDEN["powershap_tables"][0]
    impacts = pd.DataFrame(golden["impacts_float64"])
    values, y = scripted(
        lambda trial: impacts.iloc[trial, :-1], lambda trial: impacts.iloc[trial, -1]
    )
    values.columns = impacts.columns[:-1]
    table = PowerShap(automatic=False).fit(values, y)._processed_shaps_df
    assert list(table) == [
        "impact",
        "p_value",
        "effect_size",
        "power_0.01_alpha",
        "0.99_power_its_req",
    ]
    assert table["impact"].is_monotonic_decreasing
    for name, row in golden["rows"].items():
        np.testing.assert_allclose(table.loc[name], [*row[:4], np.ceil(row[4])], atol=1e-8)
    everything = PowerShap(automatic=False, include_all=True).fit(values, y)._processed_shaps_df
    assert everything.loc["noise"].iloc[-1] == np.inf


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({"cv": KFold(3)}, {}),
        ({"stratify": True, "force_convergence": True, "limit_convergence_its": 1}, {}),
        ({}, {"stratify": X["g"] > 0, "groups": np.arange(400) % 40}),
    ],
)
def test_powershap_is_a_selector_that_clones_and_pickles(options, arguments):
    selector = clone(PowerShap(booster(), limit_recursive_automatic=0, **options))
    selector = pickle.loads(pickle.dumps(selector.fit(X, Y, **arguments)))
    assert selector.get_feature_names_out().tolist()[:3] == ["a", "b", "c"]
    assert selector.transform(X).equals(X.loc[:, selector._p_values < 0.01])


def test_powershaps_fit_keywords_reach_the_model_split_with_the_rows():
    seen = []

    class Noting(LogisticRegression):
        def fit(self, X, y, tag=None, per_row=None):
            seen.append((tag, (per_row == y).all(), len(y)))
            return super().fit(X, y)

    selector = clone(PowerShap(Noting(), power_iterations=2, automatic=False, tag="given"))
    selector.fit(X, Y, per_row=Y)
    assert seen == [("given", True, 320)] * 2


def test_boruta_py_sizes_its_forest_and_leaves_the_callers_alone(monkeypatch):
    sizes = []
    fit = RandomForestClassifier.fit
    estimator = forest().set_params(max_depth=25)

    def recording(model, X, y):
        sizes.append(model.n_estimators)
        return fit(model, X, y)

    monkeypatch.setattr(RandomForestClassifier, "fit", recording)
    selector = BorutaPy(estimator, n_estimators="auto", max_iter=9, random_state=0)
    make_pipeline(selector, LogisticRegression()).fit(X, Y)
    assert (sizes[0], sizes[-1] < sizes[0], estimator.n_estimators) == (14, True, 10)
    assert (selector.n_features_, selector.ranking_[:3].tolist()) == (3, [1, 1, 1])
    assert selector.transform(X, return_df=True).equals(X[["a", "b", "c"]])


def test_boruta_py_stops_when_its_decisions_stall(scripted):
    table = scripted(lambda trial: [2 * (trial % 2 == 0)], lambda _: 1)
    selector = BorutaPy(forest(), early_stopping=True, n_iter_no_change=8).fit(*table)
    assert len(selector.importance_history_) == 1 + 9
    assert [selector.transform(table[0], weak=weak).shape[1] for weak in (False, True)] == [0, 1]
