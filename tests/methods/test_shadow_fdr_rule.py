"""ShadowFDR's rule on scripted importances."""

from dataclasses import replace

import numpy as np
import pytest

from gpusel._findings import AfterScreens
from gpusel._methods.shadow_fdr import ShadowFdrMethod, ShadowFdrRule
from gpusel._run.decide import decide
from tests.scripted import letters, run_script


def run(real, shadows, fdr=0.1, n_trials=None, max_duration=None):
    rule = ShadowFdrRule(np.zeros(len(real), int), fdr, n_trials)
    evidence, _ = run_script(rule, lambda _: real, lambda _: shadows, max_duration)
    return decided(evidence, fdr)


def decided(evidence, fdr):
    """Return the evidence with the decisions, p-values and q-values that it gives on its own."""
    method = ShadowFdrMethod(fdr=fdr)
    finding = replace(evidence.finding, share=1)
    decisions = decide([finding], method.error_level())
    figures = {"p_value": decisions.p_values} | method.adjusted_figures(decisions.adjusted_p_values)
    return replace(evidence, finding=replace(finding, votes=decisions.decisions), figures=figures)


def test_p_values_rank_each_column_in_the_pooled_shadows():
    evidence = run([9, 4.5, 4, 1.5, 0], [1, 2, 3, 4, 5], n_trials=10)
    assert evidence.figures["p_value"] == pytest.approx(np.array([1, 11, 21, 41, 51]) / 51)
    assert evidence.figures["q_value"] == pytest.approx([5 / 51, 27.5 / 51, 35 / 51, 1, 1])
    assert letters(evidence) == "CRRRR"


@pytest.mark.parametrize("fdr", [0.2, 0.1, 0.05, 0.03, 0.01])
@pytest.mark.parametrize("n_columns", [1, 3, 500])
def test_automatic_trials_suffice_for_a_lone_signal(fdr, n_columns):
    evidence = run([9] + [0] * (n_columns - 1), [1], fdr)
    assert letters(evidence) == "C" + "R" * (n_columns - 1)
    assert evidence.stop_reason == "decided"
    assert evidence.warnings == []


@pytest.mark.parametrize(
    ("limit", "reason"), [({"n_trials": 9}, "n_trials"), ({"max_duration": 0}, "max_duration")]
)
def test_a_run_too_short_for_a_lone_signal_says_so(limit, reason):
    evidence = run([9] + [0] * 49, [1], **limit)
    assert "C" not in letters(evidence)
    assert evidence.stop_reason == reason
    assert "lone signal" in evidence.warnings[0]


@pytest.mark.parametrize("after_screens", [False, True])
def test_sparse_importances_do_not_pass_for_signal(rng, after_screens):
    """On a very wide table each trial uses few columns, and different ones."""

    screened = AfterScreens(np.zeros(2000, bool), 0, np.ones(2000, bool)) if after_screens else None

    def sparse(_):
        return rng.exponential(size=2000) * (rng.random(2000) < 0.02)

    evidence, _ = run_script(ShadowFdrRule(np.zeros(2000, int), 0.2, 20, screened), sparse, sparse)
    assert "C" not in letters(decided(evidence, 0.2))


@pytest.mark.parametrize(
    ("n_listed", "asked", "n_trials"),
    [(5, None, 10), (300, None, 10), (1000, None, 3), (5000, None, 2), (5000, 4, 4)],
)
def test_a_long_list_pools_enough_shadows_in_fewer_trials(n_listed, asked, n_trials):
    listed = np.arange(5000) < n_listed
    screened = AfterScreens(np.zeros(5000, bool), 0, listed)
    rule = ShadowFdrRule(np.zeros(5000, int), 0.1, asked, screened)
    evidence, _ = run_script(rule, lambda _: np.ones(5000), lambda _: [1])
    assert len(evidence.history) == n_trials
    assert evidence.warnings == []


def test_only_a_short_and_wide_table_gets_shallow_trees():
    boosting = ShadowFdrMethod().boosting
    assert boosting(200, 5000)["max_depth"] == 3
    assert "max_depth" not in boosting(200, 100) | boosting(2000, 5000)
