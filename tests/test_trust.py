"""Small seeded versions of benchmarks.trust."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import generated, public, trust
from gpusel import BorutaShap, PowerShap, SelectionWarning, ShadowFDR
from gpusel._backend.containers import to_host
from gpusel._draws import Draws
from gpusel._row_maps import RowMaps
from gpusel._structure import Shuffle, measure_structure
from gpusel._table.rows import read_rows
from gpusel._table.source import Source
from gpusel._table.table import Encoding, build_table
from tests.tables import SELECTORS, make_table, quick

DATA = Path(os.environ.get("GPUSEL_DATA", Path(__file__).parents[2] / "shared" / "data"))
pytestmark = [
    pytest.mark.full_learner,
    pytest.mark.filterwarnings("ignore:PowerShap stopped short"),
]


def runs(make, method, n_seeds, **options):
    if method.startswith("Boruta"):
        options = {"n_trials": 20} | options
    return pd.DataFrame([trust.select(make, method, seed, **options) for seed in range(n_seeds)])


@pytest.mark.parametrize(
    ("name", "least_found", "most_false"),
    [
        ("madelon", 19, 1),
        ("ozone", 8, 0),
        ("srx", 5, 0),
        ("gametes_binary", 2, 1),
        ("appliances", 0, 0),
    ],
)
def test_public_data(name, least_found, most_false):
    if not DATA.is_dir():
        pytest.skip(f"the public data sets are not in {DATA}")
    counts = trust.select(lambda _: public.load(DATA, name), "BorutaShap", 0)
    assert counts["found"] >= least_found
    assert counts["false"] <= most_false


@pytest.mark.parametrize("seed", range(3))
def test_copies_are_kept_and_rank_follows_effect_size(seed):
    problem = generated.copies(seed)
    selector = quick(random_state=seed).fit(problem.X, problem.y)
    assert selector.support_[:6].all()
    assert selector.results_["rank"].iloc[1:4].is_monotonic_increasing


def test_a_pair_that_acts_only_together_is_found(rng):
    X = rng.integers(2, size=(1000, 12))
    assert BorutaShap(random_state=0).fit(
        X, X[:, 0] ^ X[:, 1] ^ (rng.random(1000) < 0.2)
    ).selected_ == [0, 1]


@pytest.mark.parametrize(("kind", "flipped"), [(PowerShap, 0.2), (ShadowFDR, 0.3)])
@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_pair_is_found_on_a_small_table(kind, flipped, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(1200, 20))
    y = (X[:, 0] == X[:, 1]) ^ (rng.random(1200) < flipped)
    assert quick(kind, random_state=seed).fit(X, y).support_[:2].all()


def test_nothing_from_nothing():
    random_target = partial(generated.no_signal, n_rows=200, n_columns=20)
    # The rate is near 7%, which fewer seeds cannot tell from 10%.
    assert (runs(random_target, "BorutaShap", 100)["false"] > 0).mean() <= 0.1
    assert runs(random_target, "PowerShap", 20)["false"].mean() <= 0.02 * 20


def test_false_discoveries_stay_within_the_stated_rate():
    make = partial(generated.independent, n_rows=400, n_columns=25, n_signals=5)
    records = pd.DataFrame([trust.select_at_each_fdr(make, seed) for seed in range(12)])
    for fdr in trust.FDR_LEVELS:
        shares = records[f"false share at {fdr}"]
        assert shares.mean() <= fdr + 2 * shares.sem()
        assert records[f"recall at {fdr}"].mean() >= 0.8


@pytest.mark.parametrize("method", [kind.__name__ for kind in SELECTORS])
@pytest.mark.parametrize(
    "name", ["groups of unequal size, with their ID", "hour and weekday", "groups in time order"]
)
def test_dependent_noise_is_left_out_and_the_signals_are_found(name, method):
    counts = runs(generated.DEPENDENT_PROBLEMS[name], method, 3)
    assert (counts["found"] == 3).all()
    assert counts["false"].mean() <= 1


def test_plain_shadows_would_keep_that_noise():
    problem = generated.grouped(0)
    assert quick().fit(problem.X, problem.y).support_[problem.noise].sum() >= 5


def test_too_few_groups_get_a_warning():
    with pytest.warns(SelectionWarning, match="only 4 groups"):
        quick(n_trials=1).fit(*make_table(), groups=np.arange(400) % 4)


def table_of(problem, backend):
    rows = read_rows(problem.y, None, problem.groups, len(problem.y), "auto", None)
    return build_table(Source(problem.X), rows, Encoding(32), backend)


def test_a_row_sample_does_not_lose_a_rare_flag_of_a_rare_class(rng):
    X = rng.standard_normal((100_000, 6))
    X[:, 0] = rng.random(len(X)) < 0.005
    y = 3 * X[:, 0] + 0.5 * X[:, 1] - 5 + rng.logistic(size=len(X)) > 0
    selector = BorutaShap(train_rows=5000, explain_rows=2000, random_state=0).fit(X, y)
    assert np.flatnonzero(selector.support_).tolist() == [0, 1]


def test_each_column_gets_the_shuffle_that_suits_it(device):
    structure = measure_structure(table_of(generated.panel(0), device.backend), True, 32)
    assert structure.levels[:2].tolist() == [0, 0]
    kinds = [
        Shuffle.ROWS,
        Shuffle.RUNS_WITHIN_GROUPS,
        Shuffle.GROUPS,
        Shuffle.RUNS_WITHIN_GROUPS,
        Shuffle.RUNS,
    ]
    assert structure.shuffles.tolist() == np.repeat(kinds, [2, 1, 2, 2, 2]).tolist()


def test_row_maps_keep_groups_whole_and_neighbours_together(device, rng):
    problem = generated.grouped(0, equal_sizes=False)
    maps, draws = RowMaps(table_of(problem, device.backend)), Draws(device.backend, rng)
    donors = pd.Series(problem.groups[to_host(maps.draw(Shuffle.GROUPS, 5, None, draws))])
    assert (donors.groupby(problem.groups).nunique() == 1).all()
    assert donors.nunique() == len(set(problem.groups))
    assert (donors != problem.groups).mean() > 0.8
    shuffled = to_host(maps.draw(Shuffle.RUNS, 4, None, draws))
    assert sorted(shuffled) == list(range(1500))
    assert 10 <= (np.abs(np.diff(shuffled)) > 1).sum() <= 16
