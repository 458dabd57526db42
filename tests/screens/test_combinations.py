"""Tests of the search for combinations: its order, its reach, its time and where it runs."""

import itertools
import math
import pickle
import time

import numpy as np
import pandas as pd
import pytest

from benchmarks import together
from gpusel import SelectionWarning
from gpusel._distributed.speculation import Speculation
from gpusel._screens import scores
from gpusel._screens.interactions import budget, packing, search
from gpusel._screens.interactions.cells import JointCells
from gpusel._screens.interactions.scanner import Batch, Nominees
from gpusel._screens.interactions.shapes import ShapeKind, Shapes
from gpusel._screens.interactions.strata import Strata
from gpusel._screens.interactions.subsets import Subsets
from gpusel._screens.rows import Kept
from gpusel._screens.tails import distributions_of
from gpusel._stats import holm
from tests.setups import setup_of
from tests.tables import quick


def screened(X, y, *per_row, **options):
    return setup_of(quick(**options), X, y, *per_row).screen()


def passed(result):
    return np.flatnonzero(holm(result.p_values) <= 0.045).tolist()


def sets_of(result):
    return [each.columns for each in result.interactions if each.adjusted_p_value <= 0.05]


@pytest.fixture
def no_budget(monkeypatch):
    monkeypatch.setattr(budget.Budget, "reach", lambda *_: None)


@pytest.mark.parametrize("order", [2, 3, 5])
@pytest.mark.parametrize("size", [1, 17, 1000])
def test_pieces_hold_every_subset_once_and_are_counted(order, size):
    subsets = Subsets(9, order)
    seen = []
    for ranks in subsets.pieces(size, subsets.ranks):
        for prefix in subsets.prefixes(ranks).tolist():
            seen += [(*prefix, last) for last in range(prefix[-1] + 1, 9)]
        assert subsets.count_before(ranks.stop) == len(seen)
    assert sorted(seen) == list(itertools.combinations(range(9), order))


def test_subsets_past_64_bits_still_begin_rightly():
    subsets = Subsets(40_000, 8)
    assert subsets.prefixes(range(2)).tolist() == [[*range(7)], [*range(6), 7]]
    assert subsets.count_before(math.comb(30, 7)) == math.comb(30, 8) + math.comb(30, 7) * 39_970


def test_each_split_keeps_its_two_best_combinations():
    splits = np.array([[0, 1], [0, 2], [1, 2], [0, 1], [0, 3], [1, 3], [2, 3]])
    statistics = np.array([9, 8, 7, 9, 6, 5, 4], np.float32)
    best = Nominees.best_of([Nominees(splits, statistics)])
    assert best.splits.tolist() == [[0, 1], [0, 2], [1, 2], [0, 3], [1, 3]]


def test_each_kind_of_column_has_its_own_shapes():
    weights = np.array(
        [
            [9, 1, 0, 0, 0, 0],  # A flag.
            [1, 2, 1, 0, 0, 0],  # A genotype.
            [1, 1, 1, 1, 1, 5],  # A number with gaps.
            [3, 1, 1, 1, 0, 1],  # Four levels, and gaps as a fifth.
            [5, 0, 0, 0, 0, 5],  # One value, or none.
        ],
        float,
    )
    shapes = Shapes(np.arange(5), weights, np.arange(5) != 3, np.array([], int), max_splits=20)
    kinds = [[ShapeKind(kind).name for kind in shapes.kinds[shapes.columns == k]] for k in range(5)]
    assert kinds == [
        ["LINE"],
        ["LINE", "CURVE"],
        ["LINE", "CURVE", "MISSING"],
        ["LEVELS"],
        ["MISSING"],
    ]
    np.testing.assert_allclose(np.bincount(shapes.columns, shapes.priors), 1)

    columns = shapes.columns[shapes.of_split]
    assert sorted(columns[-shapes.n_leading :]) == [0, 1, 2, 3, 4]
    assert [1, 0, 1] in shapes.sides[columns == 1, :3].tolist()
    of_levels = shapes.sides[columns == 3][:, [0, 1, 2, 3, 255]]
    assert np.linalg.matrix_rank(np.vstack([of_levels, np.ones(5)])) == 5


