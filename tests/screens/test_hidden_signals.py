"""Signals in a few rows, in very many, or of a smooth shape. `benchmarks.trust` runs more seeds."""

import numpy as np
import pytest
from scipy import special, stats

from benchmarks import hidden
from gpusel import ConditionalFDR, MinimalSet
from gpusel._screens import pools, scores, state
from tests.setups import setup_of
from tests.tables import make_table, quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


def p_values_by_screen(X, y, weights=None, groups=None, **options):
    screened = setup_of(quick(**options), X, y, weights, groups).screen()
    return {finding.name: finding.p_values for finding in screened.findings}


@pytest.mark.parametrize("name", hidden.IN_FEW_ROWS)
def test_a_tail_or_a_code_is_found(device, name):
    problem = hidden.IN_FEW_ROWS[name](0)
    selector = quick(n_trials=1, alpha=1e-4, device=device.name).fit(problem.X, problem.y)
    np.testing.assert_array_equal(selector.support_, problem.relevant)


@pytest.mark.full_learner
@pytest.mark.parametrize("name", ["the highest rows, a quantity", "the codes -2 and -1"])
def test_a_minimal_set_keeps_a_tail_or_a_code(name):
    problem = hidden.IN_FEW_ROWS[name](0)
    selector = MinimalSet(random_state=0).fit(problem.X, problem.y)
    np.testing.assert_array_equal(selector.support_, problem.relevant)


@pytest.mark.full_learner
@pytest.mark.parametrize("name", ["the lowest rows, a class", "the codes 998 and 999"])
def test_a_tail_or_a_code_adds_to_the_other_columns(device, name):
    problem = hidden.IN_FEW_ROWS[name](0)
    selector = quick(ConditionalFDR, fdr=1e-3, device=device.name).fit(problem.X, problem.y)
    np.testing.assert_array_equal(selector.support_, problem.relevant)
    assert selector.results_["found_by"][0] == "window"
    assert "most extreme values or at a single one" in selector.explain(0)


@pytest.mark.parametrize("quantity", [False, True])
def test_a_stand_in_for_a_given_columns_tail_adds_nothing(quantity, rng):
    problem = hidden.extreme_rows(0, lowest=False, quantity=quantity, n_rows=5000)
    X = problem.X
    X[:, 1] = X[:, 0] ** 2
    X[:, 2] = X[:, 0] * rng.lognormal(0, 0.05, len(X))
    selector = quick(ConditionalFDR, given=[0]).fit(X, problem.y)
    assert selector.results_["p_value"][1:3].min() > 0.05


@pytest.mark.parametrize("degree", [2, 3, 4])
def test_a_faint_curve_keeps_most_of_its_evidence(degree, rng):
    """A test of 16 bins would spend 15 degrees of freedom on it."""
    X = rng.uniform(-1, 1, (2000, 3))
    curve = special.eval_legendre(degree, X[:, 0])
    y = 0.12 * curve / curve.std() + rng.uniform(-1, 1, len(X)) * 3**0.5
    of_16_bins = stats.kruskal(*(y[X[:, 0] // 0.125 == low] for low in range(-8, 8))).pvalue
    assert p_values_by_screen(X, y)["association"][0] < min(of_16_bins, 0.01)


def test_signals_of_hundreds_of_ordered_classes_are_found():
    X, score = make_table("regression", 3000)
    classes = (score.argsort().argsort() // 10 + 1000).astype(str)
    assert p_values_by_screen(X, classes)["association"][:3].max() < 1e-3


@pytest.fixture
def small_budgets(monkeypatch):
    """Make a table of some thousand rows pass every budget, as one of many million would."""
    monkeypatch.setattr(state, "_MAX_SAMPLE_CELLS", 1000)
    monkeypatch.setattr(scores, "_BLOCK_CELLS", 3000)
    monkeypatch.setattr(pools, "_MAX_POOLS", 2048)


@pytest.mark.parametrize("beside", ["groups", "drift"])
def test_faint_signals_are_tested_on_all_rows(device, beside, small_budgets):
    problem = hidden.faint_in_many_rows(0, beside, n_rows=20_000)
    options = problem.options | {"device": device.name}
    p_values = p_values_by_screen(problem.X, problem.y, groups=problem.groups, **options)
    assert p_values["association"][:4].max() < 1e-9
    assert p_values["association"][4:].min() > 1e-3


@pytest.mark.parametrize("task", ["multiclass", "regression"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_blocks_of_rows_add_up_to_the_p_values_of_all(task, is_weighted, rng, request):
    X, y = make_table(task, 8000)
    weights = rng.lognormal(0, 0.5, len(X)) if is_weighted else None
    at_once = p_values_by_screen(X, y, weights)["association"]
    request.getfixturevalue("small_budgets")
    in_blocks = p_values_by_screen(X, y, weights)["association"]
    np.testing.assert_allclose(np.log(in_blocks + 1e-30), np.log(at_once + 1e-30), atol=0.05)


@pytest.mark.parametrize("group_size", [4, 200])
def test_pooled_shadows_hold_back_noise_that_is_fixed_in_groups(group_size, rng, small_budgets):
    """The target follows its group too, and column 0 is a true cause of that."""
    groups = rng.permutation(20_000) // group_size
    of_groups = rng.normal(size=(groups.max() + 1, 41))
    X = of_groups[groups, :40]
    y = of_groups[groups, 0] + of_groups[groups, 40] + rng.normal(size=len(X))
    as_independent = p_values_by_screen(X, y, groups=np.arange(len(X)))["association"]
    assert (as_independent[1:] < 0.05).sum() > 10
    with_groups = p_values_by_screen(X, y, groups=groups)["association"]
    assert with_groups[0] < 1e-4
    assert (with_groups[1:] < 0.05).sum() <= 4


@pytest.mark.parametrize("by", ["groups", "time"])
def test_a_tail_that_comes_from_one_cluster_of_rows_counts_as_one_row(by, rng):
    """The target follows its cluster. Column 0 has a true tail, the others a cluster's."""
    clusters = np.arange(12_000) // 30
    X = rng.normal(size=(len(clusters), 21))
    y = 2 * rng.normal(size=400)[clusters] + rng.normal(size=len(X))
    y[X[:, 0] > 2.8] += 10
    for column in range(1, 21):
        X[clusters == column, column] += 10

    assert (p_values_by_screen(X, y)["association"][1:] < 1e-4).sum() >= 4
    told = {"groups": clusters} if by == "groups" else {"time_ordered": True}
    p_values = p_values_by_screen(X, y, **told)["association"]
    assert p_values[0] < 1e-6
    assert p_values[1:].min() > 1e-3
