"""With groups, a rare flag's p-value is that of its groups, and not of its rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.dependent_rows import RARE_FLAGS
from gpusel._screens.stages import screen
from tests.setups import setup_of
from tests.tables import quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


def association_p_values(X, y, groups, device="cpu"):
    setup = setup_of(quick(max_order=1, device=device), X, y, groups=groups)
    screened = screen(setup.table, setup.target, setup.structure, setup.seeds, setup.search)
    return screened.findings[0].p_values


def test_a_flag_in_few_groups_has_about_fishers_p_value_over_the_groups(device):
    groups = np.arange(200).repeat(10)
    n_shared = np.array([1, 1, 2, 3, 5])  # Of the flagged groups, with the six of the rare class.
    n_flagged = np.array([1, 3, 3, 3, 6])
    flags = np.column_stack(
        [
            (6 - shared <= groups) & (groups < 6 - shared + flagged)
            for shared, flagged in zip(n_shared, n_flagged, strict=True)
        ]
    )
    exact = stats.hypergeom.sf(n_shared - 1, 200, 6, n_flagged)
    p_values = association_p_values(flags, groups < 6, groups, device.name)
    assert (p_values > exact / 2).all()
    assert (np.log(p_values[2:]) < 0.6 * np.log(exact[2:])).all()


@pytest.mark.parametrize("column", ["flag", "level", "amount", "some rows"])
def test_one_large_group_with_an_extreme_target_proves_nothing(rng, column):
    groups = np.concatenate([np.zeros(150, int), np.arange(1, 200).repeat(10)])
    is_set = groups == 0
    values = {
        "flag": is_set,
        "level": pd.Categorical(np.where(is_set, 9, groups % 4)),
        "amount": is_set * 7.5 + (groups % 50 == 1),
        "some rows": is_set & (np.arange(len(groups)) % 2 == 0),
    }
    y = is_set | np.isin(groups, [20, 40]) | (rng.random(len(groups)) < 0.002)
    assert association_p_values(pd.DataFrame({column: values[column]}), y, groups)[0] > 0.002


@pytest.mark.parametrize("name", RARE_FLAGS)
def test_a_real_rare_flag_is_found_among_noise(name):
    problem = RARE_FLAGS[name](0)
    selector = quick(n_trials=2).fit(problem.X, problem.y, groups=problem.groups)
    assert selector.selected_ == ["signal"]
