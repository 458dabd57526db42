"""The tests of one column's histogram: their p-values, however few rows carry them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpusel._screens.alternatives import Alternative
from gpusel._screens.column_tests import ColumnTests
from gpusel._screens.residuals import Residuals
from gpusel._screens.response import response_of
from gpusel._screens.scores import ScoredTable
from gpusel._screens.tails import distributions_of, linear_statistic
from gpusel._table.binning import with_fine_bins
from tests.setups import setup_of
from tests.tables import quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


def shuffled_statistics(column, y, maps):
    """Return the statistics of one column against y, read through each of some maps of rows."""
    setup = setup_of(quick(), column[:, None].astype(float), y)
    table = with_fine_bins(setup.table)
    scored = ScoredTable(table, setup.target)
    block = scored.block(scored.all_rows)
    response = response_of(block, Residuals())
    values = np.vstack([response.terms(block), block.sizes()])
    sums = table.cells.bin_sums(np.array([0]), maps.astype(np.int32), values, table.n_slots)[:, 0]
    columns = np.zeros(len(maps), int)
    tests = ColumnTests(table, block)
    return tests.statistics_of_sums(columns, sums[:, :-1], sums[:, -1:], response)


def test_the_statistic_of_bins_is_close_to_the_likelihood_ratio(rng):
    codes = rng.integers(6, size=(1, 3000), dtype=np.uint8)
    y = rng.random(3000) < 0.03 + 0.04 * (codes[0] == 2)
    unshuffled = np.arange(3000)[None]
    statistics = shuffled_statistics(codes[0], y, unshuffled)
    expected = stats.chi2_contingency(pd.crosstab(codes[0], y), lambda_="log-likelihood")
    assert statistics.degrees_of_freedom.tolist() == [[1, 1, 2, 4, expected.dof, 1, 1]]
    assert statistics.chi_squared[0, Alternative.BINS] == pytest.approx(
        expected.statistic, rel=0.02
    )


@pytest.mark.parametrize(("n_set", "n_events"), [(5, 20), (40, 20), (12, 1000), (300, 10)])
def test_a_flags_tail_is_close_to_the_exact_one_however_far_out(n_set, n_events):
    rows = np.arange(2000)
    # Each map shifts the flag, so that it shares one of these numbers of rows with the events.
    overlaps = np.arange(1, min(n_set, n_events) + 1)
    maps = (rows + n_set - overlaps[:, None]) % 2000
    p_values = shuffled_statistics(rows < n_set, rows < n_events, maps).p_values()
    exact = stats.hypergeom.sf(overlaps - 1, 2000, n_events, n_set)

    in_tail = (exact < 1e-2) & (exact > 1e-12)
    assert in_tail.sum() >= 2
    assert (p_values[in_tail].min(axis=1) > exact[in_tail] / 2).all()
    assert (p_values[in_tail, Alternative.TREND] < exact[in_tail] ** 0.7).all()


@pytest.mark.parametrize("n_rows_in_tail", [1, 2, 3])
@pytest.mark.parametrize("side", [-1, 1])
def test_rows_with_the_most_extreme_value_have_its_chance_in_a_tall_table(n_rows_in_tail, side):
    """The values lie a little past the outermost of the levels that they were rounded to."""
    levels = np.linspace(-1.73, 1.73, 200)
    (drawn,) = distributions_of(levels[None], np.ones((1, 200)))
    share = n_rows_in_tail / 1e7
    counts = np.array([n_rows_in_tail, 1e7])
    total = side * n_rows_in_tail * 1.735
    statistic = linear_statistic(drawn, total, np.array([1 - share, -share]), counts)
    one_sided = stats.chi2.sf(statistic, 1) / 2
    assert 0.2 < one_sided ** (1 / n_rows_in_tail) * 200 < 2


ROWS = np.arange(300)
# Each case is a column and a target.
FEW_ROWS_CARRY = {
    "spikes": (ROWS < 4, (ROWS < 12) * np.exp(ROWS % 12)),
    "rare classes": (ROWS < 5, np.minimum(ROWS // 6, 4)),
    "ten classes": (ROWS < 6, ROWS % 10),
    "rare labels that go together": (ROWS < 4, ROWS[:, None] < [6, 9, 12]),
    "sparse levels": (ROWS % 16, ROWS < 20),
    "a rare class along a number": (ROWS, ROWS < 8),
    "spikes along a number": (ROWS, (ROWS < 12) * np.exp(ROWS % 12)),
    "rare classes along a number": (ROWS, np.minimum(ROWS // 6, 4)),
    "a number that is mostly zero": (np.maximum(ROWS - 280, 0), ROWS < 10),
    "a number that is mostly missing": (np.where(ROWS < 30, ROWS, np.nan), ROWS < 10),
}


@pytest.mark.parametrize("case", FEW_ROWS_CARRY)
def test_p_values_are_true_under_shuffling_where_few_rows_carry_them(case, rng):
    maps = rng.permuted(np.tile(ROWS, (10_000, 1)), axis=1)
    column, y = FEW_ROWS_CARRY[case]
    p_values = shuffled_statistics(column, y, maps).p_values()
    for level in (1e-2, 1e-3, 1e-4):
        assert (p_values <= level).sum(axis=0).max() <= stats.poisson.ppf(0.999, 10_000 * level)
