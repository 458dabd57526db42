"""Tests of fits in which only a shortlist of columns goes through the trials.

For the other columns, the search for combinations and the `region` screen stand in for the
trees.
"""

import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from xgboost import XGBRegressor

from benchmarks import generated, targets
from gpusel import BorutaShap, MinimalSet, load
from gpusel._backend.cpu import CpuBackend
from gpusel._distributed.spread_rows import partitions
from gpusel._run import data
from gpusel._screens.interactions.budget import Budget
from gpusel._target.reading import read_target
from tests.doubles.install import clear_logs
from tests.tables import SELECTORS, make_table, quick

pytestmark = pytest.mark.filterwarnings("ignore::gpusel.SelectionWarning")


@pytest.fixture
def only_extensions(monkeypatch):
    """As on a very wide table, no search of all combinations is affordable."""
    monkeypatch.setattr(Budget, "reach", lambda *_: None)


def in_trials(selector):
    """Return which columns took part in any trial."""
    return selector.history_.notna().any().to_numpy()


@pytest.mark.parametrize("kind", SELECTORS)
def test_a_column_in_no_trial_has_its_p_value_rank_and_sentence(kind, device, tmp_path):
    X, y = make_table(n_columns=60)
    selector = quick(kind, shortlist=True, keep=[59], blocks={"b": [2, 58]}, device=device.name)
    results = selector.fit(X, y).results_
    is_listed = in_trials(selector)
    assert selector.support_[[0, 1, 2, 58, 59]].all()
    assert is_listed[selector.support_].all()
    assert is_listed.sum() < 15

    others = results[~is_listed].sort_values("rank")
    assert others["rank"].tolist() == list(range(is_listed.sum() + 1, 61))
    assert others["p_value"].is_monotonic_increasing
    assert others["p_value"].iloc[0] < 1
    assert re.search(r"took no part in the trials.*p = ", selector.explain(others.index[0]))

    selector.save(tmp_path / "saved.json")
    pd.testing.assert_frame_equal(load(tmp_path / "saved.json").history_, selector.history_)


def test_the_plots_and_the_report_take_columns_in_no_trial(tmp_path):
    selector = quick(shortlist=True).fit(*make_table(n_columns=60))
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = selector.plot(ax=figure.subplots())
    assert ax.child_axes[0].get_yticklabels()[-2].get_text().startswith("p = ")
    selector.report(tmp_path / "report.html")
    assert "<td>59</td>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("shape", "n_signals", "options", "is_listed"),
    [
        ((3000, 100), 3, {}, True),
        ((3000, 100), 3, {"shortlist": False}, False),
        ((3000, 100), 3, {"screens": False}, False),
        ((300, 100), 3, {"model": XGBRegressor(n_estimators=2)}, True),
        ((300, 30), 3, {"model": XGBRegressor(n_estimators=2)}, False),
        ((3000, 100), 80, {}, False),
        ((300, 100), 3, {}, False),
        ((10_000, 30), 3, {}, False),
    ],
)
def test_auto_lists_only_where_it_pays(shape, n_signals, options, is_listed, rng):
    X = rng.normal(size=shape)
    selector = quick(n_trials=1, **options).fit(X, X[:, :n_signals].sum(axis=1))
    assert in_trials(selector).all() != is_listed


def test_a_shortlist_needs_screens():
    with pytest.raises(ValueError, match="shortlist=True needs screens"):
        quick(shortlist=True, screens=False).fit(*make_table())


# Terms of the target in which column 0 acts only together with the listed columns 1 to 3.
INTERACTIONS = {
    "times a listed column": lambda x: 0.25 * x[0] * x[3],
    "in a tail of one": lambda x: 2.5 * x[0] * (1.0 * (x[2] > 1.3) + (x[2] < -1.3) - 0.2) / 3,
    "times two": lambda x: 0.4 * x[0] * np.sign(x[1] * x[2]),
    "under a strong pair": lambda x: 25 * (x[1] + 1) * (x[2] + 1) + 1.2 * x[0] + 5 * x[3],
    "its curve times the strongest": lambda x: 0.3 * (x[0] ** 2 - 1) * np.sign(x[1]),
}


@pytest.mark.parametrize("case", INTERACTIONS)
def test_a_column_that_acts_only_with_listed_ones_joins_them(case, rng, only_extensions):
    X = rng.normal(size=(4000, 40))
    y = X[:, 1:4] @ [1.2, 0.8, 0.6] + INTERACTIONS[case](X.T) + rng.normal(size=4000)
    selector = quick(shortlist=True, n_trials=1).fit(X, y)
    assert selector.selected_ == [0, 1, 2, 3]
    assert selector.results_["screen_p_value"][0] < 0.01
    assert selector.max_order_ == 1


def test_columns_join_along_a_chain_of_pairs(rng):
    X = rng.normal(size=(3000, 40))
    y = X[:, 0] + X[:, 0] * X[:, 1] + X[:, 1] * X[:, 2] + X[:, 2] * X[:, 3] + rng.normal(size=3000)
    assert quick(shortlist=True, n_trials=1).fit(X, y).selected_ == [0, 1, 2, 3]


def test_three_columns_that_act_only_together_are_found_among_100(device, rng):
    X = rng.integers(2, size=(1500, 100))
    y = (X[:, [5, 50, 95]].sum(axis=1) + (rng.random(1500) < 0.2)) % 2
    results = quick(n_trials=1, device=device.name).fit(X, y).results_
    found_by = results["found_by"][results["decision"] == "selected"]
    assert set(found_by.index) == {5, 50, 95}


