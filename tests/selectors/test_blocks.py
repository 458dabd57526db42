"""`keep` and `blocks`, on every selector."""

import numpy as np
import pandas as pd
import pytest

from gpusel import BorutaShap, MinimalSet
from gpusel._backend.containers import to_host
from gpusel._methods.blocks import unit_flexibilities
from gpusel._plan import Plan
from gpusel._probes.design import lay_out
from gpusel._table.row_set import RowSet
from tests.setups import setup_of
from tests.tables import SELECTORS, make_frame, quick

ALL_SELECTORS = [*SELECTORS, MinimalSet]


def with_dummies(rng):
    """Return a table with dummies for four regions, of which one matters, and for an empty one."""
    X, y = make_frame("regression")
    dummies = pd.get_dummies(rng.integers(4, size=len(X)), prefix="region")
    return X.join(dummies.assign(region_4=False)), y + 3 * dummies["region_0"]


@pytest.mark.parametrize("kind", ALL_SELECTORS)
def test_kept_columns_stay_and_a_block_gets_one_decision(kind, device, rng):
    X, y = with_dummies(rng)
    blocks = {"region": list(X.columns[7:]), "noise": ["e", "f"]}
    selector = quick(kind, keep=["d", "flat"], blocks=blocks, device=device.name)
    results = selector.fit(X.assign(flat=1), y).results_
    assert selector.selected_ == ["a", "b", "c", "d", *blocks["region"], "flat"]
    assert results.loc[["d", "flat"], ["reason", "found_by"]].eq("keep").all(axis=None)
    assert results["block"].tolist() == [None] * 4 + ["noise"] * 2 + [None, *["region"] * 5, None]
    assert selector.history_["d"].notna().all()
    assert sorted(results["rank"]) == list(range(1, 14))
    assert "region_4" in selector.summary()


@pytest.mark.full_learner
@pytest.mark.parametrize("kind", SELECTORS)
def test_a_wide_block_neither_wins_by_its_width_nor_hides_a_signal(kind):
    X, y = make_frame(n_rows=300)
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(300, 60))).add_prefix("w")
    blocks = {"noise": wide.columns[:40], "embedding": ["c", *wide.columns[40:]]}
    selector = quick(kind, blocks=blocks, screens=False).fit(X.join(wide), y)
    assert {"a", "b", *blocks["embedding"]} <= set(selector.selected_)
    assert not set(blocks["noise"]) & set(selector.selected_)


@pytest.mark.parametrize("shadows", ["independent", "joint"])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_blocks_shadow_moves_its_columns_together(shadows, grouped, device, rng):
    groups = np.arange(400) // 10
    X = pd.get_dummies(rng.integers(3, size=400)).astype(int)
    X[3] = groups % 7
    selector = quick(blocks={"all": X.columns}, shadows=shadows, device=device.name)
    setup = setup_of(selector, X, rng.normal(size=400), None, groups if grouped else None)
    layout = lay_out(Plan(0, (0, 1, 2, 3), (0, 1, 2, 3) * 2), setup.table, setup.seeds)
    cells = to_host(setup.trials().writer.write("train", 0, layout, RowSet(None, None)).cells)
    real, first, second = cells[np.r_[layout.real_slots, layout.probe_slots]].reshape(3, 4, -1)
    assert sorted(map(tuple, real.T)) == sorted(map(tuple, first.T)) == sorted(map(tuple, second.T))
    assert (real != first).any()
    assert (first != second).any()


def test_each_width_is_compared_with_its_own_shadows():
    X, y = make_frame(n_columns=10)
    units = setup_of(quick(blocks={1: ["a", "b"], 2: ["c", "d"], 3: ["e", "f", "g"]}), X, y).units
    flexibilities = unit_flexibilities(units, np.array([0, 0, -2, -2, 0, 0, 0, 0, -2, 5]))
    assert flexibilities.tolist() == [2, 2, 4, 0, -2, 9]


def test_max_features_cuts_no_kept_column_and_no_part_of_a_block():
    X, y = make_frame()
    options = {"keep": "g", "blocks": {"ab": ["a", "b"]}}
    assert quick(max_features=3, **options).fit(X, y).selected_ == ["a", "b", "g"]
    assert quick(max_features=2, **options).fit(X, y).selected_ == ["c", "g"]


@pytest.mark.parametrize("kind", ALL_SELECTORS)
def test_positions_of_an_array_and_all_columns_kept(kind):
    X, y = make_frame()
    selector = quick(kind, keep=np.array([5]), blocks={"pair": (5, 6)}).fit(X.to_numpy(), y)
    assert {0, 1, 2, 5, 6} <= set(selector.selected_)
    assert quick(kind, keep=list(X)).fit(X, y).support_.all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": ["aa"]}, "keep names 'aa', which is no column of X. Did you mean 'a'"),
        ({"keep": [0]}, "keep names 0"),
        ({"blocks": {"x": ["a", "z"]}}, r"blocks\['x'\] names 'z'"),
        ({"blocks": {"x": ["a", "b"], "y": ["b"]}}, "'b' is in two blocks: 'x' and 'y'"),
        ({"blocks": {"x": []}}, "has no columns"),
        ({"blocks": [["a", "b"]]}, "blocks must be a mapping"),
        ({"keep": iter("ab")}, "a list of columns"),
        ({"keep": ["a", "b"], "max_features": 1}, "more than max_features=1"),
    ],
)
def test_faults_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        quick(**options).fit(*make_frame())


def test_a_checkpoint_continues_only_with_the_same_blocks(tmp_path):
    X, y = make_frame()
    path = tmp_path / "run"
    options = {"keep": ["g"], "blocks": {1: ["a", "d"]}}
    quick(n_trials=2, **options).fit(X, y, checkpoint=path)
    resumed = quick(**options).fit(X, y, checkpoint=path)
    pd.testing.assert_frame_equal(resumed.results_, quick(**options).fit(X, y).results_)
    with pytest.raises(ValueError, match="was made with keep"):
        BorutaShap(blocks=options["blocks"]).fit(X, y, checkpoint=path)