@pytest.mark.parametrize("order", [3, 4, 5])
@pytest.mark.parametrize(("dtype", "complete_order"), [(int, 5), (str, 4)])
def test_a_parity_of_genotypes_is_found_and_named(order, dtype, complete_order):
    case = together.parity(0, order)
    result = screened(case.X.astype(dtype), case.y)
    assert passed(result) == list(range(order))
    assert sets_of(result) == case.sets
    assert result.max_order == complete_order
    assert result.interactions[0].strength > (0.95 if dtype is int else 0.6)  # Levels are sparse.
    assert result.interactions[0].is_pure


@pytest.mark.parametrize("n_values", [4, 12])
def test_numbers_with_few_values_are_also_taken_as_codes(n_values, rng):
    X = rng.integers(n_values, size=(1000, 10))
    result = screened(X, (X[:, 0] + X[:, 1]) % 2, max_order=2)
    assert passed(result) == [0, 1]
    assert sets_of(result) == [(0, 1)]


def test_both_backends_find_the_same(cuda):
    case = together.with_gaps(0, n_rows=1500)
    on_cpu, on_cuda = (
        screened(case.X[:, :8], case.y, device=name, max_order=3) for name in ("cpu", cuda.name)
    )
    assert sets_of(on_cuda) == sets_of(on_cpu) == case.sets
    np.testing.assert_allclose(on_cuda.p_values, on_cpu.p_values, rtol=1e-2, atol=1e-12)


def test_a_faint_pair_needs_and_gets_every_row(monkeypatch):
    """The rows come in several blocks, and each block in several chunks."""
    monkeypatch.setattr(scores, "_BLOCK_CELLS", 2**15)
    monkeypatch.setattr(packing, "_CHUNK_ROWS", 2**13)
    case = together.faint_product(0, n_rows=80_000, n_columns=20, z=9)
    result = screened(case.X, case.y, max_order=2)
    assert passed(result) == [0, 1, 2]
    assert sets_of(result) == case.sets


def test_noise_gains_nothing_as_the_partner_of_a_real_pair(rng):
    X = rng.normal(size=(3000, 30))
    X[:, 2:12] = X[:, 2:12] > 1  # An uneven split carries much of a pair's parity.
    assert passed(screened(X, X[:, 0] * X[:, 1] + rng.normal(size=3000) / 4)) == [0, 1]


def test_one_event_in_a_cell_of_one_row_has_the_chance_of_one_event():
    """The last cell's partners hold fewer events than usual, which must not shrink its one row."""
    shapes = Shapes(
        np.arange(2), np.array([[19.0, 1, 0]] * 2), np.ones(2, bool), np.array([], int), 9
    )
    cells = JointCells.of(shapes, np.array([[0, 1]]))
    n_rows = np.zeros(cells.table_shape)
    n_events = np.zeros(cells.table_shape)
    filled = np.ix_(*[np.unique(cells.recodings[0, 1, :2])] * 2)
    n_rows[filled] = [[1800, 99], [100, 1]]
    n_events[filled] = [[37, 0], [2, 1]]

    usual, event = (np.array([0, 1]) - 0.02) / (0.02 * 0.98) ** 0.5
    sums, squares = ((n_rows - n_events) * usual**k + n_events * event**k for k in (1, 2))
    strata = Strata(cells, np.array([[n_rows, n_rows, n_rows, sums, squares]]), member=0)
    (drawn,) = distributions_of(np.array([[usual, event]]), np.array([[98.0, 2]]))
    assert strata.p_values(1)[0] < 1e-9
    assert strata.exact_p_value(0, drawn, 1) > 0.01


def test_many_pairs_are_all_found_and_named(rng, monkeypatch):
    """The nominees' batches are small, as they are on a tall table."""
    monkeypatch.setattr("gpusel._screens.interactions.screening._MAX_TESTED_CELLS", 1)
    X = rng.normal(size=(12_000, 90))
    result = screened(X, (X[:, :80:2] * X[:, 1:80:2]).sum(axis=1), max_order=2)
    assert passed(result) == list(range(80))
    assert sorted(sets_of(result)) == [(first, first + 1) for first in range(0, 80, 2)]


