"""The one place that decides, on many scripted p-values, and the level in whole fits."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from benchmarks import kinds
from gpusel import Boruta, BorutaShap, MinimalSet, PowerShap, ShadowFDR
from gpusel._cli.main import main
from gpusel._findings import MODEL, REJECTED, SELECTED, TENTATIVE, Finding
from gpusel._methods.boruta import BorutaMethod
from gpusel._methods.null_distribution import ShadowTail
from gpusel._methods.shadow_fdr import ShadowFdrMethod
from gpusel._run.decide import decide
from gpusel._screens.stages import SCREENS
from gpusel._stats import ErrorLevel
from tests.tables import make_frame, quick

N_RUNS = 1500
N_COLUMNS = 30
N_SIGNALS = 5


def scripted(rng, correlation, method):
    """Return the findings of trials and screens. The p-values of noise are exactly uniform."""
    shared = rng.normal(size=(1 + len(SCREENS), 1)) * correlation**0.5
    z = shared + rng.normal(size=(len(shared), N_COLUMNS)) * (1 - correlation) ** 0.5
    z[rng.integers(len(z), size=N_SIGNALS), np.arange(N_SIGNALS)] += 6
    trials, *others = special.ndtr(-z)
    total = sum(screen.share for screen in SCREENS.values())  # A fit scales them to 1 as well.
    screens = [
        Finding(name, p_values, screen.share / total * (1 - method.trials_share))
        for (name, screen), p_values in zip(SCREENS.items(), others, strict=True)
    ]
    return [Finding(MODEL, trials, method.trials_share), *screens]


@pytest.mark.parametrize("correlation", [0, 0.6])
@pytest.mark.parametrize("level", [0.01, 0.05, 0.2])
@pytest.mark.parametrize("method", [BorutaMethod, ShadowFdrMethod])
def test_the_level_is_spent_and_not_passed(method, level, correlation, rng):
    is_fdr = method is ShadowFdrMethod
    spent = method(**{"fdr" if is_fdr else "alpha": level}).error_level()
    runs = [decide(scripted(rng, correlation, method), spent) for _ in range(N_RUNS)]
    selected = np.array([run.decisions == SELECTED for run in runs])
    adjusted = np.array([run.adjusted_p_values for run in runs])
    np.testing.assert_array_equal(selected, adjusted <= level)
    false = selected[:, N_SIGNALS:].sum(axis=1)
    errors = false / selected.sum(axis=1).clip(1) if is_fdr else false > 0
    assert errors.mean() <= level + 2.5 * errors.std() / N_RUNS**0.5
    assert correlation or errors.mean() > level / 2
    assert selected[:, :N_SIGNALS].mean() > 0.9


def test_tests_that_agree_pool_their_shares():
    first = Finding("first", np.array([0.01, 0.01, 0.5]), 0.25)
    second = Finding("second", np.array([0.01, 0.9, 0.03]), 0.75)
    decided = decide([first, second], ErrorLevel(0.05, is_fdr=False))
    assert decided.p_values == pytest.approx([0.01, 0.04, 0.04])


def test_what_a_column_needs_from_the_trials_selects_it(rng):
    level = BorutaMethod().error_level()
    for _ in range(50):
        trials, *screens = scripted(rng, 0, BorutaMethod)
        by_screens = decide(screens, level)
        enough = trials.p_values <= by_screens.cutoff * trials.share
        enough |= by_screens.decisions == SELECTED
        assert (decide([trials, *screens], level).decisions[enough] == SELECTED).all()


def test_a_test_without_a_share_selects_by_its_votes_and_leaves_no_rate():
    votes = np.array([SELECTED, TENTATIVE, REJECTED, REJECTED])
    trials = Finding(MODEL, np.array([0.001, 0.2, 0.9, 0.9]), share=0, votes=votes)
    screen = Finding("association", np.array([0.5, 0.5, 1e-6, 0.3]))
    alone = decide([trials], None)
    np.testing.assert_array_equal(alone.decisions, votes)
    np.testing.assert_array_equal(alone.p_values, trials.p_values)

    both = decide([trials, screen], ErrorLevel(0.05, is_fdr=False))
    assert both.decisions.tolist() == [SELECTED, TENTATIVE, SELECTED, REJECTED]
    assert both.found_by[[0, 2]].tolist() == [MODEL, "association"]
    assert both.p_values.tolist() == [0.002, 0.4, 2e-6, 0.6]
    assert np.isnan(both.adjusted_p_values).all()


def test_a_test_with_a_share_cannot_select_by_a_vote():
    votes = np.array([SELECTED, REJECTED, REJECTED])
    credited = np.array([True, True, False])
    trials = Finding(MODEL, np.full(3, 0.5), 0.2, votes, credited)
    screen = Finding("pair", np.array([0.5, 1e-6, 1e-6]), 0.8)
    decided = decide([trials, screen], ErrorLevel(0.05, is_fdr=False))
    assert decided.decisions.tolist() == [TENTATIVE, SELECTED, SELECTED]
    assert decided.found_by[1:].tolist() == [MODEL, "pair"]


SHADOW_LAWS = {
    "normal": stats.foldnorm(3),
    "chi-squared": stats.chi2(1),
    "log-normal": stats.lognorm(1.5),
    "a power law": stats.pareto(1.5),
}


@pytest.mark.parametrize("law", SHADOW_LAWS)
@pytest.mark.parametrize("n_shadows", [40, 500])
def test_the_shadows_tail_is_true_far_past_the_highest_of_them(law, n_shadows, rng):
    draws = SHADOW_LAWS[law].rvs(size=(1500, n_shadows), random_state=rng)
    for level in (0.1, 1e-3, 1e-5):
        bars = [ShadowTail(shadows, n_shadows).importance_for(level) for shadows in draws]
        chances = SHADOW_LAWS[law].sf(bars)
        assert chances.mean() <= level + 3 * stats.sem(chances)
    tail = ShadowTail(draws[0], n_shadows)
    assert tail.p_values(np.array([tail.importance_for(1e-5)])) == pytest.approx(1e-5)


def test_shadows_that_the_model_never_used_give_no_tail():
    tail = ShadowTail(np.zeros(99), 99)
    assert tail.p_values(np.array([0, 1e-9, 5])).tolist() == [1, 0.01, 0.01]
    assert np.isnan(tail.importance_for(1e-3))


@pytest.mark.parametrize(
    ("kind", "name"), [(Boruta, "alpha"), (BorutaShap, "alpha"), (ShadowFDR, "fdr")]
)
def test_a_column_is_selected_exactly_when_its_adjusted_value_is_within_the_level(kind, name):
    problem = kinds.ladder(0)
    n_selected = []
    for level in (1e-4, 1e-3, 0.3):
        selector = quick(kind, **{name: level}).fit(problem.X, problem.y)
        results = selector.results_
        np.testing.assert_array_equal(selector.support_, results["adjusted_p_value"] <= level)
        assert (results["p_value"] <= results["adjusted_p_value"]).all()
        assert selector.n_trials_ <= 12
        n_selected.append(selector.support_.sum())
    assert 0 < n_selected[0] < n_selected[1] < n_selected[2]
    assert f"p = {results['adjusted_p_value'][12]:.2g}," in selector.explain(12)


def test_a_very_small_level_still_gets_the_later_screens():
    problem = kinds.dominant(0)
    X = problem.X
    y = problem.y + 5 * X[:, 1]
    results = quick(alpha=1e-7, n_trials=1).fit(X, y).results_
    assert results["decision"][:5].eq("selected").all()


def test_powershaps_alpha_governs_its_screens_and_it_states_no_rate():
    problem = kinds.ladder(0)
    for alpha in (1e-8, 0.01):
        results = quick(PowerShap, alpha=alpha, n_trials=3).fit(problem.X, problem.y).results_
        passed = (results["screen_p_value"] <= alpha) | (results["trial_p_value"] < alpha)
        assert results["decision"].eq("selected").equals(passed)
        assert results["adjusted_p_value"].isna().all()
        assert (results["p_value"][passed] <= 2 * alpha).all()


@pytest.mark.parametrize("kind", [BorutaShap, ShadowFDR, MinimalSet])
def test_without_screens_only_shadow_fdr_states_a_rate(kind):
    results = quick(kind, screens=False, keep=["g"]).fit(*make_frame()).results_
    expected = results["q_value"] if kind is ShadowFDR else results["p_value"] * np.nan
    pd.testing.assert_series_equal(results["adjusted_p_value"], expected, check_names=False)


@pytest.mark.parametrize(
    ("method", "flag", "other"),
    [
        ("boruta", "--alpha", "--fdr"),
        ("minimal", "--alpha", "--fdr"),
        ("shadow-fdr", "--fdr", "--alpha"),
    ],
)
def test_the_command_line_sets_the_level(method, flag, other, tmp_path, capsys):
    problem = kinds.ladder(0)
    path = tmp_path / "t.parquet"
    pd.DataFrame(problem.X).rename(columns=str).assign(y=problem.y).to_parquet(path)
    arguments = ["select", str(path), "--target", "y", "--method", method, "--json"]
    assert main([*arguments, "--seed", "0", flag, "1e-25"]) == 0
    assert json.loads(capsys.readouterr().out)["selected"] == []
    for wrong, message in (([other, "0.1"], f"takes {flag}"), ([flag, "5"], f"{flag} must be")):
        assert main([*arguments, *wrong]) == 2
        assert message in capsys.readouterr().err
