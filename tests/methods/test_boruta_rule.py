"""Boruta's rules on scripted importances, and against other implementations' answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpusel import _stats
from gpusel._findings import DECISION_NAMES, AfterScreens
from gpusel._methods.boruta import BorutaMethod
from gpusel._methods.published_boruta import is_significant
from gpusel._methods.shadow_pool import ShadowPool
from gpusel._plan import Plan, Seeds
from gpusel._run.settle import settle
from tests.scripted import GOLDEN, letters, run_script


def rule_for(n_columns, flexibilities=None, **settings):
    flexibilities = np.zeros(n_columns, int) if flexibilities is None else np.array(flexibilities)
    return BorutaMethod(**settings).rule(flexibilities, Seeds(0), None)


def letters_after_rough_fix(evidence):
    results = pd.DataFrame(evidence.figures).assign(
        reason="", found_by="", block=None, p_value=evidence.finding.p_values
    )
    results["decision"] = np.take(DECISION_NAMES, evidence.finding.votes)
    settled = settle(results, evidence.history, True, None)["decision"]
    return "".join(settled.map({"selected": "C", "rejected": "R"}))


def run_patterns(patterns, max_duration=None, **settings):
    """Run one column for each pattern, such as "101", in which a 1 is a trial with a hit."""
    rule = rule_for(len(patterns), **{"n_trials": len(patterns[0]), **settings})
    return run_script(
        rule,
        lambda trial: [2.0 if pattern[trial] == "1" else 0.5 for pattern in patterns],
        lambda plan: 1.0,
        max_duration,
    )


@pytest.mark.parametrize("reference", ["two-step", "bonferroni", "bonferroni-active", "r"])
@pytest.mark.parametrize("case", GOLDEN["histories"])
def test_decides_as_the_references_do(case, reference):
    patterns = GOLDEN["histories"][case]["patterns"]
    golden = GOLDEN["histories"][case][reference]
    settings = {
        "correction": "bonferroni" if reference == "r" else reference,
        "alpha": golden["alpha"],
    }
    evidence, plans = run_patterns(patterns, **settings)
    assert letters(evidence) == golden["decisions"]
    np.testing.assert_equal(evidence.figures["decided_at"], np.array(golden["decided_at"], float))
    undecided = "T" in golden["decisions"]
    assert evidence.stop_reason == ("n_trials" if undecided else "decided")
    assert len(plans) == (len(patterns[0]) if undecided else max(golden["decided_at"]))
    if "hits" in golden:
        assert evidence.figures["hits"].tolist() == golden["hits"]
    if "rough_fix_selects" in golden:
        assert letters_after_rough_fix(evidence) == "".join(
            "RC"[weak] if letter == "T" else letter
            for letter, weak in zip(golden["decisions"], golden["rough_fix_selects"], strict=True)
        )


@pytest.mark.parametrize("golden", GOLDEN["single_step"])
def test_one_step_of_each_correction(golden):
    hits = np.array(golden["hits"])
    trial = golden["trial"]
    upper_tail, lower_tail = _stats.binomial_tails(hits, trial)
    np.testing.assert_allclose(upper_tail, golden["p_upper"], rtol=1e-9)
    np.testing.assert_allclose(lower_tail, golden["p_lower"], rtol=1e-9)
    for correction, reference in (
        ("two-step", "borutapy_two_step"),
        ("bonferroni", "borutapy_bonferroni"),
        ("bonferroni-active", "borutashap"),
    ):
        settings = {"alpha": golden["alpha"], "n_trials": trial, "n_columns": len(hits)}
        up = is_significant(upper_tail, correction, **settings)
        down = is_significant(lower_tail, correction, **settings)
        assert "".join(np.select([up, down], ["C", "R"], "T")) == golden[reference]


@pytest.mark.parametrize("golden", GOLDEN["first_decision_trial"])
def test_trial_of_the_first_rejection(golden):
    for reference, settings in {
        "borutashap": {"correction": "bonferroni-active"},
        "borutapy_two_step": {"correction": "two-step"},
        "borutapy_bonferroni": {"correction": "bonferroni"},
        "r_formula": {"correction": "bonferroni", "alpha": 0.01},
    }.items():
        _, plans = run_patterns(["0" * 20] * golden["n_features"], **settings)
        assert len(plans) == golden[reference]


def test_no_correction_decides_after_five_trials():
    evidence, plans = run_patterns(["1" * 9, "0" * 9], correction="none")
    assert letters(evidence) == "CR"
    assert len(plans) == 5


def test_rough_fix_uses_real_trials_only():
    golden = GOLDEN["rough_fix"]
    evidence, _ = run_script(
        rule_for(3, n_trials=5),
        golden["importance_by_trial"].__getitem__,
        lambda plan: golden["shadow_max"][plan.index],
    )
    assert letters_after_rough_fix(evidence) == "".join("RC"[weak] for weak in golden["selects"])


@pytest.mark.parametrize(("percentile", "golden"), GOLDEN["percentile"]["by_percentile"].items())
def test_percentile_threshold(percentile, golden):
    pool = ShadowPool("all", np.zeros(4, int), Seeds(0))
    columns = (0, 1, 2, 3)
    shadows = np.array(GOLDEN["percentile"]["shadow"])
    thresholds = pool.thresholds(Plan(0, columns, columns), shadows, int(percentile))
    assert thresholds == pytest.approx(golden["raw_threshold"])
    assert (GOLDEN["percentile"]["real"] > thresholds).tolist() == golden["hits"]


@pytest.mark.parametrize("test", ["binomial", "t"])
def test_a_tie_is_no_hit(test):
    evidence, _ = run_script(rule_for(2, test=test), lambda _: [0, 0], lambda _: 0)
    assert letters(evidence) == "RR"


def test_t_test_is_paired_and_two_sided(rng):
    bars = rng.uniform(1, 50, 30)
    real = bars[:, None] + [80, -1, 0] + np.resize([0.3, -0.25], 30)[:, None]
    evidence, _ = run_script(
        rule_for(3, test="t", n_trials=30), real.__getitem__, lambda plan: bars[plan.index]
    )
    assert letters(evidence) == "CRT"
    assert evidence.finding.p_values[2] == pytest.approx(stats.ttest_rel(real[:, 2], bars).pvalue)


def test_rejected_columns_leave_and_their_history_is_nan():
    evidence, plans = run_patterns(["0" * 12, "1" * 12, "10" * 6])
    assert [plans[7].columns, plans[8].columns] == [(0, 1, 2), (1, 2)]
    assert np.isnan(evidence.history[:, 0]).tolist() == [False] * 8 + [True] * 4
    assert evidence.thresholds.tolist() == [1.0] * 12


@pytest.mark.parametrize(("pool", "n_shadows"), [("all", 200), ("sampled", 64), ("active", 6)])
def test_shadow_pool_after_most_columns_are_rejected(pool, n_shadows):
    _, plans = run_patterns(["10" * 6, "1" * 12] + ["0" * 12] * 198, shadow_pool=pool)
    assert plans[-1].columns == (0, 1)
    assert len(plans[-1].probes) == n_shadows


@pytest.mark.parametrize("percentile", [100, 99.5, 90])
def test_a_sampled_pool_estimates_the_whole_pools_threshold(rng, percentile):
    pool = ShadowPool("sampled", np.zeros(1000, int), Seeds(0))
    draws = rng.gamma(2, size=(400, 1000))
    plan = Plan(0, (0,), tuple(range(64)))
    estimated = np.mean([pool.thresholds(plan, shadows[:64], percentile) for shadows in draws])
    assert estimated == pytest.approx(np.percentile(draws, percentile, axis=1).mean(), rel=0.07)


def test_a_drifting_shadow_does_not_lift_the_bar_for_a_plain_column():
    evidence, _ = run_script(
        rule_for(3, flexibilities=[0, 7, 7]),
        lambda _: [2, 2, 20],
        lambda plan: [1 if source == 0 else 10 for source in plan.probes],
    )
    assert letters(evidence) == "CRC"


def test_null_guard_holds_back_a_column_that_only_just_wins():
    bars = np.resize([0.9, 0.8, 0.95, 0.7, 0.85, 0.9, 0.8, 1.3], 40)
    for guard, expected in ((True, "T"), (False, "C")):
        rule = rule_for(1, n_trials=40, null_guard=guard)
        evidence, _ = run_script(rule, lambda _: [1], lambda plan: bars[plan.index])
        assert letters(evidence) == expected


def test_early_rejection_spares_columns_that_came_close():
    rule = rule_for(3, early_rejection=True, by_margin=True)
    evidence, _ = run_script(rule, lambda _: [0.1, 0.9, 2], lambda _: 1)
    assert letters(evidence) == "RRC"
    assert evidence.figures["decided_at"].tolist() == [2, 8, 8]


def test_early_stopping_ends_only_a_run_that_cannot_confirm():
    evidence, plans = run_patterns(["1" * 100, "10" * 50], early_stopping=True)
    assert letters(evidence) == "CT"
    assert evidence.stop_reason == "undecidable"
    assert len(plans) < 50
    evidence, _ = run_patterns(["1" * 100, "0111" * 25], early_stopping=True)
    assert letters(evidence) == "CC"


def test_max_duration_runs_one_trial_and_decides_nothing():
    evidence, plans = run_patterns(["1" * 9, "0" * 9], max_duration=0)
    assert letters(evidence) == "TT"
    assert len(plans) == 1
    assert evidence.stop_reason == "max_duration"


BY_MARGIN = {"early_rejection": True, "early_stopping": True, "by_margin": True}


def alternating_shadows(plan):
    return 1 + plan.index % 2 / 10


@pytest.mark.parametrize(
    ("importances", "expected", "decided_at"),
    [([0.1, 0.7, 3], "RRC", [2, 4, 4]), ([0.1, 1.45, 3], "RCC", [2, 8, 8])],
)
def test_by_margin_a_run_ends_early_only_if_every_column_is_far_from_the_threshold(
    importances, expected, decided_at
):
    evidence, _ = run_script(rule_for(3, **BY_MARGIN), lambda _: importances, alternating_shadows)
    assert letters(evidence) == expected
    assert evidence.figures["decided_at"].tolist() == decided_at


def test_a_model_that_uses_no_shadow_gives_no_margin():
    _, plans = run_script(rule_for(1, **BY_MARGIN), lambda _: [1e-9], lambda _: 0)
    assert len(plans) == 8


def after_screens(needed, real, **settings):
    """Run the rule after screens, with shadows that lie evenly between 0.5 and 1 in each trial.

    `needed` is the p-value that would select each column, and 1 for one that the screens select.
    """
    screened = AfterScreens(
        selected=np.equal(needed, 1),
        cutoff=min(needed) / BorutaMethod.trials_share,
        listed=np.ones(len(needed), bool),
    )
    rule = BorutaMethod(**settings).rule(np.zeros(len(needed), int), Seeds(0), screened)
    return run_script(
        rule, real, lambda plan: np.linspace(0.5, 1, len(plan.probes)) - plan.index / 1e3
    )


def test_after_screens_each_other_column_must_stand_clear_of_the_shadows():
    """A clear column, one that always just wins, and two that a screen found."""
    evidence, plans = after_screens([1e-9, 1e-9, 1, 1], lambda _: [90, 1.1, 1.1, 0])
    assert letters(evidence) == "CRCC"
    assert evidence.stop_reason == "decided"
    assert plans[-1].columns == (0, 1, 2, 3)
    assert evidence.finding.p_values[0] < 1e-9 < evidence.finding.p_values[1]
    guards = evidence.bars(1e-9)["guard"]
    assert 1.1 < guards[0] < 90
    assert np.isnan(guards[2:]).all()


def test_a_column_leaves_sooner_the_further_it_is_below_what_it_needs():
    evidence, _ = after_screens([1e-4] * 4, lambda _: [0.9, 1.1, 1.6, 90])
    assert letters(evidence) == "RRRC"
    assert 8 == evidence.figures["decided_at"][0] < evidence.figures["decided_at"][1]
    assert evidence.figures["decided_at"][1] < evidence.figures["decided_at"][2]


def test_a_column_on_the_edge_does_not_keep_a_large_run_going():
    """It is far above the shadows in one trial of two."""
    evidence, plans = after_screens([1e-4], lambda trial: [50 * (trial % 2)], early_stopping=True)
    assert letters(evidence) == "T"
    assert len(plans) == 8
    assert evidence.stop_reason == "undecidable"


@pytest.mark.parametrize(
    ("settings", "n_trials"),
    [({}, 2), *(({name: False}, 8) for name in BY_MARGIN)],
)
def test_after_screens_two_trials_can_do(settings, n_trials):
    evidence, plans = after_screens([1, 1e-3], lambda _: [3, 0.9], **BY_MARGIN | settings)
    assert letters(evidence) == "CR"
    assert len(plans) == n_trials
    assert evidence.stop_reason == "decided"


def test_a_column_that_only_the_trees_find_in_one_trial_of_two_is_not_rejected_early():
    evidence, _ = after_screens([1e-3], lambda trial: [9 * (trial > 0)], **BY_MARGIN)
    assert letters(evidence) == "C"


def test_by_margin_every_guess_at_an_early_trial_holds(rng):
    rule = rule_for(30, **BY_MARGIN)
    guesses = []

    def shadows(plan):
        later_plans = [rule.next_plan(ahead) for ahead in range(1, 9)]
        guesses.extend(guess for guess in later_plans if guess is not None)
        return 1

    _, plans = run_script(rule, lambda _: rng.random(30) * np.linspace(0, 3, 30), shadows)
    early = {guess for guess in guesses if guess.index < 8}
    assert sorted(guess.index for guess in early) == [1, 3, 5, 6, 7]
    assert early < set(plans)
