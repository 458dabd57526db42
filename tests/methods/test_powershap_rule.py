"""PowerShap's rule on scripted impacts, and against the original library's answers."""

import numpy as np
import pytest

from gpusel._methods.power_analysis import effect_sizes, required_trials, t_test_power
from gpusel._methods.powershap import PowerShapMethod, PowerShapRule, round_figures
from gpusel._plan import UNIFORM
from tests.scripted import GOLDEN, letters, run_script

PROBE = "random_uniform_feature"
LOOPS = {loop["name"]: loop for loop in GOLDEN["powershap_loops"]}
ORIGINAL_LIMITS = {"max_trials": None, "max_extra_batches": 3}


def run_cycled(impacts, max_duration=None, **settings):
    """Run the rule on a list of impacts for each name, which starts over whenever it is used up."""
    columns = np.array([values for name, values in impacts.items() if name != PROBE]).T
    rule = PowerShapRule(np.zeros(columns.shape[1], int), PowerShapMethod(**settings))
    evidence, _ = run_script(
        rule,
        lambda trial: columns[trial % len(columns)],
        lambda plan: impacts[PROBE][plan.index % len(columns)],
        max_duration,
    )
    return evidence, rule


def cycled(name):
    return LOOPS[name]["impact_rows_cycled_by_global_iteration"]


@pytest.mark.parametrize("golden", GOLDEN["powershap_tables"], ids=lambda table: table["name"])
def test_figures_are_the_originals(golden):
    impacts = golden["impacts_float64"]
    figures = round_figures(
        np.array(list(impacts.values())).T,
        np.array(impacts[PROBE]),
        golden["alpha"],
        golden["power"],
    )
    for column, name in enumerate(impacts):
        actual = [figures[key][column] for key in ("impact", "p_value", "effect_size", "power")]
        selected = name in golden["selected"]
        compared = 4 if selected else 2  # the original leaves the rest at 0
        assert actual[:compared] == pytest.approx(golden["rows"][name][:compared], abs=1e-9)
        assert (figures["p_value"][column] < golden["alpha"]) == selected
        if selected:
            assert (
                figures["required_trials"][column] == golden["smallest_integer_n_independent"][name]
            )


@pytest.mark.parametrize("golden", GOLDEN["powershap_power"])
def test_power_and_required_trials(golden):
    effect = np.array([golden["effect_size"]], float)
    assert t_test_power(effect, 10, golden["alpha"]) == pytest.approx(
        golden["power_at_10"], abs=1e-9
    )
    required = required_trials(effect, golden["alpha"], golden["power"])
    assert required == golden["smallest_integer_n_independent"]


def test_required_trials_where_the_original_fails():
    effects = np.array([0.5, 0, -1e-12, -np.inf])
    assert required_trials(effects, 0.01, 0.99).tolist() == [np.inf, np.inf, np.inf, 2]
    constant = effect_sizes(np.tile([2.0, 1.0, 0.0], (4, 1)), np.ones(4))
    assert constant.tolist() == [-np.inf, 0, np.inf]


@pytest.mark.parametrize("limits", [{}, ORIGINAL_LIMITS], ids=["default", "original"])
@pytest.mark.parametrize("name", LOOPS)
def test_automatic_mode_runs_the_originals_batches(name, limits):
    golden = LOOPS[name]
    evidence, rule = run_cycled(cycled(name), **limits)
    assert [list(batch) for batch in rule.batches] == golden["batches_start_count"]
    assert len(evidence.history) == golden["total_iterations"]
    assert letters(evidence) == "".join("RC"[kept] for kept in golden["support"])
    for column in range(2):
        actual = [evidence.figures["impact"][column], evidence.finding.p_values[column]]
        assert actual == pytest.approx(golden["final_rows"][str(column)][:2])
    capped = name == "capped_at_40"
    assert evidence.stop_reason == ("max_trials" if capped else "decided")
    assert any("short of the required power" in text for text in evidence.warnings) == capped


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({"max_trials": 25}, [10, 10, 5]),
        ({"max_trials": 4}, [4]),
        ({"n_trials": 13}, [13]),
        ({"batch_size": 7, "max_extra_batches": 2}, [10, 7, 7]),
        ({"largest_top_up": 500, "max_trials": None, "max_extra_batches": 1}, [10, 133]),
    ],
)
def test_limits(settings, sizes):
    _, rule = run_cycled(cycled("capped_at_40"), **settings)
    assert [size for _, size in rule.batches] == sizes


def test_an_unused_probe_is_reported_and_lets_no_negligible_column_in():
    (golden,) = (
        table for table in GOLDEN["powershap_tables"] if table["name"] == "probe_never_used"
    )
    evidence, _ = run_cycled({**golden["impacts_float64"], "real": [1, 1.1, 1, 1.1]}, n_trials=4)
    assert letters(evidence) == "TRRC"
    assert "never used the random column" in evidence.warnings[0]


@pytest.mark.parametrize(
    ("max_rounds", "expected", "reason", "n_trials"),
    [(1, "CRRR", "decided", 10), (2, "CCRR", "max_rounds", 20), (None, "CCCR", "decided", 40)],
)
def test_forced_convergence_uncovers_masked_columns(max_rounds, expected, reason, n_trials):
    rule = PowerShapRule(
        np.zeros(4, int), PowerShapMethod(force_convergence=True, max_rounds=max_rounds)
    )
    evidence, plans = run_script(
        rule,
        lambda trial: 5.0 * (np.arange(4) == min(trial // 10, 2)),
        lambda plan: 1 + plan.index % 2,
    )
    assert letters(evidence) == expected
    assert evidence.stop_reason == reason
    assert len(plans) == n_trials
    assert plans[-1].columns == tuple(range(n_trials // 10 - 1, 4))
    assert [plan.index for plan in plans] == list(range(n_trials))
    assert evidence.figures["impact"][0] == 5


def test_forced_convergence_never_trains_on_the_probe_alone():
    evidence, _ = run_cycled({"a": [5, 6], PROBE: [1, 2]}, force_convergence=True)
    assert letters(evidence) == "C"
    assert len(evidence.history) == 10


def test_a_round_cut_short_by_time_selects_nothing():
    evidence, _ = run_cycled({"a": [5, 6], "b": [0, 0], PROBE: [1, 2]}, max_duration=0)
    assert letters(evidence) == "TR"
    assert evidence.stop_reason == "max_duration"


def test_a_drifting_column_must_also_beat_its_own_shadow():
    rule = PowerShapRule(np.array([0, 6, 6]), PowerShapMethod())
    evidence, plans = run_script(rule, lambda _: [3, 3, 9], lambda _: [1, 5, 5])
    assert plans[0].probes == (UNIFORM, 1, 2)
    assert letters(evidence) == "CRC"
