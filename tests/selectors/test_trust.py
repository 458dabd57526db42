"""A few seeded cases of each statistical promise. `benchmarks.promises` runs the many seeds."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks import generated, promises, public, trust
from gpusel import BorutaShap, SelectionWarning
from gpusel._backend.containers import to_host
from gpusel._probes.draws import Draws, RowMaps
from gpusel._probes.structure import Shuffle, measure_structure
from gpusel._target.reading import read_target
from tests.setups import binned
from tests.tables import make_table, quick

DATA = Path(os.environ.get("GPUSEL_DATA", Path(__file__).parents[3] / "shared" / "data"))
pytestmark = [
    pytest.mark.full_learner,
    pytest.mark.filterwarnings("ignore:PowerShap stopped short"),
]


def public_data(name, whole=False):
    """Return a public data set with its known truth, or skip the test if it is not at hand."""
    if not DATA.is_dir():
        pytest.skip(f"the public data sets are not in {DATA}")
    return public.load(DATA, name, whole)


def assert_kept(measured_promises):
    """Assert that there are some promises, and that all of them hold."""
    measured_promises = list(measured_promises)
    assert measured_promises
    assert [promise for promise in measured_promises if not promise.holds] == []


@pytest.mark.parametrize(
    ("name", "min_found", "max_false"),
    [("madelon", 19, 1), ("srx", 5, 0), ("gametes_binary", 2, 1)],
)
def test_the_known_columns_of_public_data_are_found(name, min_found, max_false):
    counts = trust.select(lambda _: public_data(name), "BorutaShap", 0)
    assert counts["found"] >= min_found
    assert counts["false"] <= max_false


def test_ozone_gets_r_borutas_columns_and_no_day_of_the_month_or_week():
    """R Boruta also rejects the wind, V6, though a classical test ties it to the target."""
    problem = public_data("ozone")
    selector = BorutaShap(random_state=0).fit(problem.X, problem.y)
    assert selector.support_[problem.relevant].all()
    assert not {"V2", "V3"} & set(selector.selected_)
    ozone_by_wind = [ozone for _, ozone in problem.y.groupby(problem.X["V6"])]
    assert stats.kruskal(*ozone_by_wind).pvalue < 1e-3


def test_powershap_keeps_the_copy_that_its_rounds_would_leave_without_a_partner():
    counts = trust.select(lambda _: public_data("srx"), "PowerShap", 0, force_convergence=True)
    assert counts["found"] == 5
    assert counts["false"] == 0


def test_appliances_keeps_its_sensors_and_not_its_random_columns():
    problem = public_data("appliances")
    selector = quick(n_trials=10).fit(problem.X, problem.y)
    assert not {"rv1", "rv2"} & set(selector.selected_)
    assert "lights" in selector.selected_
    assert len(selector.selected_) > problem.X.shape[1] / 2


@pytest.mark.parametrize("seed", range(2))
def test_copies_are_kept_and_rank_follows_effect_size(seed):
    problem = generated.copies(seed)
    selector = quick(random_state=seed).fit(problem.X, problem.y)
    assert selector.support_[:6].all()
    assert selector.results_["rank"].iloc[1:4].is_monotonic_increasing


def test_a_pair_that_acts_only_together_is_found(rng):
    X = rng.integers(2, size=(1000, 12))
    is_flipped = rng.random(1000) < 0.2
    y = X[:, 0] ^ X[:, 1] ^ is_flipped
    assert quick().fit(X, y).selected_ == [0, 1]


@pytest.mark.parametrize("method", ["PowerShap", "ShadowFDR"])
def test_a_noisy_pair_is_found_on_a_small_table(method):
    assert_kept(promises.noisy_pair(method, n_seeds=1))


def test_nothing_is_selected_from_pure_noise():
    assert_kept(promises.nothing_from_nothing(n_seeds=4))


def test_false_discoveries_stay_within_the_stated_rate():
    assert_kept(promises.false_discoveries(n_seeds=6))


@pytest.mark.parametrize("method", promises.METHODS)
@pytest.mark.parametrize("name", promises.DEPENDENT)
def test_dependent_noise_is_left_out_and_the_signals_are_found(name, method):
    assert_kept(promises.dependent_noise(name, method, n_seeds=1))


def test_plain_shadows_would_keep_that_noise():
    problem = generated.grouped(0)
    as_independent = quick().fit(problem.X, problem.y, groups=np.arange(len(problem.y)))
    assert as_independent.support_[problem.noise].sum() >= 5


def test_too_few_groups_get_a_warning():
    with pytest.warns(SelectionWarning, match="only 4 groups"):
        quick(n_trials=1).fit(*make_table(), groups=np.arange(400) % 4)


def test_a_row_sample_does_not_lose_a_rare_flag_of_a_rare_class(rng):
    X = rng.standard_normal((100_000, 6))
    X[:, 0] = rng.random(len(X)) < 0.005
    y = 3 * X[:, 0] + 0.5 * X[:, 1] - 5 + rng.logistic(size=len(X)) > 0
    selector = BorutaShap(train_rows=5000, explain_rows=2000, random_state=0).fit(X, y)
    assert np.flatnonzero(selector.support_).tolist() == [0, 1]


def test_each_column_gets_the_shuffle_that_suits_it(device):
    problem = generated.panel(0)
    target = read_target(problem.y, None, problem.groups, len(problem.y), "auto", None)
    table = binned(problem.X, device.backend)
    structure = measure_structure(table, target, time_ordered=True, usual_bins=32)
    assert structure.flexibilities[:2].tolist() == [0, 0]
    assert structure.shuffles.tolist() == [
        Shuffle.ROWS,
        Shuffle.ROWS,
        Shuffle.RUNS_WITHIN_GROUPS,
        Shuffle.GROUPS,
        Shuffle.GROUPS,
        Shuffle.RUNS_WITHIN_GROUPS,
        Shuffle.RUNS_WITHIN_GROUPS,
        Shuffle.RUNS,
        Shuffle.RUNS,
    ]


def test_row_maps_keep_groups_whole_and_neighbours_together(device, rng):
    problem = generated.grouped(0, equal_sizes=False)
    groupings = {Shuffle.GROUPS: pd.factorize(problem.groups)[0]}
    maps = RowMaps(binned(problem.X, device.backend), groupings)
    draws = Draws(device.backend, rng)

    swapped = to_host(maps.draw(Shuffle.GROUPS, flexibility=5, rows=None, draws=draws))
    donors = pd.Series(problem.groups[swapped])
    assert (donors.groupby(problem.groups).nunique() == 1).all()
    assert donors.nunique() == len(set(problem.groups))
    assert (donors != problem.groups).mean() > 0.8

    shuffled = to_host(maps.draw(Shuffle.RUNS, flexibility=4, rows=None, draws=draws))
    assert sorted(shuffled) == list(range(1500))
    n_jumps = (np.abs(np.diff(shuffled)) > 1).sum()
    assert 10 <= n_jumps <= 16