def test_two_noise_columns_that_are_alike_do_not_stand_for_a_signal(rng):
    """Their product is mostly positive, so times a signal it follows the target."""
    X = rng.normal(size=(3000, 40))
    X[:, 39] = X[:, 38] + 0.1 * X[:, 39]
    selector = quick(n_trials=1).fit(X, X[:, :36].sum(axis=1))
    assert selector.selected_ == list(range(36))


def test_a_pair_is_found_past_8192_columns_if_the_rows_allow(rng):
    X = rng.integers(2, size=(400, 8300), dtype=np.int8)
    assert quick(n_trials=1).fit(X, X[:, 8250] ^ X[:, 7]).selected_ == [7, 8250]


@pytest.mark.parametrize("name", ["groups in time order", "hour and weekday"])
def test_a_shortlist_works_with_groups_and_time(name):
    problem = generated.DEPENDENT_PROBLEMS[name](0)
    selector = quick(shortlist=True, **problem.options)
    assert selector.fit(problem.X, problem.y, groups=problem.groups).selected_ == [0, 1, 2]


@pytest.mark.parametrize("name", list(targets.CASES)[1::2])
def test_a_shortlist_works_with_other_targets(name):
    case = targets.CASES[name](0, 2000)
    selector = quick(shortlist=True, task=case.task).fit(case.X, case.y, **case.per_row)
    assert selector.selected_ == [0, 1, 2]


def test_a_checkpoint_continues_to_the_unbroken_result(tmp_path):
    X, y = make_table(n_columns=60)
    quick(shortlist=True, max_duration=0).fit(X, y, checkpoint=tmp_path / "run")
    resumed = quick(shortlist=True).fit(X, y, checkpoint=tmp_path / "run")
    pd.testing.assert_frame_equal(resumed.results_, quick(shortlist=True).fit(X, y).results_)


@pytest.mark.parametrize(("small_cells", "binned_again"), [(100, 3), (10**6, 60)])
def test_a_minimal_set_passes_it_on_and_reads_the_data_once(small_cells, binned_again, monkeypatch):
    """Only a small table's rejected columns get a second look."""
    monkeypatch.setattr("gpusel._run.second_look._MAX_CELLS", small_cells)
    targets_read = []
    widths_binned = []
    find_cuts = CpuBackend.find_cuts

    def logged_read_target(**arguments):
        targets_read.append(arguments)
        return read_target(**arguments)

    def logged_find_cuts(backend, sample, max_bins, open_ended):
        widths_binned.append(len(max_bins))
        return find_cuts(backend, sample, max_bins, open_ended)

    monkeypatch.setattr(data, "read_target", logged_read_target)
    monkeypatch.setattr(CpuBackend, "find_cuts", logged_find_cuts)
    selector = quick(MinimalSet, shortlist=True, cv=2).fit(*make_table(n_columns=60))
    assert selector.selected_ == [0, 1, 2]
    assert len(targets_read) == 1
    assert widths_binned == [60, binned_again]


def test_spread_trials_give_the_serial_result(client):
    X, y = make_table(n_columns=60)
    serial = quick(shortlist=True, client=None).fit(X, y)
    spread = quick(shortlist=True, client=client).fit(X, y)
    pd.testing.assert_frame_equal(serial.results_, spread.results_)


def test_spread_rows_are_screened_beyond_the_callers_sample(client, rng, monkeypatch):
    monkeypatch.setattr(partitions, "CUT_SAMPLE_ROWS", 1100)
    X = rng.normal(size=(20_000, 20))
    y = X[:, 0] + 0.05 * X[:, 1] + rng.normal(size=20_000)
    spread = pytest.importorskip("dask.array").from_array(X, (5000, -1))
    selector = quick(shortlist=True, n_trials=2, client=client).fit(spread, y)
    assert selector.selected_ == [0, 1]
    assert not in_trials(selector).all()


@pytest.mark.full_learner
def test_on_a_device_launches_and_compiled_kernels_do_not_grow_with_the_columns(double, rng):
    n_launches = {}
    n_downloads = {}
    for n_columns in (40, 400):
        X = rng.standard_normal((70_000, n_columns), np.float32)
        table = double.asarray(X)
        y = X[:, :3].sum(axis=1) > 0
        clear_logs()
        selector = BorutaShap(random_state=0, explain_rows=4000)
        assert selector.fit(table, y).selected_[:3] == [0, 1, 2]
        n_launches[n_columns] = len(double.launches)
        n_downloads[n_columns] = len(double.downloads)
        assert len(double.compiled) < 40
    assert n_launches[400] < 2 * n_launches[40]
    assert n_downloads[400] < 2 * n_downloads[40]


def test_the_first_fit_says_why_it_waits(tmp_path):
    program = (
        "import numpy as np; from gpusel._backend.cpu import CpuBackend; "
        "CpuBackend(1).recode(np.zeros((1, 1), 'u1'), np.zeros(1), np.zeros((1, 256), 'u1'))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}

    def stderr_of_a_run():
        command = [sys.executable, "-c", program]
        run = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return run.stderr

    assert "other data or settings may need more" in stderr_of_a_run()
    assert stderr_of_a_run() == ""