def test_a_pickled_function_finds_its_kept_value_again():
    function = Kept()
    assert {function: 1}[pickle.loads(pickle.dumps(function))] == 1
    assert function != Kept()


def test_past_the_budget_the_best_pair_is_extended(rng, monkeypatch):
    reach = budget.Budget.reach
    monkeypatch.setattr(
        budget.Budget,
        "reach",
        lambda self, order, *rest: reach(self, 2, *rest) if order == 2 else None,
    )
    X = rng.normal(size=(3000, 30))
    result = screened(X, X[:, 0] * X[:, 1] * (1 + X[:, 2] / 2) + rng.normal(size=3000))
    assert result.max_order == 2
    assert passed(result) == [0, 1, 2]
    assert sets_of(result) == [(0, 1), (0, 1, 2)]


def test_an_integer_goes_past_the_budget_and_no_further_than_itself(no_budget):
    case = together.parity(0, 3)
    results = {order: screened(case.X, case.y, max_order=order) for order in (1, 2, 3)}
    assert [result.max_order for result in results.values()] == [1, 2, 3]
    assert [passed(result) for result in results.values()] == [[], [], [0, 1, 2]]
    assert "pair" not in [finding.name for finding in results[1].findings]


def test_a_long_search_says_so_first_and_stops_when_time_is_up(rng, monkeypatch, capsys):
    monkeypatch.setattr(budget, "_WORDS_PER_BATCH", 2**20)
    monkeypatch.setattr(search, "_BAR_DELAY", 0)
    X = rng.normal(size=(300, 300))
    selector = quick(max_order=6, max_duration=0, progress=True)
    with pytest.warns(SelectionWarning) as caught:
        selector.fit(X, X[:, 0] * X[:, 1])
    messages = [str(each.message) for each in caught]
    assert "max_order=6 will take about" in messages[0]
    assert " days on this device" in messages[0]
    assert "all sets of up to 2 were searched" in messages[1]
    assert selector.max_order_ == 2
    assert selector.selected_ == [0, 1]
    assert "Sets of 3 columns" in capsys.readouterr().err


def test_the_deadline_leaves_the_budgets_own_search_alone():
    case = together.parity(0, 3)
    setup = setup_of(quick(), case.X, case.y)
    options = setup.search._replace(deadline=time.perf_counter() - 1)
    result = setup.choices.method.screen(setup.inputs()._replace(search=options))
    assert passed(result) == [0, 1, 2]


def test_workers_share_a_long_search_and_give_the_serial_result(client, no_budget, monkeypatch):
    monkeypatch.setattr(budget.Budget, "batch_size", 2000)
    case = together.parity(0, 3)
    serial = quick(max_order=3, n_trials=1).fit(case.X, case.y)
    jobs = []
    result = Speculation.result

    def logged_result(speculation, coming):
        coming = list(coming)
        jobs.append(coming[0])
        return result(speculation, coming)

    monkeypatch.setattr(Speculation, "result", logged_result)
    spread = quick(max_order=3, n_trials=1, client=client).fit(case.X, case.y)
    assert sum(isinstance(job, Batch) and job.order == 3 for job in jobs) > 3
    assert spread.selected_ == [0, 1, 2]
    assert spread.interactions_["columns"].tolist() == case.sets
    pd.testing.assert_frame_equal(spread.interactions_, serial.interactions_)


def test_spread_rows_are_searched_beyond_the_callers_sample(client, monkeypatch):
    monkeypatch.setattr("gpusel._distributed.spread_rows.partitions.CUT_SAMPLE_ROWS", 1100)
    case = together.faint_product(0, n_rows=20_000, n_columns=10, z=10)
    spread = pytest.importorskip("dask.array").from_array(case.X, (5000, -1))
    selector = quick(n_trials=1, max_order=3, client=client).fit(spread, case.y)
    assert selector.interactions_["columns"].tolist() == case.sets
